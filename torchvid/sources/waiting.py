"""Waits that Ctrl-C always ends.

The system may hand the signal to another thread, such as one that is starting a decoder's. Nothing then wakes the main
thread, which alone can raise ``KeyboardInterrupt``, so it must not sleep for long at a time.
"""

import time
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

NAP_SECONDS = 0.2


def result_of(future: Future[T]) -> T:
    """As ``future.result()``."""
    while not future.done():
        wait([future], NAP_SECONDS)
    return future.result()


def sleep(seconds: float) -> None:
    """As ``time.sleep``."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, NAP_SECONDS))
