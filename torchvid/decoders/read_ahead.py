"""Decodes ahead of a reader who asks for frame after frame."""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from torchvid.decoders.fetcher import Fetcher
from torchvid.engine import Job, Spares
from torchvid.engine.native import cpu
from torchvid.errors import VideoError

# Limits on one chunk. With few cores a large one gains nothing, and the system has to clear its memory first.
_MAX_FRAMES = 32
_MAX_BYTES = 160 << 20
_BYTES_PER_LANE = 24 << 20
_STREAK_TO_START = 3  # consecutive frames


class _Chunk(NamedTuple):
    frames: range
    tensors: list[torch.Tensor]
    job: Job


class ReadAhead:
    """Holds at most three chunks of frames, which get longer as the reader's streak of consecutive frames does.

    One chunk is being given out and the next is being decoded. A second decoder makes a head start on the third, which
    begins at the next keyframe. When the reader gets there, the two decoders swap roles.
    """

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._head_start_bookmark = cpu.make_bookmark()
        self._ready: deque[torch.Tensor] = deque()
        self._next: _Chunk | None = None
        self._head_start: _Chunk | None = None
        self._spares: Spares | None = None
        self._expected = -1
        self._streak = 0

    def frame(self, index: int) -> torch.Tensor:
        """One frame, in memory of its own."""
        expected, self._expected = self._expected, -1  # If this call fails or is interrupted, the next starts afresh.
        if index != expected:
            self.stop()
        if not self._ready and (chunk := self._next):
            self._next = None
            with suppress(VideoError):  # it is raised when the damaged frame itself is asked for
                self._fetcher.finish(chunk.job, len(chunk.frames))
                self._ready.extend(chunk.tensors)
        if not self._ready and self._streak >= _STREAK_TO_START:
            self.stop()
        if self._ready:
            self._fetcher.route.device.hand_over([frame := self._ready.popleft()])
        else:
            frame = self._fetcher.fetch(np.array(index))
        self._streak += 1
        if self._next is None and self._streak >= _STREAK_TO_START:
            self._start_more(index + 1 + len(self._ready))
        self._expected = index + 1
        return frame

    def stop(self) -> None:
        """Forget what was read ahead, so that the fetcher is free for another request."""
        self._next = self._head_start = self._spares = None
        self._streak = 0
        self._ready.clear()

    @property
    def _max_frames(self) -> int:
        chunk_bytes = min(_MAX_BYTES, _BYTES_PER_LANE * self._fetcher.route.lanes)
        return max(1, min(_MAX_FRAMES, chunk_bytes // self._fetcher.frame_bytes))

    def _start_more(self, start: int) -> None:
        fetcher = self._fetcher
        if self._head_start is not None and self._head_start.frames.start == start:
            self._next, self._head_start = self._head_start, None
            fetcher.bookmark, self._head_start_bookmark = self._head_start_bookmark, fetcher.bookmark
        else:
            self._next = self._start(start, fetcher.bookmark)
        if self._next is not None and self._head_start is None and self._streak >= self._max_frames:
            keyframes = fetcher.video.table.timeline.keyframes
            following = keyframes[keyframes.searchsorted(self._next.frames.stop) :]
            self._head_start = self._start(int(following[0]), self._head_start_bookmark) if len(following) else None

    def _start(self, start: int, bookmark: "cpu.Bookmark") -> _Chunk | None:
        """A chunk ends with its group of pictures, unless it holds several whole ones."""
        table = self._fetcher.video.table
        stop, keyframes = min(start + min(self._streak, self._max_frames), len(table)), table.timeline.keyframes
        first, last = keyframes.searchsorted([start, stop], "right")
        is_at_keyframe = first > 0 and keyframes[first - 1] == start
        frames = range(start, stop if first == last else int(keyframes[last - 1 if is_at_keyframe else first]))
        if not frames:
            self._spares = None
            return None
        self._spares = self._spares or Spares(4 * self._max_frames)  # three chunks, and what the reader still holds
        return _Chunk(frames, *self._fetcher.start_each(frames, self._spares, bookmark))
