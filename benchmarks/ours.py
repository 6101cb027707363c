"""torchvid, with default settings, through each of its interfaces."""

import pickle
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

import torchvid as tv
from benchmarks.videos import CORES, describe
from benchmarks.workers import Batches, batches_in_threads, frame_reader, in_threads_with_out
from benchmarks.workloads import (
    FRAME_TEMPLATE,
    MEAN,
    RECIPES,
    SIZE,
    SOUND_RATE,
    SOUND_SECONDS,
    STD,
    Box,
    Bucketed,
    Job,
    Request,
    Workload,
)
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import RandomResizedCrop, Transform
from torchvid.transforms.framing import Canvas

PICTURES: Counter[str] = Counter()
"""The pictures that this process's finished loaders have decoded, by engine."""
_AUGMENTATION = RECIPES["both"](tv.transforms)


@dataclass(frozen=True)
class _ResizedCrop(Transform):
    """``RandomResizedCrop``, with the box that the peers get."""

    box: Box
    size: tuple[int, int]

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        canvas.crop([(self.box.top, self.box.left)], (self.box.height, self.box.width))
        canvas.resize(self.size, "bilinear")


def loader(job: Job, **options: Any) -> AbstractContextManager[Batches]:
    """``tv.Loader``."""

    def batches(requests: Sequence[Request]) -> Iterator[torch.Tensor]:
        loader = tv.Loader(_pipe(job.workload, requests, job.workload.batch_size, job.device, **options))
        yield from _videos(loader, job.workload, requests)
        PICTURES.update({key: loader.stats[key] for key in ("nvdec_pictures", "cpu_pictures")})

    return nullcontext(batches)


@contextmanager
def dataloader(job: Job) -> Iterator[Batches]:
    """A plain ``DataLoader``, with small batches if it has workers."""
    batch_size = job.workload.clips_per_worker if job.device == "cpu" else job.workload.batch_size
    with tempfile.NamedTemporaryFile(dir=job.work) as file:
        passes = Passes(Path(file.name), partial(_pipe, job.workload, batch_size=batch_size, device=job.device))
        loader = plain_dataloader(passes, job.device)

        def batches(requests: Sequence[Request]) -> Iterator[torch.Tensor]:
            passes.set(requests)
            return _videos(loader, job.workload, requests)

        yield batches


def plain_dataloader(batches: IterableDataset[Any], device: str) -> DataLoader[Any]:
    """It has a lasting worker for each core on a CPU, as the peer has, and none on a GPU."""
    if device != "cpu":
        return DataLoader(batches, batch_size=None)
    return DataLoader(
        batches, batch_size=None, num_workers=CORES, multiprocessing_context="fork", persistent_workers=True
    )


def decode(job: Job, reads_ahead: bool = False) -> AbstractContextManager[Batches]:
    """``tv.decode``, for one batch after another, or for the next few at once in threads."""

    def read(batch: Sequence[Request]) -> torch.Tensor:
        video: torch.Tensor = tv.decode([_row({"request": each}) for each in batch], **_output(job.device))["video"]
        return video

    if reads_ahead:
        return batches_in_threads(read, job)
    return nullcontext(lambda requests: map(read, job.workload.batches(requests)))


def video_decoder(job: Job) -> AbstractContextManager[Batches]:
    """``tv.VideoDecoder`` in threads, which fill a ring of batches as the peers' workers do."""
    options = _output(job.device, "output_dtype")

    def open_decoder(request: Request) -> tv.VideoDecoder:
        return tv.VideoDecoder(_source(request), transforms=_transforms(request), **options)

    return in_threads_with_out(frame_reader(open_decoder, job), job)


def training_loader(paths: Sequence[Path], batch_size: int, device: str) -> tv.Loader:
    """The pipeline of a training run, which draws its own clips and boxes, in the layout of a 3-D convolution."""
    return tv.Loader(
        tv.videos(paths)
        .sample_clips(RandomIndexClips(16, stride=4))
        .transform_clips(RandomResizedCrop(SIZE))
        .batch(batch_size)
        .decode_clips(layout="CTHW", **_output(device))
    )


def prepared(job: Job) -> Job:
    """The job with its files passed through ``tv.prepare``, anew, since its defaults are what is being measured."""
    folder = job.work / "prepared"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "source").mkdir(parents=True)
    for video in job.videos:
        shutil.copy(video.path, folder / "source")
    tv.prepare(folder / "source", folder / "target")
    return replace(job, videos=[describe(folder / "target" / video.path.name) for video in job.videos])


@dataclass
class Passes(IterableDataset[dict[str, Any]]):
    """Lets workers outlive a pass: each iteration pipes what was last given to ``set``, which goes through a file."""

    file: Path
    pipe: Callable[[Any], Iterable[dict[str, Any]]]

    def set(self, wanted: object) -> None:
        """What the next pass is for."""
        self.file.write_bytes(pickle.dumps(wanted))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        yield from self.pipe(pickle.loads(self.file.read_bytes()))


def _pipe(workload: Workload, requests: Sequence[Request], batch_size: int, device: str, **options: Any) -> Any:
    """With buckets it gets only the names of the files, so probing them is part of the time."""
    if isinstance(workload, Bucketed):
        batches = workload.pipe([request.path for request in sorted(requests, key=lambda request: request.row)])
    else:
        rows = tv.videos([{"request": request} for request in requests]).map(_row)
        batches = (rows.sample_audio(SOUND_RATE, duration=SOUND_SECONDS) if workload.sound else rows).batch(batch_size)
    return batches.decode_clips(**_output(device), **options)


def _videos(batches: Iterable[Any], workload: Workload, requests: Sequence[Request]) -> Iterator[torch.Tensor]:
    """The rows that fill up a bucket's last batch are decoded, but do not count."""
    if not isinstance(workload, Bucketed):
        return (batch["video"] for batch in batches)
    return (batch["video"][: len(own)] for batch, own in zip(batches, workload.batches(requests), strict=True))


def _row(row: dict[str, Request]) -> dict[str, Any]:
    request = row["request"]
    clip = tv.Clip(request.path, times=request.times) if request.times else tv.Clip(_source(request), request.indices)
    return {"video": clip.with_transforms(_transforms(request), seed=() if request.seed is None else (request.seed,))}


def _transforms(request: Request) -> list[Transform]:
    return [_ResizedCrop(request.box, request.size), *([] if request.seed is None else _AUGMENTATION)]


def _source(request: Request) -> Path | tv.ImageSequence:
    if not request.num_images:
        return request.path
    return tv.ImageSequence(request.path, template=FRAME_TEMPLATE, count=request.num_images)


def _output(device: str, dtype_keyword: str = "dtype") -> dict[str, Any]:
    return {} if device == "cpu" else {"device": device, dtype_keyword: torch.bfloat16, "mean": MEAN, "std": STD}
