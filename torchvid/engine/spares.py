"""Keeps the host memory of dropped frames for the next ones, since the system must clear all that it gives anew."""

import threading
import weakref

import numpy as np
from numpy.typing import NDArray

Memory = NDArray[np.uint8]


_MAX_FREE_BYTES = 256 << 20  # beyond the block that is lent next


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
