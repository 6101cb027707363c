"""Decodes one batch of rows."""

import itertools
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from torchvid.batches.clip import Clip, Request, resolve
from torchvid.batches.collate import collate, map_tensors
from torchvid.batches.fields import FACTS, ClipField
from torchvid.batches.filling import INTERRUPTED_WAIT_SECONDS
from torchvid.batches.options import DecodeOptions
from torchvid.batches.slots import check_out, merge
from torchvid.batches.thumbnails import ThumbnailChoice, ThumbnailFinder
from torchvid.engine import Work
from torchvid.errors import VideoError
from torchvid.index import TableMismatch, Video
from torchvid.kernel import get_device
from torchvid.planner import Planner
from torchvid.rows import Row, as_row
from torchvid.sources import source_key
from torchvid.stats import Stats

Out = torch.Tensor | Mapping[str, torch.Tensor] | None

# Clips of one video share runs, which have a fixed cost, but never so few that engines stand idle.
_CLIPS_PER_RUN = 4


class _Slot(NamedTuple):
    position: int
    field: ClipField
    clip: Clip


class BatchJob:
    """Starts decoding at once, in the background. Clips of the same source are planned together.

    ``hurry`` says that the consumer is being kept waiting, and ``alone`` that no other batch is being decoded.
    ``on_size`` is called, from any thread, once ``knows_size`` holds.
    """

    def __init__(
        self,
        rows: Iterable[Any],
        options: DecodeOptions,
        stats: Stats,
        hurry: bool,
        out: Out = None,
        alone: bool = False,
        on_size: Callable[[], None] = lambda: None,
    ) -> None:
        self._rows = [_with_clip(row) for row in rows]
        if not self._rows:
            raise ValueError("a batch needs at least one row")
        self._options, self._stats, self._hurry, self._on_size = options, stats, hurry, on_size
        self._scheduler = options.scheduler()
        self._fields = self._make_fields(out)
        self._cores = max(self._scheduler.idle_cores // len(self._rows), 1) if alone else 1
        is_ample = not alone and len(self._rows) >= _CLIPS_PER_RUN * self._scheduler.cores
        self._clips_per_run = 2 * _CLIPS_PER_RUN if is_ample else _CLIPS_PER_RUN  # the next batch has the other half
        self._spread = alone and len(self._rows) == 1
        self._started: list[tuple[Work, list[_Slot]]] = []
        self._failures: dict[int, VideoError] = {}
        self._is_cancelled = False
        self.knows_size = False
        """Whether enough of its videos have been opened to settle ``nbytes``."""
        groups: dict[Hashable, list[_Slot]] = defaultdict(list)
        for slot in [slot for position in range(len(self._rows)) for slot in self._slots_of(position)]:
            groups[source_key(slot.clip.source)].append(slot)
        self.min_runs = sum(map(self._min_runs, groups.values()))
        """How many engines it can keep busy, as far as is known before its videos are opened."""
        self._plans_left = itertools.count(len(groups) - 1, -1)  # any thread may draw from it
        for slots in groups.values():
            self._start(slots)

    @property
    def nbytes(self) -> int:
        """The bytes of pixels allocated so far."""
        return sum(field.nbytes for field in self._fields)

    def failures(self) -> dict[int, VideoError]:
        """Wait, and return the error of each row whose video is bad, by position. Other errors are raised."""
        while self._started:
            for work, _ in reversed(self._started):  # the last is likely to end last, so this thread wakes once
                work.wait()
            finished, self._started = self._started, []
            for work, slots in finished:
                self._settle(work.take_error(), slots)
        if self._is_cancelled:
            raise CancelledError
        return dict(self._failures)

    def replace(self, position: int, row: Any) -> None:
        """Decode another row in place of one that failed."""
        self._rows[position] = _with_clip(row)
        del self._failures[position]
        for slot in self._slots_of(position):
            self._start([slot])

    def cancel(self) -> None:
        """Stop as soon as possible. Any thread may call this."""
        self._is_cancelled = True
        for work, _ in self._started:
            work.abandon(CancelledError())
            work.error = CancelledError()  # The traceback of an earlier one would hold this job, in a cycle.

    def close(self) -> None:
        """Cancel, and return once nothing more will be written."""
        self.cancel()
        deadline = time.monotonic() + INTERRUPTED_WAIT_SECONDS
        for work, _ in self._started:
            work.wait(deadline - time.monotonic())

    def finish(self) -> dict[str, Any]:
        """Wait, and return the batch, with the rows that failed zeroed and not valid."""
        failed = self.failures()
        for position in failed:
            for slot in self._slots_of(position):
                slot.field.mask(position, slot.clip)
        batch: dict[str, Any] = {}
        for field in self._fields:
            batch |= field.finish()
        tickets = [row.ticket for row in self._rows]
        batch["valid"] = collate([n not in failed and (not ticket or ticket.valid) for n, ticket in enumerate(tickets)])
        batch["row"] = collate([ticket.row if ticket else n for n, ticket in enumerate(tickets)])
        for key in dict.fromkeys(key for row in self._rows for key in row if key not in batch):
            batch[key] = collate([row.get(key) for row in self._rows])
        with self._scheduler.device.aside():
            moved: dict[str, Any] = map_tensors(
                lambda tensor: tensor.to(self._options.device, non_blocking=True), batch
            )
        return moved

    def _make_fields(self, out: Out) -> list[ClipField]:
        options, device = self._options, self._scheduler.device
        keys = [key for key, value in self._rows[0].items() if isinstance(value, Clip)]
        if not keys:
            raise ValueError(f"a row needs a 'video' or a Clip, but this one has only {list(self._rows[0])}")
        outs = dict(out) if isinstance(out, Mapping) else {} if out is None else {keys[0]: out}
        if outs and (options.ragged or set(outs) != set(keys)):
            raise ValueError(f"out must be a tensor, or a dict of one for each of {keys}, and ragged must be False")
        outs = {key: check_out(tensor, options.look.dtype, options.device) for key, tensor in outs.items()}
        if outs:
            device.claim()
        self._reserved = {"valid", "row", *(f"{key}_{fact}" for key in keys for fact in FACTS)}
        return [ClipField(key, len(self._rows), options, device, outs.get(key)) for key in keys]

    def _slots_of(self, position: int) -> list[_Slot]:
        row = self._rows[position]
        if clashes := self._reserved.intersection(row):
            raise ValueError(f"a batch has its own field {min(clashes)!r}; give the rows' field another name")
        keys = {key for key, value in row.items() if isinstance(value, Clip)}
        if keys != {field.key for field in self._fields}:
            raise ValueError(f"the rows of a batch must have clips under the same keys, but one has {sorted(keys)}")
        return [_Slot(position, field, row[field.key]) for field in self._fields]

    def _min_runs(self, slots: list[_Slot]) -> int:
        return max(len(slots) // self._clips_per_run, 1)

    def _start(self, slots: list[_Slot], rescan: bool = False) -> None:
        work = Work(self._stats, self._hurry)
        self._started.append((work, slots))
        if self._is_cancelled:
            work.abandon(CancelledError())
        self._scheduler.start(work, partial(self._plan, work, slots, rescan), len(slots))

    def _settle(self, error: BaseException | None, slots: list[_Slot]) -> None:
        if error is None:
            return
        if isinstance(error, TableMismatch):
            self._start(slots, rescan=True)
        elif not isinstance(error, VideoError):
            self.close()
            raise error
        elif len(slots) > 1:  # one bad clip must not fail the others of its video
            for slot in slots:
                self._start([slot])
        else:
            self._failures.setdefault(slots[0].position, _without_frames(error))

    def _plan(self, work: Work, slots: list[_Slot], rescan: bool) -> None:
        try:
            self._open_and_submit(work, slots, rescan)
        finally:
            is_last = next(self._plans_left) == 0
            if not self.knows_size and (is_last or all(field.is_allocated for field in self._fields)):
                self.knows_size = True
                self._on_size()

    def _open_and_submit(self, work: Work, slots: list[_Slot], rescan: bool) -> None:
        began = time.perf_counter()
        with Video(slots[0].clip.source, briefly=True) as video:
            if rescan and video.table.is_claimed:
                video.rescan()
            self._stats.add("index_seconds", time.perf_counter() - began)
            requests = []
            for position, field, clip in slots:
                request = self._resolve(work, video, clip)
                wanted, tensor = field.place(position, video.name, request, video.table.timeline)
                work.outputs.append(tensor)
                requests.append(wanted)
            wanted = merge(requests)
            runs = Planner(video, self._stats, self._cores).plan(wanted, self._min_runs(slots))
            self._scheduler.submit(work, runs, self._spread)
            self._stats.add("frames", len(wanted.frames))

    def _resolve(self, work: Work, video: Video, clip: Clip) -> Request:
        table = video.table
        request = resolve(clip, video.name, table.timeline, *table.upright_shape)
        if not isinstance(clip.sampler, ThumbnailChoice):
            return request
        options = DecodeOptions(device=clip.sampler.device, num_threads=self._options.num_threads)
        if options.device.type == self._options.device.type and options.device.index is None:
            options = self._options
        options.check_process()
        starts, groups = np.unique(request.indices, return_inverse=True)
        bounds = [*starts.tolist(), table.timeline.window(clip.start, clip.end).stop]
        winners = ThumbnailFinder(video, options.scheduler(), work).find(bounds)
        return request._replace(indices=winners[groups].reshape(request.indices.shape))


def _without_frames(error: VideoError) -> VideoError:
    """The frames of its traceback would hold the batch, and its memory, until the garbage collector next ran."""
    error.__context__ = None
    return error.with_traceback(None)


def _with_clip(item: Any) -> Row:
    """A row whose ``video``, if no clip has been sampled at all, stands for all of its frames."""
    row = item if isinstance(item, Row) else as_row(item)
    if "video" in row and not any(isinstance(value, Clip) for value in row.values()):
        row = as_row(row)
        row["video"] = Clip(row["video"], start=row.get("start"), end=row.get("end"))
    return row


def hand_over(batch: dict[str, Any], options: DecodeOptions) -> None:
    """Make a finished batch safe for the calling thread's stream to use and then drop."""
    tensors: list[torch.Tensor] = []
    map_tensors(tensors.append, batch)
    get_device(options.device).hand_over(tensors)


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
    batch = job.finish()
    hand_over(batch, settings)
    return batch
