"""Takes one batch through opening its videos, resolving its clips and decoding them, and retries what may yet work."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import CancelledError
from typing import Any, TypeVar

import numpy as np

from torchvid.batches.clip import Clip, Resolved, resolve
from torchvid.batches.contents import Contents, Member, Out
from torchvid.batches.options import DecodeOptions
from torchvid.batches.sounds import JobWithSound, WantedSound
from torchvid.batches.thumbnails import ThumbnailChoice, ThumbnailFinder
from torchvid.engine import Bell, FrameTable, Job, Request, Slot, Spares, Stats, TableMismatch, Work, start_opening
from torchvid.errors import VideoError
from torchvid.sources import Source, source_key, source_name

_AnyWork = TypeVar("_AnyWork", bound=Work)
_Group = list[Member]
"""Clips of one video, which are asked for together so that the pictures that they share are decoded once."""
_Choice = tuple[Resolved, ThumbnailFinder | None]
"""A resolved clip. For thumbnails its frames are only the first of each group, and the finder has begun its search."""

# A run has a fixed cost, so clips of one video share runs. With more clips to a run than this, engines would be idle.
_CLIPS_PER_RUN = 4


class AskAlone(Exception):
    """Work that was shared with other batches has failed, which need not be the fault of this one's clips."""


class BatchJob:
    """Starts opening the videos at once. ``plan`` then resolves the clips against them, and starts decoding.

    One thread at a time may call it, except that any may ``cancel``.

    Args:
        hurry: The consumer is short of batches, so idle cores may help NVDEC.
        out: As in ``decode``.
        alone: No other batch is being decoded, so this one may spread over all the cores.
        bell: Rings once ``is_open`` holds.
        spares: Lends each clip field its memory, by the field's key.
    """

    def __init__(
        self,
        rows: Iterable[Any],
        options: DecodeOptions,
        stats: Stats,
        hurry: bool,
        out: Out = None,
        alone: bool = False,
        bell: Bell | None = None,
        spares: Mapping[str, Spares] | None = None,
    ) -> None:
        self._contents = Contents(rows, options, out, spares)
        self.size = self._contents.size
        self._options, self._stats, self._hurry = options, stats, hurry
        self._route = options.route()
        self._sharers = self.size if alone else 0
        # A batch that is alone needs short runs, or most cores would wait for its last ones. A large one can afford
        # long runs, since the next batch's keep the other cores busy.
        is_ample = self.size >= _CLIPS_PER_RUN * self._route.cores
        self._clips_per_run = 1 if alone else 2 * _CLIPS_PER_RUN if is_ample else _CLIPS_PER_RUN
        self._failures: dict[int, VideoError] = {}
        self._retries: list[_Group] = []  # to be asked for again as they are
        self._distrusted: list[_Group] = []  # to be asked for again, with tables that are learnt from the packets
        self._error: BaseException | None = None  # the first that is not the fault of a video
        self._groups: list[_Group] = []  # those that are being opened or decoded
        self._job: Work | None = None  # the engine's, with a part for each of those groups
        self._is_cancelled = False
        self.nbytes = 0
        """The memory that has been allocated for pixels and sound."""
        self.is_planned = False
        by_source: dict[Hashable, _Group] = defaultdict(list)
        for member in self._contents.members(range(self.size)):
            by_source[source_key(member.clip.source)].append(member)
        self._open(list(by_source.values()), bell=bell)
        self.min_runs = sum(map(self._min_runs, self._groups))
        """How many engines it can keep busy, as far as is known before its videos are opened."""
        self.urls = sum(["://" in str(key) for key in by_source])
        """How many of its videos are read from URLs."""

    @property
    def is_open(self) -> bool:
        """Whether ``plan`` would wait for no storage."""
        return self._job is None or self._job.is_done

    def plan(self) -> None:
        """Run the samplers and transforms, allocate, and start decoding. ``failures`` raises what goes wrong."""
        try:
            self._plan()
        except Exception as error:
            self._keep(error)
            self._job = None
        self.is_planned = True

    def failures(self) -> dict[int, VideoError]:
        """Wait, and return the error of each row whose video is bad, by position. Other errors are raised."""
        while self._job or self._retries or self._distrusted:
            if self._job is None:
                groups = self._distrusted or self._retries
                self._open(groups.copy(), distrusts_index=groups is self._distrusted)
                groups.clear()
            if not self.is_planned:
                self.plan()
            if self._job is not None:
                self._settle_all(self._job.errors())
                self._job = None
            self._raise_if_failed()
        self._raise_if_failed()
        return dict(self._failures)

    def replace(self, position: int, row: Any) -> None:
        """Decode another row in place of one that failed, when ``failures`` is next called."""
        del self._failures[position]
        self._contents.replace(position, row)
        self._retries += ([member] for member in self._contents.members([position]))

    def cancel(self) -> None:
        """Stop as soon as possible."""
        self._is_cancelled, self._error = True, None
        if (job := self._job) is not None:
            job.cancel()

    def close(self) -> None:
        """Cancel, and return once nothing more will be written."""
        self.cancel()
        if (job := self._job) is not None:
            job.close()

    def finish(self) -> dict[str, Any]:
        """Wait, and return the batch, with the rows that failed zeroed and not valid. ``hand_over`` must follow."""
        batch = self._contents.collated(self.failures().keys())
        self.nbytes, self._groups = self._contents.nbytes, []
        self._contents.clear()  # The job may outlive the batch, and must not keep its memory.
        return batch

    def _min_runs(self, group: _Group) -> int:
        return len(group) // self._clips_per_run or 1

    def _open(self, groups: list[_Group], distrusts_index: bool = False, bell: Bell | None = None) -> None:
        self._groups, self.is_planned = groups, False
        self._watch(self._start_opening(self._sources(), distrusts_index, bell))

    def _sources(self) -> list[Source]:
        return [group[0].clip.source for group in self._groups]

    # RelayedBatch overrides the next three.

    def _start_opening(self, sources: list[Source], distrusts_index: bool, bell: Bell | None) -> Work:
        return start_opening(sources, self._stats, distrusts_index=distrusts_index, bell=bell)

    def _tables(self, opening: Work) -> list[FrameTable | None]:
        assert type(opening) is Job
        return FrameTable.each_from(opening)

    def _submit(self, requests: list[Request], sources: list[Source], outputs: object) -> Work:
        look, cache = self._options.look, self._options.cache
        return self._route.submit(requests, sources, look, outputs, self._stats, self._hurry, self._sharers, cache)

    def _watch(self, job: _AnyWork) -> _AnyWork:
        """Makes ``cancel`` reach the job."""
        self._job = job
        if self._is_cancelled:
            job.cancel()
            raise CancelledError
        return job

    def _plan(self) -> None:
        # All clips are resolved before any is placed. That keeps each step's code in the processor's caches, and lets
        # the searches for thumbnails run side by side.
        resolved = self._resolve_all()
        self._groups, requests, sounds, frames = [], [], [], 0
        for group, table, name, choices in resolved:
            try:
                slots, wanted_sounds, count = self._place(group, table, name, choices)
            except (VideoError, TableMismatch) as error:
                self._settle(error, group)
                continue
            self._groups.append(group)
            requests.append(Request(table.handle, slots, self._min_runs(group)))
            sounds.append(wanted_sounds)
            frames += count
        self.nbytes = self._contents.nbytes
        self._stats.add("frames", frames)
        sources, lookups = self._sources(), {member.clip.lookup for group in self._groups for member in group}
        job = self._submit(requests, sources, (self._contents.tensors(), lookups))
        if any(sounds):
            job = JobWithSound(job, requests, sounds, sources, self._route, self._stats)
        self._watch(job)

    def _resolve_all(self) -> list[tuple[_Group, FrameTable, str, list[_Choice]]]:
        """Waits for the opening. Returns each group that has not failed, with its video's table and name."""
        opening, resolved = self._job, []
        assert opening is not None
        self._settle_all(opening.errors())
        for group, table in zip(self._groups, self._tables(opening), strict=True):
            if table is not None:
                name = source_name(group[0].clip.source)
                try:
                    resolved.append((group, table, name, [self._resolve(each.clip, name, table) for each in group]))
                except VideoError as error:
                    self._settle(error, group)
        return resolved

    def _place(
        self, group: _Group, table: FrameTable, name: str, choices: list[_Choice]
    ) -> tuple[list[Slot], list[WantedSound], int]:
        """Finds the memory for a group's frames and sounds, and counts the frames."""
        slots, sounds, frames = [], [], 0
        for (_, field, slot, clip), (chosen, finder) in zip(group, choices, strict=True):
            resolved = chosen if finder is None else self._with_winners(chosen, finder)
            slots.append(field.place(slot, name, resolved, table.timeline))
            if clip.audio:
                sounds.append(field.sound.place(slot, name, clip.audio, resolved, table))
            frames += resolved.indices.size * len(resolved.framings[0])
        return slots, sounds, frames

    def _resolve(self, clip: Clip, name: str, table: FrameTable) -> _Choice:
        resolved = resolve(clip, name, table.timeline, *table.upright_shape)
        if type(clip.sampler) is not ThumbnailChoice:
            return resolved, None
        options = DecodeOptions(device=clip.sampler.device, num_threads=self._options.num_threads)
        if options.device.type == self._options.device.type and options.device.index is None:
            options = self._options
        options.check_process()
        bounds = [*np.unique(resolved.indices).tolist(), table.timeline.window(clip.start, clip.end).stop]
        return resolved, ThumbnailFinder(clip.source, table, bounds, options.route(), self._stats)

    def _with_winners(self, clip: Resolved, finder: ThumbnailFinder) -> Resolved:
        winners = finder.find(lambda job: self._watch(job).finish())
        groups = np.unique(clip.indices, return_inverse=True)[1]
        return clip._replace(indices=winners[groups].reshape(clip.indices.shape))

    def _settle_all(self, errors: dict[int, BaseException]) -> None:
        for part in sorted(errors):
            self._settle(errors.pop(part), self._groups[part])

    def _settle(self, error: BaseException, group: _Group) -> None:
        """Decides what follows from a group's error: another try, a failed row, or the end of the whole job."""
        if isinstance(error, TableMismatch):
            self._distrusted.append(group)
        elif isinstance(error, AskAlone):
            self._retries.append(group)
        elif not isinstance(error, VideoError):
            self._keep(error)
        elif len(group) > 1:  # one bad clip must not fail the others of its video
            self._retries += ([member] for member in group)
        else:
            error.__context__ = None  # Its traceback would hold the batch until the garbage collector next ran.
            self._failures.setdefault(group[0].position, error.with_traceback(None))

    def _keep(self, error: BaseException) -> None:
        """Keeps an error for ``failures`` to raise. Its traceback refers to this job, so a cancelled job keeps none."""
        self._error = self._error or error
        if self._is_cancelled:
            self._error = None

    def _raise_if_failed(self) -> None:
        if self._is_cancelled:
            raise CancelledError
        if self._error is not None:
            try:
                raise self._error
            finally:
                self.cancel()
