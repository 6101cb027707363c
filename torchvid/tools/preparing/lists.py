"""Copies a dataset's lists and CSV files into the target, with the prepared files' names."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from torchvid.annotations import AnnotationError, Annotations, copy_annotations, read_dataset
from torchvid.tools.files import whole_file
from torchvid.tools.preparing.names import canonical
from torchvid.tools.preparing.record import read_record


def lists_in(folder: str, videos: Container[str]) -> Iterator[tuple[str, Annotations]]:
    """The lists and CSV files, directly in a local folder, that name some of ``videos``."""
    for path in sorted(filter(Path.is_file, [*Path(folder).glob("*.txt"), *Path(folder).glob("*.csv")])):
        with suppress(AnnotationError):
            if names_any(rows := read_dataset(path), videos):
                yield str(path), rows


def names_any(rows: Annotations, videos: Container[str]) -> bool:
    """Whether some row's video is among these canonical locations."""
    return any(canonical(row["video"]) in videos for row in rows)


def check_replaceable(destination: Path) -> None:
    """Raise if a file is there, unless it is an earlier copy: a list that names a prepared video."""
    with suppress(AnnotationError):
        if not destination.exists() or any(read_record(row["video"]) for row in read_dataset(destination)):
            return
    raise FileExistsError(f"{destination} is not a list of prepared videos, and would be replaced; move it away")


def copy_list(path: str, rows: Annotations, destination: Path, names: Mapping[str, str]) -> None:
    """Rows whose video has no entry in ``names`` are left out."""
    with whole_file(destination) as draft:
        copy_annotations(path, draft, lambda row, _: names.get(canonical(rows[row]["video"])))
