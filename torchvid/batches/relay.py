"""Batches of sliding windows, whose work is cut by group of pictures instead of by batch.

The engine decodes a group once for all the slots of one request. So the slots of consecutive batches are held back,
and a group is submitted when the windows have moved past it. A batch is complete when all the groups that it touches
are. If shared work fails, each batch that had a part in it asks again alone, and so finds its own bad rows.
"""

import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from torchvid.batches.batch import AskAlone, BatchJob
from torchvid.batches.options import DecodeOptions
from torchvid.engine import Bell, FrameTable, Job, Onward, Request, Slot, Spares, Stats, Work, start_opening
from torchvid.sources import Source, source_key

# The engine joins short groups of pictures into runs of about this many.
_FRAMES_PER_RUN = 96


class _Shared:
    """A job that several batches wait for. If it fails, or could not even be made, it sets ``failed``."""

    def __init__(self, job: Job | None, failed: threading.Event) -> None:
        self.job = job
        """None once it has ended, since it keeps the memory of all those batches alive."""
        self._failed, self._has_succeeded, self._lock = failed, False, threading.Lock()

    def succeeds(self) -> bool:
        """Wait, and say how it went."""
        with self._lock:
            if self.job is not None:
                self._has_succeeded, self.job = self._conclude(self.job), None
        if not self._has_succeeded:
            self._failed.set()
        return self._has_succeeded

    def _conclude(self, job: Job) -> bool:
        return not job.errors()


class _Opening(_Shared):
    table: FrameTable | None = None

    def _conclude(self, job: Job) -> bool:
        job.errors()
        (self.table,) = FrameTable.each_from(job)
        return self.table is not None


class _Stake:
    """One batch's share of the relay's work. For each of its videos, ``parts`` lists the jobs that it depends on."""

    def __init__(self, parts: list[list[_Shared]]) -> None:
        self.parts = parts
        self.held = 0
        """How many of its slots have frames that no job has yet been asked for."""

    @property
    def is_done(self) -> bool:
        return all(job.is_done for job in self._jobs())

    def errors(self) -> dict[int, BaseException]:
        # Every job is waited for, since a second try writes to the same memory.
        outcomes = [[each.succeeds() for each in part] for part in self.parts]
        return {part: AskAlone() for part, each in enumerate(outcomes) if not all(each)}

    def cancel(self) -> None:
        for job in self._jobs():
            job.cancel()

    def close(self) -> None:
        for job in self._jobs():
            job.close()

    def _jobs(self) -> list[Job]:
        return [job for part in self.parts for each in part if (job := each.job) is not None]


class _Held(NamedTuple):
    """A slot with frames that have not been submitted yet."""

    slot: Slot
    first: int
    stop: int
    """With ``first``, the bounds of the slot's frames."""
    stake: _Stake
    part: list[_Shared]
    outputs: object
    """What owns the slot's memory."""


class _Trail:
    """One video, which stays open for as long as consecutive batches want it, and the slots that are held back."""

    def __init__(self, source: Source, stats: Stats, bell: Bell | None) -> None:
        self.source = source
        self.failed = threading.Event()
        """Once set, later batches open the video anew, since it may have changed or have a better table by now."""
        self.opening = _Opening(start_opening([source], stats, bell=bell), self.failed)
        self.held: list[_Held] = []
        self.onward: Onward | None = None
        self.latest: _Shared | None = None
        """The job that was submitted last. If it keeps its decoder, the next must wait for it."""

    def held_in(self, first: int, stop: int) -> list[_Held]:
        return [each for each in self.held if each.first < stop and first < each.stop]


class Relay:
    """The slots that one pass is holding back. One thread calls ``open``, and another the rest, each in batch order."""

    def __init__(self, options: DecodeOptions, stats: Stats) -> None:
        self.options, self.stats = options, stats
        self.hurry = True
        self._opened: dict[Hashable, _Trail] = {}  # the latest batch's
        self._holding: list[_Trail] = []
        self._runs = 0

    def open(self, sources: Sequence[Source], bell: Bell | None) -> dict[Hashable, _Trail]:
        """The trail of each of a batch's videos, by its source's key."""
        earlier = {key: trail for key, trail in self._opened.items() if not trail.failed.is_set()}
        keyed = {source_key(source): source for source in sources}
        self._opened = {key: earlier.get(key) or _Trail(source, self.stats, bell) for key, source in keyed.items()}
        return self._opened

    def hold(self, wanted: Sequence[tuple[_Trail, Sequence[Slot]]], going_on: list[_Trail], outputs: object) -> _Stake:
        """Take a batch's slots, and submit the frames that no later window can want.

        The next batch may have more windows of the videos ``going_on``. All slots of other videos are submitted now.
        """
        stake, trails = _Stake([[] for _ in wanted]), [trail for trail, _ in wanted]
        for trail in self._holding:
            if trail not in trails:
                self._submit_all(trail)
        self._holding = going_on
        for (trail, slots), part in zip(wanted, stake.parts, strict=True):
            listed = [(slot, slot[0].ravel().tolist()) for slot in slots]
            held = [_Held(slot, min(frames), max(frames) + 1, stake, part, outputs) for slot, frames in listed]
            first, table = min(each.first for each in held), trail.opening.table
            assert table is not None
            if trail.onward is None or first < trail.onward.passed:
                self._submit_all(trail)
                trail.onward = Onward(table, first)
            trail.held += held
            stake.held += len(held)
            if trail in going_on:
                self._submit(trail, trail.onward.group_of(held[-1].first).start)
            else:
                self._submit_all(trail)
        return stake

    def catch_up(self) -> None:
        """Submit all the frames that the windows have moved past, even if that is only part of a group."""
        for trail in self._holding:
            if trail.held:
                self._submit(trail, trail.held[-1].first)

    def flush(self) -> None:
        """Submit everything. A later window of the same group has to decode it again."""
        for trail in self._holding:
            self._submit_all(trail)

    def clear(self) -> None:
        """Let go of the memory of the batches that will now never be complete."""
        for trail in self._holding:
            trail.held, trail.latest = [], None

    def take_runs(self) -> int:
        """About how many runs have been submitted since the last call."""
        runs, self._runs = self._runs, 0
        return runs

    def _submit_all(self, trail: _Trail) -> None:
        if trail.onward is not None:
            self._submit(trail, len(trail.onward.table))
        trail.onward = trail.latest = None

    def _submit(self, trail: _Trail, stop: int) -> None:
        onward = trail.onward
        if onward is None or stop <= onward.passed or not (served := trail.held_in(onward.passed, stop)):
            return
        if onward.keeps_decoder and trail.latest is not None:
            trail.latest.succeeds()
        span = onward.passed, min(stop, max(each.stop for each in served))
        groups = len(onward.table.timeline[span[0] : span[1]].keyframes)
        self._runs += max(1, min(groups, (span[1] - span[0]) // _FRAMES_PER_RUN))
        requests = onward.advance(stop, lambda *bounds: [each.slot for each in trail.held_in(*bounds)])
        shared = trail.latest = _Shared(self._start(requests, trail.source, served), trail.failed)
        for each in served:
            if shared not in each.part[-1:]:
                each.part.append(shared)
            each.stake.held -= each.stop <= stop
        trail.held = [each for each in trail.held if each.stop > stop]

    def _start(self, requests: list[Request], source: Source, served: list[_Held]) -> Job | None:
        options, outputs = self.options, [each.outputs for each in served]
        with suppress(Exception):  # Each batch meets it again when it asks alone, and raises it in its own turn.
            return options.route().submit(
                requests, [source] * len(requests), options.look, outputs, self.stats, self.hurry, 0, options.cache
            )
        return None


class RelayedBatch(BatchJob):
    """A batch whose first try goes through a relay. Nobody may wait for it while it ``is_held``."""

    def __init__(
        self, rows: Iterable[Any], hurry: bool, bell: Bell, relay: Relay, spares: Mapping[str, Spares]
    ) -> None:
        self._relay: Relay | None = relay  # until it is planned
        self._trails: dict[Hashable, _Trail] = {}
        self._stake = _Stake([])
        super().__init__(rows, relay.options, relay.stats, hurry, bell=bell, spares=spares)

    @property
    def is_held(self) -> bool:
        """Whether the relay has yet to submit some of its frames."""
        return self._stake.held > 0

    def plan(self) -> None:
        super().plan()
        if self._relay is not None:
            self._relay, self._trails, self.min_runs = None, {}, 0

    def _start_opening(self, sources: list[Source], distrusts_index: bool, bell: Bell | None) -> Work:
        if self._relay is None:
            return super()._start_opening(sources, distrusts_index, bell)
        self._trails = self._relay.open(sources, bell)
        return _Stake([[trail.opening] for trail in self._trails.values()])

    def _tables(self, opening: Work) -> list[FrameTable | None]:
        if self._relay is None:
            return super()._tables(opening)
        return [trail.opening.table for trail in self._trails.values()]

    def _submit(self, requests: list[Request], sources: list[Source], outputs: object) -> Work:
        if self._relay is None:
            return super()._submit(requests, sources, outputs)
        trails = [self._trails[source_key(source)] for source in sources]
        of_last_row = [
            trail for trail, group in zip(trails, self._groups, strict=True) if group[-1].position == self.size - 1
        ]
        wanted = [(trail, request.slots) for trail, request in zip(trails, requests, strict=True)]
        self._relay.hurry = self._hurry
        self._stake = self._relay.hold(wanted, of_last_row, outputs)
        return self._stake
