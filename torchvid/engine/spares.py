"""Keeps the host memory of dropped frames for the next ones, since the system must clear all that it gives anew."""

import threading
import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

Memory = NDArray[np.uint8]


class Spares:
    """Watches the last ``limit`` loans. Nothing on loan keeps this object, or any other block, alive."""

    def __init__(self, limit: int) -> None:
        # No finalizers: Python drops a Ctrl-C that lands in one.
        self._loans: deque[tuple[weakref.ref[Memory], Memory]] = deque(maxlen=limit)
        self._lock = threading.Lock()

    def lend(self, size: int) -> Memory:
        """An array whose memory is lent again once no tensor shares it."""
        with self._lock:
            for position, (earlier, block) in enumerate(self._loans):
                if earlier() is None and block.size == size:
                    del self._loans[position]
                    break
            else:
                block = np.empty(size, np.uint8)
            loan = block.view()
            self._loans.append((weakref.ref(loan), block))
            return loan
