"""What becomes of rows that cannot be decoded: ``on_error``."""

import itertools
import logging
import threading
from collections.abc import Iterator
from typing import Any

from torchvid.batches import BatchJob, DecodeOptions
from torchvid.datapipes.foreign import FromDataLoader
from torchvid.datapipes.prefetch import Started
from torchvid.datapipes.stage import Batch, RowStage, Stage
from torchvid.datapipes.videos import Videos
from torchvid.engine import Stats
from torchvid.epochs.mixture import Mixture, frozen_rng
from torchvid.epochs.schedule import ANY_START
from torchvid.errors import VideoError
from torchvid.rows import Row, Ticket, as_row

# A pass stops once its failures exceed both of these.
MAX_FAILED_ROWS = 100
MAX_FAILED_SHARE = 0.2

_log = logging.getLogger("torchvid")


class Substitutes:
    """Other rows of the dataset, as the stages before ``.batch`` would yield them."""

    def __init__(self, stage: RowStage, videos: Videos, mixture: Mixture) -> None:
        self._stage, self._videos, self._mixture = stage, videos, mixture
        self._turn = threading.Lock()

    @classmethod
    def before(cls, batches: Stage) -> "Substitutes | None":
        """The substitutes for ``batches``, if it is a batching stage with only our stages back to ``tv.videos``."""
        if isinstance(batches, FromDataLoader):
            return cls.before(batches.datapipe)
        if isinstance(batches, Batch) and isinstance(batches.origin, Videos):
            schedule = batches.schedule(ANY_START)
            assert schedule is not None
            return cls(batches.datapipe, batches.origin, schedule.mixture)
        return None

    def draw(self, failed: Ticket, from_any_bucket: bool = False) -> Iterator[Row]:
        """Distinct rows to try in place of ``failed``, by their weights: all others, or ``MAX_FAILED_ROWS`` of them."""
        mixture, rng = self._mixture, frozen_rng(*failed.seed_for())
        for lane in range(mixture.num_lanes) if from_any_bucket else [mixture.lane(failed.row)]:
            for row in itertools.islice(filter(failed.row.__ne__, mixture.draws(lane, rng)), MAX_FAILED_ROWS):
                ticket = failed._replace(row=row)
                with self._turn:
                    substitute = as_row(self._stage.apply(self._videos.dataset[row], ticket), ticket)
                yield substitute

    def take_turns(self, batches: Iterator[Any]) -> Iterator[Any]:
        """``batches``, never computed during a ``draw`` in another thread: the user's code need not be thread-safe."""
        while True:
            with self._turn:
                batch = next(batches, None)
            if batch is None:
                return
            yield batch


class FailurePolicy:
    """Finishes the batches of one pass: raises, replaces or masks what failed, and counts, logs and caps it.

    Windows ``in_stretches`` come video by video, so the cap counts a video once: one that is cut short fails thousands.
    """

    def __init__(
        self, options: DecodeOptions, stats: Stats, substitutes: Substitutes | None, in_stretches: bool
    ) -> None:
        self._options, self._stats, self._substitutes = options, stats, substitutes
        self._in_stretches = in_stretches
        self._seen = self._failed = self._counted = 0
        self._last_error: VideoError | None = None

    def finish(self, batches: Iterator[Started]) -> Iterator[dict[str, Any]]:
        """The decoded batches."""
        for rows, job in batches:
            self._seen += len(rows)
            if failures := job.failures():
                self._handle(rows, job, failures)
            yield job.finish()
        if self._last_error and self._failed == self._seen and self._substitutes is None:
            raise _giving_up(self._last_error, f"all {self._seen} rows of the epoch have failed")

    def _handle(self, rows: list[Any], job: BatchJob, failures: dict[int, VideoError]) -> None:
        if self._options.on_error == "raise":
            raise failures[min(failures)]
        outcome = "replaced" if self._options.on_error == "replace" else "masked"
        for slot, error in sorted(failures.items()):
            _log.warning("Row %d is %s: %s", rows[slot].ticket.row, outcome, error)
            earlier, self._last_error = self._last_error, error
            self._counted += not (self._in_stretches and earlier and earlier.source == error.source)
        self._failed += len(failures)
        if self._counted > max(MAX_FAILED_ROWS, MAX_FAILED_SHARE * self._seen):
            raise _giving_up(error, f"{self._failed} of {self._seen} rows have failed, over {MAX_FAILED_SHARE:.0%}")
        if outcome == "replaced":
            self._replace(rows, job, failures)
        elif self._failed == self._seen == len(rows):
            self._require_a_good_row(rows[0].ticket, error)
        self._stats.add(outcome, sum(rows[slot].ticket.valid for slot in failures))

    def _replace(self, rows: list[Any], job: BatchJob, failures: dict[int, VideoError]) -> None:
        assert self._substitutes is not None
        candidates = {slot: self._substitutes.draw(rows[slot].ticket) for slot in failures}
        while failures:
            for slot, error in failures.items():
                if (row := next(candidates[slot], None)) is None:
                    raise _giving_up(error, "every row that was tried in its place has failed too")
                job.replace(slot, row)
            failures = job.failures()

    def _require_a_good_row(self, ticket: Ticket, error: VideoError) -> None:
        """Tells a dataset that is all bad from an unlucky first batch, which is all that a rank or worker may get."""
        if self._substitutes is None:
            return
        for row in self._substitutes.draw(ticket, from_any_bucket=True):
            if not BatchJob([row], self._options, Stats(), True).failures():
                return
        raise _giving_up(error, "every other row that was tried has failed too")


def _giving_up(error: VideoError, reason: str) -> VideoError:
    """``error``, with the reason why it ends the pass in spite of ``on_error``."""
    stop = type(error)(error.source, f"{error.cause} (on_error gives up: {reason}. Check the paths and the files.)")
    stop.__cause__ = error
    return stop
