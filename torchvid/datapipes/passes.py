"""One iteration over a pipeline, and how far its consumer has come."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import get_worker_info

from torchvid.datapipes.agreement import Agreement
from torchvid.epochs.cursor import Claim, Cursor
from torchvid.epochs.schedule import Position, Schedule, Start


@dataclass
class Progress:
    """What a pass has handed over. Holding it does not keep the pass's threads alive."""

    schedule: Schedule | None = None
    taken: int = 0

    @property
    def position(self) -> Position | None:
        """Where this process would resume, or None before the pass has begun."""
        return self.schedule.position_at(self.schedule.step_after(self.taken)) if self.schedule else None


class Pass(Iterator[Any]):
    """An iterator over a stage. It takes its epoch at the first ``next``, since hosts call ``iter`` early and often.

    ``cursor`` says where the pass starts. ``schedule`` and ``play`` are the stage's methods of those names.
    """

    def __init__(
        self, cursor: Cursor, schedule: Callable[[Start], Schedule | None], play: Callable[[Start], Iterator[Any]]
    ) -> None:
        self.progress = Progress()
        self._cursor, self._schedule, self._play = cursor, schedule, play
        self._claim: Claim | None = None
        self._items: Iterator[Any] | None = None
        self._agreement: Agreement | None = None
        self._closed = False
        # A worker may be shut down before its first item, and must still use up the same epoch as its siblings.
        if get_worker_info() is not None:
            self._take_epoch()

    def __next__(self) -> Any:
        if self._closed:
            raise RuntimeError(
                "This pass has already ended with an error. Start a new one; "
                "after loader.load_state_dict(loader.state_dict()) it begins with the batch that failed."
            )
        try:
            return self._advance()
        except StopIteration:
            raise
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stops any threads now, however long this iterator or a traceback lives."""
        self._items, self._closed = None, True

    def _take_epoch(self) -> Claim:
        self._claim = self._cursor.claim()
        self.progress.schedule = self._schedule(self._claim.start)
        return self._claim

    def _advance(self) -> Any:
        claim, progress = self._claim or self._take_epoch(), self.progress
        schedule = progress.schedule
        if self._items is None:
            if schedule and schedule.is_random and schedule.world_size > 1 and not claim.borrowed:
                self._agreement = Agreement(schedule, claim.follows_unfinished)
            self._items = self._play(claim.start)
            if schedule is None or schedule.steps == 0:
                self._cursor.finish(claim)
        elif self._agreement and schedule:
            self._agreement.check()
            if progress.taken == schedule.steps:
                self._agreement.conclude()
        item = next(self._items)
        # Lightning stops after `len` items, so the end is the last item and not StopIteration.
        if schedule and schedule.step_after(progress.taken) == schedule.steps - 1:
            self._cursor.finish(claim)
        progress.taken += 1
        return item
