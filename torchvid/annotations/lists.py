"""Lists without a header: a path on each line, and perhaps a label."""

import re
from collections.abc import Sequence
from functools import cache

from torchvid.annotations.builder import TableBuilder
from torchvid.annotations.files import AnnotationError, error_at, excerpt, mentions_video, open_text
from torchvid.annotations.headers import Header
from torchvid.annotations.labels import Labels, Separator
from torchvid.annotations.lines import QUOTED, SEPARATOR, SEPARATORS, may_start_with_field, scan_list, unquote
from torchvid.annotations.windows import find_window
from torchvid.datasets import Rows
from torchvid.sources.kinds import Location

_SEVERAL_FIELDS = re.compile(rf"-?[\d.:]+{SEPARATOR}|.*[\t;|]|.*{SEPARATOR}[\d.:]+{SEPARATOR}+[\d.:]+$")
_FIRST_MARK = re.compile(r"\s*([,;|])| *(\t)")


class SeveralFieldsError(AnnotationError):
    """More than a label follows a path, and the fields have no names."""


def read_list(
    path: Location,
    root: Location | None = None,
    *,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] = ("label",),
    label_separator: Separator = None,
    fps: float | str | None = None,
    skip_lines: int = 0,
) -> Rows:
    """Rows from lines of ``path label``, or of a path alone.

    Args:
        path: The list, as UTF-8 text. Spaces, tabs, commas, semicolons or bars separate its fields: on each line,
            whichever follows the path.
        root: Where relative paths start. By default, the folder of the list.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
        columns: What follows the path, such as ``("start", "end", "label")``. The last takes the rest of the line.
            A window's names are those of ``read_csv``, such as ``duration``, ``start_ms`` or ``end_frame``.
        label_separator: What stands between the labels of a row, whose ``label`` is then a list. False says that
            each row has one label, even if it looks like several.
        fps: The rate at which a window's frames are counted, or the column that has it.
        skip_lines: How many lines at the top to ignore, such as a title.
    """
    if isinstance(columns, str) or not columns:
        raise TypeError(f"columns must be a list of one or more names; got {columns!r}")
    header = Header(path, 0, " ", ["video", *columns])
    labels = Labels(separator=label_separator, allows_marks=True)
    table = TableBuilder(find_window(header, fps=fps), dict(enumerate(header.names)), labels)
    doubts_labels = classes is None and label_separator is None and columns[-1] == "label"
    labels_seen: set[str] = set()
    with open_text(path) as text:
        for block, (lines, paths, rests) in enumerate(scan_list(path, text, skip_lines)):
            # A path may hold a comma, but if every row is like "run,a.mp4", they are more likely labels and paths.
            if block == 0 and all(map(may_start_with_field, paths, rests)):
                problem = f"a field seems to come before the path in {excerpt(paths[0])}"
                remedy = "add a header such as label,video and use read_csv, or if it is one name, put it in quotes"
                raise error_at(path, lines[0], f"{problem}; {remedy}")
            if len(columns) == 1:
                cells = [[rest.strip(SEPARATORS) for rest in rests]]
            else:
                *cells, rests = _split(path, lines, rests, columns)
            if doubts_labels:
                _check_labels(path, lines, rests, labels_seen)
            table.add(lines, [_unquote(paths), *map(_unquote, cells)])
    return table.finish(root, classes)


def _has_several_fields(rest: str) -> bool:
    """Whether the rest of a line, from a separator on, is more than one label."""
    label = rest.strip(SEPARATORS)
    # A name such as "pushing, then pulling" may follow a space, or be in quotes.
    comma = "," if rest.lstrip().startswith(",") else r",\S"
    is_several = _SEVERAL_FIELDS.match(label) or re.search(comma, label) or mentions_video(label)
    return bool(is_several) and not QUOTED.fullmatch(label)


def _check_labels(path: Location, lines: Sequence[int], rests: Sequence[str], seen: set[str]) -> None:
    new = set(rests) - seen
    seen |= new
    if wrong := set(filter(_has_several_fields, new)):
        line, rest = next((line, rest) for line, rest in zip(lines, rests, strict=True) if rest in wrong)
        remedy = (
            "name them with columns=, as in ('start', 'end', 'label'), or use read_csv if there is a header; "
            "if they are all labels, pass label_separator=; if it is one name, put it in quotes"
        )
        error = error_at(path, line, f"{excerpt(rest.strip(SEPARATORS))} looks like several fields; {remedy}")
        raise SeveralFieldsError(*error.args)


def _unquote(cells: Sequence[str]) -> Sequence[str]:
    return [unquote(cell) for cell in cells] if '"' in "".join(cells) else cells


def _split(path: Location, lines: Sequence[int], rests: Sequence[str], columns: Sequence[str]) -> list[list[str]]:
    """The cells of each column, and then the last column again, with its separators."""
    rows = []
    for line, rest in zip(lines, rests, strict=True):
        mark = found[1] or found[2] if (found := _FIRST_MARK.match(rest)) else " "
        if not (match := _cells(mark, len(columns)).match(rest)):
            problem = f"expected {', '.join(columns)} after the path but got {excerpt(rest)}"
            remedy = f"separate them all by {mark!r}, and put a cell that holds one in double quotes"
            raise error_at(path, line, f"{problem}; {remedy}")
        *cells, last = match.groups()
        if mark == "\t" and "" in cells and "\t" in last.strip():
            raise error_at(path, line, "tabs in a row may be empty cells or padding; put one tab between cells")
        rows.append((*map(str.strip, cells), last.strip(f"{mark} \t\r\xa0"), last))
    return list(map(list, zip(*rows, strict=True)))


@cache
def _cells(mark: str, count: int) -> re.Pattern[str]:
    """A pattern for ``count`` cells. Unlike the csv module, it leaves the rest of the line whole in the last one."""
    marks = r"\s" if mark == " " else re.escape(mark)
    padding = rf"[^\S{marks}]*+"
    separator = r"\s++(?=\S)" if mark == " " else rf"{padding}{marks}{padding}"
    plain = rf"""(?!"|['\u2018\u201c][^'\u2019\u201d]*?[{marks}])[^{marks}]*+"""  # It opens no quotation.
    return re.compile(rf"{separator}({QUOTED.pattern}|{plain})" * (count - 1) + rf"({separator}.*)")
