"""The sampler that covers a whole video."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchvid.arguments import positive_real, positive_whole
from torchvid.samplers.selection import Selection, check_count
from torchvid.timeline import Timeline


@dataclass(frozen=True)
class UniformFrames:
    """Frames spread evenly, by index, from the first to the last. A single one is the middle frame.

    If the video has too few frames, some repeat and the repeats are marked as padding.

    Args:
        num_frames: How many frames to take.
        fps: In place of ``num_frames``, takes so many for each second, but no more than the video has.
        min_frames: The least that either count may be.
        max_frames: The most that either count may be.
        multiple_of: The count is rounded down to a multiple of this.
        jitter: Cuts the video into equal segments, and draws one frame from each.
        keyframes: Moves each frame to the nearest keyframe, which gives other frames, perhaps repeated, for much less
            decoding.
    """

    num_frames: int | None = None
    fps: float | None = None
    min_frames: int = 1
    max_frames: int | None = None
    multiple_of: int = 1
    jitter: bool = False
    keyframes: bool = False

    def __post_init__(self) -> None:
        if (self.num_frames is None) == (self.fps is None):
            raise ValueError(f"give exactly one of num_frames and fps, got {self.num_frames} and {self.fps}")
        if self.num_frames is None:
            positive_real("fps", self.fps)
        else:
            check_count(positive_whole("num_frames", self.num_frames), ValueError)
        positive_whole("min_frames", self.min_frames)
        positive_whole("multiple_of", self.multiple_of)
        check_count(self._fewest, ValueError)
        if self.max_frames is not None and positive_whole("max_frames", self.max_frames) < self._fewest:
            raise ValueError(
                f"no multiple of {self.multiple_of} lies between min_frames={self.min_frames} and "
                f"max_frames={self.max_frames}; raise max_frames to {self._fewest} or more"
            )

    def __call__(self, timeline: Timeline, rng: np.random.Generator) -> Selection:
        length, count = len(timeline), self._count(timeline)
        if self.jitter:
            edges = np.arange(count + 1) * length // count
            indices = edges[:-1] + rng.integers(np.maximum(np.diff(edges), 1))
        elif count == 1:
            indices = np.array([(length - 1) // 2])
        else:
            indices = np.linspace(0, length - 1, count).round().astype(np.int64)
        is_pad = np.diff(indices, prepend=-1) == 0
        if self.keyframes and len(timeline.keyframes):
            indices = _nearest(timeline.keyframes, indices)
        return Selection(indices, is_pad)

    @property
    def _fewest(self) -> int:
        return self.min_frames + -self.min_frames % self.multiple_of

    def _count(self, timeline: Timeline) -> int:
        count = self.num_frames or 0
        if self.fps is not None:
            count = int(min((timeline.duration + timeline.slack()) * self.fps, len(timeline)))
        if self.max_frames is not None:
            count = min(count, self.max_frames)
        return max(count - count % self.multiple_of, self._fewest)


def _nearest(keyframes: NDArray[np.int64], frames: NDArray[np.int64]) -> NDArray[np.int64]:
    following = keyframes.searchsorted(frames)
    before = keyframes[np.maximum(following - 1, 0)]
    after = keyframes[np.minimum(following, len(keyframes) - 1)]
    return np.where(after - frames < frames - before, after, before)
