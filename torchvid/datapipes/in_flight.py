"""How far decoding may run ahead of the consumer."""

from collections import deque
from itertools import islice
from operator import attrgetter

from torchvid.batches import BatchJob

_MIN_BATCHES = 2
_MAX_EXTRA_BYTES = 1 << 30  # for the batches beyond those
_MAX_UNPLANNED = 32
# A remote video spends most of its time waiting for answers, so it takes this many to keep the engine's readers busy.
_URLS_AHEAD = 64
# Each time that a thread of ours wakes, it delays the trainer. So batches are started in bursts: once this many
# clips have been taken, or sooner if that would leave fewer than this many bursts in flight.
_CLIPS_PER_BURST = 32
_MIN_BURSTS = 4


class InFlight:
    """The batches that have been started and not yet handed over, and whether another may join them.

    A batch is started by opening its videos, and planned, which gives it its memory, once they are open. ``batches``
    fixes their number. Without it there are enough for ``runs_ahead`` runs, as far as the bound on memory allows.
    """

    _allowance = 1
    """The bound on memory, as a multiple of ``_MAX_EXTRA_BYTES``."""

    def __init__(self, runs_ahead: int, batches: int | None) -> None:
        self._runs_ahead, self._batches = runs_ahead, batches
        self._jobs: deque[BatchJob] = deque()
        self._unplanned = self._urls = 0
        self._last_bytes = 0  # of the batch last handed over
        self._gone_clips = self._gone_batches = 0  # since one was last added

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, job: BatchJob) -> None:
        self._jobs.append(job)
        self._unplanned, self._urls = self._unplanned + 1, self._urls + job.urls
        self._gone_clips = self._gone_batches = 0

    def note_planned(self) -> None:
        self._unplanned -= 1

    def remove_oldest(self) -> None:
        job = self._jobs.popleft()
        self._urls -= job.urls
        self._last_bytes = job.nbytes
        self._gone_clips, self._gone_batches = self._gone_clips + job.size, self._gone_batches + 1

    def cancel(self) -> None:
        while self._jobs:
            self._jobs.pop().cancel()

    @property
    def has_unplanned(self) -> bool:
        return self._unplanned > 0

    @property
    def planned(self) -> int:
        return len(self._jobs) - self._unplanned

    def is_worth_filling(self) -> bool:
        return self._gone_clips >= _CLIPS_PER_BURST or _MIN_BURSTS * (self._gone_batches + 1) > len(self._jobs)

    def may_open(self) -> bool:
        """Whether to start on another batch. Those that are not yet planned count as the largest of the rest."""
        if self._batches is not None:
            return len(self._jobs) < self._batches
        lacks_runs = sum(map(attrgetter("min_runs"), self._jobs)) < self._runs_ahead
        is_wanted = (lacks_runs or 0 < self._urls < _URLS_AHEAD) and self._unplanned < _MAX_UNPLANNED
        return len(self._jobs) < _MIN_BATCHES or (is_wanted and self._holds(len(self._jobs) + 1))

    def may_plan(self, job: BatchJob) -> bool:
        """Whether to give a batch its memory. Those before it may have proved far larger than expected."""
        return self._batches is not None or job in islice(self._jobs, _MIN_BATCHES) or self._holds(self.planned + 1)

    def _holds(self, batches: int) -> bool:
        largest = max(self._last_bytes, *map(attrgetter("nbytes"), self._jobs))
        return largest > 0 and (batches - _MIN_BATCHES) * largest <= self._allowance * _MAX_EXTRA_BYTES
