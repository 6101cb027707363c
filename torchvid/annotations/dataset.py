"""Reading and editing a dataset whose format is not known beforehand."""

import codecs
import os
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import NamedTuple, TextIO

from torchvid.annotations.csvs import (
    VIDEO_COLUMNS,
    Header,
    find_header,
    find_header_above_videos,
    read_csv,
    rename_in_csv,
    scan_csv,
)
from torchvid.annotations.files import error_at, is_video_name, open_bytes, open_text
from torchvid.annotations.folders import find_videos, paths_under, rows_of_folder
from torchvid.annotations.labels import NotClassesError
from torchvid.annotations.lines import is_id, is_row, rename_in_list, scan_list, unquote
from torchvid.annotations.lists import has_several_fields, read_list
from torchvid.annotations.table import Annotations
from torchvid.annotations.tars import read_tars
from torchvid.sources.kinds import Location, is_http, is_url
from torchvid.sources.remote import ask_storage

UNREAD_FIELDS = "unread_fields"
"""The field that holds what follows a list's path, where that is more than a label."""


class Kind(Enum):
    """What a dataset's path names."""

    TARS = auto()
    FOLDER = auto()
    VIDEO = auto()
    LIST = auto()
    """A list or a CSV file."""


def kind_of(location: str) -> Kind:
    """How ``read_dataset`` takes a path or a URL."""
    if location.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return Kind.TARS
    if _is_folder(location):
        return Kind.FOLDER
    return Kind.VIDEO if is_video_name(location) else Kind.LIST


def read_dataset(path: Location, root: Location | None = None) -> Annotations:
    """Rows from a folder, tar shards, a CSV file, a list or one video, whichever ``path`` is.

    Where labels are unclear, partly missing or no classes, the rows come without ``label``. ``root`` is where the
    relative paths of a CSV file or a list start.
    """
    return read_with_warnings(path, root)[0]


def read_with_warnings(path: Location, root: Location | None) -> tuple[Annotations, list[str]]:
    """``read_dataset``, and why it kept the labels as text, if it did."""
    try:
        return _read(path, root, has_classes=True), []
    except NotClassesError as error:
        if kind_of(os.fspath(path)) is not Kind.LIST:
            raise
        return _read(path, root, has_classes=False), [f"the labels were not read as classes: {error}"]


def _read(path: Location, root: Location | None, has_classes: bool) -> Annotations:
    location = os.fspath(path)
    kind = kind_of(location)
    if kind is Kind.TARS:
        return read_tars(location)
    if kind is Kind.FOLDER:
        videos = find_videos(path)
        if all("/" in video for video in videos):
            return rows_of_folder(path, videos, None)
        return Annotations({"video": paths_under(path, videos)}, range(len(videos)))
    if kind is Kind.VIDEO:
        return Annotations({"video": [location]}, range(1))
    with open_text(path) as text:
        if table := _csv_layout(path, text):
            header, column = table
            return read_csv(path, root, video_column=header.names[column], label_column=None if has_classes else False)
        unclear = any(has_several_fields(match[2]) for _, block in islice(scan_list(path, text), 1) for match in block)
    return read_list(path, root, columns=[UNREAD_FIELDS if unclear else "label" if has_classes else "label_text"])


def written_videos(path: Location) -> list[str]:
    """The path in each row of a list or a CSV file, as it is written. The other fields may be malformed."""
    with open_text(path) as text:
        return [row.video for row in _scan(path, text)]


def copy_annotations(path: Location, destination: Location, edit: Callable[[int, str], str | None]) -> None:
    """Copy a list or a CSV file, leaving out or renaming some videos. Every other byte stays as it is.

    Args:
        path: The file to copy.
        destination: A local file, which must not exist.
        edit: Called with each row's index in ``read_dataset(path)`` and its video's path as the file has it.
            Returns the path to write, or None to leave the row out.
    """
    with open_bytes(path) as raw:
        encoding = "utf-8-sig" if raw.read(3) == codecs.BOM_UTF8 else "utf-8"
    with (
        open_text(path) as text,
        open_text(path) as lines,
        open(destination, "x", encoding=encoding, newline="") as out,
    ):
        try:
            out.writelines(_edited(_scan(path, text), lines, edit))
        except BaseException:
            os.unlink(destination)
            raise


class _Row(NamedTuple):
    first_line: int
    last_line: int
    video: str
    rename: Callable[[str, str], str]
    """Gives the row's text with another path."""


def _edited(rows: Iterator[_Row], lines: TextIO, edit: Callable[[int, str], str | None]) -> Iterator[str]:
    copied = 0
    for index, row in enumerate(rows):
        yield from islice(lines, row.first_line - 1 - copied)
        record = "".join(islice(lines, row.last_line - row.first_line + 1))
        copied = row.last_line
        if (video := edit(index, row.video)) is not None:
            yield record if video == row.video else row.rename(record, video)
    yield from lines


def _scan(path: Location, text: TextIO) -> Iterator[_Row]:
    if table := _csv_layout(path, text):
        header, column = table
        for first_line, last_line, cells in scan_csv(path, text, header, column):
            yield _Row(first_line, last_line, cells[column], partial(rename_in_csv, header, column))
    else:
        for lines, matches in scan_list(path, text):
            for line, match in zip(lines, matches, strict=True):
                yield _Row(line, line, unquote(match[1]), rename_in_list)


def _csv_layout(path: Location, text: TextIO) -> tuple[Header, int] | None:
    """The header and the column of videos, or None for a list."""
    header = find_header(text, VIDEO_COLUMNS)
    # A single word above the rows is a list's title, whose rows may go on after the path.
    if header and sum(map(bool, header.names)) > 1 and (column := header.find(VIDEO_COLUMNS)) is not None:
        return header, column
    if found := find_header_above_videos(text):
        header, columns = found
        if len(columns) > 1:
            names = ", ".join(repr(header.names[column]) for column in columns)
            raise error_at(path, header.line, f"the columns {names} all hold videos; call the one to use 'video'")
        is_list = columns == [0] and (len(header.names) == 2 or is_id(header.names[0]))
        return None if is_list else (header, columns[0])
    if not any(map(is_row, text)):
        remedy = (
            "if it has ids instead, as Kinetics and Something-Something do, give the folder of videos; "
            "if it is a table, call its column of paths 'video'"
        )
        raise error_at(path, None, f"it is not a list or a CSV file of video paths; {remedy}")
    text.seek(0)
    return None


def _is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)
    if is_http(location):  # To fsspec, every page is a folder of its links.
        return location.endswith("/")
    return ask_storage(location, lambda filesystem, path: bool(filesystem.isdir(path)))
