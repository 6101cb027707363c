"""The lines of a list: which are rows, and where their paths end."""

import re
from collections.abc import Iterator, Sequence
from typing import TextIO

from torchvid.annotations.files import (
    ANIMATION_EXTENSIONS,
    MAX_TITLE_LINES,
    VIDEO_EXTENSIONS,
    AnnotationError,
    error_at,
)
from torchvid.sources import source_name
from torchvid.sources.kinds import Location

# A block is freed before its objects set off the garbage collector, whose full passes are slow once torch is loaded.
_BLOCK_CHARACTERS = 1 << 14
SEPARATORS = " \t,;|\r\n\xa0"
SEPARATOR = r"[\s,;|]"
_EXTENSION = rf"(?i:{'|'.join(extension[1:] for extension in VIDEO_EXTENSIONS)})"
_ANIMATION = rf"(?i:{'|'.join(extension[1:] for extension in ANIMATION_EXTENSIONS)})"
# A path may hold any separator, so it is known by how it ends: a quote, a video's extension, or a number after it.
# The first extension ends it, unless the name goes on to another, as in "a.mp4 copy.mp4".
_PATH = re.compile(
    rf"""{SEPARATOR}*+ (?!\#\s) (
        " (?=[^"]*[./]) (?:[^"]|"")+ " (?= {SEPARATOR} | $ )
      | (?: [^.]*+ \. )+? {_EXTENSION} (?: \? (?: \S* = )? [^\s,;|]* )? (?= {SEPARATOR} | $ )
        (?! (?: [^.\t,;|"]*+ \. )+? (?! {_ANIMATION} ) {_EXTENSION} (?: {SEPARATOR} | $ ) )
      | (?: [^\s,;|]* [./] [^\s,;|]+ | .* \. [A-Za-z]\w{{1,4}} ) (?= {SEPARATOR}+ -?\d+ {SEPARATOR}* $ )
    ) (.*)""",
    re.VERBOSE,
)
_WORD = r"[^\s,;|]+"
_EXTENSION_START = rf"\.(?i:{'|'.join(extension[1:3] for extension in VIDEO_EXTENSIONS)})"
_MISTYPED_ROW = re.compile(
    rf"""{_WORD} {SEPARATOR}+ -?\d+ $
      | {_WORD} [/\\] {_WORD} (?: {SEPARATOR}+ {_WORD} )? $
      | (?: {_WORD} \. \d* [A-Za-z] \w* | .* \w {_EXTENSION_START} \w{{0,3}} ) "? (?: {SEPARATOR} | $ )""",
    re.VERBOSE,
)
_TITLE_WORD = re.compile(
    r"(?:video|clip|file|path|url|name|id|label|class|action|list|title|train|val|test|split|data|set|sep=|e?s|[_:-])+",
    re.IGNORECASE,
)
_ID = re.compile(r"[^.]*\d[^.]*")
_NUMBER = re.compile(r"-?[\d.:]+")
QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')


def is_row(line: str) -> bool:
    """Whether a line of a list has a path."""
    return _PATH.match(line) is not None


def scan_list(path: Location, text: TextIO) -> Iterator[tuple[Sequence[int], list[re.Match[str]]]]:
    """Blocks of rows: their line numbers, and matches whose groups are the path and the rest of the line."""
    first, started = 1, False
    while block := text.readlines(_BLOCK_CHARACTERS):
        numbers: Sequence[int] = range(first, first + len(block))
        first += len(block)
        matches = list(map(_PATH.match, block))
        rows = list(filter(None, matches))
        if len(rows) < len(matches):
            for number, line, match in zip(numbers, block, matches, strict=True):
                started = started or match is not None
                if match is None and not _may_skip(line, None if started or number > MAX_TITLE_LINES else rows):
                    problem = f"expected the path of a video but got {line.strip()[:80]!r}"
                    remedy = """correct the line, write a path with no extension as "./name", or start it with '# '"""
                    raise error_at(path, number, f"{problem}; {remedy}")
            numbers = [number for number, match in zip(numbers, matches, strict=True) if match]
        if numbers:
            started = True
            yield numbers, rows


def rename_in_list(line: str, video: str) -> str:
    """A row's line with another path, in quotes if it had them or needs them. Raises if none can hold it."""
    require_utf8(video)
    if "\n" in video or "\r" in video:
        raise unwritable(video, "a line break")
    match = _PATH.match(line)
    assert match is not None  # scan_list has taken it for a row.
    before, after = line[: match.start(1)], line[match.end(1) :]
    # At the start of a file, U+FEFF would be taken for the mark of its encoding.
    prefers_quotes = match[1].startswith('"') or video.startswith("\ufeff")
    for cell in (quote(video), video) if prefers_quotes else (video, quote(video)):
        if (found := _PATH.match(before + cell + after)) and found[1] == cell and unquote(cell) == video:
            return before + cell + after
    raise unwritable(video, "no extension or folder, or a quote before the first")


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


def is_id(word: str) -> bool:
    """Whether a word is like ``clip_001``: more likely a file's name than a title or a column's name."""
    return _ID.fullmatch(word) is not None


def _may_skip(line: str, rows_below: Sequence[re.Match[str]] | None) -> bool:
    """``rows_below`` is None where no title may be."""
    content = line.strip(SEPARATORS + '"\x1a')
    if not content or content.startswith("#"):
        return True
    return rows_below is not None and not _MISTYPED_ROW.match(content) and not _is_like(content, rows_below)


def _is_like(line: str, rows: Sequence[re.Match[str]]) -> bool:
    """Whether a line would pass for one of these rows, if only its path had an extension."""
    words, *tails = (re.findall(_WORD, text.replace('"', " ")) for text in [line, *(row[2] for row in rows)])
    if not tails or all(map(_TITLE_WORD.fullmatch, words)):
        return False
    if any(tail and words[1:][-len(tail) :] == tail for tail in tails):
        return True
    if tails[0] and _NUMBER.fullmatch(tails[0][-1]) and not _NUMBER.fullmatch(words[-1]):
        return False
    return is_id(words[0]) or (len(words) == 1 + len(tails[0]) and not any(map(_TITLE_WORD.fullmatch, words)))
