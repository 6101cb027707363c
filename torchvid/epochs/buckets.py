"""Shapes of batches, and which of them each row goes to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchvid.arguments import positive_whole
from torchvid.datasets import RowsMetadata
from torchvid.samplers.selection import check_count
from torchvid.timeline import slack_of
from torchvid.transforms.options import Size, height_and_width

NO_BUCKET = -1

_SAME = 1e-6  # Ratios closer than this are equal but for rounding.


@dataclass(init=False, unsafe_hash=True)
class Bucket:
    """One shape of batch, for ``bucket_clips``.

    Args:
        num_frames: The frames in each clip.
        size: The frames' ``(height, width)``, or one length for a square.
        batch_size: The clips in a batch, on each rank.
    """

    num_frames: int
    size: tuple[int, int]
    batch_size: int

    def __init__(self, num_frames: int, size: Size, batch_size: int) -> None:
        self.num_frames = positive_whole("num_frames", num_frames)
        self.size = height_and_width(size)
        self.batch_size = positive_whole("batch_size", batch_size)
        check_count(self.num_frames, ValueError)


def assign(
    buckets: Sequence[Bucket], videos: RowsMetadata, windows: NDArray[np.float64], fps: float | None, crops: bool
) -> NDArray[np.int32]:
    """The position of each row's bucket, or ``NO_BUCKET``. ``windows`` is ``[2, rows]``: starts and ends, in seconds.

    That is the longest bucket that the row's window fills, then the nearest in aspect, then the largest that needs no
    enlarging, or else the smallest.
    """
    room = _room(videos, windows, fps)
    chosen = np.full(len(room), NO_BUCKET, np.int32)
    for length in sorted({bucket.num_frames for bucket in buckets}, reverse=True):
        rows = np.flatnonzero((room >= length) & (chosen == NO_BUCKET))
        sizes = {number: bucket.size for number, bucket in enumerate(buckets) if bucket.num_frames == length}
        chosen[rows] = _nearest(sizes, videos.height[rows], videos.width[rows], videos.aspect_ratio[rows], crops)
    return chosen


def _room(videos: RowsMetadata, windows: NDArray[np.float64], fps: float | None) -> NDArray[Any]:
    """The most frames that a clip of each row can have without padding, taking each video's frames as evenly spaced."""
    with np.errstate(invalid="ignore", divide="ignore"):  # A video that cannot be opened has NaNs, and so no room.
        period = videos.duration_seconds / videos.num_frames
        bounds = np.ceil((windows - slack_of(windows, period)) / period)
        first, stop = np.where(period > 0, bounds, [[0.0], [math.inf]]).clip(0, videos.num_frames)
        frames = stop - first
        if fps is None:
            return np.asarray(frames)
        return np.where(frames > 0, np.ceil((frames * period - slack_of(0.0, period)) * fps).clip(1), 0)


def _nearest(
    sizes: dict[int, tuple[int, int]], heights: NDArray[Any], widths: NDArray[Any], aspects: NDArray[Any], crops: bool
) -> NDArray[np.int32]:
    chosen, least = np.empty(len(heights), np.int32), np.full(len(heights), math.inf)
    logarithms = np.log(aspects)
    # From small to large, so a later bucket takes a row that is as near to it whenever it needs no enlarging.
    for number, (height, width) in sorted(sizes.items(), key=lambda item: math.prod(item[1])):
        distance = np.abs(logarithms - math.log(width / height))
        # Covering a size enlarges a picture that is short of either side; fitting inside it, one short of both.
        is_large = (np.logical_and if crops else np.logical_or)(heights >= height, widths >= width)
        is_better = distance < least + np.where(is_large, _SAME, -_SAME)
        chosen[is_better], least[is_better] = number, distance[is_better]
    return chosen
