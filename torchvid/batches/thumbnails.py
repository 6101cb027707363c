"""Chooses the most representative frame of each group, from histograms that never leave the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from torchvid.arguments import positive_whole
from torchvid.batches import filling
from torchvid.engine import Scheduler, Work
from torchvid.index import Video
from torchvid.index.table import Indices
from torchvid.kernel import HISTOGRAMS
from torchvid.planner import Planner, Wanted
from torchvid.samplers import Selection
from torchvid.timeline import Timeline

_BINS = 3 * 256
_WINDOW = 8192  # frames whose histograms are held at once: 24 MiB, and enough groups of pictures for every engine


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
    """Decodes every frame of the groups that it is asked about, unless ``request`` is abandoned."""

    def __init__(self, video: Video, scheduler: Scheduler, request: Work) -> None:
        self._video, self._scheduler, self._request = video, scheduler, request
        self._device = scheduler.device

    def find(self, bounds: Sequence[int]) -> Indices:
        """The winner among the frames between each two neighbouring ``bounds``."""
        winners: list[int] = []
        for window in _windows(bounds):
            is_too_long = window[-1] - window[0] > _WINDOW
            winners += [self._in_two_passes(*window)] if is_too_long else self._in_one_pass(window)
        return np.array(winners)

    def _in_one_pass(self, bounds: Sequence[int]) -> list[int]:
        histograms = self._histograms(bounds[0], bounds[-1])
        starts, sizes = np.array(bounds[:-1]), np.diff(bounds)
        winners = starts.copy()
        with self._device.aside():
            for size in np.unique(sizes).tolist():
                frames = starts[sizes == size, None] - bounds[0] + np.arange(size)
                groups = histograms[torch.from_numpy(frames).to(histograms.device)].double()
                distances = _distances(groups, groups.sum(1, keepdim=True) / size)
                winners[sizes == size] += distances.argmin(1).cpu().numpy()  # argmin gives the first of equals
        return list(winners)

    def _in_two_passes(self, start: int, stop: int) -> int:
        """For a group whose histograms would not fit: once for their mean, and once for the nearest to it."""
        parts = list(pairwise([*range(start, stop, _WINDOW), stop]))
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
        histograms = self._device.allocate((stop - start, _BINS), torch.int32)
        first = histograms.data_ptr()
        addresses = range(first, first + histograms.nbytes, _BINS * histograms.element_size())
        wanted = Wanted(range(start, stop), [0] * (stop - start), addresses, [HISTOGRAMS])
        work = self._request.preliminary()
        runs = Planner(self._video, work.stats, self._scheduler.cores).plan(wanted)
        filling.start(self._scheduler, work, runs, [histograms])
        filling.finish(work)
        return histograms


def _distances(histograms: torch.Tensor, mean: torch.Tensor) -> torch.Tensor:
    """Overwrites ``histograms``."""
    return histograms.sub_(mean).square_().sum(-1)


def _windows(bounds: Sequence[int]) -> Iterator[list[int]]:
    """The bounds of as many groups at a time as fit the window, or of a single one that does not."""
    window = [bounds[0]]
    for bound in bounds[1:]:
        if len(window) > 1 and bound - window[0] > _WINDOW:
            yield window
            window = [window[-1]]
        window.append(bound)
    yield window
