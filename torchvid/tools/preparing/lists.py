"""Copies a dataset's lists and CSV files into the target, with the prepared files' names."""

import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from torchvid.annotations import AnnotationError, copy_annotations
from torchvid.annotations.dataset import listed_videos
from torchvid.annotations.files import VIDEO_EXTENSIONS, error_at
from torchvid.tools.files import whole_file
from torchvid.tools.preparing.names import canonical
from torchvid.tools.preparing.record import read_record

_TABLES = (".csv", ".tsv")
_JSON = (".json", ".jsonl")
_VIDEO_NAME = re.compile(rf"[^\s*(`](?:{'|'.join(map(re.escape, VIDEO_EXTENSIONS))})\b".encode(), re.IGNORECASE)


def lists_in(folder: str, videos: Container[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The lists directly in a local folder that name some of ``videos``, and a warning for each of the others."""
    lists, warnings = {}, []
    for path in filter(_holds_annotations, sorted(Path(folder).glob("[!.]*"))):
        try:
            if path.suffix.lower() in _JSON:
                raise error_at(path, None, "prepare does not rewrite the names in JSON")
            listed = list(map(canonical, listed_videos(path)))
        except AnnotationError as error:
            warnings.append(f"not copied: {error}")
            continue
        if any(video in videos for video in listed):
            lists[str(path)] = listed
        else:
            warnings.append(f"not copied: {path}: none of its paths leads to a video in this folder")
    return lists, warnings


def _holds_annotations(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in (".txt", *_TABLES, *_JSON) or not path.is_file():
        return False
    # Without its zero bytes, UTF-16 can be searched too.
    return suffix in _TABLES or _VIDEO_NAME.search(path.read_bytes().replace(b"\0", b"")) is not None


def check_replaceable(destination: Path) -> None:
    """Raise if a file is there, unless it is an earlier copy: a list that names a prepared video."""
    with suppress(AnnotationError):
        if not destination.exists() or any(map(read_record, listed_videos(destination))):
            return
    raise FileExistsError(f"{destination} is not a list of prepared videos, and would be replaced; move it away")


def copy_list(path: str, videos: Sequence[str], destination: Path, names: Mapping[str, str]) -> None:
    """Rows whose video has no entry in ``names`` are left out."""
    with whole_file(destination) as draft:
        copy_annotations(path, draft, lambda row, _: names.get(videos[row]))
