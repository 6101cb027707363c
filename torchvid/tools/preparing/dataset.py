"""``prepare``: which videos to encode, which to keep, and what to tell the user."""

import os
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from torchvid.annotations import AnnotationError, Annotations, read_dataset
from torchvid.annotations.dataset import Kind, kind_of
from torchvid.annotations.files import folder_of
from torchvid.arguments import whole
from torchvid.engine import Video
from torchvid.errors import VideoError
from torchvid.sources import Reader, open_source, source_name
from torchvid.sources.kinds import Location, is_url
from torchvid.tools.files import remove_drafts, whole_file
from torchvid.tools.lost_classes import lost_class_warnings
from torchvid.tools.parallel import BadVideo, Crew
from torchvid.tools.preparing.lists import Copies, copies_of_folder, copies_of_list
from torchvid.tools.preparing.names import canonical, output_names
from torchvid.tools.preparing.recipe import DEFAULT_QUALITY, DEFAULT_SHORT_SIDE, Recipe
from torchvid.tools.preparing.record import Record, content_hash, digest, read_record
from torchvid.tools.preparing.transcode import transcode


@dataclass(frozen=True)
class PrepareReport:
    """What one call of ``prepare`` did."""

    written: int
    up_to_date: int
    bad: list[BadVideo]
    source_bytes: int
    """Of the videos that were written or up to date, like ``target_bytes``."""
    target_bytes: int
    annotations: list[str]
    """The annotation files that were written, without the side files of single videos."""
    warnings: list[str]
    """Annotation files and rows that were not copied, and classes that have no video left."""


def prepare(
    source: Location,
    target: str | os.PathLike[str],
    *,
    root: Location | None = None,
    short_side: int = DEFAULT_SHORT_SIDE,
    quality: int = DEFAULT_QUALITY,
    shard: tuple[int, int] = (0, 1),
    num_threads: int | None = None,
) -> PrepareReport:
    """Re-encode a dataset as MP4s that load several times faster, keeping every frame, its time and the sound.

    Each file appears whole or not at all, and a second call redoes only those whose source or settings have changed.
    Bad videos are reported and do not stop the rest. A full disk does, with an ``OSError``.

    Args:
        source: A folder, a list, a CSV file or one video.
        target: A local folder, which gets the videos under the same relative names, and the annotation files.
        root: Where a list's relative paths start. By default, its own folder.
        short_side: The most pixels on the shorter side. No video is enlarged.
        quality: The encoder's CRF, from 1 to 51. Lower is closer to the original, and larger.
        shard: ``(i, n)`` takes every n-th video from the i-th, counted from 0.
        num_threads: By default, one for each core.
    """
    recipe, crew, share = Recipe(short_side, quality), Crew(num_threads), _share(*shard)
    folder = _target_folder(os.fspath(source), os.fspath(target))
    kind, rows, names, copies = _survey(os.fspath(source), root)
    jobs = [(location, folder / name) for location, name in names.items()]
    annotations = {copy.path: folder / copy.name for copy in copies.lists + copies.files}
    _check_originals_are_safe([*names, *annotations], [*(output for _, output in jobs), *annotations.values()])
    for listing in copies.lists:
        listing.check_replaceable(folder)
    for file in copies.files:
        file.check_replaceable(folder, names)
    jobs, preparer = jobs[share], _Preparer(recipe, crew, set(map(digest, names)))
    # Another shard may be writing the same list just now.
    remove_drafts([*(output for _, output in jobs), *(annotations.values() if share.step == 1 else ())])
    outcomes = crew.map(lambda job: preparer.run(*job), jobs, "prepare")
    done = {key: names[key] for (key, _), outcome in zip(jobs, outcomes, strict=True) if isinstance(outcome, _Done)}
    # All shards must write the same list, and none knows the others' bad videos.
    kept = done if share.step == 1 else names
    if kind is Kind.FOLDER:
        is_kept = (canonical(row["video"]) in kept for row in rows)
        copies.warnings.extend(lost_class_warnings(str(folder), rows, is_kept, is_folder=True))
    written = _write_copies(copies, folder, done, kept, rows if kind is Kind.LIST else None)
    return _report(outcomes, written, copies.warnings)


def _write_copies(
    copies: Copies, folder: Path, done: Container[str], kept: Mapping[str, str], rows: Annotations | None
) -> list[str]:
    """Adds to the warnings of ``copies``. ``rows`` are those of the one list, if it is the source."""
    written = []
    for listing in copies.lists:
        if any(video in done for video in listing.videos):
            listing.write(folder, kept)
            written.append(str(folder / listing.name))
            with suppress(AnnotationError):  # Labels that cannot be read have no numbering to lose.
                is_kept = (video in kept for video in listing.videos)
                copies.warnings.extend(lost_class_warnings(written[-1], rows or read_dataset(listing.path), is_kept))
        elif kept is done:
            copies.warnings.append(f"not copied: {source_name(listing.path)}: none of its videos was prepared")
    for file in copies.files:
        if not file.owners:
            file.write(folder)
            written.append(str(folder / file.name))
        elif any(video in done for video in file.owners):
            file.write(folder)
    return written


def _share(index: int, count: int) -> slice:
    if not 0 <= whole("shard", index) < whole("shard", count):
        raise ValueError(f"shard must be I of N with 0 <= I < N, got {index} of {count}")
    return slice(index, None, count)


def _target_folder(source: str, target: str) -> Path:
    if is_url(target):
        raise ValueError(f"the target must be a local folder, got {source_name(target)}; upload it afterwards")
    if Path(target).resolve().is_relative_to(Path(source).resolve()):
        raise ValueError(f"the target {target} lies within the source {source}; choose a folder outside it")
    return Path(target)


class _Survey(NamedTuple):
    kind: Kind
    rows: Annotations
    names: dict[str, str]
    """Each video's name in the target."""
    copies: Copies


def _survey(source: str, root: Location | None) -> _Survey:
    kind = kind_of(source)
    if kind is Kind.TARS:
        raise ValueError(
            f"{source_name(source)}: prepare writes plain files and would lose the labels; unpack it first"
        )
    rows = read_dataset(source, root)
    base = source if kind is Kind.FOLDER else os.fspath(root or folder_of(source))
    videos = [canonical(row["video"]) for row in rows]
    names = output_names(videos, base)
    if kind is Kind.FOLDER:
        return _Survey(kind, rows, names, copies_of_folder(source, root, names))
    return _Survey(kind, rows, names, copies_of_list(source, videos) if kind is Kind.LIST else Copies([], [], []))


def _check_originals_are_safe(originals: list[str], outputs: list[Path]) -> None:
    real = set(map(os.path.realpath, originals))
    for output in outputs:
        if os.path.realpath(output) in real:
            raise ValueError(f"{output} is one of the originals, and would be replaced; choose another target")


class _Done(NamedTuple):
    is_new: bool
    source_bytes: int
    target_bytes: int


@dataclass(frozen=True)
class _Preparer:
    recipe: Recipe
    crew: Crew
    origins: set[str]
    """Of all the dataset's videos. Only what was made from one of them may be replaced."""

    def run(self, location: str, output: Path) -> _Done | BadVideo:
        try:
            with open_source(location) as reader:
                old = read_record(output)
                new = self._record(location, reader, old)
                is_new = not self._is_current(reader.name, output, old, new)
            if is_new:
                video = Video(location)
                with whole_file(output) as draft:
                    transcode(video, draft, self.recipe, self.crew, new.as_comment())
            return _Done(is_new, reader.size, output.stat().st_size)
        except VideoError as error:
            return BadVideo.of(error)

    def _record(self, location: str, reader: Reader, old: Record | None) -> Record:
        stamp = digest((location, reader.identity))
        sha256 = old.sha256 if old and reader.identity and old.stamp == stamp else content_hash(reader)
        return Record(digest(location), stamp, sha256, asdict(self.recipe))

    def _is_current(self, name: str, output: Path, old: Record | None, new: Record) -> bool:
        if not os.path.lexists(output):
            return False
        if old is None:
            raise VideoError(name, f"{output} is in the way, and this release of torchvid did not write it; move it")
        if old.sha256 != new.sha256 and old.origin not in self.origins:
            raise VideoError(name, f"{output} was prepared from another video; delete it, or choose another target")
        faults = Video(output).table.description.faults
        return (old.sha256, old.recipe) == (new.sha256, new.recipe) and not faults


def _report(outcomes: list[_Done | BadVideo], annotations: list[str], warnings: list[str]) -> PrepareReport:
    done = [outcome for outcome in outcomes if isinstance(outcome, _Done)]
    return PrepareReport(
        written=sum(each.is_new for each in done),
        up_to_date=sum(not each.is_new for each in done),
        bad=[outcome for outcome in outcomes if isinstance(outcome, BadVideo)],
        source_bytes=sum(each.source_bytes for each in done),
        target_bytes=sum(each.target_bytes for each in done),
        annotations=annotations,
        warnings=warnings,
    )
