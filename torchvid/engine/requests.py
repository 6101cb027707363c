"""How Python tells the engine which frames it wants. These mirror the structs of csrc/plan/ and csrc/engine/."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from torchvid.engine.native import cpu
from torchvid.transforms import Framing

_OUTPUTS = (torch.uint8, torch.float32, torch.float16, torch.bfloat16, torch.int32)


class Look(NamedTuple):
    """How samples become output values. A ``dtype`` of int32 asks for 256-bin histograms of Y, U and V instead."""

    dtype: torch.dtype
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    tone_map: bool = True
    keeps_yuv: bool = False
    """The channels are Y, U and V, as fractions of 256 levels."""

    def for_engine(self) -> tuple[object, ...]:
        return _OUTPUTS.index(self.dtype), *self[1:]


Layout: TypeAlias = tuple[Sequence[int], Sequence[int], Sequence[int]]
"""The lengths and strides of the axes that count frames, and the strides of the channels, rows and columns."""

Slot: TypeAlias = tuple[NDArray[np.int64], Sequence[Framing], int, Layout]
"""Frame indices, a framing for each view, and the address and layout of the memory that they fill.

One is made for each clip, so it is a plain tuple, which costs less to make than a named one.
"""


class Request(NamedTuple):
    """The frames that are wanted of one video."""

    video: "cpu.Video"
    slots: Sequence[Slot]
    min_runs: int = 1
    """Short groups of pictures are joined into longer runs, but not into fewer than this many."""
    bookmark: "cpu.Bookmark | None" = None
    """Lets the request carry on with the decoder that the last request with this bookmark has left."""
    reads_on: bool = False
    """Promises that the bookmark's next request is for the frames that follow, so the decoder is kept at once."""
    only: tuple[int, int] | None = None
    """The first and the stop frame to write. The slots' other frames are left to other requests."""
    album: "cpu.Album | None" = None
    """Gives the wanted pictures that it holds, and gets a copy of each other one that is decoded."""


@lru_cache
def layout_of(shape: tuple[int, ...], strides: tuple[int, ...], axes: str) -> Layout:
    """The layout of a tensor whose last axes are named by ``axes``. All but C, H and W count frames."""
    names = axes.rjust(len(shape))
    counting = [axis for axis, name in enumerate(names) if name not in "CHW"]
    channels, rows, columns = strides[names.index("C")], strides[names.index("H")], strides[names.index("W")]
    return [shape[axis] for axis in counting], [strides[axis] for axis in counting], (channels, rows, columns)
