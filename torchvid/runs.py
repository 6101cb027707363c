"""A run: packets that decode alone, and the frames that their pictures fill. Planner and engines meet here."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchvid.index import FrameTable
from torchvid.index.table import Indices, Setup

NUMBER, OFFSET, SIZE, IS_SHOWN, MAY_FAIL, IS_DROPPABLE = range(6)
"""The columns of a run's packets, which csrc/packets.h explains."""

Write = tuple[int, int, int]
"""The number of a packet, the index of a view, and the address that this view of the packet's picture goes to."""

_WRITE_COST = 0.3  # in pictures decoded
_MIN_SHARED_COST = 12


@dataclass(eq=False)
class Cursor:
    """A decoder that outlives its run, so that a request for later frames carries on from there."""

    entry: int
    next_packet: int
    """The first that the decoder has not been given. Engines move it."""
    headers: bytes
    """Those in force at ``next_packet``."""
    decoder: Any = None
    """The engine's own. None until the first run."""
    is_spent: bool = False


@dataclass(eq=False)
class Run:
    """Packets in decoding order, in ``payload``, and ``writes`` in the order of their packets."""

    name: str
    table: FrameTable
    setup: Setup
    payload: memoryview
    packets: Indices
    views: bytes
    writes: list[Write]
    threads: int = 1
    """How many cores it may use, if a CPU decodes it."""
    cursor: Cursor | None = None

    @property
    def nbytes(self) -> int:
        """Its share of ``payload``, which may hold other runs' packets too."""
        packets = self.packets
        return packets.item(-1, OFFSET) + packets.item(-1, SIZE) - packets.item(0, OFFSET) if len(packets) else 0

    def split(self, count: int) -> "list[Run]":
        """At most ``count`` runs that end sooner side by side. Each decodes the references and a share of the rest."""
        if len(self.packets) + _WRITE_COST * len(self.writes) <= _MIN_SHARED_COST:
            return [self]
        positions = self.packets[:, NUMBER].searchsorted([packet for packet, _, _ in self.writes])
        is_droppable = self.packets[:, IS_DROPPABLE] != 0
        references = np.append(0, (~is_droppable).cumsum())
        own_cost = is_droppable + _WRITE_COST * np.bincount(positions, minlength=len(self.packets))
        shared = np.append(0, own_cost.cumsum())
        budget = references[-1] + max(shared[-1] / count, _MIN_SHARED_COST)
        parts, stop = list[Run](), len(self.packets)
        while (end := positions.searchsorted(stop)) > 0:
            stop = int(positions[end - 1]) + 1
            start = min(int(shared.searchsorted(shared[stop] - (budget - references[stop]))), stop - 1)
            if len(parts) == count - 1:
                start = 0
            parts.append(self._part(start, stop, self.writes[positions.searchsorted(start) : end]))
            stop = start
        return parts if len(parts) > 1 else [self]

    def _part(self, start: int, stop: int, writes: list[Write]) -> "Run":
        is_kept = self.packets[:stop, IS_DROPPABLE] == 0
        is_kept[start:] = True
        return replace(self, packets=self.packets[:stop][is_kept], writes=writes)
