"""Sliding windows: how many a video has, and the frames of each."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchvid.arguments import positive_real, positive_whole
from torchvid.errors import SamplingError
from torchvid.limits import MAX_FRAMES
from torchvid.samplers.clips import time_clips
from torchvid.samplers.selection import Selection, check_count, index_clips
from torchvid.timeline import Timeline, slack_of


@dataclass(init=False, unsafe_hash=True)
class Windowing:
    """A window of ``num_frames`` frames, ``stride`` apart, every ``hop`` frames. ``fps`` sets their rate."""

    num_frames: int
    stride: int
    hop: int
    fps: float | None

    def __init__(self, num_frames: int, stride: int, hop: int | None, fps: float | None) -> None:
        self.num_frames, self.stride = positive_whole("num_frames", num_frames), positive_whole("stride", stride)
        self.hop = self.num_frames * self.stride if hop is None else positive_whole("hop", hop)
        self.fps = None if fps is None else positive_real("fps", fps)
        check_count(self.num_frames, ValueError)
        if max(self.num_frames * self.stride, self.hop) > MAX_FRAMES:
            raise ValueError(f"a window and its hop may each span at most {MAX_FRAMES:,} frames; got {self}")

    def counts(self, frames: NDArray[Any], seconds: NDArray[Any]) -> NDArray[np.float64]:
        """How many windows videos of these lengths have. One without frames has one, which fails when it is decoded.

        The last is the first to reach the last frame that any window could hold.
        """
        if self.fps is not None:
            frames = np.ceil(np.nan_to_num(seconds - slack_of(0.0, seconds / frames.clip(1))) * self.fps)
        step = math.gcd(self.stride, self.hop)
        last = (frames.clip(1) - 1) // step * step
        to_reach_it = np.ceil((last - (self.num_frames - 1) * self.stride) / self.hop).clip(0)
        return np.asarray(np.minimum(to_reach_it, last // self.hop) + 1)


@dataclass(frozen=True)
class SlidingWindow:
    """The sampler of one window."""

    windowing: Windowing
    number: int

    def __call__(self, timeline: Timeline, rng: np.random.Generator | None = None) -> Selection:
        shape, first = self.windowing, self.number * self.windowing.hop
        stop = first + shape.num_frames * shape.stride
        if shape.fps is None and stop <= len(timeline.pts):  # as nearly all do, and much quicker than what follows
            return Selection(np.arange(first, stop, shape.stride), np.zeros(shape.num_frames, np.bool_))
        if shape.fps is None and first < len(timeline):
            return index_clips(timeline, first, shape.num_frames, shape.stride, "repeat_last")
        if shape.fps is not None and first / shape.fps <= timeline.duration:
            start = timeline.begin + first / shape.fps
            return time_clips(timeline, start, shape.num_frames, shape.fps / shape.stride, "repeat_last")
        raise SamplingError(f"it ends before window {self.number}, so it has changed since tv.windows counted them")
