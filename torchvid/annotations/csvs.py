"""CSV files with a header."""

import csv
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, product
from typing import Literal, NamedTuple, TextIO

from torchvid.annotations.builder import TableBuilder
from torchvid.annotations.files import MAX_TITLE_LINES, error_at, is_animation, is_video_name, open_text
from torchvid.annotations.lines import is_id, is_row, quote, unquote
from torchvid.annotations.table import Annotations
from torchvid.sources.kinds import Location

VIDEO_COLUMNS = ("video", "video_path", "path", "file_path", "file", "file_name", "video_file", "video_url", "url")
LABEL_COLUMNS = ("label", "class")
_BOUNDS = {"start": ("start", "begin"), "end": ("end", "stop")}
_BOUND_FORMS = ("{}", "{} time", "{} timestamp", "time {}", "timestamp {}", "t {}", "clip {}", "segment {}")
_SECONDS = ("", "s", "sec", "secs", "seconds", "in seconds")
_OTHER_UNITS = re.compile(r"(?:frames?|ms|milliseconds)$|^frames?(?:start|begin|end|stop)$")
_BLOCK_ROWS = 128  # Few enough not to set off the garbage collector.


class Header(NamedTuple):
    """The line that names a file's columns."""

    line: int
    delimiter: str
    names: list[str]

    def find(self, candidates: Sequence[str]) -> int | None:
        """The column of the first candidate that is there, whatever its case, spaces, underscores and brackets."""
        names = [_fold(name) for name in self.names]
        return next((names.index(name) for name in map(_fold, candidates) if name in names), None)


class Record(NamedTuple):
    """One row, which a quoted cell may spread over several lines."""

    first_line: int
    last_line: int
    cells: list[str]


def read_csv(
    path: Location,
    root: Location | None = None,
    *,
    classes: Sequence[str] | None = None,
    video_column: str | None = None,
    label_column: str | Literal[False] | None = None,
    start_column: str | Literal[False] | None = None,
    end_column: str | Literal[False] | None = None,
) -> Annotations:
    """Rows from a CSV file with a header. ``start`` and ``end`` become seconds; other columns stay text.

    Args:
        path: The file, as UTF-8 text. Commas, semicolons, tabs or bars separate its cells.
        root: Where relative paths start. By default, the folder of the file.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
        video_column: The column of paths. By default ``video``, ``path``, ``file``, ``url`` or the like.
        label_column: The column of labels. By default ``label`` or ``class``, if there is one. False keeps
            those as text, as a regression's values need.
        start_column: The column of seconds at which rows start. By default ``start``, ``start_time``, ``Start (s)``
            or the like. False keeps those as text.
        end_column: The same for their ends.
    """
    candidates = [video_column] if video_column else VIDEO_COLUMNS
    with open_text(path) as text:
        header = find_header(text, candidates)
        if header is None:
            remedy = "name the column of paths with video_column=, or use read_list if there is no header"
            raise error_at(path, None, f"found no header with a column {' or '.join(candidates)}; {remedy}")
        renamed = {header.find(candidates): "video"}
        for field, column in {"label": label_column, "start": start_column, "end": end_column}.items():
            if column is not False:
                renamed.setdefault(_find_field(path, header, field, column), field)
        return read_table(path, text, header, renamed).finish(root, classes)


def _find_field(path: Location, header: Header, field: str, column: str | None) -> int | None:
    if column:
        if (position := header.find([column])) is None:
            raise error_at(path, header.line, f"there is no column {column!r} among {header.names}")
        if field in _BOUNDS and _OTHER_UNITS.search(_fold(column)):
            raise error_at(path, header.line, f"{field}_column must hold seconds; convert {column!r} to them")
        return position
    if field == "label":
        return header.find(LABEL_COLUMNS)
    spellings = {
        _fold(form.format(word) + unit) for form, word, unit in product(_BOUND_FORMS, _BOUNDS[field], _SECONDS)
    }
    names = [name for name in header.names if _fold(name) in spellings]
    if len(names) > 1 and header.find([field]) is None:
        problem = f"the columns {', '.join(map(repr, names))} could each be the {field}"
        raise error_at(path, header.line, f"{problem}; call one {field!r}, or name it with {field}_column=")
    return header.find([field, *names])


def find_header(text: TextIO, candidates: Sequence[str]) -> Header | None:
    """The first line with one of these columns. One of several columns wins, since a title may be "Video"."""
    found = [header for header in _possible_headers(text) if header.find(candidates) is not None]
    return min(found, key=lambda header: sum(map(bool, header.names)) < 2, default=None)


def find_header_above_videos(text: TextIO) -> tuple[Header, list[int]] | None:
    """The line of names above the first row that has videos in cells of their own, and the columns of those."""
    lines = _possible_headers(text)
    for row in lines:
        if columns := [column for column, cell in enumerate(row.names) if is_video_name(cell)]:
            columns = [column for column in columns if not is_animation(row.names[column])] or columns
            for header in reversed(lines):
                fits = header.delimiter == row.delimiter and len(header.names) == len(row.names) > 1
                if fits and header.line < row.line and header.names[columns[0]] and _is_names(header.names):
                    return header, columns
    return None


def _is_names(cells: list[str]) -> bool:
    return not any(cell.isdecimal() or cell.startswith("# ") or is_row(cell) for cell in cells)


def _possible_headers(text: TextIO) -> list[Header]:
    """Each of the first lines, split by each delimiter."""
    lines = list(islice(text, MAX_TITLE_LINES))
    text.seek(0)
    return [
        Header(number, delimiter, [name.strip() for name in cells])
        for number, line in enumerate(lines, 1)
        for delimiter in ",;\t|"
        for cells in csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    ]


def read_table(
    path: Location, text: TextIO, header: Header, renamed: dict[int | None, str], key: str = "video"
) -> TableBuilder:
    """Every named column, under its own name or the one that ``renamed`` gives it. The field ``key`` names videos."""
    fields = {position: renamed.get(position, name) for position, name in enumerate(header.names) if name}
    for position, field in fields.items():
        if field in ("video", "label", *_BOUNDS) and position not in renamed:
            fields[position] = f"{field}_text"
    table = TableBuilder(path, list(fields.values()), decimal_comma=header.delimiter == ";")
    column = next(position for position, field in fields.items() if field == key)
    records = scan_csv(path, text, header, column)
    while block := list(islice(records, _BLOCK_ROWS)):
        lines, _, rows = zip(*block, strict=True)
        columns = list(zip(*rows, strict=True))
        table.add(lines, [columns[position] for position in fields])
    return table


def scan_csv(path: Location, text: TextIO, header: Header, column: int) -> Iterator[Record]:
    """The rows under ``header``, each with as many cells as it has. Empty rows and repeats of it are left out.

    ``column`` names the videos, and so tells a row from a line of a caption.
    """
    is_plain = header.delimiter == "\t" and _has_quotes_but_whole_lines(text, header, column)
    reader = csv.reader(
        islice(text, header.line, None),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    width, last_line = len(header.names), header.line
    named = max(position for position, name in enumerate(header.names, 1) if name)
    try:
        for cells in reader:
            first_line, last_line = last_line + 1, header.line + reader.line_num
            cells = list(map(str.strip, cells))
            if is_plain:
                cells = [unquote(cell).strip() for cell in cells]
            elif last_line > first_line and _holds_several_rows(cells, header.delimiter, named, column):
                problem = f"a quote opens here and closes on line {last_line}, around what look like other rows"
                raise error_at(path, first_line, f"{problem}; put the cell in quotes and double the quotes within it")
            if not any(cells) or cells == header.names:
                continue
            if len(cells) != named and (len(cells) < named or any(cells[named:])):
                problem = f"expected {named} cells but got {len(cells)}"
                raise error_at(path, first_line, f"{problem}; put cells that hold {header.delimiter!r} in quotes")
            yield Record(first_line, last_line, cells if len(cells) == width else (cells + [""] * width)[:width])
    except csv.Error as error:
        raise error_at(path, last_line + 1, f"{error}; check the quotes in this row") from None


def _has_quotes_but_whole_lines(text: TextIO, header: Header, column: int) -> bool:
    """Tab-separated files are often written without quoting, so that a caption may start with a quote of its own."""
    has_quotes = any('"' in chunk for chunk in iter(partial(text.read, 1 << 20), ""))
    text.seek(0)
    lines = filter(str.strip, islice(text, header.line, None))
    answer = has_quotes and all(
        line.count("\t") == len(header.names) - 1 and (line.count('"') % 2 == 0 or _names_video(line, "\t", column))
        for line in lines
    )
    text.seek(0)
    return answer


def _holds_several_rows(cells: list[str], delimiter: str, width: int, column: int) -> bool:
    if len(cells) > column and len(cells[column].splitlines()) > 1:
        return False  # No such video will be found, so nothing is lost in silence.
    full = [line for line in delimiter.join(cells).splitlines() if line.count(delimiter) >= width - 1]
    return sum(_names_video(line, delimiter, column) for line in full) > 1


def _names_video(line: str, delimiter: str, column: int) -> bool:
    cell = unquote(line.split(delimiter)[column].strip())
    return is_row(cell) or (delimiter == "\t" and is_id(cell))  # Prose has commas and numbers, but no tabs.


def rename_in_csv(header: Header, column: int, record: str, video: str) -> str:
    """The text of a record with another path in ``column``, in quotes if it had them or needs them."""
    delimiter = re.escape(header.delimiter)
    tab = "\t" if header.delimiter == "\t" and record.count("\t") == len(header.names) - 1 else ""  # No cell has one.
    cell = rf'"(?:[^"{tab}]|"")*"|[^{delimiter}\r\n]*'
    match = re.match(rf"(?> *(?:{cell}){delimiter}){{{column}}} *({cell})", record)
    assert match is not None  # scan_csv has counted the cells.
    if match[1].startswith('"') or any(mark in video for mark in f'{header.delimiter}"\r\n'):
        return record[: match.start(1)] + quote(video) + record[match.end(1) :]  # No space may follow a quote.
    return record[: match.start(1)] + video + record[match.start(1) + len(match[1].rstrip()) :]


def _fold(name: str) -> str:
    return re.sub(r"[\s_()\[\]-]", "", name).casefold()
