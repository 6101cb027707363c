"""Removes the output that a source left behind when it moved, such as to another class.

A target may also hold other datasets and the user's own files. So a file is deleted only if this dataset's run made it
and the same bytes are now prepared under another name. A record holds only a digest of its source's location, so where
that was has to be worked out from the output's name.
"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from torchvid.annotations.copying import written_videos
from torchvid.annotations.files import VIDEO_EXTENSIONS, AnnotationError
from torchvid.annotations.folders import find_files
from torchvid.datasets.columns import resolve
from torchvid.sources.browsing import escape_under
from torchvid.sources.chains import join
from torchvid.sources.kinds import is_url
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.names import canonical
from torchvid.tools.preparing.one_video import Done
from torchvid.tools.preparing.record import Record, digest, read_record
from torchvid.tools.preparing.survey import Survey


def remove_stale_outputs(
    survey: Survey, target: Path, done: Mapping[str, Done], crew: Crew
) -> tuple[list[str], list[str]]:
    """Returns the paths that were deleted, and those that stay though they seem to have lost their source.

    Call it before the lists are written, since only a list's earlier copy says which videos the list had.
    """
    records = _records_of_strays(survey, target, crew)
    sources = {name: _former_source(survey.root, name, record) for name, record in records.items()}
    # For the SHA-256 of each source, the names of the current outputs that were made from it, and their origins.
    twins: dict[str, dict[str, str]] = defaultdict(dict)
    for video, output in done.items():
        twins[output.sha256][survey.names[video]] = output.origin
    # Once a whole folder has moved, its old origins lead nowhere, just as another dataset's do. A stray then counts as
    # its own only if it has a new output of the same bytes and file name, and no stray is plainly another dataset's.
    has_moved = survey.is_folder and any(output.origin not in survey.origins for output in done.values())
    is_shared = any(not sources[name] and not twins[record.sha256] for name, record in records.items())
    removed, kept = [], []
    for name, record in records.items():
        path, source, outputs = target / name, sources[name], twins[record.sha256]
        if source:
            # A video that a list no longer names may be another list's, for as long as it exists.
            has_left = is_ours = survey.is_folder or not (is_url(source) or os.path.lexists(source))
        else:
            newer = [twin for twin, origin in outputs.items() if origin in survey.origins and origin != record.origin]
            has_left = has_moved and bool(newer)
            is_ours = not is_shared and posixpath.basename(name) in map(posixpath.basename, newer)
        # A link, or a file system that ignores case, gives one file two names.
        if not has_left or any(path.samefile(target / twin) for twin in outputs):
            continue
        if outputs and is_ours:
            _delete(target, name)
            removed.append(str(path))
        else:
            kept.append(str(path))
    return removed, kept


def _records_of_strays(survey: Survey, target: Path, crew: Crew) -> dict[str, Record]:
    """Those of the prepared videos that may once have been this dataset's, and are not now."""
    found = []
    if survey.is_folder and target.is_dir():
        found = [name for name in find_files(target) if name.lower().endswith(".mp4")]
    elif survey.copies.lists:
        with suppress(AnnotationError, FileNotFoundError):
            paths = (resolve("", video) for video in written_videos(target / survey.copies.lists[0].name))
            found = [posixpath.normpath(path) for path in paths if not is_url(path) and not posixpath.isabs(path)]
    strays = sorted(set(found).difference(survey.names.values()))
    # The source may lie within the target, and may itself hold prepared videos.
    strays = [name for name in strays if name[:3] != "../" and os.path.abspath(target / name) not in survey.names]
    records = crew.map(lambda name: read_record(target / name), strays, "compare")
    return {name: record for name, record in zip(strays, records, strict=True) if record}


def _former_source(root: str, name: str, record: Record) -> str | None:
    """The location under ``root`` from which the output ``name`` was prepared, if it was."""
    locations = (canonical(join(root, path)) for path in escape_under(root, [*_source_names(name)]))
    return next((location for location in locations if digest(location) == record.origin), None)


def _source_names(name: str) -> Iterator[str]:
    """What ``output_names`` may have turned into ``name``."""
    stem = posixpath.splitext(name)[0]
    yield from (name, stem)
    yield from (stem + spelling for extension in VIDEO_EXTENSIONS for spelling in (extension, extension.upper()))


def _delete(target: Path, name: str) -> None:
    """Also removes the folders that this empties, which some readers would take for classes."""
    (target / name).unlink(missing_ok=True)
    with suppress(OSError):
        for folder in PurePosixPath(name).parents[:-1]:
            (target / folder).rmdir()
