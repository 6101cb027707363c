"""Files that the operating system opens."""

import errno
import os
import stat
from collections.abc import Iterable
from itertools import accumulate, pairwise

import numpy as np

from torchvid import native
from torchvid.errors import ChangedVideoError, MissingVideoError, NotAVideoError
from torchvid.sources.reader import Range, Reader
from torchvid.sources.retry import retrying

# Without O_NONBLOCK, opening a FIFO waits for a writer. Regular files ignore the flag.
_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
_MAX_COPIED = 128 << 10  # beyond this, a copy into bytes costs more than giving up the GIL does
_MAX_READ_AT_ONCE = 8 << 20  # longer reads are made span by span, so that their gaps are not all held together
_MISSING = {errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG}


class LocalReader(Reader):
    """Holds a descriptor, so it still reads a file that is renamed, replaced or deleted.

    ``file`` is a path, or a descriptor that stays the caller's.
    """

    _descriptor = -1

    def __init__(self, file: str | int, name: str) -> None:
        self.name = name
        self._file = file
        self._descriptor, status = retrying(name, self._open)
        self.size = status.st_size
        self._modified_ns = status.st_mtime_ns
        self.identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def close(self) -> None:
        self._closed = True
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close

    def _open(self) -> tuple[int, os.stat_result]:
        try:
            descriptor = os.dup(self._file) if isinstance(self._file, int) else os.open(self._file, _OPEN_FLAGS)
        except ValueError as error:
            raise MissingVideoError(self.name, f"no file can have this name ({error})") from None
        except OSError as error:
            if error.errno in _MISSING:
                raise MissingVideoError(self.name, os.strerror(error.errno)) from None
            if error.errno == errno.ENXIO:
                raise NotAVideoError(self.name, "it is a socket or a device, not a file") from None
            raise
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
                raise NotAVideoError(self.name, f"it is {kind}, not a file")
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor, status

    def _fetch(self, offset: int, size: int) -> bytes:
        cached = self._read_if_cached([(offset, size)], size) if size <= _MAX_COPIED else None
        return bytes(cached) if cached else retrying(self.name, lambda: self._read_once(offset, size))

    def _fetch_all(self, spans: list[Range]) -> Iterable[bytes | memoryview]:
        bounds = [0, *accumulate(size for _, size in spans)]
        if bounds[-1] <= _MAX_READ_AT_ONCE and (cached := self._read_if_cached(spans, bounds[-1])):
            return [cached[start:stop] for start, stop in pairwise(bounds)]
        return super()._fetch_all(spans)

    def _read_if_cached(self, spans: list[Range], size: int) -> memoryview | None:
        into = np.empty(size, np.uint8).data
        return into if native.cpu.read_if_cached(self._descriptor, spans, into, self.size, self._modified_ns) else None

    def _read_once(self, offset: int, size: int) -> bytes:
        try:
            data = os.pread(self._descriptor, size, offset)
            while len(data) < size and (more := os.pread(self._descriptor, size - len(data), offset + len(data))):
                data += more
            # After the read, so that a write which raced with it is seen.
            self._require_unchanged(os.fstat(self._descriptor))
        except OSError as error:
            if error.errno == errno.ESTALE:
                self._reopen()
            raise
        if len(data) < size:
            raise OSError(errno.EIO, f"got {len(data)} of {size} bytes")
        return data

    def _reopen(self) -> None:
        """A stale NFS handle never recovers. Its number is kept, because other threads may be using it."""
        descriptor, status = self._open()
        try:
            self._require_unchanged(status)
            os.dup2(descriptor, self._descriptor, inheritable=False)
        finally:
            os.close(descriptor)

    def _require_unchanged(self, status: os.stat_result) -> None:
        # Not ctime: renaming, linking and chmod move it too, and leave the content alone.
        if status.st_size != self.size or status.st_mtime_ns != self._modified_ns:
            raise ChangedVideoError(self.name, "the file was rewritten after it was opened")
