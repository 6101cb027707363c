"""Waits that Ctrl-C always ends.

The system may hand the signal to another thread, such as one that is starting a decoder's. Nothing then wakes the main
thread, which alone can raise ``KeyboardInterrupt``, so it must not sleep for long at a time.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

NAP_SECONDS = 0.2
"""The longest that a wait may sleep at a time."""


def result_of(future: Future[T]) -> T:
    """Like ``future.result()``, but it wakes often enough to notice Ctrl-C."""
    while not future.done():
        wait([future], NAP_SECONDS)
    return future.result()


@contextmanager
def in_threads(task: Callable[[Item], T], items: Iterable[Item], count: int, name: str) -> Iterator[Iterator[T]]:
    """What ``task`` returns for each item, in order, from up to ``count`` threads that start now.

    Leaving the block drops the items that have not begun and waits for none. A ``ThreadPoolExecutor`` would make the
    interpreter's exit wait for silent storage.
    """
    waiting = deque((item, Future[T]()) for item in items)
    results = deque(result for _, result in waiting)

    def serve() -> None:
        with suppress(IndexError):
            while True:
                item, result = waiting.popleft()
                try:
                    result.set_result(task(item))
                except BaseException as error:
                    result.set_exception(error)

    try:
        for _ in range(min(count, len(results))):
            threading.Thread(target=serve, name=name, daemon=True).start()
        yield (result_of(results.popleft()) for _ in range(len(results)))
    finally:
        waiting.clear()


def sleep(seconds: float) -> None:
    """Like ``time.sleep``, but it wakes often enough to notice Ctrl-C."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, NAP_SECONDS))
