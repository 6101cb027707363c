"""Turns whatever timestamps a container gives into times that never go back."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

_LONGEST_REORDERING = 16


def frame_times(ticks: NDArray[np.float64], time_base: Fraction, period: float) -> NDArray[np.float64]:
    """Seconds for frames in showing order. Where ``ticks`` are NaN or restart, times continue by ``period`` seconds."""
    times = ticks * time_base.numerator / time_base.denominator
    if _are_shuffled(times):
        return np.sort(times)
    times = _fill_gaps(times, period)
    steps = np.diff(times, prepend=times[0])
    repaired: NDArray[np.float64] = times + np.where(steps < 0, period - steps, 0).cumsum()
    return np.maximum.accumulate(repaired)  # adding may have rounded two equal times apart


def _are_shuffled(times: NDArray[np.float64]) -> bool:
    """Whether these are the right times on the wrong frames, as when a muxer has stamped packets in decoding order."""
    order = times.argsort(kind="stable")
    return bool((np.diff(times[order]) > 0).all() and not np.isnan(times[0])) and bool(
        np.abs(order - np.arange(len(order))).max() <= _LONGEST_REORDERING
    )


def _fill_gaps(times: NDArray[np.float64], period: float) -> NDArray[np.float64]:
    frames = np.arange(len(times))
    known = frames[~np.isnan(times)]
    if not len(known):
        return np.arange(len(times), dtype=np.float64) * period
    anchors = known[np.maximum(known.searchsorted(frames, "right") - 1, 0)]
    return times[anchors] + (frames - anchors) * period
