"""The rows under a CSV file's header. The csv module parses them; this checks that each is one whole row."""

import csv
import re
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, TextIO

from torchvid.annotations.files import BOM, AnnotationError, error_at, excerpt, is_video_name
from torchvid.annotations.headers import VIDEO_NAMES, Header, fold
from torchvid.annotations.lines import is_row, quote, require_utf8, unquote, unwritable

_BLOCK_ROWS = 256  # More lists alive at once would set off the garbage collector.
_MAX_CELL_CHARACTERS = 2**31 - 1
_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_limit_lock = threading.Lock()


class Records(NamedTuple):
    """Some rows, column by column. A quoted cell may spread a row over several lines."""

    first_lines: Sequence[int]
    last_lines: Sequence[int]
    columns: Sequence[Sequence[str]]


def scan_csv(text: TextIO, header: Header, column: int, quoted: bool | None = None) -> Iterator[Records]:
    """The rows under ``header``, with a cell for each of its names. Empty rows and repeats of it are left out.

    ``column`` names the videos, and so tells a row from another line. ``quoted`` is as for ``read_csv``.
    """
    checker = _Checker(header, column, quoted is None)
    is_plain_tsv = quoted is None and header.delimiter == "\t" and checker.has_quotes_but_whole_lines(text)
    reader = csv.reader(
        islice(text, header.line, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if is_plain_tsv or quoted is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        first = header.line + reader.line_num + 1
        rows, error = _next_block(reader)
        if error:
            line = first + sum(1 + _count_breaks(cells) for cells in rows)
            remedy = "correct the quotes in this row, or pass quoted=False to read_csv if they are ordinary characters"
            raise error_at(header.path, line, f"{error}; {remedy}")
        if not rows:
            return
        if is_plain_tsv:
            rows = [[unquote(cell.strip()) for cell in cells] for cells in rows]
        records = checker.check(rows, range(first, header.line + reader.line_num + 1))
        if records.first_lines:
            yield records


def _next_block(reader: Iterator[list[str]]) -> tuple[list[list[str]], csv.Error | None]:
    """Some rows, and the error that cut them short."""
    rows: list[list[str]] = []
    # The module's limit of 128 KiB on a cell is global, so it is lifted only for a moment.
    with _limit_lock:
        limit = csv.field_size_limit(_MAX_CELL_CHARACTERS)
        try:
            rows.extend(islice(reader, _BLOCK_ROWS))
        except csv.Error as error:
            return rows, error
        finally:
            csv.field_size_limit(limit)
    return rows, None


def _count_breaks(cells: list[str]) -> int:
    return len(_LINE_BREAK.findall(" ".join(cells)))


class _Checker:
    """Tells rows from empty lines, from the headers and totals of joined files, and from what a stray quote joined."""

    def __init__(self, header: Header, column: int, doubts_quotes: bool) -> None:
        self._header = header
        self._column = column
        self._doubts_quotes = doubts_quotes
        self._width = max(position for position, name in enumerate(header.names, 1) if name)
        self._names = list(map(fold, header.names[: self._width]))
        self._reserved = VIDEO_NAMES.union(filter(None, self._names))
        self._has_extensions = is_video_name(header.first_row[column])

    def check(self, rows: list[list[str]], lines: range) -> Records:
        """The true rows among ``rows``, which fill ``lines``."""
        if len(lines) == len(rows) and set(map(len, rows)) == {len(self._header.names)}:
            columns = [list(map(str.strip, cells)) for cells in zip(*rows, strict=True)]
            videos = columns[self._column]
            are_paths = all("." in video for video in videos) and self._header.names[self._column] not in videos
            if are_paths and not any(map(any, columns[self._width :])) and BOM not in "".join(columns[0]):
                self._has_extensions = self._has_extensions or is_video_name(videos[0])
                return Records(lines, lines, columns)
        return self._check_each(rows, lines)

    def _check_each(self, rows: list[list[str]], lines: range) -> Records:
        kept, last = [], lines.start - 1
        videos = (cells[self._column].strip() for cells in rows if len(cells) > self._column)
        self._has_extensions = self._has_extensions or any(map(is_video_name, videos))
        for cells in rows:
            first = last + 1
            last = first + (_count_breaks(cells) if len(lines) > len(rows) else 0)
            cells = list(map(str.strip, cells))
            if cells and cells[0].startswith(BOM):
                cells[0] = unquote(cells[0].lstrip(BOM))
            if any(cells) and self._is_row(cells, first, last):
                kept.append((first, last, *cells[: self._width], *[""] * (len(self._header.names) - self._width)))
        firsts, lasts, *columns = zip(*kept, strict=True) if kept else ((), ())
        return Records(firsts, lasts, columns)

    def _is_row(self, cells: list[str], first: int, last: int) -> bool:
        """False for a repeat of the header. Raises for what is neither."""
        if last > first and self._doubts_quotes and self._holds_several_rows(cells):
            problem = f"a quote opens here and closes on line {last}, around what look like other rows"
            remedy = "put the cell in quotes and double the quotes within it, or pass quoted=True or False to read_csv"
            raise self._error(first, problem, remedy)
        if len(cells) < self._width or any(cells[self._width :]):
            problem = f"expected {self._width} cells but got {len(cells)}"
            raise self._error(first, problem, f"put cells that hold {self._header.delimiter!r} in quotes")
        video = cells[self._column]
        if fold(video) in self._reserved:
            if list(map(fold, cells[: self._width])) == self._names:
                return False
            problem = f"this is a header unlike the one on line {self._header.line}"
            raise self._error(first, problem, "give joined files the same columns, or read them one by one")
        if self._has_extensions and video and not _could_be_path(video):
            problem = f"{excerpt(video)} is no file's name, unlike those of other rows"
            raise self._error(first, problem, "remove the line if it is a total or a note, or write ./ before the name")
        return True

    def _error(self, line: int, problem: str, remedy: str) -> AnnotationError:
        return error_at(self._header.path, line, f"{problem}; {remedy}")

    def has_quotes_but_whole_lines(self, text: TextIO) -> bool:
        """Whether the file has quotes, yet each line is a whole row without regard to them.

        Tab-separated files are often written without quoting, so a caption may start with a quote of its own.
        """
        has_quotes = any('"' in chunk for chunk in iter(partial(text.read, 1 << 20), ""))
        text.seek(0)
        lines = filter(str.strip, islice(text, self._header.line, None))
        answer = has_quotes and all(
            line.count("\t") == len(self._header.names) - 1 and (line.count('"') % 2 == 0 or self._names_video(line))
            for line in lines
        )
        text.seek(0)
        return answer

    def _holds_several_rows(self, cells: list[str]) -> bool:
        delimiter = self._header.delimiter
        lines = (line for line in _LINE_BREAK.split(delimiter.join(cells)) if line.count(delimiter) >= self._width - 1)
        return sum(map(self._names_video, lines)) > 1

    def _names_video(self, line: str) -> bool:
        cell = unquote(line.split(self._header.delimiter)[self._column].strip())
        is_id = not self._has_extensions and len(cell.split()) == 1 and any(map(str.isdigit, cell))
        return is_id or is_row(cell)


def _could_be_path(cell: str) -> bool:
    return "." in cell or "/" in cell or "\\" in cell


def rename_in_csv(header: Header, column: int, record: str, video: str) -> str:
    """A record's text with another path in ``column``, in quotes if it had them or needs them. Raises if it cannot."""
    delimiter = re.escape(header.delimiter)
    # If every tab in the record is a delimiter, a quote does not reach across one.
    tab = "\t" if header.delimiter == "\t" and record.count("\t") == len(header.names) - 1 else ""
    cell = rf'"(?:[^"{tab}]|"")*"|[^{delimiter}\r\n]*'
    match = re.match(rf"{BOM}?(?> *(?:{cell}){delimiter}){{{column}}} *({cell})", record)
    assert match is not None  # scan_csv has counted the cells.
    require_utf8(video)
    if _LINE_BREAK.search(video) or ("\t" in video and header.delimiter == "\t"):
        raise unwritable(video, "a line break or a tab")
    if video != video.strip().lstrip(BOM):
        raise unwritable(video, "white space at an end")
    if not video or (_could_be_path(match[1]) and not _could_be_path(video)):
        raise unwritable(video, "no extension or folder")
    if match[1].startswith('"') or header.delimiter in video or '"' in video:
        return record[: match.start(1)] + quote(video) + record[match.end(1) :]  # No space may follow a quote.
    return record[: match.start(1)] + video + record[match.start(1) + len(match[1].rstrip()) :]
