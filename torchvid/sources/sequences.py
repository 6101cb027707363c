"""A video that is stored as one image file for each frame."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from torchvid.arguments import real, whole
from torchvid.errors import shown_location

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
"""Mirrored by csrc/storage/sequence.cpp, which lists folders."""

_SLOWEST, _FASTEST = 1e-3, 1e6
_LARGEST_NUMBER = 10**18
_TEMPLATE = re.compile(r"([^{}]*)\{0?(?::(?:0>?(\d\d?))?d?)?\}([^{}]*)")


class Numbering(NamedTuple):
    """Names ``length`` files: ``before``, a number from ``first`` on, zero-padded to ``digits``, and ``after``."""

    before: str
    digits: int
    after: str
    first: int
    length: int

    def name_of(self, frame: int) -> str:
        return f"{self.before}{self.first + frame:0{self.digits}}{self.after}"


@dataclass(frozen=True, slots=True, init=False, repr=False)
class ImageSequence:
    """A video whose frames are JPEG, PNG, WebP, BMP or TIFF files. Making one reads nothing.

    Args:
        folder_or_paths: A folder, whose images are the frames in natural order (2 before 10), or the frames' own paths.
            Either may be at a URL.
        fps: The frames a second, which give the frames their times.
        template: With ``count``, the name of a folder's frames, such as ``"img_{:05}.jpg"``. The folder is then not
            listed, and a file that is missing keeps its index.
        count: With ``template``, how many frames there are.
        first: With ``template``, the number in the name of frame 0.
    """

    folder: str | None
    paths: tuple[str, ...]
    fps: float
    numbering: Numbering | None
    has_urls: bool

    def __init__(
        self,
        folder_or_paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        fps: float = 30,
        *,
        template: str | None = None,
        count: int | None = None,
        first: int = 1,
    ) -> None:
        paths: tuple[str, ...]
        if isinstance(folder_or_paths, str | os.PathLike):
            folder, paths = os.fsdecode(folder_or_paths), ()
        else:
            folder, paths = None, _as_paths(folder_or_paths)
        if not _SLOWEST <= (fps := real("fps", fps)) <= _FASTEST:
            raise ValueError(f"fps must be from {_SLOWEST} to {_FASTEST:,.0f}, got {fps}")
        numbering = None
        if template is not None or count is not None:
            if template is None or count is None or folder is None:
                raise ValueError("template and count go together, and with a folder")
            numbering = Numbering(*_parse(template), _number("first", first), _number("count", count))
        has_urls = "://" in (folder or "\0".join(paths))
        for field, value in zip(ImageSequence.__slots__, (folder, paths, fps, numbering, has_urls), strict=True):
            object.__setattr__(self, field, value)

    @property
    def name(self) -> str:
        """What messages call it: its folder, or its first file."""
        if self.folder is not None:
            return shown_location(self.folder)
        return f"{shown_location(self.paths[0])} and {len(self.paths) - 1} more"

    def __repr__(self) -> str:
        numbered = ""
        if self.numbering:
            before, digits, after, first, count = self.numbering
            numbered = f", template={f'{before}{{:0{digits}}}{after}'!r}, count={count}, first={first}"
        return f"ImageSequence({self.name!r}, fps={self.fps}{numbered})"


@dataclass(frozen=True, slots=True, init=False, repr=False)
class CellSequence(ImageSequence):
    """A video whose frames are ``count`` cells of a table's column of images. Its ``folder`` is only a name."""

    cells: Any
    """The column: ``cells[row]`` is the source of that row's image."""

    def __init__(self, name: str, cells: Any, first: int, count: int, fps: float) -> None:
        ImageSequence.__init__(self, name, fps, template="row {}", count=count, first=first)
        object.__setattr__(self, "cells", cells)


def is_image_name(path: str) -> bool:
    """Whether ``path`` has an image's extension, and is not hidden."""
    return path.lower().endswith(IMAGE_EXTENSIONS) and not os.path.basename(path).startswith(".")


def _as_paths(given: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(given, set | frozenset):
        raise TypeError("a set has no order; give the frames' paths as a list")
    paths = tuple(given)
    if any(issubclass(kind, bytes | bytearray) for kind in set(map(type, paths))):
        raise TypeError("the frames of an ImageSequence are paths or URLs, not bytes")
    if not paths:
        raise ValueError("an ImageSequence needs at least one path")
    return tuple(map(os.fsdecode, paths))


def _number(name: str, value: int) -> int:
    if not 0 <= (number := whole(name, value)) < _LARGEST_NUMBER:
        raise ValueError(f"{name} must be 0 or more, and have at most 18 digits; got {number}")
    return number


@lru_cache
def _parse(template: str) -> tuple[str, int, str]:
    if not (match := _TEMPLATE.fullmatch(template)):
        raise ValueError(f"template must hold one number, as 'img_{{:05}}.jpg' and '{{}}.png' do; got {template!r}")
    return match[1], int(match[2] or 1), match[3]
