"""Finding the line that names a file's columns. A line is a header only if it has a name that is known."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple, TextIO

from torchvid.annotations.files import BOM, error_at, excerpt, is_video_name, mentions_video
from torchvid.arguments import whole
from torchvid.sources.kinds import Location

_PATH_COLUMNS = ("video", "video_path", "path", "file_path", "file", "file_name", "video_file")
VIDEO_COLUMNS = (*_PATH_COLUMNS, "video_url", "url")
LABEL_COLUMNS = ("label", "class")
_MAX_TITLE_LINES = 20
_MAX_HEADER_CHARACTERS = 1 << 17
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(rf'[\s"{BOM}]*#+(?:[\s,;|]|$)')
_NUMBER = re.compile(r"[+-]?\d[\d.,:]*")
_IGNORED_IN_NAMES = re.compile(rf'[\s_()\[\]"{BOM}-]')


def fold(name: str) -> str:
    """A column's name without its case, spaces, underscores and brackets."""
    return _IGNORED_IN_NAMES.sub("", name).casefold()


VIDEO_NAMES = frozenset(map(fold, (*VIDEO_COLUMNS, "clip", "video_name", "video_id")))
"""What a column of paths is called, folded. No video is called so."""
_KNOWN_NAMES = VIDEO_NAMES | {*LABEL_COLUMNS, "labels", "id", "caption", "split", "start", "end", "duration"}


class Header(NamedTuple):
    """The line that names a file's columns."""

    path: Location
    line: int
    delimiter: str
    names: list[str]
    first_row: Sequence[str] = ()
    """A cell for each name, from the next line that has any. It only serves to tell what kind of values they hold."""
    reader: str = "read_csv"
    """The function whose arguments settle a doubt about it."""

    def has(self, candidates: Sequence[str]) -> bool:
        """Whether any of these columns is there."""
        return not set(map(fold, candidates)).isdisjoint(map(fold, self.names))

    def find(self, candidates: Sequence[str]) -> int | None:
        """The column of the first candidate that is there."""
        for candidate in candidates:
            found = [position for position, name in enumerate(self.names) if fold(name) == fold(candidate)]
            found = [position for position in found if self.names[position] == candidate] or found
            if len(found) > 1:
                raise error_at(self.path, self.line, f"two columns are called {candidate!r}; rename one")
            if found:
                return found[0]
        return None

    def require(self, name: str) -> int:
        """The column that the user named."""
        if (position := self.find([name])) is None:
            raise error_at(self.path, self.line, f"there is no column {name!r} among {self.names}")
        return position


def is_comment(line: str) -> bool:
    """Whether a line starts with ``# ``. A file's name may start with ``#``, so the space counts."""
    return _COMMENT.match(line) is not None


def is_number(cell: str) -> bool:
    """Whether a cell is a number or a clock time, however it is punctuated."""
    return _NUMBER.fullmatch(cell) is not None


def first_lines(text: TextIO, skip_lines: int) -> list[tuple[int, str]]:
    """The lines among which a header is sought, with their numbers. ``text`` is left at its start."""
    if whole("skip_lines", skip_lines) < 0:
        raise ValueError(f"skip_lines must be 0 or more; got {skip_lines}")
    lines = list(islice(enumerate(text, 1), skip_lines, skip_lines + _MAX_TITLE_LINES))
    text.seek(0)
    return [(number, line) for number, line in lines if not is_comment(line)]


def is_list_header(line: str) -> bool:
    """Whether a line is like ``path label``: a name for the paths, and then other names."""
    cells = re.split(f"[{_DELIMITERS}]", line)
    names = [fold(name) for name in (cells if len(cells) > 1 or fold(line) in VIDEO_NAMES else line.split())]
    is_phrase = len(cells) == 1 and len(names) > 2 and not _KNOWN_NAMES.issuperset(names)
    has_values = any(map(is_number, names)) or mentions_video(line)
    return bool(names) and names[0].lstrip("#") in VIDEO_NAMES and not is_phrase and not has_values


def find_header(path: Location, text: TextIO, candidates: Sequence[str], skip_lines: int = 0) -> Header | None:
    """The first line with one of these columns. A line of several names is preferred, since a title may be "Video"."""
    lines = first_lines(text, skip_lines)
    found = [line for line in _split(path, lines) if line.has(candidates) and not any(map(is_video_name, line.names))]
    header = min(found, key=lambda header: sum(map(bool, header.names)) < 2, default=None)
    return header and _in_context(header, lines, text)


def find_header_above_videos(path: Location, text: TextIO) -> tuple[Header, int] | None:
    """The header of a table whose column of videos has an unknown name, and that column."""
    lines = first_lines(text, 0)
    splits = list(_split(path, lines))
    row = next((line for line in splits if len(line.names) > 1 and any(map(is_video_name, line.names))), None)
    header = row and next((line for line in reversed(splits) if _is_header_of(line, row)), None)
    if row is None or header is None:
        return None
    columns = [column for column, cell in enumerate(row.names) if is_video_name(cell)]
    require_one_video_column(header, columns)
    return (_in_context(header, lines, text), columns[0]) if header.names[columns[0]] else None


def find_video_column(header: Header) -> int:
    """The first of ``VIDEO_COLUMNS``. Raises if two columns of paths differ. A column of URLs may differ from them."""
    columns = [column for name in _PATH_COLUMNS if (column := header.find([name])) is not None]
    videos = [column for column in columns if is_video_name(header.first_row[column])]
    if not header.has(["video"]) and len({os.path.basename(header.first_row[column]) for column in videos}) > 1:
        require_one_video_column(header, videos)
    column = header.find(VIDEO_COLUMNS)
    assert column is not None  # The header was found by it.
    return column


def find_label_column(
    header: Header, column: str | Literal[False] | None, separator: str | Literal[False] | None
) -> int | None:
    """The column of labels, given ``label_column`` and ``label_separator``."""
    if column is not None:
        return header.require(column) if column else None
    if separator and not header.has(LABEL_COLUMNS):
        return header.require("labels")
    return header.find(LABEL_COLUMNS)


def require_one_video_column(header: Header, columns: list[int]) -> None:
    """Raise if more than one column could be the videos."""
    if len(columns) > 1:
        problem = f"the columns {', '.join(repr(header.names[column]) for column in columns)} all hold videos"
        remedy = f"call the one to use 'video', or pass video_column= to {header.reader}"
        raise error_at(header.path, header.line, f"{problem}; {remedy}")


def _is_header_of(line: Header, row: Header) -> bool:
    """Whether ``line`` is as wide as ``row``, and has a known name or a word where ``row`` has a number."""
    fits = line.line < row.line and line.delimiter == row.delimiter and len(line.names) == len(row.names)
    if not fits or any(is_number(name) or mentions_video(name) for name in line.names):
        return False
    return any(
        fold(name) in _KNOWN_NAMES or (name and is_number(cell))
        for name, cell in zip(line.names, row.names, strict=True)
    )


def _in_context(header: Header, lines: list[tuple[int, str]], text: TextIO) -> Header:
    """``header`` with its first row. Raises if what stands above it may be a row, as after sorting or joining."""
    below = next(
        (cells for line in islice(text, header.line, None) if any(cells := _cells(line, header.delimiter))), []
    )
    text.seek(0)
    width = sum(map(bool, header.names))
    for number, line in lines:
        if number >= header.line:
            break
        # Where rows have ids and no file names, only its width tells a title from a row.
        is_as_wide = 1 < width <= sum(map(bool, _cells(line, header.delimiter))) and not any(map(mentions_video, below))
        if is_as_wide or mentions_video(line):
            problem = f"{excerpt(line)} may be a row, but stands above the header on line {header.line}"
            remedy = "move it below; if it is a title, start it with '# ', or pass skip_lines= to read_csv"
            raise error_at(header.path, number, f"{problem}; {remedy}")
    return header._replace(first_row=(below + [""] * len(header.names))[: len(header.names)])


def _split(path: Location, lines: list[tuple[int, str]]) -> Iterator[Header]:
    """Each line as each delimiter would split it."""
    return (Header(path, number, mark, _cells(line, mark)) for number, line in lines for mark in _DELIMITERS)


def _cells(line: str, delimiter: str) -> list[str]:
    start = line[: min(csv.field_size_limit(), _MAX_HEADER_CHARACTERS)].lstrip(BOM)
    reader = csv.reader([start], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]
