"""Chooses the most representative frame of each group, from histograms that never leave the device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from torchvid.arguments import positive_whole
from torchvid.engine import Device, FrameTable, Indices, Job, Look, Request, Route, Slot, Stats
from torchvid.samplers import Selection
from torchvid.sources import Source
from torchvid.timeline import Timeline
from torchvid.transforms import Framing

HISTOGRAMS = Look(torch.int32)
_WHOLE = Framing((0, 0, 1, 1), (0, 0, 1, 1), (1, 1), False, False)  # a histogram needs no framing
_BINS = 3 * 256
MAX_WINDOW = 8192  # frames whose histograms are held at once: 24 MiB, and enough work for every engine


@dataclass(frozen=True)
class ThumbnailChoice:
    """Stands in a clip for a sampler. Samplers see no pixels, so decoding makes this choice itself."""

    num_frames: int
    device: str | torch.device = "cpu"

    def __post_init__(self) -> None:
        positive_whole("num_frames", self.num_frames)
        torch.device(self.device)

    def __call__(self, timeline: Timeline, rng: np.random.Generator) -> Selection:
        """The first frame of each group. A video of too few frames repeats its last, as padding."""
        positions = np.arange(self.num_frames)
        groups = min(self.num_frames, len(timeline))
        return Selection(np.minimum(positions, groups - 1) * len(timeline) // groups, positions >= groups)


class ThumbnailFinder:
    """Finds the winner among the frames between each two neighbouring ``bounds``. It starts decoding at once."""

    def __init__(self, source: Source, table: FrameTable, bounds: Sequence[int], route: Route, stats: Stats) -> None:
        self._source, self._table, self._route, self._stats = source, table, route, stats
        self._device = route.device
        self._windows = list(windows_of(bounds, MAX_WINDOW))
        first = self._windows[0]
        self._started: tuple[Job, torch.Tensor] | None = self._start(first[0], min(first[-1], first[0] + MAX_WINDOW))
        self._finish: Callable[[Job], None] = Job.finish

    def find(self, finish: Callable[[Job], None] = Job.finish) -> Indices:
        """The winners. ``finish`` waits for each job in turn, and may raise to abandon the search."""
        winners: list[int] = []
        self._finish = finish
        for window in self._windows:
            is_too_long = window[-1] - window[0] > MAX_WINDOW
            winners.extend([self._in_two_passes(*window)] if is_too_long else self._in_one_pass(window))
        return np.array(winners)

    def _in_one_pass(self, bounds: Sequence[int]) -> Indices:
        return choose_winners(self._histograms(bounds[0], bounds[-1]), bounds, self._device)

    def _in_two_passes(self, start: int, stop: int) -> int:
        """For a group whose histograms would not fit: once for their mean, and once for the nearest to it."""
        parts = list(pairwise([*range(start, stop, MAX_WINDOW), stop]))
        sums, nearest = list[torch.Tensor](), []
        for part in parts:
            histograms = self._histograms(*part)
            with self._device.aside():
                sums = [sum(sums, histograms.sum(0, dtype=torch.float64))]
        for part in parts:
            histograms = self._histograms(*part)
            with self._device.aside():
                distance, position = _distances(histograms.double(), sums[0] / (stop - start)).min(0)
                nearest.append((float(distance), part[0] + int(position)))
        return min(nearest)[1]

    def _histograms(self, start: int, stop: int) -> torch.Tensor:
        (job, histograms), self._started = self._started or self._start(start, stop), None
        self._finish(job)
        return histograms

    def _start(self, start: int, stop: int) -> tuple[Job, torch.Tensor]:
        histograms, slot = allocate_histograms(start, stop, self._device)
        request = Request(self._table.handle, [slot])
        return self._route.submit([request], [self._source], HISTOGRAMS, histograms, self._stats), histograms


def allocate_histograms(start: int, stop: int, device: Device) -> tuple[torch.Tensor, Slot]:
    """Memory for the histograms of a range of frames, and the slot that fills it under the look ``HISTOGRAMS``."""
    histograms = device.allocate((stop - start, _BINS), torch.int32)
    return histograms, (np.arange(start, stop), [_WHOLE], histograms.data_ptr(), ([stop - start], [_BINS], (0, 0, 0)))


def choose_winners(histograms: torch.Tensor, bounds: Sequence[int], device: Device) -> Indices:
    """The winner between each two neighbouring ``bounds``. The histograms start at the first bound."""
    starts, sizes = np.array(bounds[:-1]), np.diff(bounds)
    winners = starts.copy()
    with device.aside():
        for size in np.unique(sizes).tolist():
            frames = starts[sizes == size, None] - bounds[0] + np.arange(size)
            groups = histograms[torch.from_numpy(frames).to(histograms.device)].double()
            distances = _distances(groups, groups.sum(1, keepdim=True) / size)
            winners[sizes == size] += distances.argmin(1).cpu().numpy()  # argmin gives the first of equals
    return winners


def _distances(histograms: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
    """Overwrites ``histograms``."""
    return histograms.sub_(mean).square_().sum(-1)


def windows_of(bounds: Sequence[int], max_frames: int) -> Iterator[list[int]]:
    """The bounds of as many groups at a time as hold ``max_frames``, or of a single one that holds more."""
    window = [bounds[0]]
    for bound in bounds[1:]:
        if len(window) > 1 and bound - window[0] > max_frames:
            yield window
            window = [window[-1]]
        window.append(bound)
    yield window
