"""Builds the records of csrc/kernel/records.h: the pictures that the kernel reads and the views that it writes."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import av
import torch

from torchvid.index import FrameTable, PictureFormat
from torchvid.kernel import colour
from torchvid.native import as_tensor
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


def pack_views(table: FrameTable, picture: PictureFormat, placements: Sequence[Placement]) -> torch.Tensor:
    """The views with which the kernel makes ``placements`` from pictures of this format."""
    any_size = picture._replace(width=0, height=0, pixel_aspect=None)  # so that all sizes share a cache entry
    views = [
        _geometry(table, picture, placement) + _appearance(any_size, placement.look, placement.framing.bicubic)
        for placement in placements
    ]
    return as_tensor(b"".join(views))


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
def _appearance(picture: PictureFormat, look: Look, bicubic: bool) -> bytes:
    peak = 255 if look.dtype is torch.uint8 else 1
    return _APPEARANCE.pack(
        _OUTPUTS[look.dtype],
        _TONE_MAPS.get(picture.colour.transfer, 0) if look.tone_map else 0,
        bicubic,
        *colour.samples_to_rgb(picture).flat,
        *colour.to_display_primaries(picture.colour.primaries).flat,
        *(peak / std for std in look.std),
        *(-mean / std for mean, std in zip(look.mean, look.std, strict=True)),
    )


def pack_picture(frame: av.VideoFrame, picture: PictureFormat) -> tuple[list[int], av.VideoFrame]:
    """The fields of a decoded frame, and the frame that owns the memory that they point to."""
    layout = _layout(frame.format.name, picture.is_rgb, picture.depth)
    if isinstance(layout, str):
        # The same range on both sides, so that swscale only moves samples.
        frame = frame.reformat(format=layout, src_color_range="JPEG", dst_color_range="JPEG", threads=1)
        layout = _layout(layout, picture.is_rgb, picture.depth)
    assert isinstance(layout, tuple)
    count, *sampling = layout
    planes, absent = frame.planes[:count], [0] * (3 - count)
    addresses, pitches = [plane.buffer_ptr for plane in planes], [plane.line_size for plane in planes]
    return [*addresses, *absent, *pitches, *absent, frame.width, frame.height, *sampling], frame


@lru_cache(maxsize=256)
def _layout(name: str, is_rgb: bool, depth: int) -> tuple[int, ...] | str:
    """The planes and sampling of a format that the kernel reads, or else the format to turn it into first."""
    layout = av.VideoFormat(name, 16, 16)
    components = [component for component in layout.components if not component.is_alpha]
    shift_x, shift_y = ((16 // side).bit_length() - 1 for side in (layout.chroma_width(16), layout.chroma_height(16)))
    is_planar = name.startswith(("gbr",) if is_rgb else ("yuv", "gray")) and "f" not in name and "msb" not in name
    if is_planar and not layout.is_big_endian and components[0].bits == depth:
        return len(components), shift_x, shift_y, 1, depth, 0
    family = "gbrp" if is_rgb else {(1, 1): "yuv420p", (1, 0): "yuv422p"}.get((shift_x, shift_y), "yuv444p")
    return family if depth == 8 else f"{family}{depth}le"
