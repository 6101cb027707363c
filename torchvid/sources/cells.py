"""The kinds of ``Cell`` that need no file: a null, and a video that a table holds in memory."""

from dataclasses import dataclass
from typing import Any

from torchvid.errors import MissingVideoError
from torchvid.sources.kinds import Cell
from torchvid.sources.reader import Reader
from torchvid.sources.views import BufferReader


@dataclass(frozen=True, slots=True, repr=False)
class NullCell(Cell):
    """Stands where a table has no video, so that the error can name the row. It is false, as None is."""

    def open(self) -> Reader:
        raise MissingVideoError(self.name, "the video is null")

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True, slots=True, repr=False)
class HeldCell(Cell):
    """A video in a table's own memory, which may be a mapped file. Pickling it copies that one video."""

    content: Any
    """Bytes, or a buffer of Arrow's."""

    def open(self) -> Reader:
        return BufferReader(memoryview(self.content).cast("B"), self.name)

    def __hash__(self) -> int:
        return hash(self.name)  # Hashing the content would read all of it.
