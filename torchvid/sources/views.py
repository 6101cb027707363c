"""Adapters: a reader of a buffer, a reader of part of another reader, and a file object over a reader."""

import io
from typing import TYPE_CHECKING

import numpy as np
import torch

from torchvid.errors import TruncatedVideoError
from torchvid.sources.kinds import Buffer
from torchvid.sources.reader import Reader

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


class BufferReader(Reader):
    """Reads the user's memory in place. It has no identity, since a cache key would keep that memory alive."""

    def __init__(self, buffer: Buffer, name: str) -> None:
        self.name = name
        self._view = _byte_view(buffer)
        self.size, self.memory = len(self._view), self._view if self._view.contiguous else None

    def close(self) -> None:
        super().close()
        self._view, self.memory = memoryview(b""), None

    def _fetch(self, offset: int, size: int) -> bytes:
        return self._view[offset : offset + size].tobytes()


def _byte_view(buffer: Buffer) -> memoryview:
    if isinstance(buffer, torch.Tensor | np.ndarray):
        if buffer.ndim != 1 or buffer.dtype != (torch.uint8 if isinstance(buffer, torch.Tensor) else np.uint8):
            raise TypeError(
                "a tensor or array must hold the bytes of a video file, as 1-D uint8; "
                f"got {buffer.dtype} of shape {tuple(buffer.shape)}"
            )
        return (buffer.numpy(force=True) if isinstance(buffer, torch.Tensor) else buffer).data
    view = memoryview(buffer)
    return view if view.ndim == 1 and view.itemsize == 1 else view.cast("B")


class SliceReader(Reader):
    """Reads ``size`` bytes at ``offset`` of ``archive``, which it owns."""

    def __init__(self, archive: Reader, offset: int, size: int, name: str) -> None:
        self.name, self.size = name, size
        self.is_remote, self.max_requests = archive.is_remote, archive.max_requests
        self.identity = archive.identity and (archive.identity, offset, size)
        self._archive, self._offset = archive, offset
        if offset + size > archive.size:
            archive.close()
            raise TruncatedVideoError(name, f"it ends at byte {offset + size} but the archive has only {archive.size}")

    def close(self) -> None:
        super().close()
        self._archive.close()

    def _fetch(self, offset: int, size: int) -> bytes:
        return self._archive.read(self._offset + offset, size)


class ReaderFile(io.RawIOBase):
    """A reader as a seekable file, for libraries that want one. Closing it leaves the reader open."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._reader.size)[whence]
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._reader.read(self._position, len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
