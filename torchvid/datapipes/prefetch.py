"""Keeps batches decoding in the background, and delivers them in order."""

import atexit
import math
import os
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from torchvid.batches import BatchJob
from torchvid.datapipes.in_flight import InFlight
from torchvid.engine import Bell, Device

T = TypeVar("T")

# How long closing waits for the threads. Jobs stop at once when cancelled, but nothing can interrupt the user's code.
_PATIENCE_SECONDS = 1.0
_JOIN_SECONDS = 0.02
# A trainer that has just taken a batch has an idle GPU until it has launched its first kernels. Unless batches are
# running low, the threads leave it the GIL for this long.
_HEAD_START_SECONDS = 0.008


class Started(NamedTuple):
    """A batch that is being decoded."""

    rows: list[Any]
    job: BatchJob


class _Channel(Generic[T]):
    """A queue between two threads. It ends with None or with the first error, which follows the items before it."""

    def __init__(self) -> None:
        self.items: deque[T | BaseException | None] = deque()
        self.bell = Bell()

    def put(self, item: T | BaseException | None) -> None:
        self.items.append(item)
        self.bell.ring()

    def put_all(self, items: Iterator[T], device: Device) -> None:
        try:
            device.adopt_thread()
            deque(map(self.put, items), maxlen=0)
            self.put(None)
        except BaseException as error:
            # Our frames hold batches, and often the error too: a cycle that would keep GPU memory until a collection.
            for frame, _ in list(traceback.walk_tb(error.__traceback__))[1:]:
                if frame.f_globals.get("__name__", "").startswith("torchvid."):
                    with suppress(RuntimeError):  # It is still running, in the thread that met the error first.
                        frame.clear()
            self.put(error)

    def get(self, visited: Device | None = None) -> T | None:
        """The next item. While it waits, this thread creates the NVDEC decoders that ``visited`` needs."""
        while not self.items:
            self.bell.wait(visited.gpu if visited else None)
        return _unless_error(self.items.popleft())

    def cancel(self) -> None:
        """Drops what waits, and wakes the reader."""
        self.items = deque([CancelledError()])
        self.bell.ring()


class Prefetcher:
    """Three threads: one pulls batches of rows and opens their videos, one plans them, and one finishes them.

    ``start`` makes the job for a batch of rows. It is told whether the consumer is short of batches, and which bell to
    ring once the videos are open. ``finish`` turns the jobs into batches, in order.
    """

    def __init__(
        self,
        in_flight: InFlight,
        device: Device,
        start: Callable[[list[Any], bool, Bell], BatchJob],
        finish: Callable[[Iterator[Started]], Iterator[dict[str, Any]]],
    ) -> None:
        self._in_flight, self._device, self._start, self._finish = in_flight, device, start, finish
        self._lock = threading.RLock()  # `with` uses this, since Ctrl-C can leave `with self._room` locked.
        self._room = threading.Condition(self._lock)
        self._opening, self._decoding = _Channel[Started](), _Channel[Started]()
        self._finished = _Channel[dict[str, Any]]()
        self._threads: list[threading.Thread] = []
        self._closed = self._is_over = False
        self._pid = os.getpid()

    def run(self, batches: Iterator[list[Any]]) -> None:
        """Starts the threads. ``close`` must follow."""
        _running.add(self)
        self._launch("torchvid-start", self._start_all(batches), self._opening)
        self._launch("torchvid-plan", self._plan_all(), self._decoding)
        self._launch("torchvid-finish", self._finish(iter(self._decoding.get, None)), self._finished)

    def take(self) -> dict[str, Any] | None:
        """The next batch, or None after the last."""
        if self._pid != os.getpid():
            raise RuntimeError("This iterator was made before the process forked. Make a new one.")
        if self._closed:
            raise RuntimeError("This iterator has been replaced by a newer one over the same pipeline.")
        self._device.visit()
        batch = self._finished.get(self._device)
        with self._lock:
            if batch is not None and not self._closed:
                self._in_flight.remove_oldest()
                if self._in_flight.is_worth_filling():
                    self._room.notify()
                if self._in_flight.has_unplanned:
                    self._opening.bell.ring()
        return batch

    def close(self, patience: float = _PATIENCE_SECONDS) -> None:
        """Cancels the jobs, frees their batches, and waits for the threads for at most ``patience`` seconds."""
        if self._is_over:
            return  # An iterator that lives until Python ends closes again, when the modules may have been emptied.
        if self._pid != os.getpid():
            return  # A fork has no threads, and the jobs are its parent's.
        with self._lock:
            self._closed = True
            self._in_flight.cancel()
            self._room.notify()
        self._opening.cancel()
        self._decoding.cancel()
        deadline = time.monotonic() + patience
        for thread in self._threads:
            # The garbage collector may close an iterator from any thread.
            while thread is not threading.current_thread() and thread.is_alive() and time.monotonic() < deadline:
                thread.join(_JOIN_SECONDS)
                if patience == math.inf:  # A stage of the user's may be waiting for this thread to create a decoder.
                    self._device.visit()
        for channel in self._opening, self._decoding, self._finished:
            channel.cancel()

    def close_for_good(self) -> None:
        """``close``, as the interpreter ends."""
        self.close()
        self._is_over = True

    def _launch(self, name: str, items: Iterator[T], channel: _Channel[T]) -> None:
        thread = threading.Thread(target=channel.put_all, args=(items, self._device), name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _is_running_low(self) -> bool:
        return 2 * len(self._finished.items) <= len(self._in_flight)

    def _start_all(self, batches: Iterator[list[Any]]) -> Iterator[Started]:
        for rows in batches:
            with self._lock:
                if not (self._closed or self._in_flight.may_open()):
                    self._room.wait_for(lambda: self._closed or self._in_flight.may_open())
                    self._room.wait_for(lambda: self._closed or self._is_running_low(), _HEAD_START_SECONDS)
                if self._closed:
                    return
                hurry = self._is_running_low()
            started = Started(rows, self._start(rows, hurry, self._opening.bell))
            with self._lock:
                if self._closed:
                    return
                self._in_flight.add(started.job)
            yield started

    def _plan_all(self) -> Iterator[Started]:
        """Plans each batch once its videos are open, so that a slow file holds up no other. Yields in order."""
        while True:
            waiting = list(self._opening.items)
            if waiting and (not isinstance(waiting[0], Started) or waiting[0].job.is_planned):
                if (started := self._opening.get()) is None:
                    return
                yield started
            elif not self._plan_one([each.job for each in waiting if isinstance(each, Started)]):
                self._opening.bell.wait()

    def _plan_one(self, jobs: list[BatchJob]) -> bool:
        with self._lock:
            ready = (job for job in jobs if not job.is_planned and job.is_open)
            if self._closed or (job := next(ready, None)) is None or not self._in_flight.may_plan(job):
                return False
        job.plan()
        with self._lock:
            self._in_flight.note_planned()
            if not self._closed and self._in_flight.may_open():
                self._room.notify()
        return True


def _unless_error(item: T | BaseException | None) -> T | None:
    if isinstance(item, BaseException):
        try:
            raise item
        finally:
            del item  # The error's traceback holds this frame.
    return item


_running: "weakref.WeakSet[Prefetcher]" = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """A daemon thread that is still in native code when the interpreter ends can abort the process."""
    for prefetcher in list(_running):
        prefetcher.close_for_good()
