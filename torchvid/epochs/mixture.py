"""An epoch as a value: which rows it holds, how often, and in what order. Ranks and batches play no part here."""

import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from torchvid.arguments import positive_whole
from torchvid.cached import cached_property
from torchvid.epochs.fingerprint import digest

MAX_SAMPLES = 1_000_000_000
"""The most that ``num_samples`` may be. Each takes some 20 bytes while the epoch is ordered."""

Numbers: TypeAlias = range | NDArray[np.integer[Any]]


class Lane(NamedTuple):
    """The part of an epoch whose rows may share a batch, in order. An epoch has one lane, or one for each bucket."""

    rows: Numbers
    repeats: NDArray[np.integer[Any]]
    """Tells apart the times that one row comes in an epoch, from 0."""
    places: Numbers
    """Where each stands in the whole epoch, ascending."""


Epoch: TypeAlias = list[Lane]


def frozen_rng(*seed: int) -> np.random.RandomState:
    """A generator whose stream NumPy never changes, so that a checkpoint outlasts an upgrade."""
    return np.random.RandomState(np.random.MT19937(seed))


@dataclass(frozen=True, eq=False, repr=False)
class Mixture:
    """What all the epochs over a dataset of ``size`` rows have in common."""

    size: int
    expected: NDArray[np.float64] | None = None
    """How many times each row comes in an epoch, on average. None is exactly once."""
    lane_of: NDArray[np.integer[Any]] | None = None
    """The lane of each row, if there are buckets."""
    num_lanes: int = 1

    @classmethod
    def of(cls, size: int, weights: ArrayLike | None, num_samples: int | None) -> "Mixture":
        """The mixture that these arguments of ``tv.videos`` ask for."""
        total = size if num_samples is None else positive_whole("num_samples", num_samples)
        if weights is None and total == size:
            return cls(size)
        if total > MAX_SAMPLES:
            raise ValueError(f"num_samples is {total:,}, over the limit of {MAX_SAMPLES:,}; run more, shorter epochs")
        shares = np.ones(size) if weights is None else _checked(weights, size)
        shares /= shares.max()  # Their sum might overflow.
        # Unlike sum, cumsum adds in one order on every processor, so ranks on unlike machines get the same bits.
        return cls(size, shares * total / shares.cumsum()[-1])

    def check_size(self, size: int) -> None:
        """Raises if the dataset no longer has the rows that this was made for."""
        if size != self.size:
            raise RuntimeError(
                f"The dataset had {self.size:,} rows when its weights, num_samples or buckets were applied, and now "
                f"has {size:,}. Make the pipeline again."
            )

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """How many rows each lane has. That is rounded once and for all, so that every epoch takes the same steps."""
        if self.expected is None:
            return tuple(map(len, self._members))
        exact = np.bincount(np.zeros(self.size, np.int8) if self.lane_of is None else self.lane_of, self.expected)
        exact = np.pad(exact, (0, self.num_lanes - len(exact)))
        lengths = exact.astype(np.int64)
        lengths[np.argsort(lengths - exact, kind="stable")[: round(exact.sum()) - lengths.sum()]] += 1
        return tuple(lengths.tolist())

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What a saved position depends on, beside the dataset."""
        identity: dict[str, Any] = {}
        if self.expected is not None:
            identity |= {"num_samples": sum(self.lengths), "weights": digest([self.expected])}
        if self.lane_of is not None:
            identity["buckets"] = f"{self.num_lanes}:{digest([self.lane_of])}"
        return identity

    def lane(self, row: int) -> int:
        """The lane of one row."""
        return 0 if self.lane_of is None else self.lane_of.item(row)

    def epoch(self, seed: int, number: int, shuffle: bool) -> Epoch:
        """The same in every process. Unless it is shuffled it has the stored order, with a row's repeats together."""
        rng, total = frozen_rng(seed, number), sum(self.lengths)
        counts = None if self.expected is None else self._counts(self.expected, rng)
        if counts is None and self.lane_of is None and not shuffle:
            return [Lane(range(total), np.broadcast_to(0, total), range(total))]
        order = np.arange(total, dtype=np.min_scalar_type(total))
        if shuffle:
            rng.shuffle(order)
        rows, repeats = order, np.broadcast_to(0, total)
        if counts is not None:
            rows = np.arange(self.size, dtype=np.min_scalar_type(self.size)).repeat(counts)[order]
            repeats = order - (counts.cumsum() - counts).astype(order.dtype)[rows]
        if self.lane_of is None:
            return [Lane(rows, repeats, range(total))]
        return [Lane(rows[places], repeats[places], places) for places in self._split(self.lane_of[rows])]

    def draws(self, lane: int, rng: np.random.RandomState) -> Iterator[int]:
        """Each row that a lane can hold, once, in a random order in which the heavier rows tend to come first."""
        members = self._members[lane]
        if self.expected is None:
            drawn: set[int] = set()
            while len(drawn) < len(members):
                if (member := int(rng.randint(len(members)))) not in drawn:
                    drawn.add(member)
                    yield int(members[member])
            return
        # The first draw nearly always serves, so only the later ones take a pass over the weights.
        totals, left = self._running_totals[lane], None
        while len(totals) and totals[-1] > 0:
            member = int(_owners(totals, rng.random_sample() * totals[-1]))
            yield int(members[member])
            left = self.expected[_as_array(members)] if left is None else left
            left[member] = 0
            totals = left.cumsum()

    @cached_property
    def _members(self) -> list[Numbers]:
        return [range(self.size)] if self.lane_of is None else [*self._split(self.lane_of)]

    @cached_property
    def _running_totals(self) -> list[NDArray[np.float64]]:
        assert self.expected is not None
        return [self.expected[_as_array(members)].cumsum() for members in self._members]

    def _split(self, lanes: NDArray[Any]) -> list[NDArray[Any]]:
        """For each lane, where it occurs in ``lanes``."""
        ends = np.bincount(lanes, minlength=self.num_lanes).cumsum()
        return np.split(lanes.argsort(kind="stable").astype(np.min_scalar_type(len(lanes))), ends[:-1])

    def _counts(self, expected: NDArray[np.float64], rng: np.random.RandomState) -> NDArray[np.int64]:
        """How often each row comes: its expected number, rounded up as often as its fraction says.

        This is systematic sampling. The fractions are laid end to end, and a comb with a tooth for each missing row
        falls on them at random. Rows of one weight lie together, so a class or a dataset gets its share to within a
        row; among themselves they are shuffled, so the stored order favours no set of them.
        """
        counts = expected.astype(np.int64)
        for members, length in zip(map(_as_array, self._members), self.lengths, strict=True):
            if missing := length - int(counts[members].sum()):
                rows = rng.permutation(members)
                rows = rows[expected[rows].argsort(kind="stable")]
                ends = (expected[rows] - counts[rows]).cumsum()
                # A lane's length was rounded too. Teeth at least 1 apart still never meet one row twice.
                teeth = np.arange(missing) * max(ends[-1] / missing, 1.0)
                np.add.at(counts, rows[_owners(ends, teeth + rng.random_sample() * (ends[-1] - teeth[-1]))], 1)
        return counts


def _owners(ends: NDArray[np.float64], points: ArrayLike) -> Any:
    """The stretch that holds each point, given where the stretches end. It is never an empty one."""
    return ends.searchsorted(np.minimum(points, np.nextafter(ends[-1], 0)), side="right")


def _as_array(numbers: Numbers) -> NDArray[Any]:
    return np.arange(len(numbers)) if isinstance(numbers, range) else numbers


def _checked(weights: ArrayLike, size: int) -> NDArray[np.float64]:
    """A copy of ``weights``, if they are fit to be some."""
    given = weights.detach().double().numpy(force=True) if isinstance(weights, torch.Tensor) else np.asarray(weights)
    if given.dtype.kind not in "biuf":
        raise TypeError(
            f"weights must be a number for each row, but got {reprlib.repr(weights)}. "
            "To give classes or datasets their shares, pass rows.weights(by, shares)."
        )
    if given.shape != (size,):
        raise ValueError(
            f"weights must be a number for each of the {size:,} rows, but have the shape {given.shape}. "
            "Compute them after filtering the rows, as with rows.weights(by)."
        )
    if (bad := np.flatnonzero(~(np.isfinite(given) & (given >= 0)))).size:
        raise ValueError(f"weights must be finite and not negative, but that of row {bad[0]} is {given[bad[0]]}")
    if not given.any():
        raise ValueError("weights are all 0, so no row could be drawn")
    return given.astype(np.float64)
