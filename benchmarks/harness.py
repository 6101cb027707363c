"""What the commands share: their options, a process for each library, and the report."""

import argparse
import faulthandler
import importlib
import importlib.util
import json
import multiprocessing
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from benchmarks.checking import mismatch
from benchmarks.timing import Outcome, finish
from benchmarks.videos import CORES

_MODULES = {
    "torchvid": "torchvid",
    "torchvision": "torchvision",
    "torchcodec": "torchcodec",
    "pynvvideocodec": "PyNvVideoCodec",
    "ffmpeg": "av",
}


def common_options(description: str | None) -> argparse.ArgumentParser:
    """A parser with the options that every command takes."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    work = Path(tempfile.gettempdir(), "torchvid-benchmarks")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="where the frames must arrive")
    parser.add_argument("--footage", type=Path, help="a folder of real clips to make the videos from")
    parser.add_argument("--work", type=Path, default=work, help="where videos are made and kept")
    parser.add_argument("--json", type=Path, help="a file to append each result to, one object per line")
    return parser


def timing_options(description: str | None, seconds: float) -> argparse.ArgumentParser:
    """``common_options``, and those of the commands that compare contenders."""
    parser = common_options(description)
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each contender")
    parser.add_argument("--seconds", type=float, default=seconds, help="the length that a run aims for")
    parser.add_argument("--timeout", type=float, default=120, help="seconds after which a contender has failed")
    return parser


def add_contenders(parser: argparse.ArgumentParser, *names: str) -> None:
    """Adds ``--contenders``, which by default are those of ``names`` that are installed."""
    parser.add_argument("--contenders", nargs="+", choices=names, default=installed(names), help="who to time")


def library(contender: str) -> str:
    """Contenders are named after their library: ``torchvid-nvdec`` is torchvid's."""
    return contender.partition("-")[0]


def installed(contenders: Iterable[str]) -> list[str]:
    """Those of ``contenders`` whose library is present."""
    return [name for name in contenders if importlib.util.find_spec(_MODULES[library(name)])]


def record(options: argparse.Namespace, **row: Any) -> None:
    """Appends a result to the ``--json`` file."""
    if options.json:
        with options.json.open("a") as file:
            print(json.dumps({"device": options.device, "machine_cores": CORES, **row}), file=file)


def announce(options: argparse.Namespace, workload: str, figures: Mapping[str, float]) -> None:
    """Prints and records figures that belong to no comparison."""
    print(f"{workload}: {_pairs(figures)}", flush=True)
    record(options, workload=workload, **figures)


class Arena:
    """Runs contenders one at a time, checks their frames and reports each result as it comes.

    Each library lives in one process of its own for the whole command. A crash or a hang then costs one row, and
    TorchCodec and PyNvVideoCodec, which load different builds of FFmpeg under one name, never meet.
    """

    def __init__(self, options: argparse.Namespace, contenders: Iterable[str]) -> None:
        self.failed = False
        self._options = options
        self._hosts: dict[str, ProcessPoolExecutor] = {}
        self._starting = [self._start(name) for name in {library(contender) for contender in contenders}]

    def compare(
        self, workload: str, unit: str, entries: Mapping[str, Callable[[], Outcome]], latency: bool = False
    ) -> dict[str, Outcome]:
        """Runs the peers among ``entries``, then torchvid. ``latency`` adds the milliseconds that a call takes."""
        while self._starting:
            self._starting.pop().exception()  # Imports must not compete with a timed run.
        print(workload, flush=True)
        outcomes: dict[str, Outcome] = {}
        for contender in sorted(entries, key=lambda name: library(name) == "torchvid"):
            row = {"workload": workload, "contender": contender, "unit": unit}
            outcome = self._run(library(contender), entries[contender])
            if isinstance(outcome, str):
                self.fail(row, outcome)
                continue
            if latency:
                outcome.details["ms"] = 1000 * outcome.per("items", "calls") / outcome.rate
            ratio = speedup(outcome, outcomes) if library(contender) == "torchvid" else None
            self._report(row, outcome, ratio)
            outcomes[contender] = outcome
        return outcomes

    def fail(self, row: Mapping[str, str], error: str) -> None:
        """Reports a row that could not be measured. The whole of a long traceback is in the ``--json`` file."""
        self.failed = True
        print(f"  {row['contender']:21}FAILED", *error.splitlines()[-10:], sep="\n    ", flush=True)
        record(self._options, **row, error=error)

    def close(self) -> None:
        """Ends the libraries' processes, without waiting for them to tear down their decoders."""
        for process in multiprocessing.active_children():
            process.kill()
        for host in self._hosts.values():
            host.shutdown()

    def _start(self, name: str) -> Future[None]:
        self._hosts[name] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self._hosts[name].submit(_ready, _MODULES[name], self._options.device)

    def _run(self, name: str, entry: Callable[[], Outcome]) -> Outcome | str:
        """The entry's outcome, or the traceback of its failure."""
        try:
            self._hosts[name].submit(finish, self._options.device).result()
        except RuntimeError:  # An earlier failure took the process or its CUDA context with it.
            self._hosts[name].shutdown(wait=False)
            self._start(name).exception()
        try:
            return self._hosts[name].submit(_watched, entry, self._options.timeout).result()
        except BrokenProcessPool:
            return f"{name}'s process crashed or ran past --timeout; its threads' stacks are on standard error"

    def _report(self, row: dict[str, str], outcome: Outcome, ratio: float | None) -> None:
        rates, cores = outcome.rates, outcome.per("cpu_seconds", "seconds")
        spread = (max(rates) - min(rates)) / 2 / outcome.rate
        figures = f"{outcome.rate:8.1f} {row['unit']} ±{spread:<3.0%} {cores:4.1f} cores"
        versus = f" {ratio:.2f}x" if ratio else ""
        print(f"  {row['contender']:21}{figures}{versus} {_pairs(outcome.details)}".rstrip(), flush=True)
        wrong = next(filter(None, map(mismatch, outcome.samples)), None)
        if wrong:
            self.failed = True
            print(f"    WRONG FRAMES: {wrong}", flush=True)
        summary = {"median": outcome.rate, "spread": spread, "rates": rates, "cores": cores, "ratio": ratio}
        record(self._options, **row, **summary, **outcome.details, mismatch=wrong)


@contextmanager
def open_arena(options: argparse.Namespace, contenders: Iterable[str]) -> Iterator[Arena]:
    """An arena for one command, which exits with status 1 if any contender failed or returned wrong frames."""
    options.work.mkdir(parents=True, exist_ok=True)
    arena = Arena(options, contenders)
    try:
        yield arena
    finally:
        arena.close()
    if arena.failed:
        sys.exit(1)


def speedup(outcome: Outcome, others: Mapping[str, Outcome]) -> float | None:
    """How many times faster ``outcome`` is than the best peer among ``others``."""
    peers = [other.rate for name, other in others.items() if library(name) != "torchvid"]
    return outcome.rate / max(peers) if peers else None


def _pairs(figures: Mapping[str, float | str]) -> str:
    return " ".join(
        f"{name}={_rounded(value) if isinstance(value, float) else value}" for name, value in figures.items()
    )


def _rounded(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ready(module: str, device: str) -> None:
    faulthandler.enable()
    torch.zeros(1, device=device)
    importlib.import_module(module)


def _watched(entry: Callable[[], Outcome], timeout: float) -> Outcome | str:
    faulthandler.dump_traceback_later(timeout, exit=True)
    try:
        return entry()
    except Exception:
        return traceback.format_exc()  # As text, since unpickling the exception would import its library.
    finally:
        faulthandler.cancel_dump_traceback_later()
