"""Turns a function that reads one clip into a source of batches, with threads or with processes."""

import ctypes
import math
import mmap
import multiprocessing
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.nn.functional as F

from benchmarks.timing import finish
from benchmarks.videos import CORES
from benchmarks.workloads import GPU_THREADS, MEAN, SIZE, STD, Job, Request

T = TypeVar("T")
Read = Callable[[Request], torch.Tensor]
"""Gives a request's clip, of its ``shape``, in levels from 0 to 255."""
Batches = Callable[[Sequence[Request]], Iterator[torch.Tensor]]
"""Gives the finished batches of a list of requests, in order. Each is valid until the next is asked for."""

_CLIPS_AHEAD_PER_WORKER = 8
_BATCH_THREADS = 4
_PR_SET_PDEATHSIG = 1


class PerThread(threading.local):
    """The decoders that each thread keeps open."""

    def __init__(self) -> None:
        self.decoders: dict[Path | None, Any] = {}


def frame_reader(open_decoder: Callable[[Request], Any], job: Job) -> Callable[..., torch.Tensor]:
    """Reads a request's frames with torchvid's ``VideoDecoder`` or TorchCodec's. Cameras' decoders stay open."""
    kept = PerThread()

    def read(request: Request, **options: Any) -> torch.Tensor:
        decoder = kept.decoders.get(request.path)
        if decoder is None:
            decoder = open_decoder(request)
            if job.workload.cameras:
                kept.decoders[request.path] = decoder
        get = decoder.get_frames_played_at if request.times else decoder.get_frames_at
        frames: torch.Tensor = get(request.times or request.indices, **options).data
        return frames

    return read


def resize(frames: torch.Tensor, size: tuple[int, int] = (SIZE, SIZE)) -> torch.Tensor:
    """torch's antialiased resize of uint8 frames. The GPU has no kernel for uint8, and returns float16."""
    if frames.is_cuda:
        frames = frames.to(torch.float16, memory_format=torch.contiguous_format)
    return F.interpolate(frames, size, mode="bilinear", antialias=True)


def normalized(frames: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor:
    """Levels from 0 to 255 as normalised bfloat16 on the GPU, in one kernel. On the CPU they stay as they are."""
    if not frames.is_cuda:
        return frames if out is None else out.copy_(frames)
    scale, shift = _normalization()
    out = torch.empty(frames.shape, dtype=torch.bfloat16, device="cuda") if out is None else out
    return torch.addcmul(shift, frames, scale, out=out)


def in_threads(read: Read, job: Job) -> AbstractContextManager[Batches]:
    """Reads in threads, which normalise each clip straight into its batch."""

    def read_into(request: Request, out: torch.Tensor) -> None:
        normalized(read(request), out)
        finish(job.device)

    return in_threads_with_out(read_into, job)


def in_threads_with_out(read: Callable[..., object], job: Job) -> AbstractContextManager[Batches]:
    """``read`` must have filled its ``out=`` when it returns. On the GPU each thread has a high-priority stream."""
    ring = _make_ring(job)
    slots = cache(lambda batch, shape: _clips_in(ring[batch], shape).unbind())  # Each new view would give up the GIL.

    def fill(batch: int, slot: int, request: Request) -> None:
        read(request, out=slots(batch, request.shape)[slot])

    pool = (
        ThreadPoolExecutor(CORES) if job.device == "cpu" else ThreadPoolExecutor(GPU_THREADS, initializer=_own_stream)
    )
    return _from_ring(ring, pool, fill, job)


def in_processes(read: Read, job: Job) -> AbstractContextManager[Batches]:
    """Reads in one process per core. They write straight into shared batches, so no clip is pickled or collated."""
    ring = _make_ring(job)
    pool = ProcessPoolExecutor(CORES, multiprocessing.get_context("fork"), _start_process, (read, ring))
    return _from_ring(ring, pool, _read_into_ring, job)


@contextmanager
def batches_in_threads(read: Callable[[Sequence[Request]], torch.Tensor], job: Job) -> Iterator[Batches]:
    """Reads the next few batches at once, each with one call in a thread of its own."""

    def batches(requests: Sequence[Request]) -> Iterator[torch.Tensor]:
        pending: deque[Future[torch.Tensor]] = deque()
        for batch in job.workload.batches(requests):
            pending.append(pool.submit(read, batch))
            if len(pending) == _BATCH_THREADS:
                yield pending.popleft().result()
        yield from map(Future.result, pending)

    with ThreadPoolExecutor(_BATCH_THREADS) as pool:
        yield batches


def _make_ring(job: Job) -> torch.Tensor:
    depth = _batches_ahead(job)
    if job.device != "cpu":
        return torch.empty(depth, job.workload.batch_bytes, dtype=torch.bfloat16, device=job.device)
    return torch.frombuffer(mmap.mmap(-1, depth * job.workload.batch_bytes), dtype=torch.uint8).view(depth, -1)


@contextmanager
def _from_ring(
    ring: torch.Tensor, pool: Executor, fill: Callable[[int, int, Request], None], job: Job
) -> Iterator[Batches]:
    depth = len(ring)

    def submit(step: int, slot: int, request: Request) -> Future[None]:
        return pool.submit(fill, step % depth, slot, request)

    def batches(requests: Sequence[Request]) -> Iterator[torch.Tensor]:
        steps = job.workload.batches(requests)
        for step, done in enumerate(_in_order(steps, job, submit)):
            yield _clips_in(ring[step % depth], steps[step][0].shape)[: len(done)]

    try:
        yield batches
    finally:
        pool.shutdown(cancel_futures=True)


def _batches_ahead(job: Job) -> int:
    return max(2, math.ceil(_CLIPS_AHEAD_PER_WORKER * max(CORES, GPU_THREADS) / job.workload.batch_size))


def _clips_in(memory: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """As many clips of this shape as fit."""
    return memory[: len(memory) - len(memory) % math.prod(shape)].view(-1, *shape)


def _in_order(
    steps: Sequence[Sequence[Request]], job: Job, submit: Callable[[int, int, Request], Future[T]]
) -> Iterator[list[T]]:
    """The results, batch by batch, with at most ``_batches_ahead`` batches submitted or in the consumer's hands."""
    pending: deque[list[Future[T]]] = deque()
    for step, requests in enumerate(steps):
        pending.append([submit(step, *numbered) for numbered in enumerate(requests)])
        if len(pending) == _batches_ahead(job):
            yield [future.result() for future in pending.popleft()]
    for futures in pending:
        yield [future.result() for future in futures]


@cache
def _normalization() -> tuple[torch.Tensor, torch.Tensor]:
    mean, std = torch.tensor(MEAN).view(3, 1, 1), torch.tensor(STD).view(3, 1, 1)
    return (1 / 255 / std).cuda(), (-mean / std).cuda()


def _own_stream() -> None:
    torch.cuda.set_stream(torch.cuda.Stream(priority=-1))
    torch.zeros(1, device="cuda")  # A launch makes torch's context current on this thread.


_process: tuple[Read, torch.Tensor]


def _start_process(read: Read, ring: torch.Tensor) -> None:
    global _process
    _process = read, ring
    torch.set_num_threads(1)
    # A worker that outlived a crashed parent would hold its pipes open, and so hide the crash.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _read_into_ring(batch: int, slot: int, request: Request) -> None:
    read, ring = _process
    _clips_in(ring[batch], request.shape)[slot] = read(request)
