"""Opening annotation files, finding the videos that they name, and saying where they are wrong."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TextIO

from torchvid.sources import Source, source_name
from torchvid.sources.kinds import Location, is_url
from torchvid.sources.remote import ask_storage

ANIMATION_EXTENSIONS = (".gif", ".apng")
"""These are videos, unless they are previews of other videos."""
VIDEO_EXTENSIONS = (
    *(".mp4", ".avi", ".webm", ".mkv", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv"),
    *(".3gp", ".ogv", ".mxf", ".vob", ".asf", ".ivf", ".y4m", ".h264", ".h265", ".hevc", ".h263", ".obu", ".m2v"),
    *(".mjpeg", ".nut", ".rm", ".rmvb", ".wtv", ".dv", ".f4v", ".3g2", ".qt", *ANIMATION_EXTENSIONS),
)
MAX_TITLE_LINES = 20
"""How far down a file its first row or its header may be."""
_PREVIEW = re.compile(
    r"(?:^|/)(?:previews?|thumbs|thumbnails?)/|(?:^|[/._ -])(?:preview|thumb|thumbnail)\.\w+$", re.IGNORECASE
)


class AnnotationError(ValueError):
    """An annotation file, folder or archive is malformed or ambiguous."""


def error_at(path: Source, line: int | None, problem: str) -> AnnotationError:
    """An error that names the file and, if there is one, the line."""
    return AnnotationError(f"{source_name(path)}{f', line {line}' if line else ''}: {problem}")


def open_bytes(path: Location) -> IO[bytes]:
    """Open a path or a URL for reading from start to end."""
    if not is_url(os.fspath(path)):
        return open(path, "rb")
    return io.BytesIO(ask_storage(os.fspath(path), lambda filesystem, file: filesystem.cat_file(file)))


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


def is_video_name(path: str) -> bool:
    """Whether ``path`` has a video's extension. Hidden files, such as the ``._a.mp4`` of macOS, do not count."""
    return path.lower().endswith(VIDEO_EXTENSIONS) and not os.path.basename(path).startswith(".")


def is_animation(path: str) -> bool:
    """Whether ``path`` has an extension that previews have."""
    return path.lower().endswith(ANIMATION_EXTENSIONS)


def videos_among(paths: Iterable[str]) -> list[str]:
    """Those with a video's extension, but for previews: animations named after another video, or named as such."""
    videos = list(filter(is_video_name, paths))
    animations = set(filter(is_animation, videos))
    if not animations or animations.issuperset(videos):
        return videos
    others = [video for video in videos if video not in animations]
    whole, partial = {next(stems(video)) for video in others}, {stem for video in others for stem in stems(video)}
    previews = {
        path
        for path in animations
        if _PREVIEW.search(path) or next(stems(path)) in partial or not whole.isdisjoint(stems(path))
    }
    return [video for video in videos if video not in previews]


def stems(name: str) -> Iterator[str]:
    """``name`` up to each dot of its last part, longest first."""
    while "." in os.path.basename(name)[1:]:
        name = name.rpartition(".")[0]
        yield name


def folder_of(path: Location) -> str:
    """The folder that holds an annotation file, which is where its paths start unless a root is given."""
    location = os.fspath(path)
    return os.path.dirname(location.partition("?")[0] if is_url(location) else location)


def resolve(root: str, written: str) -> str:
    """The path or URL that ``written`` stands for."""
    return written if is_url(written) else os.path.join(root, written.replace("\\", "/"))
