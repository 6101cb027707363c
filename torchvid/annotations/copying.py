"""Copies an annotation file of any format with some rows left out or renamed, and the rest as it was."""

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, repeat
from typing import NamedTuple, TextIO

from torchvid.annotations.dataset import (
    JSONL,
    PARQUET,
    TypedFormat,
    bare_name,
    csv_layout,
    is_embedded,
    require_single_videos,
    typed_format,
)
from torchvid.annotations.files import error_at, open_bytes, open_text
from torchvid.annotations.jsonl import rename_in_jsonl
from torchvid.annotations.lines import rename_in_list, scan_list, unquote
from torchvid.annotations.parquet import copy_parquet
from torchvid.annotations.rawframes import as_video_line, lists_frames, scan_rawframes
from torchvid.annotations.records import rename_in_csv, scan_csv
from torchvid.annotations.typed import TableFile, video_column_of
from torchvid.sources import source_name
from torchvid.sources.kinds import Location


def require_same_format(path: Location, copy: Location) -> None:
    """Raise if a copy of ``path`` would be read as something else under the name ``copy``."""
    if typed_format(path) is not typed_format(copy):
        extension = os.path.splitext(bare_name(path))[1]
        raise ValueError(f"the list is a copy of {source_name(path)!r}, so give its name the extension {extension!r}")


def written_videos(path: Location) -> list[str]:
    """The path in each row of a file, as it is written, or "" if it is null. The other fields may be malformed."""
    if form := typed_format(path):
        return _typed_videos(form, path)[2]
    with open_text(path) as text:
        return [row.video for row in _scan(path, text)]


def copy_annotations(path: Location, destination: Location, edit: Callable[[int, str], str | None]) -> None:
    """Copy a list or a table of paths, leaving out or renaming some videos.

    Every other byte of a list or a CSV file stays as it is, every other line of JSON Lines, and every other value of a
    Parquet file.

    Args:
        path: The file to copy.
        destination: A local file, which must not exist.
        edit: Called with each row's index in ``read_dataset(path)`` and its video's path as the file has it.
            Returns the path to write, or None to leave the row out.
    """
    if typed_format(path) is PARQUET:
        column = _typed_videos(PARQUET, path)[1]
        with open(destination, "xb") as table, _removed_on_failure(destination):
            return copy_parquet(path, table, column, edit)
    with open_bytes(path) as raw:
        encoding = "utf-8-sig" if raw.read(3) == codecs.BOM_UTF8 else "utf-8"  # The copy keeps a byte-order mark.
    with (
        open_text(path) as text,
        open_text(path) as lines,
        open(destination, "x", encoding=encoding, newline="") as out,
        _removed_on_failure(destination),
    ):
        out.writelines(_edited(_scan(path, text), lines, edit))


@contextmanager
def _removed_on_failure(path: Location) -> Iterator[None]:
    try:
        yield
    except BaseException:
        os.unlink(path)
        raise


def _typed_videos(form: TypedFormat, path: Location) -> tuple[TableFile, str, list[str]]:
    """A file, its column of videos, and the paths in it."""
    if not (file := form.read_file(os.fspath(path))).length:
        raise error_at(path, None, "it names no videos")
    column = video_column_of(file, form.read.__name__)
    videos = file.videos_in(column, file.place("video"), None).values(range(file.length))
    require_single_videos(form, path, videos)
    if any(map(is_embedded, videos)):
        raise error_at(path, None, "it holds the videos themselves, so it cannot be copied as a list of them")
    return file, column, [video or "" for video in videos]


class _Row(NamedTuple):
    first_line: int
    last_line: int
    video: str
    rename: Callable[[str, str], str]
    """Gives the row's text with another path."""


def _edited(rows: Iterator[_Row], lines: TextIO, edit: Callable[[int, str], str | None]) -> Iterator[str]:
    """The text of the copy. Lines that belong to no row, such as a header or a comment, pass through."""
    copied = 0
    for index, row in enumerate(rows):
        yield from islice(lines, row.first_line - 1 - copied)
        record = "".join(islice(lines, row.last_line - row.first_line + 1))
        copied = row.last_line
        if (video := edit(index, row.video)) is not None:
            yield record if video == row.video else row.rename(record, video)
    yield from lines


def _scan(path: Location, text: TextIO) -> Iterator[_Row]:
    if typed_format(path) is JSONL:
        file, key, videos = _typed_videos(JSONL, path)
        assert file.lines is not None
        yield from map(_Row, file.lines, file.lines, videos, repeat(partial(rename_in_jsonl, key)))
    elif lists_frames(text):
        yield from (_Row(line, line, folder, as_video_line) for line, folder in scan_rawframes(path, text))
    elif table := csv_layout(path, text):
        header, column = table
        rename = partial(rename_in_csv, header, column)
        for first_lines, last_lines, columns in scan_csv(text, header, column):
            yield from map(_Row, first_lines, last_lines, columns[column], repeat(rename))
    else:
        for lines, paths, _ in scan_list(path, text):
            yield from map(_Row, lines, lines, map(unquote, paths), repeat(rename_in_list))
