"""From a caller's indices and times to frame numbers. The kinds of error are TorchCodec's."""

import math
import operator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchvid.engine import Indices, Video
from torchvid.errors import printable
from torchvid.samplers.selection import check_count


def as_array(name: str, values: Any, ndim: int | None = None) -> NDArray[Any]:
    """A number, a sequence, an array or a tensor on any device, as an array."""
    array: NDArray[Any] = values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must be {'a flat sequence' if ndim else 'one number'}, got shape {array.shape}")
    return array


def at_index(video: Video, index: Any) -> int:
    count = len(video.table)
    if not -count <= operator.index(index) < count:
        raise IndexError(f"{printable(video.name)}: index {index} is out of range for its {count} frames")
    return operator.index(index) % count


def at_indices(video: Video, indices: NDArray[Any]) -> Indices:
    if indices.size:
        if indices.dtype.kind not in "iu":
            raise RuntimeError(f"indices must be integers, got {indices.dtype}; for times, use get_frames_played_at")
        at_index(video, indices.min())
        at_index(video, indices.max())
    return np.asarray(indices.astype(np.int64) % len(video.table))


def in_slice(video: Video, frames: slice) -> Indices:
    start, stop, step = frames.indices(len(video.table))
    if step < 0 or stop < start:
        raise RuntimeError(f"a range of frames must run forwards, got {frames}; get_frames_at takes any order")
    return np.arange(start, stop, step)


def at_times(video: Video, seconds: NDArray[Any], error: type[Exception]) -> Indices:
    timeline, times = video.table.timeline, seconds.astype(np.float64)
    # A float32 stands for any time that rounds to it, so that 0.7 is not taken for a moment before 0.7.
    latest = times + np.abs(np.spacing(seconds), dtype=np.float64) / 2 if seconds.dtype == np.float32 else times
    outside = times[~((latest >= timeline.begin - timeline.rounding) & (times < timeline.end))]
    if outside.size:
        raise error(
            f"{printable(video.name)}: {outside[0]} s is outside its [{timeline.begin}, {timeline.end}) seconds"
        )
    return timeline.playing_at(latest)


def in_time_range(video: Video, start: float, stop: float) -> Indices:
    _check_time_range(video, start, stop)
    timeline = video.table.timeline
    first = int(timeline.playing_at(start))
    after = max(int(timeline.pts.searchsorted(stop - timeline.rounding)), first + 1) if stop > start else first
    return np.arange(first, after)


def on_time_grid(video: Video, start: float, stop: float, fps: float) -> Indices:
    """The frames on screen at ``start``, ``start + 1 / fps`` and so on."""
    _check_time_range(video, start, stop)
    if not 0 < fps < math.inf:
        raise RuntimeError(f"fps must be greater than 0, got {fps}")
    check_count((stop - start) * fps, ValueError)
    return video.table.timeline.playing_at(grid_times(start, math.floor((stop - start) * fps + 0.5), fps))


def grid_times(start: float, count: int, fps: float) -> NDArray[np.float64]:
    return start + np.arange(count, dtype=np.float64) * (1 / fps)


def _check_time_range(video: Video, start: float, stop: float) -> None:
    timeline = video.table.timeline
    begin, end = timeline.begin, timeline.end
    if not (begin - timeline.rounding <= start <= stop <= end + timeline.rounding and start < end):
        raise ValueError(
            f"{printable(video.name)}: [{start}, {stop}) is not a range within its [{begin}, {end}) seconds"
        )
