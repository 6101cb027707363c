"""Measures what torchvid costs a training loop: the wait for the first batch, GPU memory, and slower steps."""

import argparse
import itertools
import math
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.harness import announce, timing_options
from benchmarks.ours import training_loader
from benchmarks.resources import gpu_megabytes_outside_torch
from benchmarks.timing import Outcome, Tally, clock
from benchmarks.training import MODELS, Trainer
from benchmarks.videos import Video, make, unopened
from benchmarks.workloads import HD, KINETICS
from torchvid import Loader
from torchvid.batches import DecodeOptions

_SETTLING_STEPS = 16
"""Steps before the clock starts, and batches not yet begun when it stops, so that it sees neither end of the epoch."""


def main() -> None:
    """Prints each measurement as it comes."""
    parser = timing_options(__doc__, seconds=2)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS), help="the models to feed")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    hd, *kinetics = make([HD, *KINETICS], options.footage, options.work)
    torch.zeros(1, device=options.device)
    # First, while the process has no decoder.
    announce(options, "start-up 720p, first loader", _start_up([hd], options))
    announce(options, "start-up 256p, later loader", _start_up(kinetics, options))
    for name in options.models:
        announce(options, f"feeding {name}", _feed(Trainer(name, options.device), kinetics, options))


def _start_up(videos: list[Video], options: argparse.Namespace) -> Tally:
    batch_size = 32 if options.device == "cuda" else 2
    before = gpu_megabytes_outside_torch(options.device)
    with unopened(_cycled(videos, 4 * batch_size), options.work) as paths:
        loader = training_loader(paths, batch_size, options.device)
        with clock(options.device) as first:
            batches = iter(loader)
            next(batches)
        peak = max(gpu_megabytes_outside_torch(options.device) for _ in batches)
    return {"first_batch_ms": 1000 * first["seconds"], "added_gpu_megabytes": peak - before}


def _feed(trainer: Trainer, videos: list[Video], options: argparse.Namespace) -> Tally:
    """Alternates runs on the resident batch with runs on the loader's, so that drift affects both alike."""
    trial = _train(trainer, itertools.repeat(trainer.resident), 3, options.device)
    steps = math.ceil(options.seconds * trial["items"] / trial["seconds"])
    clips = (steps + 2 * _SETTLING_STEPS) * trainer.batch_size + _clips_ahead(options.device)
    resident, fed = Outcome([]), Outcome([])
    for _ in range(options.runs):
        resident.runs.append(_train(trainer, itertools.repeat(trainer.resident), steps, options.device))
        with unopened(_cycled(videos, clips), options.work) as paths:
            batches = _prefetched(training_loader(paths, trainer.batch_size, options.device))
            fed.runs.append(_train(trainer, batches, steps, options.device))
            deque(batches, maxlen=0)
    return {
        "resident_step_ms": 1000 / resident.rate,
        "fed_step_ms": 1000 / fed.rate,
        "slowdown_percent": 100 * (resident.rate / fed.rate - 1),
        "fetch_ms": 1000 * fed.per("fetch_seconds", "items"),
        "clips/s": fed.rate * trainer.batch_size,
    }


def _clips_ahead(device: str) -> int:
    decoding = DecodeOptions(device=device)
    decoding.check_process()
    return decoding.runs_ahead


def _prefetched(loader: Loader) -> Iterator[torch.Tensor]:
    """Its batches, once it is as far ahead as it will go. It then loads one for each step, as through a long epoch."""
    batches = (batch["video"] for batch in loader)
    first, pictures = next(batches), None
    while pictures != (pictures := loader.stats["nvdec_pictures"] + loader.stats["cpu_pictures"]):
        time.sleep(0.5)
    return itertools.chain([first], batches)


def _train(trainer: Trainer, batches: Iterator[torch.Tensor], steps: int, device: str) -> Tally:
    for batch in itertools.islice(batches, _SETTLING_STEPS):
        trainer.step(batch)
    fetch_seconds = 0.0
    with clock(device) as tally:
        for _ in range(steps):
            start = time.perf_counter()
            batch = next(batches)
            fetch_seconds += time.perf_counter() - start
            trainer.step(batch)
    return tally | {"items": steps, "fetch_seconds": fetch_seconds}


def _cycled(videos: list[Video], count: int) -> list[Path]:
    return [videos[number % len(videos)].path for number in range(count)]


if __name__ == "__main__":
    main()
