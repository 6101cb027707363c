"""Times a case from ``cases`` for each contender, TorchCodec at the best of its settings."""

import argparse
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from benchmarks.cases import Frames, Setting
from benchmarks.checking import Sample, shrink
from benchmarks.harness import library
from benchmarks.timing import Outcome, Tally, clock, total
from benchmarks.videos import Video, unopened
from benchmarks.workloads import Box

Case = Callable[[Setting, Path, Video], Frames]


def entries(
    case: Case,
    video: Video,
    contenders: Sequence[str],
    options: argparse.Namespace,
    *,
    long: bool = False,
    resizes: bool = False,
    draws: int = 1,
) -> dict[str, Callable[[], Outcome]]:
    """What ``Arena.compare`` runs.

    ``long`` spares a long read the settings that only help a short one. A case that draws at random is run with
    ``draws`` seeds, the same for every contender.
    """
    return {
        name: partial(_measure, case, video, _settings(name, options.device, long, resizes), draws, options)
        for name in contenders
    }


def _settings(contender: str, device: str, long: bool, resizes: bool) -> list[Setting]:
    if contender == "torchcodec-cpu":
        device = "cpu"
    if library(contender) != "torchcodec":
        return [Setting(contender, device)]
    seek_modes = ["approximate"] if long else ["approximate", "exact"]
    threads = [0] if long or device != "cpu" else [0, 1]
    resizers = ["torch", "decoder"] if resizes and device == "cpu" else ["torch"]
    return [Setting("torchcodec", device, *choice) for choice in itertools.product(seek_modes, threads, resizers)]


def _measure(case: Case, video: Video, settings: list[Setting], draws: int, options: argparse.Namespace) -> Outcome:
    """Every setting gets a warm-up and one run, and the fastest gets the other runs."""

    def call(setting: Setting, seed: int) -> tuple[Tally, Frames]:
        torch.default_generator.manual_seed(seed)
        with unopened([video.path], options.work) as (path,), clock(setting.device) as tally:
            frames = case(setting, path, video)
        return tally | {"items": frames.total, "calls": 1}, frames

    def run(setting: Setting) -> Tally:
        tally: Tally = {}
        while not tally or tally["seconds"] < options.seconds / 2:
            tally = total([tally, *(call(setting, seed)[0] for seed in range(draws))])
        return tally

    def trial(setting: Setting) -> tuple[Setting, Outcome]:
        sample = _sample(call(setting, 0)[1], video)
        return setting, Outcome([run(setting)], [sample])

    best, outcome = max(map(trial, settings), key=lambda tried: tried[1].rate)
    outcome.runs += [run(best) for _ in range(options.runs - 1)]
    varied = [name for name in vars(best) if len({vars(setting)[name] for setting in settings}) > 1]
    outcome.details.update({name: vars(best)[name] for name in varied})
    return outcome


def _sample(frames: Frames, video: Video) -> Sample:
    whole = Box(0, 0, video.height, video.width)
    return Sample(video.path, list(frames.indices[-1:]), whole, shrink(frames.data[-1:]))
