"""Measures the Python that the README's pipeline runs for each clip: its calls, and the CPU time of its threads.

It also measures what the usual pixel transforms add to resolving a clip.
"""

import itertools
import multiprocessing
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import FrameType
from unittest import mock

import numpy as np
import torch

import torchvid as tv
from benchmarks.harness import announce, common_options
from benchmarks.timing import Tally, clock
from benchmarks.videos import make, unopened
from benchmarks.workloads import KINETICS, MEAN, SIZE, STD
from torchvid.batches.clip import resolve
from torchvid.samplers import RandomIndexClips
from torchvid.timeline import Timeline
from torchvid.transforms import ColorJitter, RandAugment, RandomErasing, RandomHorizontalFlip, RandomResizedCrop

Meter = Callable[[], AbstractContextManager[Callable[[], float]]]
"""Gives a function that reads a running total over this thread and those that Python starts within the block."""

_BATCH_SIZE = 32


def main() -> None:
    """Prints the figures for each clip."""
    parser = common_options(__doc__)
    parser.add_argument("--clips", type=int, default=256, help="clips in each of the two passes")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    paths = [video.path for video in make(KINETICS, options.footage, options.work)]
    # A process for each pass: threads that outlive the first would stay profiled, and be unknown to the second meter.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        counted, timed = (
            pool.submit(_measure, meter, paths, options.clips, options.device, options.work).result()
            for meter in (counting_calls, timing_python_threads)
        )
    figures = {
        "calls/clip": counted["metered"] / options.clips,
        "python_threads_ms/clip": 1000 * timed["metered"] / options.clips,
        "process_ms/clip": 1000 * timed["cpu_seconds"] / options.clips,
        "pixel_transforms_us/clip": 1e6 * _seconds_of_pixel_transforms(options.clips),
    }
    announce(options, "overhead", figures)


def _seconds_of_pixel_transforms(clips: int) -> float:
    """CPU seconds for each clip. Resolving is the only Python that they add to."""
    crops = RandomResizedCrop(SIZE), RandomHorizontalFlip()
    painters = RandAugment(4, 7), ColorJitter(0.4, 0.4, 0.4, 0.1), RandomErasing(0.25)
    timeline = Timeline(np.arange(16) / 30, 16 / 30, np.arange(1))

    def seconds(chain: Sequence[object]) -> float:
        requests = [tv.Clip("").with_transforms(chain, (seed,)) for seed in range(clips)]
        start = time.thread_time()
        for request in requests:
            resolve(request, "", timeline, 256, 340, 1.0)
        return (time.thread_time() - start) / clips

    return statistics.median(seconds(crops + painters) - seconds(crops) for _ in range(15))


@contextmanager
def counting_calls() -> Iterator[Callable[[], float]]:
    """Calls of Python functions and of builtins. As for cProfile, a generator is called each time that it resumes."""
    calls = itertools.count()  # Unlike +=, next() loses nothing between threads.

    def count(frame: FrameType, event: str, argument: object) -> None:
        if event in ("call", "c_call"):
            next(calls)

    threading.setprofile(count)
    sys.setprofile(count)
    try:
        yield calls.__next__
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


@contextmanager
def timing_python_threads() -> Iterator[Callable[[], float]]:
    """CPU seconds. They include native code that these threads call, so they bound the time with the GIL from above."""
    clocks = {time.pthread_getcpuclockid(threading.get_ident())}
    ended: list[float] = []
    lock, start = threading.Lock(), threading.Thread.start

    def start_timed(thread: threading.Thread) -> None:
        run = thread.run

        def run_timed() -> None:
            own = time.pthread_getcpuclockid(threading.get_ident())
            with lock:
                clocks.add(own)
            try:
                run()
            finally:
                with lock:  # A thread's clock goes when it does.
                    clocks.remove(own)
                    ended.append(time.thread_time())

        thread.run = run_timed  # type: ignore[method-assign]
        start(thread)

    def seconds() -> float:
        with lock:
            return sum(ended) + sum(map(time.clock_gettime, clocks))

    with mock.patch.object(threading.Thread, "start", start_timed):
        yield seconds


def _measure(meter: Meter, paths: Sequence[Path], clips: int, device: str, work: Path) -> Tally:
    """A whole pass over unopened files, after a batch that starts the threads and the decoders."""
    originals = list(itertools.islice(itertools.cycle(paths), _BATCH_SIZE + clips))
    with unopened(originals, work) as copies, meter() as read:
        warm_up, loader = _loader(copies[:_BATCH_SIZE], device), _loader(copies[_BATCH_SIZE:], device)
        list(warm_up)
        with clock(device, lambda: {"metered": read()}) as tally:
            for _ in loader:
                pass
    return tally


def _loader(paths: Sequence[Path], device: str) -> tv.Loader:
    return tv.Loader(
        tv.videos([{"video": str(path), "label": 0} for path in paths], shuffle=True, seed=0)
        .sample_clips(RandomIndexClips(16, stride=4))
        .transform_clips(RandomResizedCrop(SIZE), RandomHorizontalFlip())
        .batch(_BATCH_SIZE)
        .decode_clips(device=device, dtype=torch.bfloat16, mean=MEAN, std=STD)
    )


if __name__ == "__main__":
    main()
