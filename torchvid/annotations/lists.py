"""Lists without a header: a path on each line, and perhaps a label."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from torchvid.annotations.builder import TableBuilder
from torchvid.annotations.files import MAX_TITLE_LINES, VIDEO_EXTENSIONS, error_at, open_text
from torchvid.annotations.table import Annotations
from torchvid.sources.kinds import Location

# A block is freed before its objects set off the garbage collector, whose full passes are slow once torch is loaded.
_BLOCK_CHARACTERS = 1 << 14
_SEPARATORS = " \t,;|\r\n\xa0"
_SEPARATOR = r"[\s,;|]"
_EXTENSION = rf"\.(?i:{'|'.join(extension[1:] for extension in VIDEO_EXTENSIONS)})"
# A path may hold any separator, so it is known by how it ends: a quote, a video's extension, or a number after it.
_PATH = re.compile(
    rf"""{_SEPARATOR}*+ (?!\#\s) (
        " (?=[^"]*[./]) (?:[^"]|"")+ " (?= {_SEPARATOR} | $ )
      | .* {_EXTENSION} (?: \? \S* )? (?= {_SEPARATOR} | $ )
      | (?: [^\s,;|]* [./] [^\s,;|]+ | .* \. [A-Za-z]\w{{1,4}} ) (?= {_SEPARATOR}+ -?\d+ {_SEPARATOR}* $ )
    ) (.*)""",
    re.VERBOSE,
)
_WORD = r"[^\s,;|]+"
_EXTENSION_START = rf"\.(?i:{'|'.join(extension[1:3] for extension in VIDEO_EXTENSIONS)})"
_MISTYPED_ROW = re.compile(
    rf"""{_WORD} {_SEPARATOR}+ -?\d+ $
      | {_WORD} [/\\] {_WORD} (?: {_SEPARATOR}+ {_WORD} )? $
      | (?: {_WORD} \. \d* [A-Za-z] \w* | .* \w {_EXTENSION_START} \w{{0,3}} ) "? (?: {_SEPARATOR} | $ )""",
    re.VERBOSE,
)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_SEVERAL_FIELDS = re.compile(rf"-?[\d.:]+{_SEPARATOR}|.*[\t;|]|.*{_SEPARATOR}[\d.:]+{_SEPARATOR}+[\d.:]+$")


def read_list(
    path: Location,
    root: Location | None = None,
    *,
    classes: Sequence[str] | None = None,
    columns: Sequence[str] = ("label",),
) -> Annotations:
    """Rows from lines of ``path label``, or of a path alone.

    Args:
        path: The list, as UTF-8 text. Spaces, tabs, commas, semicolons or bars separate its fields.
        root: Where relative paths start. By default, the folder of the list.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
        columns: What follows the path, such as ``("start", "end", "label")``. The last takes the rest of the line.
    """
    if isinstance(columns, str) or not columns:
        raise TypeError(f"columns must be a list of one or more names; got {columns!r}")
    table = TableBuilder(path, ["video", *columns])
    with open_text(path) as text:
        for lines, matches in scan_list(path, text):
            rests = [match[2].strip(_SEPARATORS) for match in matches]
            if classes is None and list(columns) == ["label"] and "," in "".join(rests):
                for line, match, rest in zip(lines, matches, rests, strict=True):
                    if _has_separating_comma(match[2]):
                        raise error_at(path, line, _several_fields_problem(rest))
            cells = [rests] if len(columns) == 1 else _split(path, lines, rests, columns)
            table.add(lines, [_unquote([match[1] for match in matches]), *map(_unquote, cells)])
    for label in table.labels.codes if classes is None else ():
        if _SEVERAL_FIELDS.match(label):
            raise table.blame(table.labels.first_row(label), _several_fields_problem(label))
    return table.finish(root, classes)


def is_row(line: str) -> bool:
    """Whether a line of a list has a path."""
    return _PATH.match(line) is not None


def has_several_fields(rest: str) -> bool:
    """Whether what follows a path is more than one label."""
    return _SEVERAL_FIELDS.match(rest.strip(_SEPARATORS)) is not None or _has_separating_comma(rest)


def _has_separating_comma(rest: str) -> bool:
    """A name such as "pushing, then pulling" may follow a space, or be in quotes."""
    label = rest.strip(_SEPARATORS)
    comma = "," if rest.lstrip().startswith(",") else r",\S"
    return re.search(comma, label) is not None and not _QUOTED.fullmatch(label)


def _several_fields_problem(rest: str) -> str:
    return (
        f"{rest!r} looks like several fields; name them with columns=, as in ('start', 'end', 'label'), "
        "use read_csv if there is a header, or pass classes= if it is one name"
    )


def scan_list(path: Location, text: TextIO) -> Iterator[tuple[Sequence[int], list[re.Match[str]]]]:
    """Blocks of rows: their line numbers, and matches whose groups are the path and the rest of the line."""
    first, started = 1, False
    while block := text.readlines(_BLOCK_CHARACTERS):
        numbers: Sequence[int] = range(first, first + len(block))
        first += len(block)
        matches = list(map(_PATH.match, block))
        if None in matches:
            for number, line, match in zip(numbers, block, matches, strict=True):
                started = started or match is not None
                if match is None and not _may_skip(line, is_at_top=not started and number <= MAX_TITLE_LINES):
                    problem = f"expected the path of a video but got {line.strip()[:80]!r}"
                    raise error_at(path, number, f"{problem}; correct the line, or start it with '# '")
            numbers = [number for number, match in zip(numbers, matches, strict=True) if match]
        if numbers:
            started = True
            yield numbers, list(filter(None, matches))


def rename_in_list(line: str, video: str) -> str:
    """A row's line with another path, in quotes if it had them or needs them."""
    match = _PATH.match(line)
    assert match is not None  # scan_list has taken it for a row.
    before, after = line[: match.start(1)], line[match.end(1) :]
    plain = _PATH.match(before + video + after)
    if match[1].startswith('"') or not plain or plain[1] != video:
        video = quote(video)
    return before + video + after


def quote(cell: str) -> str:
    """``cell`` in quotes, as CSV writes it."""
    return '"' + cell.replace('"', '""') + '"'


def unquote(cell: str) -> str:
    """The reverse of ``quote``, for a cell that may have no quotes."""
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _unquote(cells: Sequence[str]) -> Sequence[str]:
    return [unquote(cell) for cell in cells] if '"' in "".join(cells) else cells


def _may_skip(line: str, is_at_top: bool) -> bool:
    content = line.strip(_SEPARATORS + '"\x1a')
    return not content or content.startswith("#") or (is_at_top and not _MISTYPED_ROW.match(content))


def _split(path: Location, lines: Sequence[int], rests: list[str], columns: Sequence[str]) -> list[Sequence[str]]:
    rows = []
    for line, rest in zip(lines, rests, strict=True):
        # The strongest separator on the line is the real one: a comma may be a decimal, a space part of a name.
        separator = next((mark for mark in "\t;|," if rest.count(mark) >= len(columns) - 1), None)
        cells = [cell.strip() for cell in rest.split(separator, len(columns) - 1)]
        if len(cells) < len(columns):
            raise error_at(path, line, f"expected {', '.join(columns)} after the path but got {rest!r}")
        rows.append(cells)
    return list(zip(*rows, strict=True))
