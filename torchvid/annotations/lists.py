"""Lists without a header: a path on each line, and perhaps a label."""

import re
from collections.abc import Sequence
from functools import cache

from torchvid.annotations.builder import TableBuilder
from torchvid.annotations.csvs import find_header_above_videos
from torchvid.annotations.files import error_at, open_text
from torchvid.annotations.lines import QUOTED, SEPARATOR, SEPARATORS, scan_list, unquote
from torchvid.annotations.table import Annotations
from torchvid.sources.kinds import Location

_SEVERAL_FIELDS = re.compile(rf"-?[\d.:]+{SEPARATOR}|.*[\t;|]|.*{SEPARATOR}[\d.:]+{SEPARATOR}+[\d.:]+$")
_FIRST_MARK = re.compile(r"\s*([,;|])| *(\t)")


def read_list(
    path: Location,
    root: Location | None = None,
    *,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] = ("label",),
) -> Annotations:
    """Rows from lines of ``path label``, or of a path alone.

    Args:
        path: The list, as UTF-8 text. Spaces, tabs, commas, semicolons or bars separate its fields: on each line,
            whichever follows the path.
        root: Where relative paths start. By default, the folder of the list.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
        columns: What follows the path, such as ``("start", "end", "label")``. The last takes the rest of the line.
    """
    if isinstance(columns, str) or not columns:
        raise TypeError(f"columns must be a list of one or more names; got {columns!r}")
    table = TableBuilder(path, ["video", *columns])
    labels_seen: set[str] = set()
    with open_text(path) as text:
        if (found := find_header_above_videos(text)) and 0 not in found[1]:
            raise error_at(
                path, found[0].line, "this is a header, and the paths are not under its first column; use read_csv"
            )
        for lines, matches in scan_list(path, text):
            rests: Sequence[str] = [match[2] for match in matches]
            if len(columns) == 1:
                cells: list[Sequence[str]] = [[rest.strip(SEPARATORS) for rest in rests]]
            else:
                *cells, rests = _split(path, lines, rests, columns)
            if classes is None and columns[-1] == "label":
                _check_labels(path, lines, rests, labels_seen)
            table.add(lines, [_unquote([match[1] for match in matches]), *map(_unquote, cells)])
    return table.finish(root, classes)


def has_several_fields(rest: str) -> bool:
    """Whether the rest of a line, from a separator on, is more than one label."""
    label = rest.strip(SEPARATORS)
    # A name such as "pushing, then pulling" may follow a space, or be in quotes.
    comma = "," if rest.lstrip().startswith(",") else r",\S"
    return bool(_SEVERAL_FIELDS.match(label) or re.search(comma, label)) and not QUOTED.fullmatch(label)


def _check_labels(path: Location, lines: Sequence[int], rests: Sequence[str], seen: set[str]) -> None:
    new = set(rests) - seen
    seen |= new
    if wrong := set(filter(has_several_fields, new)):
        line, rest = next((line, rest) for line, rest in zip(lines, rests, strict=True) if rest in wrong)
        remedy = (
            "name them with columns=, as in ('start', 'end', 'label'), use read_csv if there is a header, "
            "or if it is one name, put it in quotes or pass classes="
        )
        raise error_at(path, line, f"{rest.strip(SEPARATORS)!r} looks like several fields; {remedy}")


def _unquote(cells: Sequence[str]) -> Sequence[str]:
    return [unquote(cell) for cell in cells] if '"' in "".join(cells) else cells


def _split(path: Location, lines: Sequence[int], rests: Sequence[str], columns: Sequence[str]) -> list[Sequence[str]]:
    """The cells of each column, and then the last column again, with its separators."""
    rows = []
    for line, rest in zip(lines, rests, strict=True):
        mark = found[1] or found[2] if (found := _FIRST_MARK.match(rest)) else " "
        if not (match := _cells(mark, len(columns)).match(rest)):
            problem = f"expected {', '.join(columns)} after the path but got {rest.strip()!r}"
            remedy = f"separate them all by {mark!r}, and put a cell that holds one in double quotes"
            raise error_at(path, line, f"{problem}; {remedy}")
        *cells, last = match.groups()
        if mark == "\t" and "" in cells and "\t" in last.strip():
            raise error_at(path, line, "tabs in a row may be empty cells or padding; put one tab between cells")
        rows.append((*map(str.strip, cells), last.strip(f"{mark} \t\r\xa0"), last))
    return list(zip(*rows, strict=True))


@cache
def _cells(mark: str, count: int) -> re.Pattern[str]:
    """The csv module cannot stop after some cells and leave the rest of the line as it is."""
    marks = r"\s" if mark == " " else re.escape(mark)
    padding = rf"[^\S{marks}]*+"
    separator = r"\s++(?=\S)" if mark == " " else rf"{padding}{marks}{padding}"
    plain = rf"""(?!"|['\u2018\u201c][^'\u2019\u201d]*?[{marks}])[^{marks}]*+"""  # Not a quotation cut in two.
    return re.compile(rf"{separator}({QUOTED.pattern}|{plain})" * (count - 1) + rf"({separator}.*)")
