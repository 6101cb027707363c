"""Keeps the host memory of dropped frames for the next ones, since the system must clear all that it gives anew."""

import ctypes
import fcntl
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from io import FileIO
from itertools import accumulate
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

Memory = NDArray[np.uint8]


_MAX_FREE_BYTES = 256 << 20  # beyond the block that is lent next
# When a program reads a page of a file that is in memory, Linux maps this much around it. A write maps one page.
_MAPPED_BY_A_READ = 64 << 10
_MIN_MAPPED_BYTES = 256 << 10  # A process may have only so many mappings, so smaller blocks come from malloc.
_MFD_CLOEXEC = 1
_LIBC = ctypes.CDLL(None, use_errno=True)


class _Block:
    """Private memory, which goes back to the system when this object and its loan have been dropped.

    malloc would keep freed blocks of up to 32 MB for the thread that asked for them. Each pass has new threads, so
    the process would grow by the batches of one pass after another.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        # No finalizer marks the loan's end, because Python drops a Ctrl-C that lands in one.
        self._loan: Callable[[], Memory | None] = lambda: None
        if size < _MIN_MAPPED_BYTES:
            self._memory = np.empty(size, np.uint8)
        else:
            mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            with suppress(OSError):  # The kernel may lack huge pages, whose first touch costs less than small ones'.
                mapping.madvise(mmap.MADV_HUGEPAGE)
            self._memory = np.frombuffer(mapping, np.uint8)

    def is_on_loan(self) -> bool:
        return self._loan() is not None

    def lend(self) -> Memory:
        loan = self._memory.view()
        self._loan = weakref.ref(loan)
        return loan


def _open_memory_file() -> int:
    """``os.memfd_create``, which conda's builds of Python lack."""
    descriptor: int = _LIBC.memfd_create(b"torchvid", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


class _File:
    """A nameless file in memory. Dropping this object closes it, and the memory lasts as long as its loan does."""

    def __init__(self, size: int) -> None:
        self.size, self.descriptor = size, _open_memory_file()
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        os.ftruncate(self.descriptor, size)

    def is_on_loan(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return False

    def lend(self) -> FileIO:
        """The file, opened anew and locked."""
        loan = FileIO(f"/proc/self/fd/{self.descriptor}", "r+")
        fcntl.flock(loan, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return loan


@cache
def _locks_show_loans() -> bool:
    """Whether a file that is opened anew has a lock of its own. It does on Linux, but a sandbox may differ."""
    with suppress(OSError):  # There may be no /proc, or no memfd_create.
        file = _File(1)
        with file.lend():
            return file.is_on_loan()
    return False


_B = TypeVar("_B", bound=_Block | _File)


def _choose(blocks: list[_B], size: int, make: Callable[[int], _B], limit: int) -> _B:
    """A free block of this size, which becomes the last of ``blocks``.

    If there is none, a new one takes the place of the oldest free block, so sizes that never recur do not pile up.
    """
    free = [block for block in blocks if not block.is_on_loan()]
    fitting = [block for block in free if block.size == size]
    chosen = fitting[-1] if fitting else make(size)
    leaving = [chosen] if fitting else free[:1]
    others = [block for block in reversed(free) if block not in leaving]
    totals = accumulate(block.size for block in others)
    leaving += [block for block, total in zip(others, totals, strict=True) if total > _MAX_FREE_BYTES]
    blocks[:] = [*(block for block in blocks if block not in leaving), chosen][-limit:]
    return chosen


class Spares:
    """Watches the last ``limit`` loans. Nothing on loan keeps this object, or any other block, alive."""

    def __init__(self, limit: int) -> None:
        self._blocks: list[_Block] = []
        self._limit, self._lock = limit, threading.Lock()

    def lend(self, size: int) -> Memory:
        """An array whose memory is lent again once no tensor shares it."""
        with self._lock:
            return _choose(self._blocks, size, _Block, self._limit).lend()


class SharedSpares(Spares):
    """Also lends shared memory, for the batches that a DataLoader worker sends to another process.

    Each block is a file without a name, so nothing outlives the processes that use it. A loan opens the file anew
    and locks it. Every descriptor and mapping that torch makes of the loan, in any process, shares that lock, and the
    kernel releases it only when the last of them is gone. So a block that can be locked is one that nobody can read.
    """

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._files: list[_File] = []

    @staticmethod
    def are_possible() -> bool:
        """Whether torch sends tensors as descriptors, and this system's locks show which blocks are on loan."""
        return torch.multiprocessing.get_sharing_strategy() == "file_descriptor" and _locks_show_loans()

    def lend_shared(self, size: int) -> torch.UntypedStorage:
        """A storage that torch sends without a copy. Its memory is lent again once no process has a tensor in it."""
        with self._lock:
            block = _choose(self._files, size, _File, self._limit)
            with block.lend() as loan:
                # torch has no public way to map a descriptor. tests/test_workers.py fails if this one changes.
                map_file = torch.UntypedStorage._new_shared_fd_cpu  # type: ignore[attr-defined]
                storage: torch.UntypedStorage = map_file(loan.fileno(), size)
        # Reading first spares the decoders fifteen page faults in sixteen.
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)[::_MAPPED_BY_A_READ].max()
        return storage
