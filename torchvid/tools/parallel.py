"""One task for each video, on all cores, with a progress bar on a terminal."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from tqdm import tqdm

from torchvid.arguments import positive_whole
from torchvid.engine import share_of_cores
from torchvid.sources.waiting import NAP_SECONDS

Item = TypeVar("Item")
Result = TypeVar("Result")

_STOPPING_SECONDS = 0.5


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

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str, videos_per_item: int = 1
    ) -> list[Result]:
        """The results, in order. The first exception, or Ctrl-C, stops every task and is raised.

        A task that waits for silent storage cannot be stopped. It is left behind, and ends at its next checkpoint.
        ``videos_per_item`` scales the progress bar, and 0 hides it.
        """
        results: dict[int, Result] = {}
        errors: list[BaseException] = []
        positions, lock = iter(range(len(items))), threading.Lock()
        self._unfinished = len(items)

        def serve() -> None:
            try:
                for position in positions:
                    self.checkpoint()
                    results[position] = task(items[position])
                    with lock:
                        self._unfinished -= 1
                        bar.update(videos_per_item)
            except BaseException as error:
                errors.append(error)  # Before the other tasks are stopped, so that the first error is the cause.
                self._stop.set()

        # A ThreadPoolExecutor would make the interpreter's exit wait for a task that storage is holding up.
        count = min(self._cores, len(items))
        threads = [threading.Thread(target=serve, name=f"torchvid-{label}", daemon=True) for _ in range(count)]
        disable = None if (total := len(items) * videos_per_item) else True
        with tqdm(total=total, desc=label, unit="video", disable=disable, leave=False) as bar:
            try:
                for thread in threads:
                    thread.start()
                for thread in threads:
                    while thread.is_alive() and not errors:
                        thread.join(NAP_SECONDS)
                if errors:
                    raise errors[0]
            except BaseException:
                self._stop.set()
                deadline = time.monotonic() + _STOPPING_SECONDS
                for thread in filter(threading.Thread.is_alive, threads):
                    thread.join(deadline - time.monotonic())
                raise
        return [results[position] for position in range(len(items))]
