"""Folders of JPEGs: making them from videos, and torchvision at its best on them."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import av
import torch

from benchmarks.timing import finish
from benchmarks.videos import best_stream, describe
from benchmarks.workers import Batches, batches_in_threads, in_processes, in_threads, normalized, resize
from benchmarks.workloads import FRAME_TEMPLATE, Job, Request

_QUALITY = 95
"""OpenCV's default, and so that of mmaction2's scripts."""


@contextmanager
def in_own_folders(requests: Sequence[Request], work: Path) -> Iterator[list[Request]]:
    """Each request with a link of its own to its video's frames, so that no two clips can share a picture."""
    with tempfile.TemporaryDirectory(dir=work, prefix="links-") as folder:
        moved = []
        for number, request in enumerate(requests):
            (link := Path(folder, str(number))).symlink_to(folder_of(request.path, work).absolute())
            moved.append(replace(request, path=link, num_images=len(describe(request.path).times)))
        yield moved


def folder_of(video: Path, work: Path) -> Path:
    """The frames of a video as JPEGs. They are written the first time."""
    folder = work / "frames" / f"{video.parent.name}-{video.stem}"
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work) as drafts, av.open(video) as container:
            (draft := Path(drafts, "frames")).mkdir()
            for number, frame in enumerate(container.decode(best_stream(container)), 1):
                frame.to_image().save(draft / FRAME_TEMPLATE.format(number), quality=_QUALITY)
            draft.rename(folder)
    return folder


def by_clip(job: Job) -> AbstractContextManager[Batches]:
    """One call of ``decode_jpeg`` for each clip: in processes on the CPU, and in threads on the GPU."""
    from torchvision.io import decode_jpeg

    def read(request: Request) -> torch.Tensor:
        return _resized(decode_jpeg(_files(request), device=job.device), request)

    return (in_processes if job.device == "cpu" else in_threads)(read, job)


def by_batch(job: Job) -> AbstractContextManager[Batches]:
    """One call of nvJPEG for each batch, while other threads read the next files and resize the last pictures."""
    from torchvision.io import decode_jpeg

    def read(requests: Sequence[Request]) -> torch.Tensor:
        pictures = iter(decode_jpeg([file for request in requests for file in _files(request)], device=job.device))
        clips = [_resized([next(pictures) for _ in request.indices], request) for request in requests]
        batch = normalized(torch.stack(clips))
        finish(job.device)
        return batch

    return batches_in_threads(read, job)


def _files(request: Request) -> list[torch.Tensor]:
    from torchvision.io import read_file

    return [read_file(f"{request.path}/{FRAME_TEMPLATE.format(index + 1)}") for index in request.indices]


def _resized(pictures: Sequence[torch.Tensor], request: Request) -> torch.Tensor:
    if pictures[0].is_cuda:
        return resize(request.box.crop(torch.stack(list(pictures))), request.size)
    # libjpeg gives the channels last, which is how torch resizes uint8 fastest.
    crops = torch.stack([request.box.crop(picture).permute(1, 2, 0) for picture in pictures])
    return resize(crops.permute(0, 3, 1, 2), request.size)
