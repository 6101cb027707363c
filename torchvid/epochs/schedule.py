"""Who takes which row when: the arithmetic of ordering and sharding."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch.distributed as dist
from torch.utils.data import get_worker_info

from torchvid.rows import Ticket


class Position(NamedTuple):
    """A place in a run. It means the same for any number of ranks and any batch size."""

    seed: int
    epoch: int = 0
    offset: int = 0
    """How many rows of the epoch's order all ranks together have taken."""


class Start(NamedTuple):
    """Where a pass begins in this process."""

    position: Position
    turn: int = 0
    """How many steps from there belong to other workers before the first of this one."""
    workers: int = 1


ANY_START = Start(Position(seed=0))
"""The start of a whole epoch, for questions whose answer is the same in all of them."""


class Ranks:
    """This process's rank and the number of ranks: as given, or else as they are when asked."""

    def __init__(self, rank: int | None = None, world_size: int | None = None) -> None:
        self._given: tuple[int, int] | None = None
        self._of_parent: tuple[int, int] | None = None
        if rank is not None and world_size is not None and 0 <= rank < world_size:
            self._given = rank, world_size
        elif rank is not None or world_size is not None:
            raise ValueError(f"Give both rank and world_size, with 0 <= rank < world_size; got {rank} and {world_size}")

    def get(self) -> tuple[int, int]:
        """``(rank, world_size)``."""
        if self._given is not None:
            return self._given
        if dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        if self._of_parent is not None and get_worker_info() is not None:
            return self._of_parent
        if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return 0, 1

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return vars(self) | {"_of_parent": self.get()}


def frozen_rng(*seed: int) -> np.random.RandomState:
    """A generator whose stream NumPy never changes, so that a checkpoint outlasts an upgrade."""
    return np.random.RandomState(np.random.MT19937(seed))


@dataclass(frozen=True)
class Schedule:
    """One pass of one rank, or of one of its workers. Ranks interleave rows; workers interleave whole steps."""

    size: int
    shuffle: bool
    rank: int
    world_size: int
    start: Start
    batch_size: int = 1
    drop_last: bool = False

    @property
    def _rows_per_rank(self) -> int:
        return -(-(self.size - self.start.position.offset) // self.world_size)

    @property
    def steps(self) -> int:
        """How many steps every rank takes."""
        whole, rest = divmod(self._rows_per_rank, self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    def step_after(self, taken: int) -> int:
        """Which of the rank's steps this process takes next, once it has taken so many."""
        return self.start.turn + taken * self.start.workers

    def position_at(self, step: int) -> Position:
        """Where a pass must begin for ``step`` to be its first."""
        seed, epoch, offset = self.start.position
        return Position(
            seed, epoch, offset + step * self.batch_size * self.world_size if step < self.steps else self.size
        )

    def tickets(self) -> Iterator[Ticket]:
        """The rows of this process, in order."""
        seed, epoch, offset = self.start.position
        row_at = self._shuffled().item if self.shuffle else int
        rows_per_step = self.batch_size * self.world_size
        end = offset + self._rows_per_rank * self.world_size
        for step in range(self.start.turn, self.steps, self.start.workers):
            first = offset + step * rows_per_step
            for place in range(first + self.rank, min(first + rows_per_step, end), self.world_size):
                yield Ticket(seed, epoch, row_at(place % self.size), place < self.size)

    def _shuffled(self) -> np.ndarray[Any, Any]:
        order = np.arange(self.size, dtype=np.min_scalar_type(self.size))
        frozen_rng(self.start.position.seed, self.start.position.epoch).shuffle(order)
        return order
