"""One task for each video, on all cores, with a progress bar on a terminal."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from tqdm import tqdm

from torchvid.arguments import positive_whole
from torchvid.engine import share_of_cores
from torchvid.errors import VideoError
from torchvid.sources.waiting import result_of

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class BadVideo:
    """A video that a tool could not use."""

    video: str
    error: str
    """The name of the exception's class."""
    cause: str

    @classmethod
    def of(cls, error: VideoError) -> "BadVideo":
        """Without the traceback, which would keep the video's table alive."""
        return cls(error.source, type(error).__name__, error.cause)


class Stopped(Exception):
    """Another task has failed, or the user has interrupted."""


class Crew:
    """Threads that share out items. Processes would gain nothing: FFmpeg works without the GIL."""

    def __init__(self, num_threads: int | None) -> None:
        self._cores = share_of_cores() if num_threads is None else positive_whole("num_threads", num_threads)
        self._stop = threading.Event()
        self._unfinished = 0

    @property
    def cores_per_task(self) -> int:
        """More than 1 when there are fewer items left than cores."""
        return max(1, self._cores // max(1, self._unfinished))

    def checkpoint(self) -> None:
        """Raise ``Stopped`` if the results are no longer wanted. A long task calls this often."""
        if self._stop.is_set():
            raise Stopped

    def map(self, task: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        """The results, in order. The first exception stops every task, and is raised once they have ended."""
        results: dict[int, Result] = {}
        positions, lock = iter(range(len(items))), threading.Lock()
        self._unfinished = len(items)

        def serve() -> None:
            try:
                for position in positions:
                    self.checkpoint()
                    results[position] = task(items[position])
                    with lock:
                        self._unfinished -= 1
                        bar.update()
            except BaseException as error:
                self._stop.set()
                if not isinstance(error, Stopped):
                    raise

        bar = tqdm(total=len(items), desc=label, unit="video", disable=None, leave=False)
        with bar, ThreadPoolExecutor(self._cores, f"torchvid-{label}") as pool:
            try:
                for server in [pool.submit(serve) for _ in range(self._cores)]:
                    result_of(server)
            except BaseException:
                self._stop.set()
                raise
        return [results[position] for position in range(len(items))]
