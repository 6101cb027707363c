"""Times a training pipeline, and says what holds it back."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from torchvid.arguments import positive_real, positive_whole
from torchvid.datapipes import Videos
from torchvid.engine import Engine, share_of_cores
from torchvid.loader import Loader
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import RandomHorizontalFlip, RandomResizedCrop

_MAX_GROWTH = 16  # A pass has at most this many times the clips of the one before, since a short one predicts little.
_BUSY_CORES = 0.7  # If decoding takes this share of all cores, more clips need more cores.
_BUSY_READERS = 8  # If this many threads are opening and reading at a time, on average, NVDEC is waiting for them.


@dataclass(frozen=True)
class Speed:
    """One timed pass."""

    clips_per_second: float
    clips: int
    """How many were decoded."""
    pictures_per_clip: float
    """Pictures that had to be decoded: the clip's own, and those that they refer to."""
    bytes_per_clip: float
    """Bytes read from storage."""
    nvdec_share: float
    """The share of the pictures that NVDEC decoded."""
    limit: str
    """What held the speed back: ``"cpu"``, ``"nvdec"``, ``"opening"`` or ``"reading"``."""
    fallbacks: dict[str, int]
    """Why NVDEC left runs to the CPU, and how many."""
    failed_clips: int
    """How many clips came from bad videos."""
    reopens_files: bool
    """Whether the dataset was too small to give each clip a row of its own, so that caches helped."""


@dataclass(frozen=True)
class Workload:
    """Random clips with a random resized crop and a flip, as most video models train on."""

    device: str
    engine: Engine = "auto"
    num_frames: int = 16
    stride: int = 4
    size: int = 224
    batch_size: int = 8

    def measure(self, rows: Sequence[Any], seconds: float) -> Speed:
        """Run ever longer passes over random rows, until one lasts about ``seconds``. The first only warms up."""
        seconds = positive_real("seconds", seconds)
        # A batch that held a row twice would decode the pictures that its clips share only once.
        batch_size = min(positive_whole("batch_size", self.batch_size), len(rows))
        order = itertools.cycle(torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).tolist())
        draws: Iterator[Any] = (rows[position] for position in order)
        clips = used = batch_size
        elapsed, stats = self._run(list(itertools.islice(draws, clips)), batch_size)
        while used == clips or elapsed < seconds / 2:
            clips = batch_size * math.ceil(clips * min(seconds / elapsed, _MAX_GROWTH) / batch_size)
            used += clips
            elapsed, stats = self._run(list(itertools.islice(draws, clips)), batch_size)
        return _speed(clips, elapsed, stats, reopens_files=used > len(rows))

    def _run(self, rows: list[Any], batch_size: int) -> tuple[float, dict[str, Any]]:
        dtype = torch.uint8 if self.device == "cpu" else torch.bfloat16
        loader = Loader(
            Videos(rows, rank=0, world_size=1)
            .sample_clips(RandomIndexClips(self.num_frames, stride=self.stride))
            .transform_clips(RandomResizedCrop(self.size), RandomHorizontalFlip())
            .batch(batch_size)
            .decode_clips(device=self.device, engine=self.engine, dtype=dtype, on_error="mask")
        )
        batches, began = iter(loader), time.perf_counter()
        for batch in batches:
            last = batch["video"]
        last.flatten()[0].item()  # waits for the device
        return time.perf_counter() - began, loader.stats


def _speed(clips: int, elapsed: float, stats: dict[str, Any], reopens_files: bool) -> Speed:
    decoded = clips - stats["masked"]
    return Speed(
        clips_per_second=decoded / elapsed,
        clips=decoded,
        pictures_per_clip=(stats["nvdec_pictures"] + stats["cpu_pictures"]) / max(decoded, 1),
        bytes_per_clip=stats["bytes_read"] / max(decoded, 1),
        nvdec_share=stats["nvdec_share"],
        limit=_limit(elapsed, stats),
        fallbacks=stats["fallbacks"],
        failed_clips=stats["masked"],
        reopens_files=reopens_files,
    )


def _limit(elapsed: float, stats: dict[str, Any]) -> str:
    fetching = stats["index_seconds"] + stats["read_seconds"]
    if stats["nvdec_share"] > 0.5:
        if fetching < _BUSY_READERS * elapsed:
            return "nvdec"
    elif stats["cpu_seconds"] > min(_BUSY_CORES * share_of_cores() * elapsed, fetching):
        return "cpu"
    return "opening" if stats["index_seconds"] > stats["read_seconds"] else "reading"
