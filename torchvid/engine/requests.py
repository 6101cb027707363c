"""How Python says what is wanted. These mirror the structs of csrc/plan/ and csrc/engine/scheduler.h.

Those that are made for each clip are plain tuples, which cost less to make than named ones.
"""

from collections.abc import Sequence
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
"""Frame indices, a framing for each view, and the address and layout of the memory that they fill."""

Request: TypeAlias = "tuple[cpu.Video, Sequence[Slot], int, cpu.Bookmark | None, bool, tuple[int, int] | None]"
"""Slots to fill from one video, and the fewest runs to make of them. With a bookmark, it may carry on from that
reader's last request, and says whether the next will be for the frames that follow. With a first and a stop frame, it
leaves the slots' other frames to other requests."""


def layout_of(shape: Sequence[int], strides: Sequence[int], axes: str) -> Layout:
    """``axes`` names the last axes, of which all but C, H and W count frames, as do any before them."""
    names = axes.rjust(len(shape))
    counting = [axis for axis, name in enumerate(names) if name not in "CHW"]
    channels, rows, columns = strides[names.index("C")], strides[names.index("H")], strides[names.index("W")]
    return [shape[axis] for axis in counting], [strides[axis] for axis in counting], (channels, rows, columns)
