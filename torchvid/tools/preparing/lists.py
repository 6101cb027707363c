"""Copies a dataset's lists and CSV files into the target, with the prepared files' names."""

import os
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from torchvid.annotations import AnnotationError, Annotations, copy_annotations, read_dataset
from torchvid.sources import source_name
from torchvid.tools.files import remove_drafts, whole_file
from torchvid.tools.preparing.names import canonical
from torchvid.tools.preparing.record import read_record


def lists_in(folder: str, videos: Container[str]) -> Iterator[tuple[str, Annotations]]:
    """The lists and CSV files, directly in a local folder, that name some of ``videos``."""
    for path in sorted([*Path(folder).glob("*.txt"), *Path(folder).glob("*.csv")]):
        with suppress(AnnotationError):
            rows = read_dataset(path)
            if any(canonical(row["video"]) in videos for row in rows):
                yield str(path), rows


def destination_of(path: str, target: Path) -> Path:
    """Where a list's copy goes. What is there already must be an earlier copy."""
    destination = target / os.path.basename(source_name(path))
    if os.path.lexists(destination) and not _is_a_copy(destination):
        raise FileExistsError(f"{destination} is not a list of prepared videos, and would be replaced; move it away")
    return destination


def _is_a_copy(path: Path) -> bool:
    if path.stat().st_size == 0:
        return True
    try:
        videos = [row["video"] for row in read_dataset(path)]
    except AnnotationError:
        return False
    present = next(filter(os.path.exists, videos), None)
    return read_record(Path(present)) is not None if present else all(map(_is_prepared_name, videos))


def _is_prepared_name(video: str) -> bool:
    return video.lower().endswith(".mp4")


def copy_list(path: str, rows: Annotations, destination: Path, names: Mapping[str, str]) -> None:
    """Rows whose video has no entry in ``names`` are left out."""
    remove_drafts([destination])
    with whole_file(destination) as draft:
        copy_annotations(path, draft, lambda row, _: names.get(canonical(rows[row]["video"])))
