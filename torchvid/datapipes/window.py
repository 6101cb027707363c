"""How far decoding may run ahead of the consumer."""

from collections import deque

from torchvid.batches import BatchJob
from torchvid.engine import Scheduler

_MIN_BATCHES = 2
_MAX_EXTRA_BYTES = 1 << 30


class Window:
    """The batches that have been started and not yet handed over, and whether another may join them.

    It may hold hundreds and is asked at every step, so it keeps totals. Of a finished batch it keeps only numbers.
    """

    def __init__(self, scheduler: Scheduler, runs_ahead: int, batches: int | None) -> None:
        self._scheduler, self._spare_runs, self._batches = scheduler, runs_ahead, batches
        self._runs: deque[int] = deque()
        self._unfinished: deque[tuple[int, BatchJob]] = deque()
        self._unmeasured: dict[int, BatchJob] = {}
        self._bytes: dict[int, int] = {}
        self._oldest = 0  # batches are numbered in order
        self._largest = self._last_finished_bytes = 0

    def add(self, job: BatchJob) -> None:
        number = self._oldest + len(self._runs)
        self._unfinished.append((number, job))
        self._unmeasured[number] = job
        self._runs.append(job.min_runs)
        self._spare_runs -= job.min_runs

    def finish_oldest(self) -> None:
        number, job = self._unfinished.popleft()
        self._last_finished_bytes = job.nbytes  # Rows that failed get their memory only now, as may those of the next.
        self._record(number, self._last_finished_bytes)

    def remove_oldest(self) -> None:
        self._spare_runs += self._runs.popleft()
        del self._bytes[self._oldest]
        self._oldest += 1

    def cancel(self) -> None:
        self._unmeasured.clear()
        while self._unfinished:
            self._unfinished.pop()[1].cancel()

    def has_room(self) -> bool:
        if self._batches is not None:
            return len(self._runs) < self._batches
        for number, job in list(self._unmeasured.items()):
            if job.knows_size:
                self._record(number, job.nbytes)
        extra = len(self._runs) + 1 - _MIN_BATCHES
        # An unmeasured batch may prove far larger than the rest, so there are only enough to keep the planners busy.
        is_wanted = self._spare_runs > 0 and len(self._unmeasured) <= self._scheduler.planning_threads + 1
        return extra <= 0 or (is_wanted and 0 < extra * self._largest <= _MAX_EXTRA_BYTES)

    def _record(self, number: int, nbytes: int) -> None:
        self._unmeasured.pop(number, None)
        self._bytes[number] = nbytes
        self._largest = max(self._last_finished_bytes, *self._bytes.values())
