"""The lines of a list: which are rows, and where their paths end."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

from torchvid.annotations.files import (
    ANIMATION_EXTENSIONS,
    BOM,
    EXTENSION,
    AnnotationError,
    error_at,
    excerpt,
    mentions_video,
)
from torchvid.annotations.headers import first_lines, is_comment, is_list_header
from torchvid.sources import source_name
from torchvid.sources.kinds import Location, is_url

_BLOCK_CHARACTERS = 1 << 16
SEPARATORS = " \t,;|\r\n\xa0"
SEPARATOR = r"[\s,;|]"
_ANIMATION = rf"(?i:{'|'.join(extension[1:] for extension in ANIMATION_EXTENSIONS)})"
# A path may hold any separator, so it is known by how it ends: a quote, a video's extension, or a number after it.
# "a.mp4 0b.mp4 1" has two such ends, and is no row: it may be one name, or two lines that lost the break between them.
_PATH = re.compile(
    rf"""[\s,;|{BOM}]*+ (?!\#+\s) (
        " (?=[^"]*[./]) (?:[^"]|"")+ " (?= {SEPARATOR} | $ )
      | (?> (?: [^.]*+ \. )+? {EXTENSION} (?: \? (?: \S* = )? [^\s,;|]* )? (?= {SEPARATOR} | $ ) )
        (?! (?: [^.\t,;|"]*+ \. )+? (?! {_ANIMATION} ) {EXTENSION} (?: {SEPARATOR} | $ ) )
      | (?! .* \. {EXTENSION} {SEPARATOR} )
        (?: [^\s,;|]* [./] [^\s,;|]+ | .* \. [A-Za-z]\w{{1,4}} ) (?= {SEPARATOR}+ -?\d+ {SEPARATOR}* $ )
    ) (.*)""",
    re.VERBOSE,
)
_FIELD_BEFORE_PATH = re.compile(r'[^"/\\]*?(?:[,;|]\S|\t)')
QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')


class Lines(NamedTuple):
    """Some rows of a list."""

    numbers: Sequence[int]
    paths: list[str]
    """With their quotes."""
    rests: list[str]
    """What follows each path, from its separator on."""


def is_row(line: str) -> bool:
    """Whether a line of a list has a path."""
    return _PATH.match(line) is not None


def may_start_with_field(path: str, rest: str) -> bool:
    """Whether a row is like ``run,a.mp4``: all one path, or else a label and then a path."""
    return _FIELD_BEFORE_PATH.match(path) is not None and not rest.strip(SEPARATORS)


def scan_list(path: Location, text: TextIO, skip_lines: int = 0) -> Iterator[Lines]:
    """The rows. Any other line is an error, unless it is empty, a comment, a header or a title above a header."""
    first = _lines_above_header(text, skip_lines) + 1
    for _ in islice(text, first - 1):
        pass
    while block := text.readlines(_BLOCK_CHARACTERS):
        paths, rests, others = [], [], set()
        # Keeping the match objects would set off the garbage collector, which is slow once torch is loaded.
        for number, line in enumerate(block, first):
            if match := _PATH.match(line):
                paths.append(match[1])
                rests.append(match[2])
            elif says_nothing(line) or is_list_header(line):
                others.add(number)
            else:
                raise _not_a_row(path, number, line)
        numbers, first = range(first, first + len(block)), first + len(block)
        if paths:
            yield Lines([number for number in numbers if number not in others] if others else numbers, paths, rests)


def _lines_above_header(text: TextIO, skip_lines: int) -> int:
    """How many lines to skip. Lines count as a title only above a header; elsewhere they may be malformed rows."""
    for number, line in first_lines(text, skip_lines):
        if is_row(line) or mentions_video(line):
            break
        if is_list_header(line):
            return number - 1
    return skip_lines


def says_nothing(line: str) -> bool:
    """Whether a line is empty or a comment."""
    # DOS ends a file with Ctrl-Z, and "sep=;" tells Excel the delimiter.
    return line.strip(f'{SEPARATORS}"{BOM}\x1a') in ("", "sep=") or is_comment(line)


def _not_a_row(path: Location, number: int, line: str) -> AnnotationError:
    remedy = (
        """if it is a row, correct it, or put its path in quotes, as in "./clip 1"; """
        "if it is a title, start it with '# ', or pass skip_lines= to read_list; "
        "if it is a header, call its column of paths 'video' and use read_csv"
    )
    return error_at(path, number, f"expected the path of a video but got {excerpt(line)}; {remedy}")


def rename_in_list(line: str, video: str) -> str:
    """A row's line with another path, in quotes if it had them or needs them. Raises if no line can hold it."""
    require_utf8(video)
    if "\n" in video or "\r" in video:
        raise unwritable(video, "a line break")
    match = _PATH.match(line)
    assert match is not None  # scan_list has taken it for a row.
    before, after = line[: match.start(1)], line[match.end(1) :]
    prefers_quotes = match[1].startswith('"') or may_start_with_field(video, after)
    for cell in (quote(video), video) if prefers_quotes else (video, quote(video)):
        if (found := _PATH.match(before + cell + after)) and found[1] == cell and unquote(cell) == video:
            return before + cell + after
    raise unwritable(video, "no extension or folder, or a quote before the first")


def list_line(video: str, label: str | None) -> str:
    """A new row of a list. Raises for a path that no list can hold."""
    return rename_in_list("video.mp4\n" if label is None else f"video.mp4 {label}\n", require_no_backslash(video))


def require_no_backslash(video: str) -> str:
    """``video``, unless it is a local path with a backslash, which the readers would take for Windows's slash."""
    if "\\" in video and not is_url(video):
        raise unwritable(video, "a backslash")
    return video


def require_utf8(video: str) -> None:
    """Raise for a path whose bytes are not UTF-8, as annotation files are."""
    try:
        video.encode()
    except UnicodeEncodeError:
        raise unwritable(video, "bytes that are not UTF-8") from None


def unwritable(video: str, what: str) -> AnnotationError:
    """The error for a path that would not be read back from an annotation file, because it has ``what``."""
    return AnnotationError(f"the path {source_name(video)!r} cannot be written in a list: it has {what}; rename it")


def quote(cell: str) -> str:
    """``cell`` in quotes, as CSV writes it."""
    return '"' + cell.replace('"', '""') + '"'


def unquote(cell: str) -> str:
    """The reverse of ``quote``, for a cell that may have no quotes."""
    return cell[1:-1].replace('""', '"') if cell.startswith('"') and QUOTED.fullmatch(cell) else cell
