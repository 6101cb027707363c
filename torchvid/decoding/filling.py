"""Fills memory with frames of one video, and asks again when the frame table turns out to be wrong."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import TypeVar

import torch

from torchvid.engines import Scheduler, Work
from torchvid.index import TableMismatch, Video
from torchvid.runs import Run

T = TypeVar("T")


def with_true_table(video: Video, attempt: Callable[[], T]) -> T:
    """Call ``attempt``, and once more with a better table if the packets contradict the first."""
    table = video.table
    try:
        return attempt()
    except TableMismatch:
        if video.table is table:
            video.rescan()
    return attempt()


def start(scheduler: Scheduler, work: Work, runs: Iterable[Run], output: torch.Tensor) -> None:
    """Submit the runs of a request that has the engines to itself. Its errors are kept for ``finish``."""
    work.outputs.append(output)
    try:
        scheduler.submit(work, runs, spread=True)
    except BaseException as error:
        work.abandon(error)


def finish(work: Work) -> None:
    """Wait for the work and raise its error. Nothing is written after this returns, even after Ctrl-C."""
    try:
        work.wait()
    except BaseException:
        work.abandon(CancelledError())
        work.wait()
        raise
    if (error := work.take_error()) is not None:
        try:
            raise error
        finally:
            del error  # its traceback holds this frame
