"""The one scheduler: it plans requests on its own threads, and gives each run to NVDEC or to a CPU core."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import torch

from torchvid.engine.backlog import Backlog, Job
from torchvid.engine.courtesy import Courtesy
from torchvid.engine.cpu import decode_on_cpu
from torchvid.engine.threads import Pool, WaitingPool
from torchvid.engine.work import Work
from torchvid.index import FrameTable, PictureFormat
from torchvid.kernel import get_device
from torchvid.runs import Run

Engine = Literal["auto", "nvdec", "cpu"]

# A CPU core takes several times as long over a run as an engine does, so it can help only with runs that far ahead.
_RUNS_PER_LANE = 5
_AMPLE_RUNS_PER_THREAD = 1.25  # with more than this queued, planning can pause and leave no engine idle
_MAX_QUEUED_BYTES = 512 << 20  # of packets that have been read and not yet decoded
_SMALL_PICTURE = 640 * 480
_PATIENCE_SECONDS = 2.0


class CursorLost(Exception):
    """NVDEC failed in a run that does not decode alone. Ask again without the cursor."""


class Scheduler:
    """Serves one device with one choice of engine. Runs start in the order in which they come."""

    def __init__(self, device: torch.device, engine: Engine, cores: int, backlog: Backlog | None) -> None:
        self.device = get_device(device)
        self.cores = cores
        self._backlog = backlog
        # The trainer's launches queue behind NVDEC's threads for the driver, and slow down tenfold if those must wait
        # for a core. Small pictures mean many more calls of the driver, so for them more cores stay free.
        self._helpers = 3 * cores // 4 if engine == "auto" and cores > 2 else 0
        self._helpers_for_small_pictures = cores // 2
        self._helping = 0
        self._is_hurried = False
        self._courtesy = Courtesy()
        self._planners = WaitingPool("torchvid-plan", self._await_demand)
        self._decoders = Pool("torchvid-cpu", cores)
        self._queued_bytes = self._queued_runs = 0
        self._room = threading.Condition()

    @property
    def lanes(self) -> int:
        """How many runs it takes to keep every engine busy."""
        return self.cores if self._backlog is None else self._backlog.nvdec.threads + self._helpers

    @property
    def planning_threads(self) -> int:
        """How many videos are opened at once, for now."""
        return self._planners.size

    @property
    def idle_cores(self) -> int:
        """How many a new request may count on, and at least 1. Beyond these, a decoder's threads only add work."""
        return max(1, self.cores - self._decoders.unfinished)

    def is_planning_thread(self) -> bool:
        """Whether the caller is one, and so must not wait for a plan that is queued behind its own."""
        return self._planners.is_callers()

    def start(self, work: Work, plan: Callable[[], None], clips: int = 1, in_background: bool = True) -> None:
        """Call ``plan``, which reads a video and submits its runs. What it raises becomes the work's error."""
        work.begin_task()
        self._is_hurried = work.hurry
        if in_background and not (Work.exit_flag[0] or self.is_planning_thread()):
            self._planners.submit(partial(_attempt, work, plan), clips)
        else:
            _attempt(work, plan)

    def submit(self, work: Work, runs: Iterable[Run], spread: bool = False) -> None:
        """Start the runs, reading no further while too much is queued. ``spread`` trades throughput for latency."""
        if self._backlog is not None:
            work.on_abandon = self._backlog.abandon
        for run in runs:
            if work.is_abandoned:
                return
            refusal = self.refusal(run.table, run.setup.format)
            if self._backlog is None or refusal:
                if refusal:
                    work.stats.add_fallback(refusal)
                self._enter(run, work)
                self._decoders.submit(partial(self._decode_on_cpu, run, work))
                continue
            idle_engines = self._backlog.nvdec.engines - len(self._backlog)
            for part in run.split(idle_engines) if spread and idle_engines > 1 and not run.cursor else [run]:
                self._enter(part, work)
                cpu_may_help = work.hurry and self._helpers > 0 and part.cursor is None
                self._backlog.add(part, work, cpu_may_help, self._on_nvdec_end)
            self._recruit()

    def give_way(self) -> None:
        """Call before starting more work. Sleeps while the program needs the GIL and the planners have enough to do."""
        self._courtesy.give_way(lambda: self._planners.queued > self.lanes or self._has_ample_runs())

    def stop(self) -> None:
        with self._room:
            self._room.notify_all()
        self._planners.stop(_PATIENCE_SECONDS)
        self._decoders.stop(_PATIENCE_SECONDS)

    def refusal(self, table: FrameTable, picture: PictureFormat) -> str:
        """Why NVDEC leaves such pictures to the CPU, or nothing if it takes them or was not asked to."""
        if self._backlog is None:
            return ""
        return self._backlog.nvdec.refusal(table.stream.codec, table.stream.codec_name, picture, table.is_irregular)

    def _await_demand(self) -> bool:
        """Open videos only as fast as they are decoded. A whole batch at once would keep the GIL from the trainer.

        Returns whether opening them is what keeps both the engines and the consumer waiting.
        """
        with self._room:
            self._room.wait_for(lambda: self._queued_runs < _RUNS_PER_LANE * self.lanes or Work.exit_flag[0])
        self._courtesy.give_way(self._has_ample_runs)
        return self._is_hurried and self._queued_runs < self.lanes

    def _has_ample_runs(self) -> bool:
        if self._backlog is not None and len(self._backlog) > _AMPLE_RUNS_PER_THREAD * self._backlog.nvdec.threads:
            return True
        return self._decoders.unfinished > _AMPLE_RUNS_PER_THREAD * self.cores

    def _enter(self, run: Run, work: Work) -> None:
        with self._room:
            self._room.wait_for(lambda: self._queued_bytes < _MAX_QUEUED_BYTES or work.is_abandoned)
            self._queued_bytes += run.nbytes
            self._queued_runs += 1
        work.begin_task()

    def _leave(self, run: Run, work: Work, error: BaseException | None = None) -> None:
        with self._room:
            self._queued_bytes -= run.nbytes
            self._queued_runs -= 1
            self._room.notify_all()
        work.end_task(error)

    def _decode_on_cpu(self, run: Run, work: Work) -> None:
        try:
            if not work.is_abandoned:
                decode_on_cpu(run, self.device, work)
        except BaseException as error:
            self._leave(run, work, error)
        else:
            self._leave(run, work)

    def _on_nvdec_end(self, job: Job, failure: str) -> None:
        run, work = job.run, job.work
        if not failure or work.is_abandoned:
            self._leave(run, work)
        elif run.cursor is not None:
            self._leave(run, work, CursorLost(failure))
        else:
            work.stats.add_fallback(failure)
            self._decoders.submit(partial(self._decode_on_cpu, run, work))

    def _recruit(self) -> None:
        """Give idle cores the runs that they would finish before NVDEC does."""
        assert self._backlog is not None
        while self._helping < self._helpers and self._decoders.unfinished <= self._helpers:
            min_pixels = _SMALL_PICTURE * (self._helping >= self._helpers_for_small_pictures)
            if (job := self._backlog.take_for_cpu(min_pixels)) is None:
                return
            with self._room:
                self._helping += 1
            self._decoders.submit(partial(self._help, job))

    def _help(self, job: Job) -> None:
        assert self._backlog is not None
        began, job.run.threads = time.perf_counter(), 1
        self._decode_on_cpu(job.run, job.work)
        if not job.work.is_abandoned:
            self._backlog.cpu_pace.observe(job.cpu_seconds, time.perf_counter() - began)
        with self._room:
            self._helping -= 1
        self._recruit()


def _attempt(work: Work, task: Callable[[], None]) -> None:
    try:
        if not work.is_abandoned:
            task()
    except BaseException as error:
        work.end_task(error)
    else:
        work.end_task()


class _Registry:
    """This process's schedulers. Decoders are costly to create, so they last until it ends."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._schedulers: dict[tuple[torch.device, Engine, int], Scheduler] = {}
        self._backlogs: dict[torch.device, Backlog] = {}
        self._lock = threading.Lock()

    def get(self, device: torch.device, engine: Engine, cores: int) -> Scheduler:
        """The scheduler for a resolved device."""
        with self._lock:
            if (key := (device, engine, cores)) not in self._schedulers:
                uses_nvdec = device.type == "cuda" and engine != "cpu"
                if uses_nvdec and device not in self._backlogs:
                    self._backlogs[device] = Backlog(device)
                self._schedulers[key] = Scheduler(*key, self._backlogs[device] if uses_nvdec else None)
            return self._schedulers[key]

    def stop(self) -> None:
        """A thread that is still in native code when the interpreter ends can abort the process."""
        Work.exit_flag[0] = 1
        for backlog in self._backlogs.values():
            backlog.nvdec.stop()
        for scheduler in self._schedulers.values():
            scheduler.stop()


_registry = _Registry()
get_scheduler = _registry.get
atexit.register(_registry.stop)
os.register_at_fork(after_in_child=_registry.clear)  # a child has none of the threads
