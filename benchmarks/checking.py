"""Checks what a contender returned against the same frames decoded by PyAV."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import numpy.typing as npt
import torch
import torch.nn.functional as F

from benchmarks.videos import best_stream, describe
from benchmarks.workloads import SIZE, Box

# Root mean square differences, in 8-bit levels.
_TOLERANCE = 12.0
"""Room for another colour matrix and another resizing filter."""
_STILL = 2.0
"""Neighbours more alike than this cannot be told apart through those differences."""


class Sample(NamedTuple):
    """Frames that a contender returned, as ``[T, 3, SIZE, SIZE]`` levels from 0 to 255, and what they should show."""

    path: Path
    indices: Sequence[int]
    box: Box
    pixels: npt.NDArray[np.float32]


def shrink(frames: torch.Tensor) -> npt.NDArray[np.float32]:
    """``[T, 3, H, W]`` frames at the size of a sample."""
    return F.interpolate(frames.cpu().float(), (SIZE, SIZE), mode="bilinear", antialias=True).numpy()


def mismatch(sample: Sample) -> str | None:
    """Says how a sample differs from the frames that it should show, if it does."""
    expected = _reference(sample.path, tuple(sample.indices), sample.box)
    for index, pixels in zip(sample.indices, sample.pixels, strict=True):
        error = _distance(pixels, expected[index])
        for other in {index - 1, index + 1} & expected.keys():
            if _distance(expected[other], expected[index]) > _STILL and _distance(pixels, expected[other]) < error:
                return f"frame {index} of {sample.path.name} looks like frame {other}"
        if not error <= _TOLERANCE:
            return f"frame {index} of {sample.path.name} is off by {error:.0f} levels"
    return None


def _distance(a: npt.NDArray[np.float32], b: npt.NDArray[np.float32]) -> float:
    return float(np.sqrt(np.mean(np.square(a - b))))


@lru_cache(8)
def _reference(path: Path, indices: tuple[int, ...], box: Box) -> dict[int, npt.NDArray[np.float32]]:
    """The frames at ``indices`` and their neighbours.

    They are counted from a keyframe, because in an AVI with B-frames PyAV gives frames one another's times.
    """
    video = describe(path)
    wanted = {i for index in indices for i in (index - 1, index, index + 1) if 0 <= i < len(video.times)}
    keyframe = max(index for index in video.keyframes if index <= min(wanted))
    frames = {}
    with av.open(path) as container:
        stream = best_stream(container)
        assert stream.time_base is not None
        start = round(video.times[keyframe] / stream.time_base)
        container.seek(start, stream=stream)
        decoded = itertools.dropwhile(lambda frame: (frame.pts or 0) < start, container.decode(stream))
        for index, frame in zip(range(keyframe, max(wanted) + 1), decoded, strict=False):
            if index in wanted:
                rgb = torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)
                frames[index] = shrink(box.crop(rgb)[None])[0]
    return frames
