"""Which epoch comes next: the only state of a pipeline."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch.utils.data import get_worker_info

from torchvid.arguments import whole
from torchvid.epochs.schedule import Position, Start
from torchvid.epochs.shared import SharedValue

# An entry outlives its pass only if a worker was shut down before it began.
_REMEMBERED_PASSES = 8


class Claim(NamedTuple):
    """The right to make one pass."""

    start: Start
    follows_unfinished: bool = False
    """The pass before was abandoned, and nobody has said since which epoch this is."""
    borrowed: bool = False
    """The pass is part of one that a later stage began, and that stage knows when it ends."""


@dataclass
class _Record:
    position: Position
    """Where the next pass begins if ``pinned``, or else where the latest began."""
    pinned: bool = True
    lent: bool = False
    finished: bool = True
    in_workers: bool = False
    loaded: Position | None = None
    joining: dict[tuple[int, ...], tuple[Claim, set[int]]] = field(default_factory=dict)
    """The passes that some workers have yet to join, with the workers that have."""

    def upcoming(self) -> Position:
        return self.position if self.pinned else Position(self.position.seed, self.position.epoch + 1)

    def begin(self, in_workers: bool) -> Claim:
        claim = Claim(Start(self.upcoming()), not (self.pinned or self.finished), self.lent)
        self.position, self.loaded, self.in_workers = claim.start.position, None, in_workers and not self.lent
        self.pinned = self.lent = self.finished = False
        return claim

    def join(self, token: tuple[int, ...], worker: int, workers: int) -> Claim:
        """Begins a pass for the first worker that brings ``token``, and gives its siblings the same one."""
        entry = self.joining.pop(token, None)
        claim, joined = entry if entry and worker not in entry[1] else (self.begin(in_workers=True), set())
        if len(joined) + 1 < workers:
            self.joining[token] = claim, joined | {worker}
            self.joining = dict(list(self.joining.items())[-_REMEMBERED_PASSES:])
        return claim._replace(start=Start(claim.start.position, worker, workers))

    def seek(self, position: Position, pinned: bool = True) -> None:
        self.position, self.pinned, self.finished = position, pinned, True
        self.lent = self.in_workers = False


def non_negative(name: str, value: object) -> int:
    """``value`` as a plain integer, which must not be negative."""
    if (number := whole(name, value)) < 0:
        raise ValueError(f"{name} must not be negative; got {value}")
    return number


class Cursor:
    """Hands out epochs: each pass gets the next, unless told otherwise, and all workers of a pass get the same."""

    def __init__(self, seed: int) -> None:
        self._record = SharedValue(_Record(Position(non_negative("seed", seed))))
        self._launches = 0
        self._passes_in_worker = 0
        self._loaded_in_worker: Position | None = None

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
            self._passes_in_worker += 1
            if self._loaded_in_worker is None:
                token = (worker.seed - worker.id, self._launches, self._passes_in_worker)
                return record.join(token, worker.id, worker.num_workers)
            position, self._loaded_in_worker = self._loaded_in_worker, None
            record.seek(position, pinned=False)
            record.in_workers = True
            return Claim(Start(position, 0, worker.num_workers))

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
        epoch = non_negative("epoch", epoch)
        with self._record.edit() as record:
            loaded = record.loaded
            record.seek(loaded if loaded and loaded.epoch == epoch else Position(record.position.seed, epoch))

    def load(self, position: Position, at_end: bool) -> None:
        """Makes the next pass resume at ``position``. In a worker, that is the place of its own next step."""
        if get_worker_info() is not None:
            self._loaded_in_worker = position
            return
        with self._record.edit() as record:
            record.seek(position, pinned=not at_end)
            record.loaded = position

    def tell(self, reached: Position | None) -> Position | None:
        """The position to save, given how far the caller's own latest pass has come. None if only workers know."""
        if get_worker_info() is not None and (own := self._loaded_in_worker or reached):
            return own
        with self._record.edit() as record:
            if record.in_workers:
                return None
            if record.pinned and not record.lent:
                return record.position
            return record.loaded or reached or record.upcoming()
