"""Turns a caller's indices and times into frame numbers, and raises the kinds of error that TorchCodec does."""

import math
import operator
from bisect import bisect_right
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
    if listed := indices.ravel().tolist():
        if indices.dtype.kind not in "iu":
            raise RuntimeError(f"indices must be integers, got {indices.dtype}; for times, use get_frames_played_at")
        at_index(video, min(listed))
        at_index(video, max(listed))
    return np.asarray(indices.astype(np.int64) % len(video.table))


def in_slice(video: Video, frames: slice) -> Indices:
    start, stop, step = frames.indices(len(video.table))
    if step < 0 or stop < start:
        raise RuntimeError(f"a range of frames must run forwards, got {frames}; get_frames_at takes any order")
    return np.arange(start, stop, step)


def at_times(video: Video, seconds: NDArray[Any], error: type[Exception]) -> list[int]:
    """The frame on screen at each time. A time outside the video raises ``error``."""
    times = latest = seconds.astype(np.float64).ravel().tolist()
    if seconds.dtype == np.float32:
        # A float32 stands for any time that rounds to it, so that 0.7 is not taken for a moment before 0.7.
        latest = (np.abs(np.spacing(seconds.ravel()), dtype=np.float64) / 2 + times).tolist()
    timeline = video.table.timeline
    pts, rounding = timeline.pts.data, timeline.rounding
    for time, last in zip(times, latest, strict=True):
        if not (last >= pts[0] - rounding and time < timeline.end):
            raise error(f"{printable(video.name)}: {time} s is outside its [{pts[0]}, {timeline.end}) seconds")
    # NumPy's search gives up the GIL, and among many threads getting it back costs more than all the rest of a call.
    return [bisect_right(pts, last + rounding, 1) - 1 for last in latest]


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
