"""Measures runs, and sums them up."""

import multiprocessing
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from benchmarks.checking import Sample

Tally = dict[str, float]
"""Totals over a run: ``seconds``, ``cpu_seconds``, ``items``, and whatever else the contender counts."""


@dataclass
class Outcome:
    """What one contender did on one workload."""

    runs: list[Tally]
    samples: list[Sample] = field(default_factory=list)
    details: dict[str, float | str] = field(default_factory=dict)

    @property
    def rates(self) -> list[float]:
        """Items per second in each run."""
        return [run["items"] / run["seconds"] for run in self.runs]

    @property
    def rate(self) -> float:
        """The median of ``rates``."""
        return statistics.median(self.rates)

    def per(self, numerator: str, denominator: str) -> float:
        """The ratio of two totals over all runs."""
        totals = total(self.runs)
        return totals[numerator] / totals[denominator]


def total(tallies: Sequence[Tally]) -> Tally:
    """Adds tallies key by key."""
    totals: Counter[str] = Counter()
    for tally in tallies:
        totals.update(tally)
    return dict(totals)


def finish(device: str) -> None:
    """Sleeps until the current stream's work is done. ``synchronize`` would spin, and count as CPU use."""
    if device != "cpu":
        event = torch.cuda.Event(blocking=True)
        event.record()
        event.synchronize()


@contextmanager
def clock(device: str, counters: Callable[[], Mapping[str, float]] = dict) -> Iterator[Tally]:
    """Fills the tally that it yields with the block's wall time, CPU time and growth of ``counters``."""
    tally: Tally = {}
    finish(device)
    before = {**counters(), "cpu_seconds": _cpu_seconds(), "seconds": time.perf_counter()}
    yield tally
    finish(device)
    after = {"seconds": time.perf_counter(), "cpu_seconds": _cpu_seconds(), **counters()}
    tally.update({key: value - before.get(key, 0) for key, value in after.items()})


def _cpu_seconds() -> float:
    """The CPU time of this process and its living workers."""
    ticks = 0
    for child in multiprocessing.active_children():
        user, system = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        ticks += int(user) + int(system)
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")
