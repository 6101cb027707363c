"""Lets the program's own threads have the GIL while they need it.

A trainer needs it for a few milliseconds of each step, but a hundred times over, since every torch call gives it up. A
planner that takes it each time turns that into tens of milliseconds, during which the GPU has nothing to do.
"""

import sys
import threading
import time
from collections.abc import Callable

_NAP_SECONDS = 1e-3
# By then a trainer's launches are well ahead of its GPU. One that is seen never to rest gets no more.
_PATIENCE_SECONDS = 0.1
# Its caller stands still, while a native thread launches the kernels and takes the GIL for each saved tensor.
_BACKWARD_PASS = "_engine_run_backward"
# Before 3.12, sys._current_frames can deadlock with the garbage collector (CPython's gh-106883).
CAN_WATCH = sys.version_info >= (3, 12)


class Courtesy:
    """A thread counts as busy if it has moved on since the last look, or is in a backward pass."""

    def __init__(self) -> None:
        self._places: list[tuple[int, str, int]] = []
        self._looked_at = 0.0
        self._busy_since: float | None = None

    def give_way(self, can_wait: Callable[[], bool]) -> None:
        """Sleep while other threads are busy, for as long as ``can_wait`` says so."""
        while CAN_WATCH and can_wait() and self._is_worth_waiting():
            time.sleep(_NAP_SECONDS)

    def _is_worth_waiting(self) -> bool:
        now = time.monotonic()
        if now - self._looked_at >= _NAP_SECONDS:  # any sooner, a busy thread may not have had its turn
            places = _places_of_other_threads()
            is_busy = places != self._places or any(function == _BACKWARD_PASS for _, function, _ in places)
            has_watched = now - self._looked_at < _PATIENCE_SECONDS  # or it may have rested in between
            self._busy_since = ((has_watched and self._busy_since) or now) if is_busy else None
            self._places, self._looked_at = places, now
        return now - (self._busy_since or 0) < _PATIENCE_SECONDS


def _places_of_other_threads() -> list[tuple[int, str, int]]:
    ours = {thread.ident for thread in threading.enumerate() if thread.name.startswith("torchvid-")}
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # this frame, which would then hold itself, and every other
    return [(id(frame), frame.f_code.co_name, frame.f_lasti) for thread, frame in frames.items() if thread not in ours]
