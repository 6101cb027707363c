"""Builds the views of csrc/kernel/records.h, which tell the kernel how a picture becomes a frame of a batch."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

from torchvid.index import FrameTable, PictureFormat
from torchvid.index.formats import Colour
from torchvid.kernel import colour
from torchvid.transforms import Framing

_GEOMETRY = struct.Struct("5d2q 5d2q 2q")
_APPEARANCE = struct.Struct("3q 12f 9f 3f 3f 4x")
_OUTPUTS = {torch.uint8: 0, torch.float32: 1, torch.float16: 2, torch.bfloat16: 3, torch.int32: 4}
_TONE_MAPS = {colour.PQ_TRANSFER: 1, colour.HLG_TRANSFER: 2}
# For each of H.273's chroma locations, where the sample lies across and down the pixels that share it.
_CHROMA_SITES = ((0, 0.5), (0.5, 0.5), (0, 0), (0.5, 0), (0, 1), (0.5, 1))


class Look(NamedTuple):
    """How RGB becomes output values. A ``dtype`` of int32 asks for histograms instead."""

    dtype: torch.dtype
    mean: tuple[float, ...] = (0, 0, 0)
    std: tuple[float, ...] = (1, 1, 1)
    tone_map: bool = True


class Placement(NamedTuple):
    """A framing, and how its frames lie in memory."""

    framing: Framing
    strides: tuple[int, ...]
    """Of the channels, the rows and the columns, in elements."""
    look: Look


HISTOGRAMS = Placement(Framing((0, 0, 1, 1), (0, 0, 1, 1), (1, 1), False, False), (0, 0, 0), Look(torch.int32))
"""Writes three 256-bin histograms, of Y, U and V, in place of a frame."""


def pack_views(table: FrameTable, picture: PictureFormat, placements: Sequence[Placement]) -> bytes:
    """The views with which the kernel makes ``placements`` from pictures of this format."""
    samples = picture.depth, picture.is_rgb, picture.colour
    views = [
        _geometry(table, picture, placement) + _appearance(*samples, placement.look, placement.framing.bicubic)
        for placement in placements
    ]
    return b"".join(views)


def _geometry(table: FrameTable, picture: PictureFormat, placement: Placement) -> bytes:
    height, width, _ = table.upright_shape
    transposed, reverses_rows, reverses_columns = table.orientation
    box, bounds, size, flip, _ = placement.framing
    channel_stride, row_stride, column_stride = placement.strides
    origin, extents = 0, []
    for axis, length, stride, is_reversed, is_flipped in (
        (1, width, column_stride, reverses_columns, flip),
        (0, height, row_stride, reverses_rows, False),
    ):
        start, end = box[axis] / length, (box[axis] + box[axis + 2]) / length
        low, high = bounds[axis] / length, (bounds[axis] + bounds[axis + 2]) / length
        if is_reversed:
            start, end, low, high = 1 - end, 1 - start, 1 - high, 1 - low
        if is_reversed != is_flipped:
            origin, stride = origin + (size[axis] - 1) * stride, -stride
        site = _CHROMA_SITES[picture.chroma_location][axis == transposed]
        extents.append((start, end, low, high, site, size[axis], stride))
    return _GEOMETRY.pack(*extents[transposed], *extents[not transposed], channel_stride, origin)


@lru_cache(maxsize=256)
def _appearance(depth: int, is_rgb: bool, tags: Colour, look: Look, bicubic: bool) -> bytes:
    peak = 255 if look.dtype is torch.uint8 else 1
    return _APPEARANCE.pack(
        _OUTPUTS[look.dtype],
        _TONE_MAPS.get(tags.transfer, 0) if look.tone_map else 0,
        bicubic,
        *colour.samples_to_rgb(depth, is_rgb, tags).flat,
        *colour.to_display_primaries(tags.primaries).flat,
        *(peak / std for std in look.std),
        *(-mean / std for mean, std in zip(look.mean, look.std, strict=True)),
    )
