"""Opening annotation files, finding the videos that they name, and saying where they are wrong."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, TextIO

from torchvid.errors import printable
from torchvid.sources import Source, source_name
from torchvid.sources.browsing import read_url
from torchvid.sources.chains import split_chain
from torchvid.sources.kinds import Location, is_url, without_secrets

ANIMATION_EXTENSIONS = (".gif", ".apng")
"""These may be videos, or previews of other videos."""
VIDEO_EXTENSIONS = (
    *(".mp4", ".avi", ".webm", ".mkv", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv"),
    *(".3gp", ".ogv", ".mxf", ".vob", ".asf", ".ivf", ".y4m", ".h264", ".h265", ".hevc", ".h263", ".obu", ".m2v"),
    *(".mjpeg", ".nut", ".rm", ".rmvb", ".wtv", ".dv", ".f4v", ".3g2", ".qt", ".mjpg", ".dav", ".gxf", ".nsv"),
    *(".nuv", ".cine", ".ser", *ANIMATION_EXTENSIONS),
)
EXTENSION = rf"(?i:{'|'.join(extension[1:] for extension in VIDEO_EXTENSIONS)})"
"""A regular expression for any of them, without the dot."""
_VIDEO_IN_TEXT = re.compile(rf"[^\s*(]\.{EXTENSION}\b")
_MAX_EXCERPT = 80
BOM = "\ufeff"
"""The byte-order mark. Where files were joined, it also starts the first line of each later one."""


class AnnotationError(ValueError):
    """An annotation file, folder or archive is malformed or ambiguous."""


def error_at(path: Source, line: int | None, problem: str) -> AnnotationError:
    """An error that names the file and, if there is one, the line."""
    return AnnotationError(printable(f"{source_name(path)}{f', line {line}' if line else ''}: {problem}"))


def excerpt(text: str) -> str:
    """A line or a cell as a message shows it: short, in quotes, and without the secrets of any URL in it."""
    text = (without_secrets(text) if "://" in text else text).strip()
    return repr(text[:_MAX_EXCERPT]) + "..." * (len(text) > _MAX_EXCERPT)


def open_bytes(path: Location) -> IO[bytes]:
    """Open a path or a URL for reading from start to end."""
    if not is_url(os.fspath(path)):
        return open(path, "rb")
    return io.BytesIO(read_url(os.fspath(path)))


def read_bytes(path: Location) -> bytes:
    """The whole content of a path or a URL."""
    with open_bytes(path) as file:
        return file.read()


@contextmanager
def open_text(path: Location) -> Iterator[TextIO]:
    """Open UTF-8 text. Its lines keep their endings."""
    with open_bytes(path) as raw, io.TextIOWrapper(raw, encoding="utf-8-sig", newline="") as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            # `error.object` is the last chunk that was read.
            position = raw.tell() - len(error.object) + error.start
            raw.seek(0)
            line = raw.read(position).count(b"\n") + 1
            raise error_at(path, line, "this is not UTF-8 text; save the file as UTF-8") from None


def read_json(path: Location) -> Any:
    """The value in a JSON file."""
    with open_text(path) as text:
        try:
            return json.load(text)
        except json.JSONDecodeError as error:
            raise error_at(path, error.lineno, f"this is not JSON ({error.msg})") from None


def is_video_name(path: str) -> bool:
    """Whether ``path`` has a video's extension. Hidden files, such as the ``._a.mp4`` of macOS, do not count."""
    return path.lower().endswith(VIDEO_EXTENSIONS) and not os.path.basename(path).startswith(".")


def is_animation(path: str) -> bool:
    """Whether ``path`` has an extension that previews have."""
    return path.lower().endswith(ANIMATION_EXTENSIONS)


def mentions_video(text: str) -> bool:
    """Whether a video's name is anywhere in ``text``."""
    return _VIDEO_IN_TEXT.search(text) is not None


def stems(name: str) -> Iterator[str]:
    """``name`` up to each dot of its last part, longest first."""
    while "." in os.path.basename(name)[1:]:
        name = name.rpartition(".")[0]
        yield name


def folder_of(path: Location) -> str:
    """The folder that holds a file, as a path or a URL."""
    before, inner, after = split_chain(os.fspath(path))
    return before + os.path.dirname(inner.partition("?")[0] if before else inner) + after


def root_of(path: Location, root: Location | None) -> str:
    """Where the relative paths in an annotation file start: at ``root`` if one is given, and else at its own folder."""
    return folder_of(path) if root is None else os.fspath(root)
