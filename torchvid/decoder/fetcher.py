"""Fetches frames of one open video. A request for frames just after the last ones carries on from the same decoder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from torchvid.decoding import filling
from torchvid.decoding.options import DecodeOptions
from torchvid.decoding.slots import check_out, check_out_shape, check_output_size
from torchvid.engines import Work
from torchvid.engines.scheduler import CursorLost
from torchvid.errors import VideoError
from torchvid.index import TableMismatch, Video
from torchvid.index.table import Indices
from torchvid.kernel import Placement
from torchvid.planner import Planner, Wanted
from torchvid.runs import Cursor, Run
from torchvid.stats import Stats
from torchvid.transforms import Framing

# Several engines finish more frames than this sooner than one that merely has a head start.
_MAX_CARRIED_FRAMES = 128


@dataclass(eq=False)
class Pending:
    """Frames that are being decoded into ``tensor``."""

    frames: Indices
    tensor: torch.Tensor
    work: Work
    carries_on: bool


class Fetcher:
    """One request at a time: ``finish`` each before the next ``start``."""

    def __init__(self, video: Video, options: DecodeOptions, framing: Framing) -> None:
        self.video, self.options, self.stats = video, options, Stats()
        self._framing = framing
        self._cursor: Cursor | None = None
        self._last_frame: int | None = None
        self._pid = os.getpid()

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (*self._framing.size, 3) if self.options.layout == "THWC" else (3, *self._framing.size)

    def fetch(self, frames: Indices, out: torch.Tensor | None = None) -> torch.Tensor:
        """A tensor of shape ``frames.shape + frame_shape``."""
        return self.finish(self.start(frames, out))

    def start(self, frames: Indices, out: torch.Tensor | None = None) -> Pending:
        if self._pid != os.getpid():
            self.options.check_process()
            self._cursor, self._pid = None, os.getpid()  # its decoder has lost its threads
        device, dtype = self.options.scheduler().device, self.options.look.dtype
        shape = (*frames.shape, *self.frame_shape)
        if out is None:
            check_output_size(self.video.name, shape, dtype)
            out = device.allocate(shape, dtype)
        else:
            check_out_shape(check_out(out, dtype, self.options.device), shape)
            device.claim()
        return self._submit(frames, out, self._follow(frames))

    def finish(self, pending: Pending) -> torch.Tensor:
        """Wait for the frames, and hand them to the calling thread."""
        try:
            filling.finish(pending.work)
        except BaseException as error:
            self._cursor = None
            if isinstance(error, TableMismatch):
                self.video.rescan()
                self._check_range(pending.frames)
            elif not (pending.carries_on and isinstance(error, CursorLost | VideoError)):
                raise
            # A cursor looks beyond the frames asked for, so its failure may not be theirs.
            return self.finish(self._submit(pending.frames, pending.tensor, None))
        self.stats.add("frames", pending.frames.size)
        self.options.scheduler().device.hand_over([pending.tensor])
        return pending.tensor

    def _check_range(self, frames: Indices) -> None:
        if frames.max() >= len(self.video.table):
            count = len(self.video.table)
            raise VideoError(self.video.name, f"it has only {count} frames, although its index lists more") from None

    def _follow(self, frames: Indices) -> Cursor | None:
        """The cursor to decode ``frames`` with, if they lie ahead of the last request in one group of pictures."""
        table, previous, cursor = self.video.table, self._last_frame, self._cursor
        self._cursor = None
        if not frames.size:
            return None
        first, self._last_frame = int(frames.min()), int(frames.max())
        if previous is None or first <= previous or frames.size > _MAX_CARRIED_FRAMES:
            return None
        ends = table.packet_of_frame[[previous, first, self._last_frame]]
        entry_before, entry, last_entry = table.entries_for(ends).tolist()
        if entry != last_entry or (entry != entry_before and first > previous + 1):
            return None
        if cursor is None or cursor.entry != entry or cursor.is_spent:
            following = self._last_frame + 1
            if following == len(table) or table.entries_for(table.packet_of_frame[following : following + 1]) != entry:
                return None  # nothing would be left to carry on with
            cursor = Cursor(entry, entry, table.setup_at(entry).headers)
        self._cursor = cursor
        return cursor

    def _submit(self, frames: Indices, tensor: torch.Tensor, cursor: Cursor | None) -> Pending:
        work = Work(self.stats, hurry=True)
        if frames.size:
            filling.start(self.options.scheduler(), work, self._runs(self._wanted(frames, tensor), cursor), tensor)
        return Pending(frames, tensor, work, cursor is not None)

    def _runs(self, wanted: Wanted, cursor: Cursor | None) -> Iterator[Run]:
        planner = Planner(self.video, self.stats, self.options.scheduler().cores)
        yield from planner.plan(wanted) if cursor is None else [planner.plan_onward(wanted, cursor)]

    def _wanted(self, frames: Indices, tensor: torch.Tensor) -> Wanted:
        *outer, first, second, third = tensor.stride()
        strides = (third, first, second) if self.options.layout == "THWC" else (first, second, third)
        offsets = np.array(outer, np.int64) @ np.indices(frames.shape).reshape(frames.ndim, frames.size)
        addresses = tensor.data_ptr() + offsets * tensor.element_size()
        placement = Placement(self._framing, strides, self.options.look)
        return Wanted(frames.ravel(), np.zeros(frames.size, np.int64), addresses, [placement])
