"""Decodes ahead of a reader who asks for frame after frame."""

import os
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from torchvid.decoders.fetcher import Fetcher
from torchvid.engine import Job, Spares
from torchvid.errors import VideoError

_MAX_FRAMES = 32
_MAX_BYTES = 160 << 20
_BYTES_PER_LANE = 24 << 20  # few cores gain nothing from large chunks, whose memory the system must clear each time


class _Chunk(NamedTuple):
    frames: range
    tensors: list[torch.Tensor]
    job: Job


class ReadAhead:
    """Holds at most three chunks of frames, which grow as reading goes on.

    One is being given out and the next is being decoded. A second decoder makes a head start on the next keyframe.
    """

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._scout = Fetcher(fetcher.video, fetcher.options, fetcher.framing, fetcher.stats, fetcher.lookup)
        self._ready: deque[torch.Tensor] = deque()
        self._next: _Chunk | None = None
        self._head_start: _Chunk | None = None
        self._spares: Spares | None = None
        self._expected = -1
        self._streak = 0
        self._pid = os.getpid()

    def frame(self, index: int) -> torch.Tensor:
        """One frame, in memory of its own."""
        expected, self._expected = self._expected, -1  # so that after Ctrl-C nothing here is relied on
        if index != expected or self._pid != os.getpid():
            self.stop()
        if not self._ready and (chunk := self._next):
            self._next = None
            with suppress(VideoError):  # it is raised when the damaged frame itself is asked for
                self._fetcher.finish(chunk.job, len(chunk.frames))
                self._ready.extend(chunk.tensors)
        if not self._ready and self._streak > 2:
            self.stop()
        if self._ready:
            self._fetcher.route.device.hand_over([frame := self._ready.popleft()])
        else:
            frame = self._fetcher.fetch(np.array(index))
        self._streak += 1
        if self._next is None and self._streak > 2:
            self._start_more(index + 1 + len(self._ready))
        self._expected = index + 1
        return frame

    def stop(self) -> None:
        """Forget what was read ahead, so that the fetcher is free for another request."""
        self._next, self._head_start, self._streak, self._pid = None, None, 0, os.getpid()
        self._spares = None
        self._ready.clear()

    @property
    def _max_frames(self) -> int:
        chunk_bytes = min(_MAX_BYTES, _BYTES_PER_LANE * self._fetcher.route.lanes)
        return max(1, min(_MAX_FRAMES, chunk_bytes // self._fetcher.frame_bytes))

    def _start_more(self, start: int) -> None:
        if self._head_start is not None and self._head_start.frames.start == start:
            self._next, self._head_start = self._head_start, None
            self._fetcher, self._scout = self._scout, self._fetcher
        else:
            self._next = self._start(self._fetcher, start)
        if self._next is not None and self._head_start is None and self._streak >= self._max_frames:
            keyframes = self._fetcher.video.table.timeline.keyframes
            following = keyframes[keyframes.searchsorted(self._next.frames.stop) :]
            self._head_start = self._start(self._scout, int(following[0])) if len(following) else None

    def _start(self, fetcher: Fetcher, start: int) -> _Chunk | None:
        """A chunk ends with its group of pictures, unless it holds several whole ones."""
        table = fetcher.video.table
        stop, keyframes = min(start + min(self._streak, self._max_frames), len(table)), table.timeline.keyframes
        first, last = keyframes.searchsorted([start, stop], "right")
        is_at_keyframe = first > 0 and keyframes[first - 1] == start
        frames = range(start, stop if first == last else int(keyframes[last - 1 if is_at_keyframe else first]))
        if not frames:
            self._spares = None
            return None
        self._spares = self._spares or Spares(4 * self._max_frames)  # three chunks, and what the reader still holds
        return _Chunk(frames, *fetcher.start_each(frames, self._spares))
