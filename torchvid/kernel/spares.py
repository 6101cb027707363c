"""Keeps the host memory of dropped frames for the next ones, since the system must clear all that it gives anew."""

import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

Memory = NDArray[np.uint8]


class Spares:
    """Up to ``limit`` blocks of one size. They are freed with this object, which nothing on loan keeps alive."""

    def __init__(self, limit: int) -> None:
        self._blocks: deque[Memory] = deque(maxlen=limit)

    def lend(self, size: int) -> Memory:
        """An array whose memory comes back once no tensor shares it. Only one thread at a time may call this."""
        block = self._blocks.pop() if self._blocks else None
        if block is None or block.size != size:
            block = np.empty(size, np.uint8)
        loan = block.view()
        weakref.finalize(loan, _give_back, weakref.ref(self._blocks), block).atexit = False
        return loan


def _give_back(owner: "weakref.ref[deque[Memory]]", block: Memory) -> None:
    if (blocks := owner()) is not None:
        blocks.append(block)
