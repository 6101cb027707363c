"""Keeps background threads out of pyarrow while the interpreter ends.

Files at URLs are read by threads that may outlive an error. One that pyarrow calls back after Python has begun to
finalise aborts the process.
"""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

_PATIENCE_SECONDS = 10
_inside: set[int] = set()
_ending: set[int] = set()  # The thread that is ending the interpreter, once there is one.
os.register_at_fork(after_in_child=_inside.clear)


@contextmanager
def before_exit() -> Iterator[None]:
    """A block that calls pyarrow. The interpreter's exit waits for it, so it should not wait for storage.

    Once the exit has begun, other threads that enter get ``CancelledError`` instead.
    """
    _inside.add(thread := threading.get_ident())
    try:
        if _ending - {thread}:
            raise CancelledError
        yield
    finally:
        _inside.discard(thread)


@atexit.register
def _wait() -> None:
    _ending.add(threading.get_ident())
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _inside and time.monotonic() < deadline:
        time.sleep(0.01)
