"""Reads the user's file objects.

A file object has one position, which threads, rows and forked processes all share. Plain files and ``BytesIO`` are read
without it. For any other, each seek and read happens under a lock on the innermost file that it wraps.
"""

import bisect
import io
import os
import sys
import tempfile
import threading
import weakref
from typing import Any

from torchvid.errors import ChangedVideoError
from torchvid.sources.local import LocalReader
from torchvid.sources.reader import Reader
from torchvid.sources.retry import retrying
from torchvid.sources.views import BufferReader

# Where the wrappers of io, tarfile, zipfile, gzip, tempfile and fsspec keep the file beneath them.
_INNER_FILE = ("raw", "fileobj", "_fileobj", "_file", "file", "f")
_MAX_NESTING = 8

# Keyed by id(file), since a file may allow no attributes, hashing or weak references. Whoever holds on to a lock also
# holds on to its file, so an id cannot be reused while its entry exists.
_locks: "weakref.WeakValueDictionary[int, threading.RLock]" = weakref.WeakValueDictionary()
_locks_guard = threading.RLock()
_paused: "list[threading.RLock]" = []  # the locks that are held across a fork
_forked = False
_unshared: weakref.WeakSet[Any] = weakref.WeakSet()  # the files that this child has given a position of their own


def _lock_of(file: Any) -> "threading.RLock":
    with _locks_guard:
        return _locks.setdefault(id(file), threading.RLock())


def _pause_reads() -> None:
    """A child must not inherit a file object in the middle of a read."""
    _locks_guard.acquire()
    _paused.append(_locks_guard)
    for lock in list(_locks.values()):
        lock.acquire()
        _paused.append(lock)


def _resume_reads() -> None:
    for lock in [_paused.pop() for _ in range(len(_paused))]:
        lock.release()


def _start_child() -> None:
    global _forked
    _forked = True
    _unshared.clear()
    _resume_reads()


os.register_at_fork(before=_pause_reads, after_in_parent=_resume_reads, after_in_child=_start_child)


def open_file_object(file: Any, name: str) -> Reader:
    """A reader of the whole of ``file``, which avoids the file's position wherever it can."""
    if isinstance(file, io.TextIOBase) or getattr(file, "encoding", None):
        raise TypeError(f"{name} is open in text mode; open it with 'rb'")
    if getattr(file, "closed", False):
        raise ValueError(f"{name} is closed; keep it open until its frames are decoded")
    if not all(getattr(file, ability, lambda: True)() for ability in ("readable", "seekable")):
        raise TypeError(f"{name} must be readable and seekable; pass its path or its bytes instead")
    if type(file) is io.BytesIO:
        return BufferReader(file.getvalue(), name)  # Shares the memory until someone writes.
    plain = file.file if type(file) is tempfile._TemporaryFileWrapper else file
    if _is_plain_file(plain):
        if plain.writable():
            with _lock_of(plain):  # A child forked meanwhile would inherit the buffer's own lock, held.
                plain.flush()
        return LocalReader(plain.fileno(), name)
    return _SeekingReader(file, name)


def _is_plain_file(file: Any) -> bool:
    """Whether reading the descriptor gives the same bytes. A subclass, or a gzip file, may change them."""
    return type(file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file) is io.FileIO


def _innermost(file: Any) -> Any:
    """The file whose position really moves. All members of an open tar or zip share one."""
    for _ in range(_MAX_NESTING):
        candidates = (getattr(file, attribute, None) for attribute in _INNER_FILE)
        inner = next((candidate for candidate in candidates if hasattr(candidate, "read")), None)
        if inner is None or _is_plain_file(file):
            break
        file = inner
    return file


class _SeekingReader(Reader):
    """Seeks and reads under a lock."""

    def __init__(self, file: Any, name: str) -> None:
        self.name = name
        self._file = file
        self._base = _innermost(file)
        self._lock = _lock_of(self._base)
        self.size = retrying(name, self._measure)

    def _fetch(self, offset: int, size: int) -> bytes:
        return retrying(self.name, lambda: self._read_once(offset, size))

    def _measure(self) -> int:
        """The file's size. If it has no way to report a position, its end is found by bisection."""
        with self._lock:
            self._unshare_position()
            end = self._file.seek(0, os.SEEK_END)
            if end is not None:
                return int(end)
            if hasattr(self._file, "tell"):
                return int(self._file.tell())
            beyond = 1
            while not self._ends_before(beyond):
                beyond *= 2
            return bisect.bisect_left(range(beyond), True, key=self._ends_before)

    def _ends_before(self, offset: int) -> bool:
        self._file.seek(offset, os.SEEK_SET)
        return not self._file.read(1)

    def _read_once(self, offset: int, size: int) -> bytes:
        chunks = []
        with self._lock:
            self._unshare_position()
            self._file.seek(offset, os.SEEK_SET)
            while size > 0 and (chunk := self._file.read(size)):
                chunks.append(chunk)
                size -= len(chunk)
        if size:
            raise ChangedVideoError(self.name, "the file became shorter after it was opened")
        return b"".join(chunks)

    def _unshare_position(self) -> None:
        """A forked process shares each descriptor's position with its parent. Give this one its own."""
        base = self._base
        if not (_forked and sys.platform == "linux" and _is_plain_file(base)) or base in _unshared:
            return
        descriptor = os.open(f"/proc/self/fd/{base.fileno()}", os.O_RDWR if base.writable() else os.O_RDONLY)
        os.dup2(descriptor, base.fileno(), inheritable=False)
        os.close(descriptor)
        _unshared.add(base)
        # Only a seek from the end makes a buffered file forget where it believes the descriptor to be.
        base.seek(0, os.SEEK_END)
        base.seek(0)
        self._file.seek(0, os.SEEK_SET)
