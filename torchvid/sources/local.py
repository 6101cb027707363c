"""Files that the operating system opens."""

import errno
import os
import stat
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from torchvid.errors import ChangedVideoError, MissingVideoError, NotAVideoError
from torchvid.sources.reader import Reader
from torchvid.sources.retry import retrying

# Without O_NONBLOCK, opening a FIFO waits for a writer. Regular files ignore the flag.
_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
_MISSING = {errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG}


class LocalReader(Reader):
    """Holds a descriptor, so it still reads a file that is renamed, replaced or deleted.

    Args:
        file: A path, or a descriptor. A descriptor is duplicated, so the caller still closes its own.
        name: What messages call it.
        opened: A descriptor that the caller already has for that path, to duplicate instead of opening it, or -1.
    """

    _release: Callable[[], object] = staticmethod(tuple)  # Does nothing, in case opening fails.

    def __init__(self, file: str | int, name: str, opened: int = -1) -> None:
        self.name = name
        self._file = file
        self.descriptor, status = retrying(name, lambda: self._open(file if opened < 0 else opened))
        self._release = partial(next, map(os.close, [self.descriptor]), None)  # Only its first call closes.
        self.size = status.st_size
        self.version = status.st_mtime_ns
        self.identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def close(self) -> None:
        self._closed, self.descriptor = True, -1
        self._release()

    # Python discards a KeyboardInterrupt that is raised within a finalizer. This one is built from C callables alone,
    # so it runs no bytecode at which Ctrl-C could be raised.
    __del__ = property(attrgetter("_release"))

    def _open(self, file: str | int) -> tuple[int, os.stat_result]:
        try:
            descriptor = os.dup(file) if isinstance(file, int) else os.open(file, _OPEN_FLAGS)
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
        return retrying(self.name, lambda: self._read_once(offset, size))

    def _read_once(self, offset: int, size: int) -> bytes:
        try:
            data = os.pread(self.descriptor, size, offset)
            while len(data) < size and (more := os.pread(self.descriptor, size - len(data), offset + len(data))):
                data += more
            # After the read, so that a write which raced with it is seen.
            self._require_unchanged(os.fstat(self.descriptor))
        except OSError as error:
            if error.errno == errno.ESTALE:
                self._reopen()
            raise
        if len(data) < size:
            raise OSError(errno.EIO, f"got {len(data)} of {size} bytes")
        return data

    def _reopen(self) -> None:
        """Replaces a stale NFS handle. The descriptor keeps its number, because other threads may be using it."""
        descriptor, status = self._open(self._file)
        try:
            self._require_unchanged(status)
            os.dup2(descriptor, self.descriptor, inheritable=False)
        finally:
            os.close(descriptor)

    def _require_unchanged(self, status: os.stat_result) -> None:
        # Not ctime: renaming, linking and chmod move it too, and leave the content alone.
        if status.st_size != self.size or status.st_mtime_ns != self.version:
            raise ChangedVideoError(self.name, "the file was rewritten after it was opened")
