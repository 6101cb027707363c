"""Threads that last as long as the process."""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Pool:
    """Runs tasks, which must not raise, in order on up to ``size`` threads.

    ThreadPoolExecutor would finish its whole queue at exit, and refuse work from threads that outlive the main one.
    """

    def __init__(self, name: str, size: int) -> None:
        self._name, self._size = name, size
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self.unfinished = 0
        """Tasks that are queued or running."""

    def submit(self, task: Callable[[], None]) -> None:
        with self._lock:
            self.unfinished += 1
            self._tasks.put(task)
            if len(self._threads) < min(self.unfinished, self._size):
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)

    def stop(self, patience: float) -> None:
        """End the threads once the queue is empty, waiting at most ``patience`` seconds for each."""
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join(patience)

    def _serve(self) -> None:
        while (task := self._tasks.get()) is not None:
            task()
            del task  # or an idle thread would keep its batch alive
            with self._lock:
                self.unfinished -= 1
