"""Decodes ahead of a reader who asks for frame after frame."""

import math
import os
from collections import deque
from contextlib import suppress

import numpy as np
import torch

from torchvid.decoder.fetcher import Fetcher, Pending
from torchvid.errors import VideoError
from torchvid.index.table import Indices

_MAX_FRAMES = 32
_MAX_BYTES = 48 << 20


class ReadAhead:
    """Holds at most two chunks of frames: one being given out and one being decoded. Chunks grow as reading goes on."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        frame_bytes = math.prod(fetcher.frame_shape) * fetcher.options.look.dtype.itemsize
        self._max_frames = max(1, min(_MAX_FRAMES, _MAX_BYTES // frame_bytes))
        self._ready: deque[torch.Tensor] = deque()
        self._pending: Pending | None = None
        self._expected = -1
        self._streak = 0
        self._pid = os.getpid()

    def frame(self, index: int) -> torch.Tensor:
        """One frame, in memory of its own."""
        if index != self._expected or self._pid != os.getpid():
            self.stop()
        if not self._ready:
            self._take_pending()
        # A frame that shared its chunk's memory would keep all of it alive.
        frame = self._ready.popleft().clone() if self._ready else self._fetcher.fetch(np.array(index))
        self._expected, self._streak = index + 1, self._streak + 1
        if self._pending is None and self._streak > 2 and len(chunk := self._next_chunk()):
            self._pending = self._fetcher.start(chunk)
        return frame

    def stop(self) -> None:
        """Forget what was read ahead, so that the fetcher is free for another request."""
        if self._pid != os.getpid():
            self._pending, self._pid = None, os.getpid()
        self._take_pending()
        self._ready.clear()
        self._streak = 0

    def _take_pending(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            streak, self._streak = self._streak, 0
            with suppress(VideoError):  # it is raised when the damaged frame itself is asked for
                self._ready.extend(self._fetcher.finish(pending))
                self._streak = streak

    def _next_chunk(self) -> Indices:
        """It ends with a group of pictures, unless it holds several."""
        table, start = self._fetcher.video.table, self._expected + len(self._ready)
        stop = min(start + min(self._streak, self._max_frames), len(table))
        keyframes = table.timeline.keyframes
        first, last = keyframes.searchsorted([start, stop], "right")
        is_at_keyframe = first > 0 and keyframes[first - 1] == start
        return np.arange(start, stop if first == last else keyframes[last - 1 if is_at_keyframe else first])
