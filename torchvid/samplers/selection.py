"""What a sampler returns, and the arithmetic that takes every sampler from clip starts to frames.

Samplers do not know which file they serve, so their errors hold a cause alone. Whoever calls them adds the name.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torchvid import limits
from torchvid.errors import SamplingError, VideoLimitError
from torchvid.timeline import Timeline


class Selection(NamedTuple):
    """The frames that a sampler chose: shape ``[T]`` for a clip, or ``[V, T]`` for several views."""

    indices: NDArray[np.int64]
    """Positions in the timeline that the sampler was given."""
    is_pad: NDArray[np.bool_]
    """True where a frame stands in for one that the video lacks."""


Sampler = Callable[[Timeline, np.random.Generator], Selection | ArrayLike]
"""Any callable that chooses frames. Bare indices stand for a ``Selection`` without padding."""

Policy = Literal["repeat_last", "wrap", "error"]
"""What fills a clip that runs past the end: its last frame, its frames again from its first, or an exception."""

_Position = TypeVar("_Position", np.int64, np.float64)


def check_policy(policy: Policy) -> None:
    """Refuse a policy that does not exist."""
    if policy not in get_args(Policy):
        raise ValueError(f"policy must be one of {get_args(Policy)}, got {policy!r}")


def check_count(frames: float, error: type[Exception] = VideoLimitError) -> None:
    """Refuse an absurd number of frames, before anything is allocated for them."""
    if frames > limits.MAX_FRAMES:
        raise error(f"{frames:,.0f} frames asked for at once, over the limit of {limits.MAX_FRAMES:,}; ask for fewer")


def index_start_limit(timeline: Timeline, num_frames: int, stride: int) -> int:
    """Clips that start before this index fit. In a video too short for any, only index 0 is before it."""
    return max(timeline.pts.size - (num_frames - 1) * stride, 1)


def time_start_limit(timeline: Timeline, num_frames: int, interval: float) -> float:
    """Clips that start before this time fit. In a video too short for any, only its very beginning is before it."""
    return max(timeline.end - (num_frames - 1) * interval, timeline.begin + timeline.rounding)


def index_clips(timeline: Timeline, starts: ArrayLike, num_frames: int, stride: int, policy: Policy) -> Selection:
    """The clip at each start, its frames ``stride`` apart."""
    length = timeline.pts.size
    step = min(stride, length)  # Any longer stride leaves the video just the same, and might overflow.
    indices = np.add.outer(starts, np.arange(0, num_frames * step, step, dtype=np.int64))
    is_pad = indices >= length
    if not np.count_nonzero(is_pad):
        return Selection(indices, is_pad)
    return Selection(_pad(indices, is_pad, policy, f"at stride {stride} runs past the video's {length} frames"), is_pad)


def clip_times(
    starts: ArrayLike, num_frames: int, interval: float, end: float, policy: Policy
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The times of the clip at each start, ``interval`` seconds apart and before ``end``, and which are padding."""
    times = np.add.outer(starts, np.arange(num_frames) * interval)
    is_pad = times >= end
    is_pad[..., 0] = False  # A start is inside the video, even if rounding has put it on the end.
    if not np.count_nonzero(is_pad):
        return times, is_pad
    return _pad(times, is_pad, policy, f"{interval:g} s apart runs past the video's end at {end:.3f} s"), is_pad


def _pad(positions: NDArray[_Position], is_pad: NDArray[np.bool_], policy: Policy, overrun: str) -> NDArray[_Position]:
    slots = np.arange(positions.shape[-1])
    if policy == "error":
        raise SamplingError(
            f"a clip of {len(slots)} frames {overrun}; shorten the clip, or pad it with policy='repeat_last' or 'wrap'"
        )
    inside = np.count_nonzero(~is_pad, axis=-1, keepdims=True)
    return np.take_along_axis(positions, slots % inside if policy == "wrap" else np.minimum(slots, inside - 1), axis=-1)
