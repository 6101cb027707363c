"""Transforms that turn, shear, scale or shift the picture within its frame."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchvid.transforms import operations as op
from torchvid.transforms.framing import PixelTransform
from torchvid.transforms.operations import Step
from torchvid.transforms.options import (
    Interpolation,
    Interval,
    colour,
    interpolation_name,
    interval,
    pair,
    spread,
    uniform,
)

Point = tuple[float, float]
"""Pixels to the right of the frame's top left corner, and below it."""
Fill = int | Iterable[int] | None


class Brush(NamedTuple):
    """How a warp reads between pixels, and the levels that it paints where there are none."""

    sampling: int
    red: int
    green: int
    blue: int


def warp_options(interpolation: Interpolation, fill: Fill) -> tuple[str, tuple[int, int, int] | None, Brush]:
    """The two arguments in their plain forms, and the brush that does what torchvision does with them."""
    name = interpolation_name(interpolation, ("nearest", "bilinear", "bicubic"))
    levels = None if fill is None else colour("fill", fill)
    # torchvision fades the edge of the picture twice if it is given a fill, and leaves bicubic warps to Pillow.
    bilinear = op.BILINEAR if levels else op.BILINEAR_UNFILLED
    sampling = {"nearest": op.NEAREST, "bilinear": bilinear, "bicubic": op.PILLOW_BICUBIC}[name]
    return name, levels, Brush(sampling, *(levels or (0, 0, 0)))


def warp(
    brush: Brush,
    centre: Point = (0, 0),
    *,
    clockwise: float = 0,
    slopes: tuple[float, float] = (0, 0),
    scale: float = 1,
    shift: Point = (0, 0),
) -> Step:
    """Shear along x and then y, turn by ``clockwise`` degrees and scale, all about ``centre``, and then shift.

    The step's matrix leads from the output back to the input, so it undoes these in the opposite order.
    """
    angle = math.radians(clockwise)
    cos, sin = math.cos(angle) / scale, math.sin(angle) / scale
    d, e = slopes[1] * cos - sin, slopes[1] * sin + cos
    a, b = cos + slopes[0] * d, sin + slopes[0] * e
    x, y = centre[0] + shift[0], centre[1] + shift[1]
    return op.WARP, a, b, centre[0] - a * x - b * y, d, e, centre[1] - d * x - e * y, *brush


@dataclass(init=False, unsafe_hash=True)
class RandomRotation(PixelTransform):
    """Turn the picture anticlockwise within its frame, by an angle drawn evenly.

    Args:
        degrees: The angle's ``(min, max)``, or one number for so many degrees either way.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``.
        expand: Must be false, since the frame keeps its size.
        center: The fixed point, as ``(x, y)`` in the output frame. By default, its middle.
        fill: The colour of what the picture no longer covers: a grey or an (R, G, B), from 0 to 255 whatever the dtype.
    """

    degrees: Interval
    interpolation: str
    center: Point | None
    fill: tuple[int, int, int] | None

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Interpolation = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        if expand:
            raise ValueError(
                "RandomRotation keeps the frame's size, so expand=True is not supported; to keep the corners in view, "
                "use RandomAffine with a scale below 1"
            )
        self.degrees = spread("degrees", degrees)
        self.center = None if center is None else pair("center", center, "(x, y)")
        self.interpolation, self.fill, self._brush = warp_options(interpolation, fill)

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        return [warp(self._brush, self.center or (width / 2, height / 2), clockwise=-uniform(self.degrees, rng))]


@dataclass(init=False, unsafe_hash=True)
class RandomAffine(PixelTransform):
    """Shear, turn clockwise, scale and shift the picture, each by an amount drawn evenly.

    Args:
        degrees: The angle's ``(min, max)``, or one number for so many degrees either way.
        translate: The largest shift either way, as shares ``(x, y)`` of the frame.
        scale: The factor's ``(min, max)``.
        shear: Angles along x, given as ``degrees`` is, or ``(min x, max x, min y, max y)``.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``.
        fill: The colour of what the picture no longer covers: a grey or an (R, G, B), from 0 to 255 whatever the dtype.
        center: The fixed point, as ``(x, y)`` in the output frame. By default, its middle.
    """

    degrees: Interval
    translate: tuple[float, float] | None
    scale: Interval | None
    shear: tuple[float, ...] | None
    interpolation: str
    fill: tuple[int, int, int] | None
    center: Point | None

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Interpolation = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        self.degrees = spread("degrees", degrees)
        self.translate = None if translate is None else pair("translate", translate, "(x, y)")
        if self.translate and not all(0 <= share <= 1 for share in self.translate):
            raise ValueError(f"translate must be shares of the frame, from 0 to 1; got {translate}")
        self.scale = None if scale is None else interval("scale", scale)
        if self.scale and self.scale[0] == 0:
            raise ValueError(f"scale must be greater than 0, got {scale}")
        self._shears = _shears(0 if shear is None else shear)
        self.shear = None if shear is None else (*self._shears[0], *self._shears[1])
        self.center = None if center is None else pair("center", center, "(x, y)")
        self.interpolation, self.fill, self._brush = warp_options(interpolation, fill)

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        across, down = self.translate or (0, 0)
        shift = round(uniform((-across, across), rng) * width), round(uniform((-down, down), rng) * height)
        along_x, along_y = (math.tan(math.radians(uniform(bounds, rng))) for bounds in self._shears)
        angle, scale = uniform(self.degrees, rng), uniform(self.scale or (1, 1), rng)
        centre = self.center or (width / 2, height / 2)
        return [warp(self._brush, centre, clockwise=angle, slopes=(along_x, along_y), scale=scale, shift=shift)]


def _shears(shear: float | Sequence[float]) -> tuple[Interval, Interval]:
    if isinstance(shear, Sequence) and len(shear) == 4:
        return spread("shear", shear[:2]), spread("shear", shear[2:])
    return spread("shear", shear), (0, 0)
