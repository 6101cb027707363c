"""Fills memory with frames of one video, and asks again when the frame table turns out to be wrong."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from functools import partial
from typing import TypeVar

import torch

from torchvid.engine import Scheduler, Work
from torchvid.index import TableMismatch, Video
from torchvid.runs import Run

T = TypeVar("T")

INTERRUPTED_WAIT_SECONDS = 2.0
"""Engines stop within a picture. Only a task that waits for storage takes longer, and it then writes nothing."""


def with_true_table(video: Video, attempt: Callable[[], T]) -> T:
    """Call ``attempt``, and once more with a better table if the packets contradict the first."""
    table = video.table
    try:
        return attempt()
    except TableMismatch:
        if video.table is table:
            video.rescan()
    return attempt()


def start(scheduler: Scheduler, work: Work, runs: Iterable[Run], outputs: list[torch.Tensor]) -> None:
    """Submit the runs of a request that has the engines to itself. Its errors are kept for ``finish``."""
    work.outputs += outputs
    submit = partial(scheduler.submit, work, runs, spread=True)
    # Ctrl-C must not land inside the scheduler. Other threads never get one, and may themselves be the scheduler's.
    scheduler.start(work, submit, in_background=threading.current_thread() is threading.main_thread())


def finish(work: Work) -> None:
    """Wait for the work and raise its error. Nothing is written after this returns, even after Ctrl-C."""
    try:
        work.wait()
    except BaseException:
        work.abandon(CancelledError())
        work.wait(INTERRUPTED_WAIT_SECONDS)
        raise
    if (error := work.take_error()) is not None:
        try:
            raise error
        finally:
            del error  # its traceback holds this frame
