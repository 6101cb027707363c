"""Lists of folders of frames, as mmaction2 and the code of TSN write them: ``folder count label``."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TextIO

from torchvid.annotations.files import BOM, AnnotationError, error_at, excerpt, mentions_video, open_text, root_of
from torchvid.annotations.labels import Labels, Separator
from torchvid.annotations.lines import QUOTED, SEPARATOR, SEPARATORS, is_row, rename_in_list, says_nothing, unquote
from torchvid.datasets import Rows
from torchvid.datasets.columns import Column, PathColumn, TextColumn, resolve
from torchvid.errors import VideoError
from torchvid.sources import ImageSequence
from torchvid.sources.frame_files import files_in
from torchvid.sources.kinds import Location
from torchvid.sources.sequences import is_image_name

_TEMPLATE = "img_{:05}.jpg"
# The folder ends before the first whole number that stands alone.
_LINE = re.compile(
    rf"""[\s{BOM}]*+ (?P<folder> {QUOTED.pattern} | [^"\s].*? ) (?<!{SEPARATOR}) {SEPARATOR}++
    (?P<count> [0-9]{{1,18}} ) (?: \.0+ )? (?P<rest> (?: {SEPARATOR} .* )? )""",
    re.VERBOSE | re.DOTALL,
)
_HEADER = re.compile(rf"(?i)\W*[a-z_]+{SEPARATOR}+\W*(?:count|length|(?:(?:n|num|total)_?)?frames|frame_?count)\b")
_NUMBERED = re.compile(r"(.*?)([0-9]+)(\.\w+)")
_FOLDERS_TRIED = 32


def read_rawframes(
    path: Location,
    root: Location | None = None,
    template: str = _TEMPLATE,
    first: int = 1,
    fps: float = 30,
    *,
    classes: Sequence[str] | None = None,
    label_separator: Separator = None,
) -> Rows:
    """Rows from lines of ``folder count label``, each with an ``ImageSequence``. No folder is listed or opened.

    Args:
        path: The list, as UTF-8 text. The label may be left out.
        root: Where relative paths start. By default, the folder of the list.
        template: The name of a frame, with a field for its number.
        first: The number of each folder's first frame.
        fps: The frames a second, which give the frames their times.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
        label_separator: What stands between the labels of a row, whose ``label`` is then a list. False says that
            each row has one label, even if it looks like several.
    """
    make = partial(ImageSequence, fps=fps, template=template, first=first)
    make("", count=0)  # A bad argument raises now, and not when a row is looked up.
    lines, folders, counts, texts = array("q"), [], array("q"), []
    with open_text(path) as text:
        for line, match in _matches(path, text):
            lines.append(line)
            folders.append(unquote(match["folder"]))
            counts.append(int(match["count"]))
            texts.append(unquote(match["rest"].strip(SEPARATORS)))
    if not lines:
        raise error_at(path, None, "it names no folders")

    def blame(row: int, problem: str) -> AnnotationError:
        hint = "; if the folder's name ends in a number, put it in quotes" * texts[row][:1].isdigit()
        return error_at(path, lines[row], problem + hint)

    labels, names = Labels(texts, label_separator).number(classes, blame)
    paths = PathColumn(TextColumn(folders), root_of(path, root))
    return Rows({"video": _SequenceColumn(paths, counts, make), **labels}, names)


class _SequenceColumn(Column):
    def __init__(self, folders: PathColumn, counts: Sequence[int], make: Callable[..., ImageSequence]) -> None:
        self._folders, self._counts, self._make = folders, counts, make

    def __len__(self) -> int:
        return len(self._counts)

    def __getitem__(self, position: int) -> ImageSequence:
        return self._make(self._folders[position], count=self._counts[position])


def _matches(path: Location, text: TextIO) -> Iterator[tuple[int, re.Match[str]]]:
    for number, line in enumerate(text, 1):
        if says_nothing(line):
            continue
        if match := _LINE.fullmatch(line):
            yield number, match
        elif not _HEADER.match(line):
            problem = f"expected a folder and its number of frames but got {excerpt(line)}"
            raise error_at(path, number, f"{problem}; if it is a title, start it with '# '")


def lists_frames(text: TextIO) -> bool:
    """Whether the first row is ``folder count label`` and no early row names a video. ``text`` is left at its start."""
    rows = (line for line in text if not says_nothing(line) and not _HEADER.match(line))
    line, *others = list(islice(rows, _FOLDERS_TRIED)) or [""]
    text.seek(0)
    match = _LINE.fullmatch(line)
    has_label = match is not None and match["rest"][:1].isspace() and bool(match["rest"].strip())
    return has_label and not is_row(line) and not any(map(mentions_video, [line, *others]))


def scan_rawframes(path: Location, text: TextIO) -> Iterator[tuple[int, str]]:
    """The number of each row's line, and its folder as it is written."""
    return ((number, unquote(match["folder"])) for number, match in _matches(path, text))


def as_video_line(line: str, video: str) -> str:
    """A row's line for the video that has been made of its frames, which needs no count."""
    match = _LINE.fullmatch(line)
    assert match is not None  # scan_rawframes has taken it for a row.
    return rename_in_list(f"video.mp4{match['rest']}", video)


def find_numbering(path: Location, root: Location | None) -> tuple[str, int]:
    """The template and the first number, from the first of the list's folders that has numbered images."""
    with open_text(path) as text:
        folders = [folder for _, folder in islice(scan_rawframes(path, text), _FOLDERS_TRIED)]
    for folder in folders:
        series = defaultdict(list)
        with suppress(VideoError):
            names = files_in(resolve(root_of(path, root), folder))
            for match in filter(None, map(_NUMBERED.fullmatch, filter(is_image_name, names))):
                series[match[1], match[3]].append(match[2])
        # mmaction2 keeps optical flow beside the frames.
        chosen = [key for key in series if key[0] == "img_"] or list(series)
        if len(chosen) > 1:
            found = " and ".join(f"{before}N{after}" for before, after in sorted(chosen)[:2])
            raise error_at(path, None, f"{excerpt(folder)} holds several series of images, such as {found}")
        for before, after in chosen:
            numbers = series[before, after]
            return f"{before}{{:0{min(map(len, numbers))}}}{after}", min(1, *map(int, numbers))
    problem = "it is not a list of videos, and none of its first rows names a folder of numbered images"
    raise error_at(path, None, f"{problem}; if it is a list of such folders, give the root at which they start")
