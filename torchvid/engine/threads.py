"""Threads that last as long as the process."""

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

Task = Callable[[], None]


class Pool:
    """Runs tasks, which must not raise, in order and at most ``size`` at a time.

    ThreadPoolExecutor would finish its whole queue at exit, and refuse work from threads that outlive the main one.
    """

    def __init__(self, name: str, size: int) -> None:
        self._name, self.size = name, size
        self._tasks: deque[Task] = deque()
        self._awake = 0
        self._alarms: SimpleQueue[bool] = SimpleQueue()  # False ends the thread that it wakes
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self.unfinished = 0
        """Tasks that are queued or running."""

    @property
    def queued(self) -> int:
        """Tasks that wait for a thread."""
        return len(self._tasks)

    def submit(self, task: Task) -> None:
        with self._lock:
            self.unfinished += 1
            self._tasks.append(task)
            self._wake()

    def stop(self, patience: float) -> None:
        """End the threads once the queue is empty, waiting at most ``patience`` seconds in all."""
        deadline = time.monotonic() + patience
        for _ in self._threads:
            self._alarms.put(False)
        for thread in self._threads:
            thread.join(deadline - time.monotonic())

    def _wake(self) -> None:
        while self._awake < min(self.unfinished, self.size):
            if len(self._threads) == self._awake:
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
            self._awake += 1
            self._alarms.put(True)

    def _serve(self) -> None:
        while self._alarms.get():
            finished = 0
            while task := self._next(finished):
                task()
                task, finished = None, 1

    def _next(self, finished: int) -> Task | None:
        with self._lock:
            self.unfinished -= finished
            self._wake()  # also if this thread retires, since the others may all be stuck
            if not self._tasks or self._awake > self.size:
                self._awake -= 1
                return None
            return self._tasks.popleft()


class WaitingPool(Pool):
    """For tasks that are brief unless storage keeps them waiting. It has as many threads as that wait calls for.

    More would only queue for the GIL, ahead of the trainer. ``await_turn`` is called before each task, and says
    whether everything waits for these tasks, the trainer included.
    """

    _MAX_SIZE = 32
    _SECONDS_PER_THREAD = 4e-3  # well above what each further thread adds to the others' wait for the GIL
    _STALL_SECONDS, _NAPS_PER_STALL = 0.05, 2
    _MANY_CLIPS = 8  # such a task is nearly all Python, which a second thread only slows down

    def __init__(self, name: str, await_turn: Callable[[], bool]) -> None:
        super().__init__(name, 4)
        self._await_turn = await_turn
        self._typical_seconds = 0.0
        self._began: dict[int, float] = {}  # by thread, for the tasks that are running
        self._stalled: set[tuple[int, float]] = set()  # items of _began that the watcher has seen twice
        self._cpu_seconds = 0.0  # of all tasks that have ended
        self._is_awaited = self._is_watched = self._has_many_clips = False

    def submit(self, task: Task, clips: int = 1) -> None:
        """``clips`` is how many the task plans, so that its length is not taken for slow storage."""
        super().submit(partial(self._run, task, clips))

    def is_callers(self) -> bool:
        """Whether one of its tasks is calling."""
        return threading.get_ident() in self._began

    def _run(self, task: Task, clips: int) -> None:
        self._is_awaited, self._has_many_clips = self._await_turn(), clips >= self._MANY_CLIPS
        thread = threading.get_ident()
        self._began[thread], own_cpu, pool_cpu = time.perf_counter(), time.thread_time(), self._cpu_seconds
        task()
        self._cpu_seconds += time.thread_time() - own_cpu
        # Planning further clips, be they this task's or its neighbours', is no wait for storage.
        planning = (self._cpu_seconds - pool_cpu) * (1 - 1 / clips)
        seconds = max(time.perf_counter() - self._began.pop(thread) - planning, 0)
        # Nor is one long pause, such as a garbage collection.
        limit = 2 * min(self._typical_seconds + self._SECONDS_PER_THREAD, self._MAX_SIZE * self._SECONDS_PER_THREAD)
        self._typical_seconds += (min(seconds, limit) - self._typical_seconds) / 8
        self._resize()

    def _resize(self) -> None:
        for_waiting = int(self._typical_seconds / self._SECONDS_PER_THREAD)
        # When everything waits for them, one thread can have the GIL while another parses, and others read.
        for_python = 1 if self._has_many_clips or not self._is_awaited else 4 if for_waiting else 2
        stalled = len(self._stalled & self._began.copy().items()) if self._stalled else 0
        self.size = min(for_python + for_waiting + 2 * stalled, self._MAX_SIZE)

    def _wake(self) -> None:
        super()._wake()
        if self._tasks and self.unfinished > self.size and not self._is_watched:
            threading.Thread(target=self._watch, name=f"{self._name}-watch", daemon=True).start()
            self._is_watched = True

    def _watch(self) -> None:
        """While tasks keep coming, adds threads for those that are stuck, and so cannot ask for any."""
        while True:
            running, cpu_seconds = set(self._began.copy().items()), self._cpu_seconds
            for _ in range(self._NAPS_PER_STALL):  # several, so that running tasks get their turns after such a pause
                time.sleep(self._STALL_SECONDS / self._NAPS_PER_STALL)
            with self._lock:
                self._stalled = running & self._began.copy().items()
                self._resize()
                if not self._tasks and self._cpu_seconds == cpu_seconds:  # starting anew costs more than a look
                    self._is_watched = False
                    return
                self._wake()
