"""Keeps the host memory of dropped frames for the next ones, since the system must clear all that it gives anew."""

import fcntl
import os
import threading
import weakref

import numpy as np
import torch
from numpy.typing import NDArray

Memory = NDArray[np.uint8]


_MAX_FREE_BYTES = 256 << 20  # beyond the block that is lent next
# When a program reads a page of a file that is in memory, Linux maps this much around it. A write maps one page.
_MAPPED_BY_A_READ = 64 << 10


class Spares:
    """Watches the last ``limit`` loans of one size. Nothing on loan keeps this object, or any other block, alive."""

    def __init__(self, limit: int) -> None:
        # No finalizers: Python drops a Ctrl-C that lands in one.
        self._loans: list[tuple[weakref.ref[Memory], Memory]] = []
        self._limit, self._lock = limit, threading.Lock()

    def lend(self, size: int) -> Memory:
        """An array whose memory is lent again once no tensor shares it."""
        with self._lock:
            loans = [(earlier() is None, (earlier, block)) for earlier, block in self._loans if block.size == size]
            free, lent = ([each for is_free, each in loans if is_free == wanted] for wanted in (True, False))
            block = free.pop()[1] if free else np.empty(size, np.uint8)
            loan = block.view()
            self._loans = [*free[: _MAX_FREE_BYTES // size], *lent, (weakref.ref(loan), block)][-self._limit :]
            return loan


class _File:
    """A nameless file in memory. Dropping this object closes it, and the memory lasts as long as its loan does."""

    def __init__(self, size: int) -> None:
        self.size, self.descriptor = size, os.memfd_create("torchvid")
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        os.ftruncate(self.descriptor, size)

    def is_on_loan(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return False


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
        """Whether this system can open a nameless file again, and torch sends tensors as descriptors."""
        sends_descriptors = torch.multiprocessing.get_sharing_strategy() == "file_descriptor"
        return sends_descriptors and hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")

    def lend_shared(self, size: int) -> torch.UntypedStorage:
        """A storage that torch sends without a copy. Its memory is lent again once no process has a tensor in it."""
        with self._lock:
            free: list[_File] = []
            lent: list[_File] = []
            for file in self._files:
                if file.size == size:
                    (lent if file.is_on_loan() else free).append(file)
            block = free.pop() if free else _File(size)
            self._files = [*free[: _MAX_FREE_BYTES // size], *lent, block][-self._limit :]
            with open(f"/proc/self/fd/{block.descriptor}", "r+b", buffering=0) as loan:
                fcntl.flock(loan, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # torch has no public way to map a descriptor. tests/test_workers.py fails if this one changes.
                map_file = torch.UntypedStorage._new_shared_fd_cpu  # type: ignore[attr-defined]
                storage: torch.UntypedStorage = map_file(loan.fileno(), size)
        # Reading first spares the decoders fifteen page faults in sixteen.
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)[::_MAPPED_BY_A_READ].max()
        return storage
