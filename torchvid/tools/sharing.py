"""Shares a tool's work between the ranks of torchrun or SLURM.

Nothing tells a process whether the other ranks will make the same call, or will live to its end. So every rank is ready
to do all of the work, and only skips what another has done. The ranks meet in one ``TaskFile``. A rank locks a byte of
it while it does a task, and then appends the result. The system drops the locks of a rank that dies, and a rank that
never comes has taken none. Ranks that cannot see each other's file each do everything.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from torchvid.epochs.schedule import Ranks
from torchvid.sources.waiting import NAP_SECONDS
from torchvid.tools.parallel import Crew
from torchvid.tools.task_file import VERSION, TaskFile

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE_SECONDS = 5.0
"""How long after its own arrival a rank waits for the others, if it has run out of work by then."""

_TASKS_PER_RANK = 1024  # Beyond this a task is several items, since each task locks the shared file twice.


def launched_as() -> tuple[int, int]:
    """This process's rank, and the number of ranks. An ``sbatch`` script and ``srun --pty`` are one task."""
    rank, count = Ranks().get()
    if count == 1 and "SLURM_STEP_NUM_TASKS" in os.environ and "SLURM_PTY_PORT" not in os.environ:
        return int(os.environ.get("SLURM_PROCID", 0)), int(os.environ["SLURM_STEP_NUM_TASKS"])
    return rank, count


class Work:
    """The steps of a tool, as one process does them alone. ``_SharedWork`` takes the same calls."""

    ranks = 1
    """How many processes have taken part."""
    is_lead = True
    """Whether this one ran the latest ``once``."""
    may_have_rivals = False
    """Whether other ranks may be doing the same work, without this one being able to see them."""

    def __init__(self, crew: Crew) -> None:
        self.crew = crew

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str, parse: Callable[[Any], Result]
    ) -> list[Result]:
        """Every item's result, in order. Results cross between ranks as JSON, from which ``parse`` rebuilds them."""
        return self.crew.map(task, items, label)

    def once(self, step: Callable[[], Result]) -> Result:
        """The result of ``step``, which must be plain JSON. The lowest rank that is present runs it."""
        return step()


@contextmanager
def share_work(crew: Crew, folder: Path, job: str) -> Iterator[Work]:
    """Work with the ranks that name the same ``job`` and see the same ``folder``. They must make the same calls."""
    rank, count = launched_as()
    alone, task_file = Work(crew), None
    if count > 1:
        try:
            task_file = TaskFile(folder / f".torchvid-ranks-{VERSION}-{count}-{job}", rank)
        except OSError as error:
            logging.getLogger("torchvid").warning("Rank %d works alone, as it cannot lock a file: %s", rank, error)
            alone.may_have_rivals = True
    if task_file is None:
        yield alone
        return
    try:
        yield _SharedWork(crew, task_file, rank, count)
    finally:
        task_file.leave()


class _SharedWork(Work):
    def __init__(self, crew: Crew, task_file: TaskFile, rank: int, count: int) -> None:
        super().__init__(crew)
        self._task_file, self._rank, self._count = task_file, rank, count
        self._deadline = time.monotonic() + PATIENCE_SECONDS
        self._tasks = 0  # All ranks make the same calls, so counting tasks gives them the same numbers in each.

    def map(
        self, task: Callable[[Item], Result], items: Sequence[Item], label: str, parse: Callable[[Any], Result]
    ) -> list[Result]:
        size = max(1, len(items) // (self._count * _TASKS_PER_RANK))
        task_file, numbers = self._task_file, self._number(-(-len(items) // size))

        def run(item: Item) -> Result:
            self.crew.checkpoint()
            return task(item)

        def attempt(number: int) -> bool:
            first = (number - numbers.start) * size
            return task_file.attempt(number, lambda: list(map(run, items[first : first + size])))

        def insist(number: int) -> None:
            while not attempt(number):
                self.crew.checkpoint()
                time.sleep(NAP_SECONDS)

        def go_through(action: Callable[[int], object], part: Sequence[int]) -> None:
            left = [number for number in part if number not in task_file.results]
            self.crew.map(action, left, label, size if self._rank == 0 else 0)

        go_through(attempt, numbers[self._rank :: self._count])
        while len(task_file.refresh()) < self._count and time.monotonic() < self._deadline:
            time.sleep(NAP_SECONDS)
        # Help the others from the far ends of their shares. Then wait for the tasks that they hold, in case they die.
        go_through(attempt, numbers[::-1])
        go_through(insist, numbers)
        self.ranks = len(task_file.refresh())
        return [parse(result) for number in numbers for result in task_file.results[number]]

    def once(self, step: Callable[[], Result]) -> Result:
        task_file, (number,) = self._task_file, self._number(1)
        self.is_lead = False

        def lead() -> Result:
            self.is_lead = True
            return step()

        while number not in task_file.results and not (task_file.is_lowest() and task_file.attempt(number, lead)):
            time.sleep(NAP_SECONDS)
            task_file.refresh()
        result: Result = task_file.results[number]
        return result

    def _number(self, count: int) -> range:
        self._tasks += count
        return range(self._tasks - count, self._tasks)
