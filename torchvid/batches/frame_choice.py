"""The ways in which a clip can name its frames, and the frames of a video that each comes to."""

import reprlib
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from torchvid.errors import SamplingError
from torchvid.samplers import RandomIndexClips, RandomTimeClips, RegularIndexClips, RegularTimeClips, UniformFrames
from torchvid.samplers.selection import Sampler, Selection, check_count
from torchvid.timeline import Timeline

# What these choose needs no checking.
_OWN_SAMPLERS = {RandomIndexClips, RandomTimeClips, RegularIndexClips, RegularTimeClips, UniformFrames}
_FEW_TIMES = 16  # Above this many, arrays are faster than a loop.


def by_sampler(sampler: Sampler, window: Timeline, rng: np.random.Generator) -> Selection:
    """What a sampler chooses from ``window``. A user's may return anything that is like an array of indices."""
    chosen = sampler(window, rng)
    if type(chosen) is Selection and type(sampler) in _OWN_SAMPLERS:
        return chosen
    indices = _frame_array("a sampler's result", chosen.indices if isinstance(chosen, Selection) else chosen, np.int64)
    is_pad = np.asarray(chosen.is_pad, np.bool_) if isinstance(chosen, Selection) else np.zeros(indices.shape, np.bool_)
    if is_pad.shape != indices.shape:
        raise ValueError(f"{sampler!r} returned indices of shape {indices.shape} but is_pad of shape {is_pad.shape}")
    outside = indices.view(np.uint64) >= len(window)  # As unsigned numbers, negative indices are too large.
    if np.count_nonzero(outside):
        raise ValueError(f"{sampler!r} chose frame {indices[outside][0]}, but must keep to 0..{len(window) - 1}")
    return Selection(indices, is_pad)


def at_indices(chosen: Any, length: int) -> Selection:
    """Frames by their indices in a window of ``length`` frames. Negative ones count from its end."""
    indices = np.array(chosen, np.int64, ndmin=1)
    outside = (indices < -length) | (indices >= length)
    if outside.any():
        raise SamplingError(f"index {indices[outside][0]} is out of range: there are {length} frames to choose from")
    return Selection(indices % length, np.zeros(indices.shape, np.bool_))


def at_times(
    chosen: Any, start: float, end: float | None, tolerance: float | None, timeline: Timeline, window: Timeline
) -> Selection:
    """The frames of ``window`` that are nearest to times which count from ``start``, as ``Clip`` explains."""
    stop = timeline.duration if end is None else min(end, timeline.duration)
    times = np.array(chosen, np.float64, ndmin=1)
    offsets = start + times
    slack = timeline.slack(stop)
    is_early, is_late = offsets < max(start, 0.0) - slack, offsets >= stop - slack
    targets = timeline.begin + offsets
    indices = window.nearest(targets)
    if tolerance is not None:
        # Times outside the window are only padding. But if the file ends before the window, its frames are missing.
        is_outside = is_early | (is_late if end is None else offsets >= end - slack)
        misses = np.where(is_outside, 0.0, np.abs(window.pts[indices] - targets))
        if misses.max() > tolerance + timeline.rounding:
            raise SamplingError(
                f"the frame nearest to time {times.flat[misses.argmax()]:g} s (from start={start:g}) is "
                f"{misses.max():.3g} s away, more than tolerance={tolerance:g}; check the times, or raise it"
            )
    return Selection(indices, is_early | is_late)


def at_exact_times(
    chosen: Any, start: float, end: float | None, tolerance: float, timeline: Timeline
) -> Selection | None:
    """A shortcut for ``at_times``, in a tenth of the time. Its indices count from the first frame of the video.

    It serves a few times that lie well inside the window and each have just one frame within ``tolerance``, as nearly
    every clip of a robot dataset does. For any others it returns None.
    """
    times = chosen if type(chosen) is tuple else (chosen,)
    if len(times) > _FEW_TIMES or type(times[0]) is not float:
        return None
    pts = timeline.pts.data  # NumPy's own search would give up the GIL for each clip.
    begin = pts[0]
    stop = timeline.end - begin if end is None else min(end, timeline.end - begin)
    latest, indices = stop - timeline.slack(stop), []
    for time in times:
        target = begin + (offset := start + time)
        index = bisect_left(pts, target - tolerance)
        near = pts[index : index + 2].tolist()
        is_alone = near and near[0] <= target + tolerance and (len(near) == 1 or near[1] > target + 3 * tolerance)
        if not (is_alone and time >= 0 and 0 <= offset < latest and start <= near[0] - begin < latest):
            return None
        indices.append(index)
    return Selection(np.array(indices, np.int64), np.zeros(len(indices), np.bool_))


def _frame_array(name: str, values: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Indices or times as an array of ``dtype``, of shape ``[T]`` or ``[V, T]``."""
    if not isinstance(values, np.ndarray):
        values = _to_numpy(name, values)
    if values.size and values.dtype.kind not in ("iu" if dtype is np.int64 else "iuf"):
        kind = "64-bit integers" if dtype is np.int64 else "numbers"
        raise TypeError(f"{name} must be a sequence of {kind}, got {reprlib.repr(values.tolist())}")
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"{name} must have shape [frames] or [views, frames] and not be empty, got {values.shape}")
    check_count(values.size, ValueError)
    if dtype is np.float64 and not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {reprlib.repr(values.tolist())}")
    return np.ascontiguousarray(values, dtype)


def _to_numpy(name: str, values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return values.numpy(force=True)
    if isinstance(values, Sequence) and values:
        # A range, or a list of them, costs nothing until it becomes an array.
        check_count(len(values) * (len(values[0]) if isinstance(values[0], Sequence) else 1), ValueError)
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"every view of {name} must have the same length, got {reprlib.repr(values)}") from None


def as_choice(name: str, values: Any, dtype: DTypeLike) -> Any:
    """Indices or times as one of Python's numbers, a tuple of them, or a tuple of such tuples."""
    if isinstance(values, int | float) or getattr(values, "ndim", None) == 0:
        return _frame_array(name, _to_numpy(name, values).reshape(1), dtype).item()
    array = _frame_array(name, values, dtype)
    return tuple(map(tuple, array.tolist()) if array.ndim == 2 else array.tolist())
