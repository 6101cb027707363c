"""An open video and its frame table, which csrc/index/table.h explains."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from torchvid.cached import cached_property
from torchvid.engine import errands
from torchvid.engine.failures import TableMismatch
from torchvid.engine.jobs import Job, opening_rules, start_opening
from torchvid.engine.native import cpu
from torchvid.engine.records import Description
from torchvid.engine.stats import Stats
from torchvid.sources import ImageSequence, Source, source_name
from torchvid.timeline import Timeline

T = TypeVar("T")
Indices = NDArray[np.int64]


class PacketArrays(NamedTuple):
    """Packets are numbered in decoding order."""

    packet_of_frame: Indices
    ranks: Indices
    """Each packet's place in showing order."""
    entries: Indices
    """The packets at which decoding can start."""
    spans: Indices
    """The offset and the size of each, by turns, unless only the demuxer can put them together."""


class FrameTable:
    """One video stream. It keeps its file open."""

    def __init__(self, opened: tuple[Any, ...]) -> None:
        self.handle: cpu.Video
        self.handle, pts, end, keyframes, height, width, pixel_aspect = opened
        self.timeline = Timeline(np.frombuffer(pts), end, np.frombuffer(keyframes, np.int64))
        self.upright_shape: tuple[int, int, float] = height, width, pixel_aspect
        """The height, the width and the aspect of a pixel, after rotation. Later pictures are resized to fit."""

    @classmethod
    def each_from(cls, opening: Job) -> "list[FrameTable | None]":
        """What a finished opening has found, with None for the sources that failed."""
        return [opened and cls(opened) for opened in cpu.take_videos(opening.handle)]

    def __len__(self) -> int:
        return len(self.timeline.pts)

    @cached_property
    def description(self) -> Description:
        return Description.from_native(cpu.describe(self.handle))

    @property
    def packets(self) -> PacketArrays:
        return PacketArrays(*(np.frombuffer(array, np.int64) for array in cpu.arrays(self.handle)[1:]))

    @cached_property
    def durations(self) -> NDArray[np.float64]:
        """The seconds for which each frame is shown."""
        stated, pts = np.frombuffer(cpu.arrays(self.handle)[0]), self.timeline.pts
        return stated if stated.size else np.concatenate((pts[1:], [self.timeline.end])) - pts


class Video:
    """A video that stays open for many requests, even if its file is renamed or deleted."""

    table: FrameTable

    def __init__(self, source: Source, stream_index: int | None = None) -> None:
        self.source, self.name, self._stream_index = source, source_name(source), stream_index
        if stream_index and isinstance(source, ImageSequence):
            raise ValueError(f"{self.name}: stream_index={stream_index} is not one of its video streams, which are [0]")
        self._adopt(start_opening([source], Stats(), stream_index, briefly=False, starts_when_awaited=True))

    def rescan(self) -> None:
        """Replace the table by one that is learnt from the packets. It has the same frames, at the same times."""
        errands.attend()
        rules = opening_rules(self._stream_index, briefly=False, distrusts_index=True)
        self._adopt(Job(cpu.reopen(self.table.handle, rules, Stats().counters), [self.source]))

    def with_true_table(self, attempt: Callable[[], T]) -> T:
        """Call ``attempt``, and once more with a better table if the packets contradict the first."""
        try:
            return attempt()
        except TableMismatch:
            pass
        self.rescan()
        return attempt()

    def _adopt(self, opening: Job) -> None:
        opening.finish()
        (table,) = FrameTable.each_from(opening)
        assert table is not None
        self.table = table
