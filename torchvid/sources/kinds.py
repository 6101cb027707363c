"""What counts as a source, and what can be said of one without reading it."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import numpy.typing as npt
import torch

from torchvid.errors import shown_location, without_passwords
from torchvid.sources.reader import Reader
from torchvid.sources.sequences import ImageSequence

Location: TypeAlias = str | os.PathLike[str]
"""A path or an fsspec URL."""


@dataclass(frozen=True, slots=True, repr=False)
class TarMember:
    """A file within an uncompressed tar, which is read in place. ``read_tars`` makes one for each member.

    Args:
        archive: The tar's path or URL.
        offset: The byte of the tar at which the file's content starts, after its header.
        size: The length of that content, in bytes.
        name: The file's name within the tar, for messages.
    """

    archive: Location
    offset: int
    size: int
    name: str

    def __repr__(self) -> str:
        return f"TarMember({source_name(self.archive)!r}, {self.offset}, {self.size}, {self.name!r})"


@dataclass(frozen=True, slots=True, repr=False)
class Cell(ABC):
    """The video in one cell of a table."""

    name: str
    """For messages: its row and its table, and its own file name if the table has one."""
    mark: str
    """Tells it from the table's other videos, and stays the same when the table is moved."""

    @abstractmethod
    def open(self) -> Reader:
        """What ``open_source`` returns for it."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.name}>"


class FileObject(Protocol):
    """All that torchvid needs of a binary file."""

    def read(self, size: int, /) -> bytes | None: ...

    def seek(self, offset: int, whence: int, /) -> int | None: ...


Buffer: TypeAlias = bytes | bytearray | memoryview | npt.NDArray[np.uint8] | torch.Tensor
Source: TypeAlias = Location | Buffer | FileObject | TarMember | Cell | ImageSequence
"""Anything that torchvid reads a video from: a path, an fsspec URL, bytes, a 1-D uint8 tensor or array, a seekable
binary file, a ``TarMember``, an ``ImageSequence``, or the cell that a table's row gives as its video."""

BUFFER_TYPES = (bytes, bytearray, memoryview, np.ndarray, torch.Tensor)

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
_QUERY_IN_TEXT = re.compile(r"\?\S*[^\s'\"),]")


def is_url(location: str) -> bool:
    """Whether fsspec, and not the operating system, resolves ``location``."""
    return "://" in location and _URL.match(location) is not None


def is_http(location: Location) -> bool:
    """Whether a web server answers for ``location``. Unlike other storage's, its names are percent-encoded."""
    return os.fspath(location).startswith(("http://", "https://"))


def without_secrets(text: str) -> str:
    """``text`` without the credentials and query strings of the URLs in it."""
    return _QUERY_IN_TEXT.sub("", without_passwords(text))


def source_name(source: Source) -> str:
    """A short name for messages. It shows no content, and no credentials or query string of a URL."""
    if type(source) is str or isinstance(source, str | os.PathLike):
        return shown_location(source if type(source) is str else os.fsdecode(source))
    if isinstance(source, TarMember):
        return f"{source.name} in {source_name(source.archive)}"
    if isinstance(source, Cell | ImageSequence):
        return source.name
    if isinstance(source, BUFFER_TYPES):
        return f"<{len(source) if isinstance(source, bytes | bytearray) else source.nbytes} bytes in memory>"
    name = getattr(source, "name", None) or getattr(source, "path", None)
    return source_name(name) if isinstance(name, str | os.PathLike) else f"<{type(source).__name__} object>"


def source_key(source: Source) -> Hashable:
    """A key that is equal for the same source. Objects in memory are told apart by ``id``, so keep them alive."""
    if type(source) is str:
        return source
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, TarMember):
        return os.fspath(source.archive), source.offset, source.size
    return source if isinstance(source, Cell | ImageSequence) else id(source)
