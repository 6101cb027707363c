"""How far decoding may run ahead of the consumer."""

from collections import deque

from torchvid.decoding import BatchJob

_MIN_BATCHES = 2
_MAX_EXTRA_BYTES = 1 << 30


class Window:
    """The batches that have been started and not yet handed over, and whether another may join them.

    It may hold hundreds and is asked at every step, so it keeps totals. Of a finished batch it keeps only numbers.
    """

    def __init__(self, runs_ahead: int, batches: int | None) -> None:
        self._unfinished: deque[BatchJob] = deque()
        self._unmeasured: deque[BatchJob] = deque()
        self._bytes: deque[int] = deque()  # of the batches before those
        self._runs: deque[int] = deque()
        self._spare_runs = runs_ahead
        self._batches = batches
        self._largest = 0

    def add(self, job: BatchJob) -> None:
        self._unfinished.append(job)
        self._unmeasured.append(job)
        self._runs.append(job.min_runs)
        self._spare_runs -= job.min_runs

    def job_to_await(self, max_unmeasured: int) -> BatchJob | None:
        """The job whose size must be known before another starts, since any of them may prove far larger."""
        self._measure()
        return self._unmeasured[0] if len(self._unmeasured) > (max_unmeasured if self._largest else 0) else None

    def finish_oldest(self) -> None:
        self._unfinished.popleft()
        self._measure()

    def remove_oldest(self) -> None:
        self._spare_runs += self._runs.popleft()
        self._bytes.popleft()

    def cancel(self) -> None:
        self._unmeasured.clear()
        while self._unfinished:
            self._unfinished.pop().cancel()

    def has_room(self) -> bool:
        if self._batches is not None:
            return len(self._runs) < self._batches
        extra = len(self._runs) + 1 - _MIN_BATCHES
        return extra <= 0 or (0 < extra * self._largest <= _MAX_EXTRA_BYTES and self._spare_runs > 0)

    def _measure(self) -> None:
        while self._unmeasured and self._unmeasured[0].knows_size.is_set():
            self._bytes.append(self._unmeasured.popleft().nbytes)
            self._largest = max(self._bytes) or self._largest
