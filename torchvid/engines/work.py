"""The tasks that together answer one request, and what became of them."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import ClassVar

import torch

from torchvid.stats import Stats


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
        self._changed = threading.Condition(threading.Lock())

    @property
    def is_abandoned(self) -> bool:
        """Whether the remaining tasks are of no use."""
        return bool(self.stop_flag[0] or Work.exit_flag[0])

    def done(self) -> bool:
        return not self._unfinished

    def begin_task(self) -> None:
        with self._changed:
            self._unfinished += 1

    def end_task(self, error: BaseException | None = None) -> None:
        if error is not None or Work.exit_flag[0]:
            self.abandon(error or CancelledError())
        with self._changed:
            self._unfinished -= 1
            if not self._unfinished:
                self._changed.notify_all()

    def abandon(self, error: BaseException) -> None:
        """Stop as soon as possible. ``error`` is the outcome unless there is an earlier one."""
        with self._changed:
            if self.error is not None:
                return
            self.error, self.stop_flag[0] = error, 1
        if self.on_abandon is not None:
            self.on_abandon(self)

    def wait(self, timeout: float | None = None) -> None:
        """Return once nothing more will be written."""
        with self._changed:
            self._changed.wait_for(self.done, timeout)

    def take_error(self) -> BaseException | None:
        """The outcome of finished work. Its traceback may refer to this object, which therefore lets go of it."""
        error = self.error
        if error is not None:
            self.error = CancelledError()
        self.outputs = []
        return error
