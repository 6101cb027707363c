"""Who takes which row when: sharding, length and resuming, for any epoch."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch.distributed as dist
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from torchvid.cached import cached_property
from torchvid.epochs.mixture import Epoch, Mixture, Numbers
from torchvid.epochs.stretches import Cuts, place_of, recut
from torchvid.rows import Ticket


class Position(NamedTuple):
    """A place in a run. It means the same for any number of ranks and any batch size."""

    seed: int
    epoch: int = 0
    offsets: tuple[int, ...] = ()
    """How many rows of each lane (a bucket, or else the whole epoch) all ranks have taken. Empty at the start."""
    cuts: Cuts = ()
    """Where the number of ranks changed, which settles the rows that were taken if each rank takes a stretch."""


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


@dataclasses.dataclass(frozen=True)
class Schedule:
    """One pass of one rank, or of one of its workers.

    Ranks interleave rows, or take stretches of them; workers interleave whole steps.

    At each step all ranks take the next rows of one lane: the lane of the first row of the epoch that nobody has
    taken. That depends on the position alone, so a resumed pass takes the steps that the unbroken one would have.
    """

    mixture: Mixture
    shuffle: bool
    rank: int
    world_size: int
    start: Start
    batch_sizes: tuple[int, ...] = (1,)
    """The batch size of each lane, on one rank."""
    last_batch: Literal["short", "dropped", "filled"] = "short"
    """What becomes of a lane's last batch if its rows run out."""
    windowing: str | None = None
    """Describes the sliding windows, if that is what the rows are."""

    @property
    def in_stretches(self) -> bool:
        """Whether neighbouring rows share pictures, and so go to the same rank."""
        return self.windowing is not None and not self.shuffle and self.mixture.lane_of is None

    @property
    def is_random(self) -> bool:
        """Whether ranks that disagree on the epoch would repeat some rows and lose others."""
        return self.shuffle or self.mixture.expected is not None

    @cached_property
    def steps(self) -> int:
        """How many steps every rank takes."""
        return sum(map(len, self._firsts))

    def in_batches(self, batch_size: int, drop_last: bool) -> "Schedule":
        """This pass over single rows, after ``.batch``."""
        return dataclasses.replace(self, batch_sizes=(batch_size,), last_batch="dropped" if drop_last else "short")

    def step_after(self, taken: int) -> int:
        """Which of the rank's steps this process takes next, once it has taken so many."""
        return self.start.turn + taken * self.start.workers

    def position_at(self, step: int) -> Position:
        """Where a pass must begin for ``step`` to be its first."""
        position = self.start.position._replace(cuts=self._cuts)
        if step >= self.steps:
            return position._replace(offsets=self.mixture.lengths, cuts=())
        taken = [step] if len(self._firsts) == 1 else [int(each.searchsorted(step)) for each in self._steps_of_lanes]
        lanes = zip(self._firsts, taken, self.mixture.lengths, strict=True)
        return position._replace(
            offsets=tuple(firsts[count] if count < len(firsts) else length for firsts, count, length in lanes)
        )

    def batches(self, source: int) -> Iterator[list[Ticket]]:
        """The rows of this process at each of its steps. Past its end, a lane starts again with rows not ``valid``."""
        (seed, epoch, *_), cuts = self.start.position, self._cuts
        lanes = self._epoch()
        # A memoryview gives plain ints, and faster than an array does.
        views = [(_view(lane.rows), _view(lane.repeats), len(lane.rows)) for lane in lanes]
        for lane, first in itertools.islice(self._turns(lanes), self.start.turn, None, self.start.workers):
            rows, repeats, length = views[lane]
            end = first + self._firsts[lane].step
            if end > length and self.last_batch == "short":
                end = length + (first - length) % self.world_size
            turns = range(first + self.rank, end, self.world_size)
            places = [place_of(turn, cuts, length) for turn in turns] if cuts else turns
            yield [
                Ticket(seed, epoch, rows[place % length], turn < length, repeats[place % length], source)
                for turn, place in zip(turns, places, strict=True)
            ]

    @property
    def _cuts(self) -> Cuts:
        position = self.start.position
        return recut(position.cuts, sum(position.offsets), self.world_size) if self.in_stretches else ()

    def _epoch(self) -> Epoch:
        return self.mixture.epoch(self.start.position.seed, self.start.position.epoch, self.shuffle)

    @cached_property
    def _firsts(self) -> list[range]:
        """For each lane, the offsets at which its steps begin."""
        offsets = self.start.position.offsets or (0,) * self.mixture.num_lanes
        # Only what remains short after the ranks have been evened out is dropped.
        spare = [(size - 1) * self.world_size * (self.last_batch == "dropped") for size in self.batch_sizes]
        lanes = zip(offsets, self.mixture.lengths, spare, self.batch_sizes, strict=True)
        return [range(offset, length - unused, size * self.world_size) for offset, length, unused, size in lanes]

    def _turns(self, lanes: Epoch) -> Iterator[tuple[int, int]]:
        """For each step, its lane and its offset there."""
        firsts = list(map(iter, self._firsts))
        turns = itertools.repeat(0, self.steps) if len(lanes) == 1 else _view(self._lane_of_steps(lanes))
        return ((lane, next(firsts[lane])) for lane in turns)

    def _lane_of_steps(self, lanes: Epoch) -> NDArray[Any]:
        places = [lane.places[own.start : own.stop : own.step] for lane, own in zip(lanes, self._firsts, strict=True)]
        return np.arange(len(lanes)).repeat(list(map(len, places)))[np.concatenate(places).argsort()]

    @cached_property
    def _steps_of_lanes(self) -> list[NDArray[Any]]:
        lanes = self._lane_of_steps(self._epoch())
        return [np.flatnonzero(lanes == lane) for lane in range(self.mixture.num_lanes)]


def _view(numbers: Numbers) -> Sequence[int]:
    return numbers if isinstance(numbers, range) else numbers.data
