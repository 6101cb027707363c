"""``bench``: how fast a dataset loads on this machine, and what ``prepare`` would gain."""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torchvid.annotations import read_dataset
from torchvid.arguments import whole
from torchvid.batches.options import one_of
from torchvid.engine import Engine, Video, share_of_cores
from torchvid.engine.sequences import stored_size
from torchvid.errors import VideoError
from torchvid.sources import source_name
from torchvid.sources.kinds import Location
from torchvid.tools.fidelity import fidelity
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.fitting import transcode_to_fit
from torchvid.tools.preparing.recipe import Recipe
from torchvid.tools.speed import Speed, Workload


@dataclass(frozen=True)
class Gain:
    """What ``prepare``, with its defaults, did to a sample of the videos."""

    videos: int
    """How many were prepared."""
    before: Speed
    """The speed of their originals."""
    after: Speed
    """The speed of the prepared files."""
    speedup: float
    """The clips per second after, over those before."""
    size_ratio: float
    """The prepared files' bytes over the originals'."""
    psnr: float
    """In dB over RGB, against the resized originals: the mean of the videos."""
    dataset_seconds: float
    """An estimate of the time to prepare the whole dataset on this machine."""


@dataclass(frozen=True)
class BenchReport:
    """The speed of a dataset."""

    device: str
    """The device that the batches were made on."""
    cores: int
    """This process's share of the machine's cores."""
    speed: Speed
    """The speed of clips from the whole dataset."""
    prepared: Gain | None
    """None with ``sample=0``, or if none of the sampled videos could be prepared."""


def bench(
    data: Location,
    *,
    root: Location | None = None,
    device: str | torch.device | None = None,
    engine: Engine = "auto",
    num_frames: int = 16,
    stride: int = 4,
    size: int = 224,
    batch_size: int = 8,
    seconds: float = 5.0,
    sample: int = 8,
) -> BenchReport:
    """Time random, cropped clips from a dataset, then prepare a few of its videos and time those.

    Args:
        data: A folder, a list, a CSV file, Parquet or JSON Lines files, tar shards, a LeRobot dataset or one video.
        root: Where a list's relative paths start. By default, its own folder.
        device: Where batches are made. By default, the GPU if there is one.
        engine: What decodes for a GPU, as for ``decode_clips``.
        num_frames: The frames in a clip.
        stride: The step between them.
        size: The side of the random resized crop.
        batch_size: The clips in a batch.
        seconds: Roughly how long each measurement lasts.
        sample: How many videos to prepare, in a temporary folder. 0 skips that.
    """
    if whole("sample", sample) < 0:
        raise ValueError(f"sample must be 0 or more, got {sample}")
    device = str(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    one_of("device", device.partition(":")[0], ("cpu", "cuda"))
    rows, workload = read_dataset(data, root), Workload(device, engine, num_frames, stride, size, batch_size)
    speed = workload.measure(rows, seconds)
    if not speed.clips:
        raise VideoError(source_name(data), "none of the videos tried could be read; run check on it")
    return BenchReport(device, share_of_cores(), speed, _try_prepare(rows, workload, seconds, sample))


def _try_prepare(rows: Sequence[dict[str, Any]], workload: Workload, seconds: float, sample: int) -> Gain | None:
    row_of_video = {row["video"]: position for position, row in enumerate(rows)} if sample else {}
    chosen = random.Random(0).sample(list(row_of_video.values()), min(sample, len(row_of_video)))
    with tempfile.TemporaryDirectory(prefix="torchvid-") as folder:
        crew, began = Crew(None), time.process_time()
        copies = crew.map(lambda row: _copy(rows[row], Path(folder, f"{row}.mp4"), crew), chosen, "prepare")
        core_seconds = time.process_time() - began
        if not (trials := list(filter(None, copies))):
            return None
        before = workload.measure([trial.row for trial in trials], seconds / 2)
        after = workload.measure([trial.row | {"video": trial.copy} for trial in trials], seconds / 2)
        if not before.clips:
            return None
        return Gain(
            videos=len(trials),
            before=before,
            after=after,
            speedup=after.clips_per_second / before.clips_per_second,
            size_ratio=sum(os.path.getsize(trial.copy) for trial in trials) / sum(trial.bytes for trial in trials),
            psnr=statistics.mean(fidelity(trial.row["video"], trial.copy).rgb for trial in trials),
            dataset_seconds=core_seconds / len(trials) * len(row_of_video) / share_of_cores(),
        )


@dataclass(frozen=True)
class _Trial:
    row: dict[str, Any]
    bytes: int
    copy: Path


def _copy(row: dict[str, Any], path: Path, crew: Crew) -> _Trial | None:
    try:
        transcode_to_fit(video := Video(row["video"]), path, Recipe(), crew)
    except VideoError:
        return None
    return _Trial(row, stored_size(video), path)
