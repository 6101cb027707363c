"""When each frame of a video is shown: the part of the frame table that samplers see."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The difference of two timestamps that were each rounded to the millisecond is off by less than one.
_MILLISECOND_ERROR = 0.9e-3
_FLOAT32_EPSILON = 2.0**-23
# A time is taken for a frame's start only this close to it, in frames, so that the choice is never in doubt.
_UNAMBIGUOUS = 0.25


@dataclass(frozen=True, eq=False)
class Timeline:
    """The frames of a video, or of a window of one, in the order in which they are shown."""

    pts: NDArray[np.float64]
    """When each frame starts, in seconds on the file's own clock. Never empty, never decreasing."""
    end: float
    """When the last frame stops."""
    keyframes: NDArray[np.int64]
    """The indices of the frames that decode alone, ascending. A window may hold none."""

    def __len__(self) -> int:
        return len(self.pts)

    def __getitem__(self, frames: slice | range) -> "Timeline":
        """The timeline of some consecutive frames. Its indices start at 0; its times stay on the file's clock."""
        if not isinstance(frames, slice | range):
            raise TypeError(f"a Timeline takes a slice or a range, got {frames!r}; index its pts for one frame's time")
        start, stop, step = slice(frames.start, frames.stop, frames.step).indices(len(self))
        if step != 1 or start >= stop:
            raise ValueError(f"a Timeline holds one or more consecutive frames, which {frames} of {len(self)} is not")
        return self if stop - start == len(self) else _Part(self, start, stop)

    @property
    def begin(self) -> float:
        """When the first frame starts."""
        return self.pts.item(0)

    @property
    def duration(self) -> float:
        """Seconds from the start of the first frame to the end of the last."""
        return self.end - self.begin

    @property
    def fps(self) -> float:
        """The average frame rate, or 0 if the frames take no time."""
        return len(self) / self.duration if self.duration > 0 else 0.0

    @property
    def rounding(self) -> float:
        """The most seconds by which float64 arithmetic is taken to have moved a time on this clock."""
        return 1e-10 + 8 * math.ulp(max(abs(self.begin), abs(self.end)))

    def slack(self, offset: float = 0.0) -> float:
        """The most seconds by which float32 or a millisecond time base is taken to have moved ``offset``."""
        return min(_MILLISECOND_ERROR + abs(offset) * _FLOAT32_EPSILON, _UNAMBIGUOUS * self.duration / len(self))

    def playing_at(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """The frame on screen at each time on the file's clock; the first or the last for a time outside the video.

        A time that misses a frame's start only by float64 rounding gets that frame.
        """
        return np.asarray(self.pts[1:].searchsorted(np.asarray(seconds, np.float64) + self.rounding, side="right"))

    def nearest(self, seconds: ArrayLike) -> NDArray[np.int64]:
        """The frame that starts closest to each time on the file's clock; the earlier one in a tie."""
        times = np.asarray(seconds, np.float64)
        before = self.playing_at(times)
        after = np.minimum(before + 1, len(self) - 1)
        return np.where(self.pts[after] - times < times - self.pts[before] - self.rounding, after, before)

    def window(self, start: float | None = None, end: float | None = None) -> range:
        """The frames that start in ``[start, end)``, in seconds from the first frame. None leaves a side open.

        A bound within ``slack`` of a frame's start stands for that start. The range may be empty.
        """
        first = 0 if start is None else self._count_before(float(start))
        stop = len(self) if end is None else self._count_before(float(end))
        return range(first, max(first, stop))

    def _count_before(self, offset: float) -> int:
        time = self.begin + offset
        count = int(self.pts.searchsorted(time - self.rounding))
        if count:
            previous = self.pts[count - 1]
            following = self.pts[count] if count < len(self) else self.end
            # Where the rate varies, these two frames may be much closer together than the average ones.
            if time - previous <= min(self.slack(offset), _UNAMBIGUOUS * (following - previous)):
                return int(self.pts.searchsorted(previous))
        return count


def slack_of(offsets: ArrayLike, periods: NDArray[np.float64]) -> NDArray[np.float64]:
    """``Timeline.slack`` for many videos at once, whose frames each last ``periods`` seconds."""
    return np.minimum(_MILLISECOND_ERROR + np.abs(offsets) * _FLOAT32_EPSILON, _UNAMBIGUOUS * periods)


class _Part(Timeline):
    """Frames ``start`` to ``stop`` of a timeline. Renumbering its keyframes takes linear time, so it waits for use."""

    _whole: Timeline
    _start: int

    def __init__(self, whole: Timeline, start: int, stop: int) -> None:
        end = float(whole.pts[stop]) if stop < len(whole) else whole.end
        vars(self).update(pts=whole.pts[start:stop], end=end, _whole=whole, _start=start)

    @property
    def keyframes(self) -> NDArray[np.int64]:
        first, stop = self._whole.keyframes.searchsorted([self._start, self._start + len(self)])
        return self._whole.keyframes[first:stop] - self._start
