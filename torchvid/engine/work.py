"""The tasks that together answer one request, and what became of them."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import ClassVar

import torch

from torchvid.stats import Stats
from torchvid.waiting import NAP_SECONDS


class Work:
    """Counts unfinished tasks and keeps the first error. It keeps ``outputs`` alive while an engine may write them."""

    exit_flag: ClassVar = bytearray(1)
    """Stops all work. Native code reads this byte, and ``stop_flag``, before each packet."""

    def __init__(self, stats: Stats, hurry: bool) -> None:
        self.stats = stats
        self.hurry = hurry
        """Whether a consumer is being kept waiting."""
        self.outputs: list[torch.Tensor] = []
        self.error: BaseException | None = None
        self.on_abandon: Callable[[Work], None] | None = None
        self.stop_flag = bytearray(1)
        self._unfinished = 0
        # No Condition, which Ctrl-C can leave locked. Re-entrant, since the garbage collector may abandon work.
        self._lock = threading.RLock()
        self._busy = threading.Lock()  # held while any task is unfinished

    @property
    def is_abandoned(self) -> bool:
        """Whether the remaining tasks are of no use."""
        return bool(self.stop_flag[0] or Work.exit_flag[0])

    def preliminary(self) -> "Work":
        """Work that this one waits for before it submits any run, and that is abandoned with it."""
        step = Work(self.stats, hurry=True)
        self.on_abandon = lambda _: step.abandon(CancelledError())
        if self.is_abandoned:
            step.abandon(CancelledError())
        return step

    def begin_task(self) -> None:
        with self._lock:
            self._unfinished += 1
            if self._unfinished == 1:
                self._busy.acquire()

    def end_task(self, error: BaseException | None = None) -> None:
        if error is not None or Work.exit_flag[0]:
            self.abandon(error or CancelledError())
        with self._lock:
            self._unfinished -= 1
            if not self._unfinished:
                self._busy.release()

    def abandon(self, error: BaseException) -> None:
        """Stop as soon as possible. ``error`` is the outcome unless there is an earlier one."""
        with self._lock:
            if self.error is not None:
                return
            self.error, self.stop_flag[0] = error, 1
        if self.on_abandon is not None:
            self.on_abandon(self)

    def wait(self, timeout: float = math.inf) -> None:
        """Return once nothing more will be written."""
        deadline = time.monotonic() + timeout
        while self._unfinished and (seconds := deadline - time.monotonic()) > 0:
            if self._busy.acquire(timeout=min(seconds, NAP_SECONDS)):
                self._busy.release()

    def take_error(self) -> BaseException | None:
        """The outcome of finished work. Its traceback may refer to this object, which therefore lets go of it."""
        error = self.error
        if error is not None:
            self.error = CancelledError()
        self.outputs = []
        return error
