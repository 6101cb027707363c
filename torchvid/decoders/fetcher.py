"""Fetches frames of one open video. A request for frames just after the last ones carries on from the same decoder."""

import os
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from torchvid.batches import filling
from torchvid.batches.options import DecodeOptions
from torchvid.batches.slots import check_out, check_out_shape, check_output_size
from torchvid.engine import Scheduler, Work
from torchvid.engine.scheduler import CursorLost
from torchvid.errors import VideoError
from torchvid.index import TableMismatch, Video
from torchvid.index.table import Indices
from torchvid.kernel import Device, Placement, Spares, get_device
from torchvid.planner import Planner, Wanted
from torchvid.runs import Cursor, Run
from torchvid.stats import Stats
from torchvid.transforms import Framing

# Several engines finish more frames than this sooner than one that merely has a head start.
_MAX_CARRIED_FRAMES = 128
# Each cursor holds a decoder, and a dataset may keep hundreds of videos open.
_MAX_CURSORS = 32
_cursors: "deque[tuple[weakref.ref[Fetcher], weakref.ref[Cursor]]]" = deque()


@dataclass(eq=False)
class Pending:
    """Frames that are being decoded into ``tensors``."""

    wanted: Wanted
    tensors: list[torch.Tensor]
    work: Work
    carries_on: bool


class Fetcher:
    """One request at a time: ``finish`` each before starting the next."""

    def __init__(self, video: Video, options: DecodeOptions, framing: Framing, stats: Stats | None = None) -> None:
        self.video, self.options, self.stats = video, options, stats or Stats()
        self.framing = framing
        self._cursor: Cursor | None = None
        self._last_frame: int | None = None
        self._pid = os.getpid()

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (*self.framing.size, 3) if self.options.layout == "THWC" else (3, *self.framing.size)

    def fetch(self, frames: Indices, out: torch.Tensor | None = None) -> torch.Tensor:
        """A tensor of shape ``frames.shape + frame_shape``."""
        device, dtype = self._device(), self.options.look.dtype
        shape = (*frames.shape, *self.frame_shape)
        if out is None:
            check_output_size(self.video.name, shape, dtype)
            out = device.allocate(shape, dtype)
        else:
            check_out_shape(check_out(out, dtype, self.options.device), shape)
            device.claim()
        addresses = [out.data_ptr()]
        for length, stride in zip(frames.shape, out.stride(), strict=False):
            step = stride * dtype.itemsize
            addresses = [address + position * step for address in addresses for position in range(length)]
        self.finish(self._start(frames.ravel().tolist(), addresses, [out]))
        return out

    def start_each(self, frames: range, spares: Spares) -> Pending:
        """Start on frames that a reader will go on from, each into a tensor that keeps no other frame alive."""
        tensors = [self._device().allocate(self.frame_shape, self.options.look.dtype, spares) for _ in frames]
        if self._last_frame != frames.start - 1:
            self._cursor, self._last_frame = None, frames.start - 1
        return self._start(frames, [tensor.data_ptr() for tensor in tensors], tensors)

    def _device(self) -> Device:
        if self._pid != os.getpid():
            self.options.check_process()
            self._cursor, self._pid = None, os.getpid()  # its decoder has lost its threads
        return get_device(self.options.device)

    def _start(self, frames: Sequence[int], addresses: list[int], tensors: list[torch.Tensor]) -> Pending:
        first, second, third = tensors[0].stride()[-3:]
        strides = (third, first, second) if self.options.layout == "THWC" else (first, second, third)
        wanted = Wanted(frames, [0] * len(frames), addresses, [Placement(self.framing, strides, self.options.look)])
        return self._submit(wanted, tensors, self._follow(frames))

    def finish(self, pending: Pending) -> list[torch.Tensor]:
        """Wait for the frames, and hand them to the calling thread."""
        try:
            filling.finish(pending.work)
        except BaseException as error:
            self._cursor = None
            if isinstance(error, TableMismatch):
                self.video.rescan()
                self._check_range(pending.wanted.frames)
            elif not (pending.carries_on and isinstance(error, CursorLost | VideoError)):
                raise
            # A cursor looks beyond the frames asked for, so its failure may not be theirs.
            return self.finish(self._submit(pending.wanted, pending.tensors, None))
        self.stats.add("frames", len(pending.wanted.frames))
        self._device().hand_over(pending.tensors)
        return pending.tensors

    def _check_range(self, frames: Sequence[int]) -> None:
        if max(frames) >= len(self.video.table):
            count = len(self.video.table)
            raise VideoError(self.video.name, f"it has only {count} frames, although its index lists more") from None

    def _follow(self, frames: Sequence[int]) -> Cursor | None:
        """The cursor to decode ``frames`` with, if they lie ahead of the last request in one group of pictures."""
        table, previous, cursor = self.video.table, self._last_frame, self._cursor
        self._cursor = None
        if not frames:
            return None
        first, self._last_frame = min(frames), max(frames)
        if previous is None or first <= previous or len(frames) > _MAX_CARRIED_FRAMES:
            return None
        ends = map(table.packet_of_frame.item, (previous, first, self._last_frame))
        entry_before, entry, last_entry = table.entries_for(ends)
        if entry != last_entry or (entry != entry_before and first > previous + 1):
            return None
        if cursor is None or cursor.entry != entry or cursor.is_spent:
            following = self._last_frame + 1
            if following == len(table) or table.entries_for([table.packet_of_frame.item(following)]) != [entry]:
                return None  # nothing would be left to carry on with
            cursor = Cursor(entry, entry, table.setup_at(entry).headers)
            self._make_room_for(cursor)
        self._cursor = cursor
        return cursor

    def _make_room_for(self, cursor: Cursor) -> None:
        _cursors.append((weakref.ref(self), weakref.ref(cursor)))
        if len(_cursors) > _MAX_CURSORS:
            owner, oldest = _cursors.popleft()
            if (fetcher := owner()) is not None and fetcher._cursor is oldest():
                fetcher._cursor = None

    def _submit(self, wanted: Wanted, tensors: list[torch.Tensor], cursor: Cursor | None) -> Pending:
        work = Work(self.stats, hurry=True)
        if wanted.frames:
            scheduler = self.options.scheduler()
            filling.start(scheduler, work, self._runs(scheduler, wanted, cursor), tensors)
        return Pending(wanted, tensors, work, cursor is not None)

    def _runs(self, scheduler: Scheduler, wanted: Wanted, cursor: Cursor | None) -> Iterator[Run]:
        if cursor is None:
            yield from Planner(self.video, self.stats, scheduler.idle_cores).plan(wanted)
        else:  # its decoder outlasts whatever keeps the cores busy now
            yield Planner(self.video, self.stats, scheduler.cores).plan_onward(wanted, cursor)
