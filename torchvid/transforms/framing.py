"""How crops, resizes and flips add up to one box, one size and one flip, and pixel transforms to one program.

Transforms do not know which file they serve, so their errors hold a cause alone. Whoever folds them adds the name.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import repeat
from typing import ClassVar, NamedTuple

import numpy as np

from torchvid import limits
from torchvid.errors import SamplingError, VideoLimitError
from torchvid.transforms.operations import ERASE, ERASE_WITH_NOISE, WARP, Program, Step

Box = tuple[float, float, float, float]
"""Top, left, height and width, in stored pixels after rotation and before the flip."""


class Border(NamedTuple):
    """The part of an output frame that shows no picture."""

    margins: tuple[int, int, int, int]
    """Output pixels at the top, the left, the bottom and the right, before the flip."""
    fill: tuple[int, int, int]
    """Red, green and blue, from 0 to 255."""


class Framing(NamedTuple):
    """How to make an output frame from a picture: resample ``box`` to ``size``, then flip it."""

    box: Box
    """What the whole frame stands for. With a border, it reaches beyond the picture."""
    bounds: Box
    """What the resampling filter may read: the crop in force at the first resize, or the box if nothing resizes."""
    size: tuple[int, int]
    """The output's height and width."""
    flip: bool
    bicubic: bool
    border: Border | None = None
    program: Program = ()
    """The pixel operations that follow all of that."""
    lookup: tuple[int, int, int] | None = None
    """For a frame of one channel: the address, the length and the item size of a table of values for the luma codes."""


class Canvas:
    """The picture that a chain has made so far, as geometry and steps to run. All its views have one size.

    Along each axis a view starts ``corner / unit`` stored pixels in, and a pixel spans ``step / unit`` of them.
    These are integers, so a chain of any length is exact until ``framings`` divides.
    It takes the order of the calls on trust: ``check_order`` has seen the chain.
    """

    _border: Border | None = None
    _programs: Sequence[Program] = ()  # one for each view, from the first pixel transform on

    def __init__(self, height: int, width: int, pixel_aspect: float, num_frames: int) -> None:
        self.height, self.width = height, width
        self.pixel_aspect = pixel_aspect
        self.num_frames = num_frames
        self._corners = [(0, 0)]
        self._step = self._unit = (1, 1)
        self._bounds: list[Box] = []
        self._flip = self._bicubic = False

    @property
    def displayed_width(self) -> float:
        """The width in square pixels. Rounding keeps 1440 x 4/3 from falling just short of 1920."""
        return round(self.width * self.pixel_aspect, 6)

    def margins(self, size: tuple[int, int]) -> tuple[int, int]:
        """The rows and columns that a crop of ``size`` leaves over."""
        height, width = size
        if height > self.height or width > self.width:
            raise SamplingError(
                f"a crop of {height} x {width} (height x width) does not fit in a picture of "
                f"{self.height} x {self.width}; put Resize({max(size)}) before the crop"
            )
        return self.height - height, self.width - width

    def crop(self, corners: Sequence[tuple[int, int]], size: tuple[int, int]) -> None:
        """Keep ``size`` pixels from each (top, left) corner. Several corners make several views."""
        if len(corners) > 1:
            self._bounds = self._bounds * len(corners)  # Not in place: a copy of the canvas shares the list.
        step_y, step_x = self._step
        margin = self.width - size[1]
        self._corners = [
            (y + top * step_y, x + (margin - left if self._flip else left) * step_x)
            for y, x in self._corners
            for top, left in corners
        ]
        self.height, self.width = size

    def resize(self, size: tuple[int, int], interpolation: str) -> None:
        """Stretch the picture to ``size`` square pixels."""
        height, width = size
        self.pixel_aspect = 1.0
        if height == self.height and width == self.width:
            return
        self._bounds = self._bounds or self._boxes()
        self._bicubic |= interpolation == "bicubic"
        self._corners = [(y * height, x * width) for y, x in self._corners]
        self._step = self._step[0] * self.height, self._step[1] * self.width
        self._unit = self._unit[0] * height, self._unit[1] * width
        self.height, self.width = size

    def pad(self, size: tuple[int, int], fill: tuple[int, int, int]) -> None:
        """Put the picture in the middle of ``size`` pixels of ``fill``. No crop or resize may follow."""
        rows, columns = size[0] - self.height, size[1] - self.width
        top, left = round(rows / 2), round(columns / 2)
        self._bounds = self._bounds or self._boxes()
        self.crop([(-top, -left)], size)
        if self._flip:
            left = columns - left
        self._border = Border((top, left, rows - top, columns - left), fill)

    def flip(self) -> None:
        """Mirror the picture from left to right."""
        self._flip = not self._flip
        if self._programs:
            self._programs = [tuple(_mirrored(step, self.width) for step in steps) for steps in self._programs]

    def paint(self, draw: Callable[[int, int, np.random.Generator], Sequence[Step]], rng: np.random.Generator) -> None:
        """Add steps to each view's program, drawn anew for each. No crop or resize may follow."""
        programs = self._programs or [()] * len(self._corners)
        self._programs = [(*steps, *draw(self.height, self.width, rng)) for steps in programs]

    def framings(self) -> list[Framing]:
        """The result, for each view."""
        if (
            self.height * self.width > limits.MAX_PIXELS
            or self.height > limits.MAX_SIDE
            or self.width > limits.MAX_SIDE
        ):
            raise VideoLimitError(
                f"the transforms make frames of {self.height} x {self.width}, over the limit of "
                f"{limits.MAX_PIXELS:,} pixels, or {limits.MAX_SIDE:,} along a side; ask for a smaller size"
            )
        boxes = self._boxes()
        size, programs = (self.height, self.width), self._programs or repeat(())
        return [
            Framing(box, bounds, size, self._flip, self._bicubic, self._border, program)
            for box, bounds, program in zip(boxes, self._bounds or boxes, programs, strict=False)
        ]

    def _boxes(self) -> list[Box]:
        unit_y, unit_x = self._unit
        height, width = self.height * self._step[0] / unit_y, self.width * self._step[1] / unit_x
        return [(y / unit_y, x / unit_x, height, width) for y, x in self._corners]


def _mirrored(step: Step, frame_width: int) -> Step:
    """The step that does to a mirrored frame what ``step`` does to the frame, since the kernel flips first."""
    if step[0] == WARP:
        _, a, b, c, d, e, f, *rest = step
        return WARP, a, -b, frame_width * (1 - a) - c, -d, e, f + d * frame_width, *rest
    if step[0] in (ERASE, ERASE_WITH_NOISE):
        code, top, left, height, width, *rest = step
        return code, top, frame_width - left - width, height, width, *rest
    return step


class Effect(Enum):
    """What a transform does, as far as its place in a chain depends on it."""

    RESHAPES = auto()
    """It crops or resizes."""
    SPLITS = auto()
    """It crops, into several views."""
    PADS = auto()
    """It resizes, and adds a border."""
    FLIPS = auto()
    PAINTS = auto()
    """It changes the pixels of the finished frame, before they are normalised."""
    ERASES = auto()
    """It overwrites pixels after they are normalised."""


class Transform(ABC):
    """The base of all transforms. A transform records what it wants, and never sees a pixel."""

    effect: ClassVar[Effect] = Effect.RESHAPES

    @abstractmethod
    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        """Record on ``canvas`` what is wanted, drawing any randomness from ``rng``."""

    def parts(self) -> Sequence["Transform"]:
        """The transforms that this one may apply: itself, unless it holds others."""
        return (self,)


class PixelTransform(Transform):
    """A transform that changes the pixels of the finished frame and keeps its size."""

    effect = Effect.PAINTS

    @property
    def max_steps(self) -> int:
        """The most steps that ``draw`` gives."""
        return 1

    @abstractmethod
    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        """The steps for one view of a clip, which all its frames share."""

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        canvas.paint(self.draw, rng)
