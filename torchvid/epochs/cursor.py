"""Which epoch comes next: the only state of a pipeline."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from torchvid.arguments import non_negative_whole
from torchvid.epochs.schedule import Position, Start
from torchvid.epochs.shared import SharedValue

# Bounds `_Record.joining`, which keeps a pass for ever if one of its workers was shut down before it joined.
_REMEMBERED_PASSES = 8


class Claim(NamedTuple):
    """What the cursor tells a pass as it begins."""

    start: Start
    follows_unfinished: bool = False
    """The pass before was abandoned, and nobody has said since which epoch this is."""
    borrowed: bool = False
    """The pass is part of one that a later stage began, and that stage knows when it ends."""


@dataclass
class _Record:
    """The part of a cursor that a process shares with its DataLoader workers."""

    position: Position
    """Where the next pass begins if ``pinned``, or else where the latest began."""
    pinned: bool = True
    lent: bool = False
    """The next pass is part of one that a later stage has begun."""
    finished: bool = True
    """The latest pass has handed over its last item."""
    in_workers: bool = False
    """The latest pass runs in DataLoader workers, so only they know how far it has come."""
    loaded: Position | None = None
    """The state that has been loaded since the latest pass began."""
    named: int | None = None
    """The epoch that ``set_epoch`` has chosen since the latest pass began."""
    joining: dict[tuple[int, ...], tuple[Claim, set[int]]] = field(default_factory=dict)
    """The passes that some workers have yet to join, with the workers that have."""

    def upcoming(self) -> Position:
        return self.position if self.pinned else Position(self.position.seed, self.position.epoch + 1)

    def begin(self, in_workers: bool) -> Claim:
        claim = Claim(Start(self.upcoming()), not (self.pinned or self.finished), self.lent)
        self.position, self.loaded, self.in_workers = claim.start.position, None, in_workers and not self.lent
        self.pinned = self.lent = self.finished = False
        self.named = None
        return claim

    def join(
        self, token: tuple[int, ...], worker: int, workers: int, prepare: Callable[[], None] | None = None
    ) -> Claim:
        """Begins a pass for the first worker that brings ``token``, and gives its siblings the same one."""
        entry = self.joining.pop(token, None)
        if entry is None or worker in entry[1]:
            if prepare:
                prepare()
            entry = self.begin(in_workers=True), set()
        claim, joined = entry
        if len(joined) + 1 < workers:
            self.joining[token] = claim, joined | {worker}
            self.joining = dict(list(self.joining.items())[-_REMEMBERED_PASSES:])
        return claim._replace(start=Start(claim.start.position, worker, workers))

    def seek(self, position: Position, pinned: bool = True) -> None:
        self.position, self.pinned, self.finished = position, pinned, True
        self.lent = self.in_workers = False

    def name(self, epoch: int) -> None:
        self.seek(self.loaded if self.loaded and self.loaded.epoch == epoch else Position(self.position.seed, epoch))
        self.named = epoch

    def load(self, position: Position, at_end: bool, is_late: bool) -> None:
        named, self.named = self.named, None
        self.seek(position, pinned=not at_end)
        self.loaded = position
        # An earlier epoch can only have been named before the user asked for the state to be loaded.
        if is_late and named is not None and named >= position.epoch:
            self.name(named)


class Cursor:
    """Hands out epochs: each pass gets the next, unless told otherwise, and all workers of a pass get the same."""

    def __init__(self, seed: int) -> None:
        self._record = SharedValue(_Record(Position(non_negative_whole("seed", seed))))
        self._launches = 0
        self._passes_in_worker = 0
        self._resumed: Claim | None = None  # the pass that a state has begun in this worker
        self._is_resuming = False  # whether the next claim is that one

    def note_launch(self) -> None:
        """Tells the workers that start next from all earlier ones, even if DataLoader gives them the same seed."""
        if get_worker_info() is None:
            self._launches += 1

    def claim(self) -> Claim:
        """Begins a pass."""
        worker = get_worker_info()
        with self._record.edit() as record:
            if worker is None:
                return record.begin(in_workers=False)
            if self._resumed and self._is_resuming:
                self._is_resuming = False
                return self._resumed
            self._passes_in_worker += 1
            return record.join(self._token(worker), worker.id, worker.num_workers)

    def lend(self, position: Position) -> None:
        """Makes the next claim a part of the pass that has just begun at ``position``."""
        with self._record.edit() as record:
            record.seek(position)
            record.lent = True

    def finish(self, claim: Claim) -> None:
        """Records that the last item of a pass has been taken."""
        with self._record.edit() as record:
            if not claim.borrowed and record.position.epoch == claim.start.position.epoch:
                record.finished = True

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. It keeps its offset if it is the one just loaded."""
        epoch = non_negative_whole("epoch", epoch)
        with self._record.edit() as record:
            record.name(epoch)

    def load(self, position: Position, at_end: bool, is_late: bool = False) -> None:
        """Makes the next pass resume at ``position``, or begin the next epoch if that is ``at_end`` of its own.

        ``is_late`` says that a host has put off loading until now, so a ``set_epoch`` since the last pass still holds.
        """
        with self._record.edit() as record:
            record.load(position, at_end, is_late)

    def resume_workers(self, position: Position, at_end: bool, is_late: bool, first: int) -> None:
        """``load``, for StatefulDataLoader to call in each worker of a pass, which it may do twice.

        ``first`` is the worker whose batch the loader will take first.
        """
        worker = get_worker_info()
        assert worker is not None
        if self._resumed is None:
            with self._record.edit() as record:
                prepare = functools.partial(record.load, position, at_end, is_late)
                claim = record.join(self._token(worker), worker.id, worker.num_workers, prepare)
            self._resumed = claim._replace(start=claim.start._replace(turn=(worker.id - first) % worker.num_workers))
        self._is_resuming = True

    def resume_worker(self, position: Position, is_discarded: bool = False) -> None:
        """Makes ``position`` this worker's own next step. A pass that its host will discard uses up no epoch."""
        worker = get_worker_info()
        assert worker is not None
        if not is_discarded:
            with self._record.edit() as record:
                record.seek(position, pinned=False)
                record.in_workers = True
        self._resumed = Claim(Start(position, 0, worker.num_workers), borrowed=is_discarded)
        self._is_resuming = True

    def _token(self, worker: Any) -> tuple[int, ...]:
        """The same in all workers of one pass. DataLoader seeds each with one base seed plus its number."""
        return worker.seed - worker.id, self._launches, self._passes_in_worker

    def tell(self, reached: Position | None) -> Position | None:
        """The position to save, given how far the caller's own latest pass has come. None if only workers know."""
        if self._resumed and self._is_resuming:
            return self._resumed.start.position
        if get_worker_info() is not None and reached:
            return reached
        with self._record.edit() as record:
            if record.in_workers:
                return None
            if record.pinned and not record.lent:
                return record.position
            return record.loaded or reached or record.upcoming()
