"""Decodes one batch of rows."""

import logging
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import torch

from torchvid.batches.clip import Clip, Resolved, resolve
from torchvid.batches.collate import await_own_work, collate, moved, tensors_in
from torchvid.batches.fields import FACTS, ClipField
from torchvid.batches.intake import Paths, nested_again, take_in
from torchvid.batches.options import DecodeOptions
from torchvid.batches.outputs import check_out
from torchvid.batches.ragged import RaggedField
from torchvid.batches.seeds import seeds_of
from torchvid.batches.sounds import SOUND_FACTS, JobWithSound
from torchvid.batches.thumbnails import ThumbnailChoice, ThumbnailFinder
from torchvid.engine import (
    Bell,
    FrameTable,
    Job,
    Request,
    Spares,
    Stats,
    TableMismatch,
    Work,
    get_device,
    start_opening,
)
from torchvid.errors import VideoError
from torchvid.rows import ClipList, Row
from torchvid.sources import Source, source_key, source_name

Out = torch.Tensor | Mapping[str, torch.Tensor] | None

_AnyWork = TypeVar("_AnyWork", bound=Work)
_Member = tuple[int, ClipField, int, Clip]
"""A clip, after its row's position, its field and its slot there."""
_Group = list[_Member]
"""Clips of one video, which are asked for together so that the pictures that they share are decoded once."""

# Clips of one video share runs, which have a fixed cost, but never so few that engines stand idle.
_CLIPS_PER_RUN = 4


class AskAlone(Exception):
    """Work that was shared with other batches has failed, which need not be the fault of this one's clips."""


class BatchJob:
    """Starts opening the videos at once. ``plan`` then resolves the clips against them, and starts decoding.

    ``hurry`` says that the consumer is short of batches, and ``alone`` that no other batch is being decoded.
    ``bell`` rings once ``is_open`` holds, and ``spares`` lends each clip field its memory. One thread at a time may
    call it, except that any may ``cancel``.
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
        self._paths: Paths = {}
        self._rows = take_in(rows, self._paths)
        if not self._rows:
            raise ValueError("a batch needs at least one row")
        self._options, self._stats, self._hurry = options, stats, hurry
        self._route = options.route()
        self._keys = self._find_keys()
        self._check(self._rows)
        self._fields = self._make_fields(out, spares)
        self._sharers = len(self._rows) if alone else 0
        # With this many rows, longer runs still leave one for every two cores, and the next batch has as many more.
        is_ample = not alone and len(self._rows) >= _CLIPS_PER_RUN * self._route.cores
        self._clips_per_run = 2 * _CLIPS_PER_RUN if is_ample else _CLIPS_PER_RUN
        self._failures: dict[int, VideoError] = {}
        self._retries: list[_Group] = []
        self._distrusted: list[_Group] = []  # to be asked for again, with tables that are learnt from the packets
        self._error: BaseException | None = None
        self._groups: list[_Group] = []
        self._job: Work | None = None  # the engine's, with a part for each of those groups
        self._is_cancelled = False
        self.nbytes = 0
        """Of the pixels that have been allocated."""
        self.size = len(self._rows)
        by_source: dict[Hashable, _Group] = defaultdict(list)
        for member in self._members(range(self.size)):
            by_source[source_key(member[3].source)] += [member]
        self._open(list(by_source.values()), bell=bell)
        self.min_runs = sum(self._min_runs(self._groups))
        """How many engines it can keep busy, as far as is known before its videos are opened."""
        self.urls = sum(["://" in str(key) for key in by_source])
        """How many of its videos are, or are in, something that a URL names."""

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
        (self._rows[position],) = take_in([row], self._paths)
        del self._failures[position]
        self._check([self._rows[position]])
        for field in self._fields:
            if isinstance(field, RaggedField):
                field.replace(position, self._rows[position][field.key])
        self._retries += ([member] for member in self._members([position]))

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
        failed = self.failures()
        for _, holder, slot, clip in self._members(failed):
            holder.mask(slot, clip)
        batch: dict[str, Any] = {}
        for field in self._fields:
            batch |= field.finish()
            batch[f"{field.key}_seed"] = seeds_of(self._rows, field.key)
        tickets = [row.ticket for row in self._rows]
        batch["valid"] = collate([n not in failed and (not ticket or ticket.valid) for n, ticket in enumerate(tickets)])
        batch["row"] = collate([ticket.row if ticket else n for n, ticket in enumerate(tickets)])
        # A row's own field wins over those of the batch that are not reserved.
        for key in dict.fromkeys([key for row in self._rows for key in row if key not in self._keys]):
            if key in batch and key.endswith(SOUND_FACTS):
                raise ValueError(f"sample_audio gives the batch its field {key!r}; give the rows' field another name")
            batch[key] = collate([row.get(key) for row in self._rows])
            await_own_work(batch[key])
        self.nbytes = sum(field.nbytes for field in self._fields)
        self._rows, self._fields, self._groups = [], [], []
        return nested_again(moved(batch, self._route.device), self._paths)

    def _find_keys(self) -> list[str]:
        """The fields that hold clips. Where the first row has an empty list, another may tell."""
        rows = self._rows if self._options.ragged else self._rows[:1]
        keys = [key for row in rows for key in row if isinstance(row[key], (Clip, ClipList))]
        if not keys:
            raise ValueError(f"a row needs a 'video' or a Clip, but this one has only {list(self._rows[0])}")
        return list(dict.fromkeys(keys))

    def _check(self, rows: Sequence[Row]) -> None:
        keys = set(self._keys)
        reserved = {"valid", "row", *[f"{key}_{fact}" for key in keys for fact in FACTS]}
        kinds = {kind for kind in {type(row[key]) for row in rows for key in row} if issubclass(kind, Clip | ClipList)}
        if ClipList in kinds and not self._options.ragged:
            key = next(key for row in rows for key in row if type(row[key]) is ClipList)
            raise TypeError(
                f"the field {key!r} has clips in a list, whose length may differ from row to row; pass ragged=True, "
                "or give each clip a key of its own"
            )
        for row in rows:
            if clashes := row.keys() & reserved:
                raise ValueError(f"a batch has its own field {min(clashes)!r}; give the rows' field another name")
            own = {key for key in row if type(row[key]) in kinds}
            if own != keys and self._options.ragged:
                own |= {key for key in keys if type(row.get(key)) is list and not row[key]}
            if own != keys:
                raise ValueError(f"the rows of a batch must have clips under the same keys, but one has {sorted(own)}")

    def _make_fields(self, out: Out, spares: Mapping[str, Spares] | None) -> list[ClipField | RaggedField]:
        options, keys = self._options, self._keys
        outs = {} if out is None else dict(out) if isinstance(out, Mapping) else {keys[0]: out}
        if outs and (options.ragged or set(outs) != set(keys)):
            raise ValueError(f"out must be a tensor, or a dict of one for each of {keys}, and ragged must be False")
        dtypes = {key: (self._rows[0][key].lookup or options.look).dtype for key in outs}
        outs = {key: check_out(tensor, dtypes[key], options.device) for key, tensor in outs.items()}
        if outs:
            self._route.device.claim()
        lenders = {key: None if spares is None else spares[key] for key in keys}
        if options.ragged:
            return [RaggedField(key, [row[key] for row in self._rows], options, lenders[key]) for key in keys]
        return [ClipField(key, len(self._rows), options, outs.get(key), lenders[key]) for key in keys]

    def _members(self, positions: Iterable[int]) -> list[_Member]:
        fields: list[Any] = self._fields
        if self._options.ragged:
            places = [(row, place) for row in positions for field in fields for place in field.places(row)]
            return [(row, holder, slot, clip) for row, (holder, slot, clip) in places]
        return [(row, field, row, self._rows[row][field.key]) for row in positions for field in fields]

    def _min_runs(self, groups: list[_Group]) -> list[int]:
        return [clips // self._clips_per_run or 1 for clips in map(len, groups)]

    def _open(self, groups: list[_Group], distrusts_index: bool = False, bell: Bell | None = None) -> None:
        self._groups, self.is_planned = groups, False
        sources = [group[0][3].source for group in groups]
        self._watch(self._start_opening(sources, distrusts_index, bell))

    def _start_opening(self, sources: list[Source], distrusts_index: bool, bell: Bell | None) -> Work:
        return start_opening(sources, self._stats, distrusts_index=distrusts_index, bell=bell)

    def _tables(self, opening: Work) -> list[FrameTable | None]:
        assert type(opening) is Job
        return FrameTable.each_from(opening)

    def _submit(self, requests: list[Request], sources: list[Source], outputs: object) -> Work:
        look, pace = self._options.look, (self._hurry, self._sharers)
        return self._route.submit(requests, sources, look, outputs, self._stats, *pace, self._options.cache)

    def _watch(self, job: _AnyWork) -> _AnyWork:
        """Makes ``cancel`` reach the job."""
        self._job = job
        if self._is_cancelled:
            job.cancel()
            raise CancelledError
        return job

    def _plan(self) -> None:
        opening = self._job
        assert opening is not None
        self._settle_all(opening.errors())
        # One phase at a time for all the clips, which keeps each phase's code in the processor's caches.
        chosen = []
        for group, table in zip(self._groups, self._tables(opening), strict=True):
            if table is not None:
                try:
                    name = source_name(group[0][3].source)
                    chosen.append((group, table, name, [self._resolve(clip, name, table) for _, _, _, clip in group]))
                except VideoError as error:
                    self._settle(error, group)
        self._groups, filled, heard, frames = [], [], [], 0
        for group, table, name, clips in chosen:
            slots, sounds = [], []
            try:
                for (_, field, slot, asked), (clip, finder) in zip(group, clips, strict=True):
                    clip = clip if finder is None else self._with_winners(clip, finder)
                    slots += [field.place(slot, name, clip, table.timeline)]
                    if asked.audio:
                        sounds += [field.sound.place(slot, name, asked.audio, clip, table)]
                    frames += clip.indices.size * len(clip.framings[0])
            except (VideoError, TableMismatch) as error:
                self._settle(error, group)
            else:
                self._groups += [group]
                filled += [(table.handle, slots)]
                heard += [(table.handle, sounds)]
        self.nbytes = sum(field.nbytes for field in self._fields)
        self._stats.add("frames", frames)
        runs = self._min_runs(self._groups)
        requests: list[Request] = [(*each, count, None, False, None) for each, count in zip(filled, runs, strict=True)]
        sources = [group[0][3].source for group in self._groups]
        tables = {member[3].lookup for group in self._groups for member in group}
        outputs = [field.tensors.copy() for field in self._fields], tables
        job = self._submit(requests, sources, outputs)
        has_sound = any(map(itemgetter(1), heard))
        self._watch(JobWithSound(job, heard, sources, self._route, self._stats) if has_sound else job)

    def _resolve(self, clip: Clip, name: str, table: FrameTable) -> tuple[Resolved, ThumbnailFinder | None]:
        """For thumbnails, the frames are only the first of each group, and the search for the winners has begun."""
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
            self._failures.setdefault(group[0][0], error.with_traceback(None))

    def _keep(self, error: BaseException) -> None:
        """Keeps the first error that is no video's. Its traceback holds this job, so ``cancel`` lets go of it."""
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


def hand_over(batch: dict[str, Any], options: DecodeOptions) -> None:
    """Make a finished batch safe for the calling thread's stream to use and then drop."""
    if options.device.type != "cpu":
        get_device(options.device).hand_over(tensors_in(batch))


def decode(rows: Sequence[Any], out: Out = None, **options: Any) -> dict[str, Any]:
    """Decode one batch now. With ``functools.partial`` this is a ``collate_fn``.

    Args:
        rows: Dicts in which each ``Clip`` is replaced by its frames, or bare clips or sources.
        out: The tensor to fill, which may be a view; a dict of them if rows have several clips.
        options: Those of ``DecodeOptions``, except ``on_error="replace"``, which needs a pipeline.
    """
    if isinstance(rows, str | os.PathLike | bytes | Mapping | Clip):
        raise TypeError(f"decode takes a list of rows, but got one {type(rows).__name__}; put it in a list")
    settings = DecodeOptions(**options)
    if settings.on_error == "replace":
        raise ValueError("on_error='replace' needs other rows to draw from; use decode_clips, or on_error='mask'")
    settings.check_process()
    job = BatchJob(rows, settings, Stats(), hurry=True, out=out, alone=True)
    try:
        failures = job.failures()
    except BaseException:
        job.close()
        raise
    if failures and settings.on_error == "raise":
        raise failures[min(failures)]
    for position, error in failures.items():
        logging.getLogger("torchvid").warning("Row %d is masked: %s", position, error)
    hand_over(batch := job.finish(), settings)
    return batch
