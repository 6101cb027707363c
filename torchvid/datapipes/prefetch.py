"""Keeps batches decoding in the background, and delivers them in order."""

import atexit
import os
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from torchvid.batches import BatchJob
from torchvid.datapipes.window import Window
from torchvid.engine import Scheduler
from torchvid.waiting import NAP_SECONDS

T = TypeVar("T")

# Jobs stop at once when cancelled, but nothing can interrupt the user's own code upstream.
_PATIENCE_SECONDS = 1.0
# A trainer needs the GIL most just after it takes a batch, to launch its kernels, and not at all while it waits for
# them. So while it is well supplied, the next batch is opened only this far into its step.
_QUIET_SHARE_OF_STEP = 0.4
_MAX_QUIET_SECONDS = 0.05


class Started(NamedTuple):
    """A batch that is being decoded."""

    rows: list[Any]
    job: BatchJob


class Prefetcher:
    """One thread pulls batches of rows and starts their jobs, and another finishes the jobs in order.

    Each of the two queues ends with None or with the first error, which so reaches the consumer in its turn.
    """

    def __init__(
        self,
        window: Window,
        scheduler: Scheduler,
        start: Callable[[list[Any], bool, Callable[[], None]], BatchJob],
        finish: Callable[[Iterator[Started]], Iterator[dict[str, Any]]],
    ) -> None:
        self._window, self._scheduler, self._start, self._finish = window, scheduler, start, finish
        self._lock = threading.RLock()  # entered directly: Ctrl-C can leave a Condition locked
        self._room = threading.Condition(self._lock)
        self._offer_room = partial(_offer_room, self._room, window)  # not a method: a job must not keep this alive
        self._unfinished: SimpleQueue[Started | BaseException | None] = SimpleQueue()
        self._finished: SimpleQueue[dict[str, Any] | BaseException | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._hurry = True
        self._taken_at = self._quiet_until = time.monotonic()
        self._closed = False
        self._pid = os.getpid()

    def run(self, batches: Iterator[list[Any]]) -> None:
        """Starts the threads. ``close`` must follow."""
        _running.add(self)
        self._launch("torchvid-start", self._start_all(batches), self._unfinished)
        self._launch("torchvid-finish", self._finish_all(self._unfinished), self._finished)

    def take(self) -> dict[str, Any] | None:
        """The next batch, or None after the last."""
        if self._pid != os.getpid():
            raise RuntimeError("This iterator was made before the process forked. Make a new one.")
        if self._closed:
            raise RuntimeError("This iterator has been replaced by a newer one over the same pipeline.")
        self._hurry = self._finished.empty()
        batch = _receive(self._finished)
        with self._lock:
            if batch is not None and not self._closed:
                self._window.remove_oldest()
                step, self._taken_at = time.monotonic() - self._taken_at, time.monotonic()
                quiet = 0 if self._finished.empty() else min(_QUIET_SHARE_OF_STEP * step, _MAX_QUIET_SECONDS)
                self._quiet_until = self._taken_at + quiet
                self._room.notify()
        return batch

    def close(self, patience: float | None = _PATIENCE_SECONDS) -> None:
        """Cancels the jobs, frees their batches, and waits for each thread for at most ``patience`` seconds."""
        if self._pid != os.getpid():
            return  # A fork has no threads, and the jobs are its parent's.
        with self._lock:
            self._closed = True
            self._window.cancel()
            self._room.notify()
        self._unfinished.put(CancelledError())
        for thread in self._threads:
            # The garbage collector may close an iterator from any thread.
            if thread is not threading.current_thread():
                thread.join(patience)
        _cancel(self._unfinished)
        _cancel(self._finished)

    def _launch(self, name: str, items: Iterator[T], queue: SimpleQueue[T | BaseException | None]) -> None:
        thread = threading.Thread(target=_send_all, args=(items, queue), name=name, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _start_all(self, batches: Iterator[list[Any]]) -> Iterator[Started]:
        for rows in batches:
            with self._lock:
                self._room.wait_for(lambda: self._closed or self._window.has_room())
                self._room.wait_for(lambda: self._closed, self._quiet_until - time.monotonic())
            self._scheduler.give_way()
            if self._closed:
                return
            started = Started(rows, self._start(rows, self._hurry, self._offer_room))
            with self._lock:
                if self._closed:
                    started.job.cancel()
                    return
                self._window.add(started.job)
            yield started

    def _finish_all(self, unfinished: SimpleQueue[Started | BaseException | None]) -> Iterator[dict[str, Any]]:
        for batch in self._finish(iter(lambda: _receive(unfinished), None)):
            with self._lock:
                if self._closed:
                    return
                self._window.finish_oldest()
                self._offer_room()
            yield batch


def _offer_room(room: threading.Condition, window: Window) -> None:
    with room:
        if window.has_room():
            room.notify()


def _send_all(items: Iterator[T], queue: SimpleQueue[T | BaseException | None]) -> None:
    try:
        deque(map(queue.put, items), maxlen=0)
        queue.put(None)
    except BaseException as error:
        # Our frames hold batches, and often the error too: a cycle that would keep GPU memory until a collection.
        for frame, _ in list(traceback.walk_tb(error.__traceback__))[1:]:
            if frame.f_globals.get("__name__", "").startswith("torchvid."):
                with suppress(RuntimeError):  # It is still running, in the thread that met the error first.
                    frame.clear()
        queue.put(error)


def _cancel(queue: SimpleQueue[T | BaseException | None]) -> None:
    """Drops what waits in ``queue``, and wakes its reader."""
    with suppress(Empty):
        while True:
            queue.get_nowait()
    queue.put(CancelledError())


def _receive(queue: SimpleQueue[T | BaseException | None]) -> T | None:
    while True:
        with suppress(Empty):
            item = queue.get(timeout=NAP_SECONDS)
            break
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
        prefetcher.close()
