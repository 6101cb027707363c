"""The runs that one device's NVDEC engines have yet to finish, and which of them a CPU core could finish sooner."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice

import torch

from torchvid.engine.nvdec import Nvdec
from torchvid.engine.pace import Pace, cpu_seconds, nvdec_seconds
from torchvid.engine.work import Work
from torchvid.runs import Run

_CANDIDATES = 24
# Some of the work ahead of a run is done already, and other cores will take some more. A late run holds up its batch.
_SAFETY = 1.45


@dataclass(eq=False, slots=True)
class Job:
    run: Run
    work: Work
    on_end: Callable[["Job", str], None]
    pixels: int
    nvdec_seconds: float
    cpu_seconds: float
    """Infinite if the CPU may not take it."""


class Backlog:
    """All of a device's schedulers share it."""

    def __init__(self, device: torch.device) -> None:
        self.nvdec = Nvdec(device)
        self.cpu_pace = Pace(1)
        self._pace = Pace(1 / self.nvdec.engines)
        self._jobs: dict[int, Job] = {}  # oldest first
        self._seconds = 0.0
        self._saturated_since: float | None = None
        self._lock = threading.RLock()  # the garbage collector may abandon work at any point

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, run: Run, work: Work, cpu_may_help: bool, on_end: Callable[[Job, str], None]) -> None:
        """Give NVDEC a run. ``on_end`` gets its failure, or an empty string, unless the job is taken back."""
        pixels = run.setup.format.width * run.setup.format.height
        job = Job(run, work, on_end, pixels, nvdec_seconds(run), cpu_seconds(run) if cpu_may_help else float("inf"))
        number = self.nvdec.new_job()
        with self._lock:
            self._jobs[number] = job
            self._seconds += job.nvdec_seconds
        try:
            self.nvdec.submit(number, run, partial(self._on_end, number))
        except Exception as error:
            self._on_end(number, 0, repr(error))

    def take_for_cpu(self, min_pixels: int) -> Job | None:
        """Take back the job that spares NVDEC the most for a core's time, of those that a core would finish first."""
        with self._lock:
            ahead, best, best_gain = self._seconds, 0, 0.0
            engine_pace, cpu_pace = self._pace.ratio, self.cpu_pace.ratio * _SAFETY
            queued = max(len(self._jobs) - self.nvdec.threads, 0)
            for number, job in list(islice(reversed(self._jobs.items()), min(queued, _CANDIDATES))):
                ahead -= job.nvdec_seconds
                nvdec_would_end = (ahead + job.nvdec_seconds * self.nvdec.engines) * engine_pace
                gain = job.nvdec_seconds / job.cpu_seconds
                if gain > best_gain and job.pixels > min_pixels and job.cpu_seconds * cpu_pace <= nvdec_would_end:
                    best, best_gain = number, gain
        return self._remove(best) if best and self.nvdec.withdraw(best) else None

    def abandon(self, work: Work) -> None:
        """End the jobs of ``work`` as soon as possible."""
        with self._lock:
            numbers = [number for number, job in self._jobs.copy().items() if job.work is work]
        for number in numbers:
            if self.nvdec.withdraw(number):
                job = self._remove(number)
                job.on_end(job, "")
            else:
                self.nvdec.cancel(number)

    def _remove(self, number: int) -> Job:
        with self._lock:
            job = self._jobs.pop(number)
            self._seconds = self._seconds - job.nvdec_seconds if self._jobs else 0.0
        return job

    def _on_end(self, number: int, pictures: int, failure: str) -> None:
        job, now = self._remove(number), time.perf_counter()
        if self._saturated_since is not None:
            self._pace.observe(job.nvdec_seconds, now - self._saturated_since)
        self._saturated_since = now if len(self._jobs) >= self.nvdec.threads else None
        job.work.stats.add("nvdec_pictures", 0 if failure else pictures)
        job.on_end(job, failure)
