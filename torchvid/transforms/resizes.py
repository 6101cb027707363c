"""Transforms that change the size of the whole picture."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from torchvid.arguments import positive_whole
from torchvid.errors import SamplingError
from torchvid.transforms.crops import CenterCrop
from torchvid.transforms.framing import Canvas, Effect, Transform
from torchvid.transforms.options import Interpolation, Size, colour, filter_name, height_and_width, lengths, sides


@dataclass(init=False, unsafe_hash=True)
class Resize(Transform):
    """Resize the whole picture.

    Args:
        size: ``(height, width)``, or one length for the shorter side, which keeps the displayed aspect. With None, the
            longer side becomes ``max_size``.
        interpolation: ``"bilinear"`` or ``"bicubic"``.
        max_size: Caps the longer side, if ``size`` is one length.
        antialias: Must be true, since torchvid always antialiases.
    """

    size: tuple[int, ...] | None
    interpolation: str
    max_size: int | None

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        self.size = None if size is None else sides(size)
        self.interpolation = filter_name(interpolation, antialias)
        self.max_size = None if max_size is None else positive_whole("max_size", max_size)
        if self.size is None and max_size is None:
            raise ValueError("Resize needs a size, a max_size or both")
        if self.size and max_size and (len(self.size) == 2 or max_size <= self.size[0]):
            raise ValueError(f"max_size={max_size} needs a size that is one smaller length, or None; got {size}")

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        height, width = canvas.height, canvas.displayed_width
        if self.size and len(self.size) == 2:
            size = self.size
        elif height < width:
            size = self._short_and_long(height, width)
        else:
            size = self._short_and_long(width, height)[::-1]
        canvas.resize(size, self.interpolation)

    def _short_and_long(self, short: float, long: float) -> tuple[int, int]:
        if self.size:
            short, long = self.size[0], int(self.size[0] * long / short)
        if self.max_size and (not self.size or long > self.max_size):
            short, long = self.max_size * short / long, self.max_size
        return max(int(short), 1), int(long)


@dataclass(init=False, unsafe_hash=True)
class RandomShortestSize(Transform):
    """Keep the displayed aspect, and bring the shorter side to a random length.

    Args:
        min_size: The lengths to draw from, evenly.
        max_size: Caps the longer side.
        interpolation: ``"bilinear"`` or ``"bicubic"``.
        antialias: Must be true, since torchvid always antialiases.
    """

    min_size: tuple[int, ...]
    max_size: int | None
    interpolation: str

    def __init__(
        self,
        min_size: Size,
        max_size: int | None = None,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.min_size = lengths("min_size", min_size)
        self.max_size = None if max_size is None else positive_whole("max_size", max_size)
        self.interpolation = filter_name(interpolation, antialias)

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        height, width = canvas.height, canvas.displayed_width
        scale = self.min_size[rng.integers(len(self.min_size))] / min(height, width)
        if self.max_size:
            scale = min(scale, self.max_size / max(height, width))
        canvas.resize((max(int(height * scale), 1), max(int(width * scale), 1)), self.interpolation)


@dataclass(init=False, unsafe_hash=True)
class ResizeToCover(Transform):
    """Keep the displayed aspect and fill ``size``: resize until both sides reach it, and crop the middle.

    Args:
        size: The output's ``(height, width)``, or one length for a square.
        interpolation: ``"bilinear"`` or ``"bicubic"``.
    """

    size: tuple[int, int]
    interpolation: str

    def __init__(self, size: Size, *, interpolation: Interpolation = "bilinear") -> None:
        self.size = height_and_width(size)
        self.interpolation = filter_name(interpolation)

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        canvas.resize(_scaled(canvas, self.size, max), self.interpolation)
        CenterCrop(self.size).apply(canvas, rng)


@dataclass(init=False, unsafe_hash=True)
class Letterbox(Transform):
    """Keep the displayed aspect and the whole picture: resize it to fit in ``size``, and paint a border around it.

    No crop or resize may follow.

    Args:
        size: The output's ``(height, width)``, or one length for a square.
        fill: The border's grey or (R, G, B), from 0 to 255 whatever the dtype. It is normalised as the picture is.
        interpolation: ``"bilinear"`` or ``"bicubic"``.
    """

    effect = Effect.PADS

    size: tuple[int, int]
    fill: tuple[int, int, int]
    interpolation: str

    def __init__(self, size: Size, fill: int | Iterable[int] = 0, *, interpolation: Interpolation = "bilinear") -> None:
        self.size = height_and_width(size)
        self.fill = colour("fill", fill)
        self.interpolation = filter_name(interpolation)

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        canvas.resize(_scaled(canvas, self.size, min), self.interpolation)
        canvas.pad(self.size, self.fill)


def _scaled(canvas: Canvas, size: tuple[int, int], choose: Callable[[int, int], int]) -> tuple[int, int]:
    """The size with the displayed aspect that just covers ``size`` (with ``max``) or just fits in it (with ``min``)."""
    height, width = canvas.height, canvas.displayed_width
    rows, columns = round(height / width * size[1]), round(width / height * size[0])
    return choose(size[0], max(rows, 1)), choose(size[1], max(columns, 1))


@dataclass(init=False, unsafe_hash=True)
class FitPixels(Transform):
    """Resize to meet a budget of pixels, and keep the displayed aspect as nearly as ``multiple_of`` allows.

    A frame that is within the budget keeps its size, rounded.

    Args:
        max_pixels: The most pixels in a frame.
        min_pixels: A frame with fewer is enlarged, as far as ``max_pixels`` and ``total_pixels`` allow.
        total_pixels: The most pixels in all of a clip's frames together.
        multiple_of: Both sides are multiples of this.
        interpolation: ``"bilinear"`` or ``"bicubic"``.
    """

    max_pixels: int | None
    min_pixels: int
    total_pixels: int | None
    multiple_of: int
    interpolation: str

    def __init__(
        self,
        max_pixels: int | None = None,
        min_pixels: int = 1,
        total_pixels: int | None = None,
        multiple_of: int = 1,
        interpolation: Interpolation = "bilinear",
    ) -> None:
        self.max_pixels = None if max_pixels is None else positive_whole("max_pixels", max_pixels)
        self.min_pixels = positive_whole("min_pixels", min_pixels)
        self.total_pixels = None if total_pixels is None else positive_whole("total_pixels", total_pixels)
        self.multiple_of = positive_whole("multiple_of", multiple_of)
        self.interpolation = filter_name(interpolation)
        least = max(self.min_pixels, self.multiple_of**2)
        if self._budget(num_frames=1) < least:
            raise ValueError(
                f"min_pixels={min_pixels} and multiple_of={multiple_of} need max_pixels and total_pixels of "
                f"{least} or more, got {max_pixels} and {total_pixels}"
            )

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        budget, step = self._budget(canvas.num_frames), self.multiple_of
        if budget < step**2:
            raise SamplingError(
                f"total_pixels={self.total_pixels} cannot hold {canvas.num_frames} frames of even {step} x {step}; "
                "raise it or sample fewer frames"
            )
        rows, columns = self._grid(canvas.height, canvas.displayed_width, budget)
        canvas.resize((rows * step, columns * step), self.interpolation)

    def _budget(self, num_frames: int) -> float:
        return min(self.max_pixels or math.inf, (self.total_pixels or math.inf) / num_frames)

    def _grid(self, height: float, width: float, budget: float) -> tuple[int, int]:
        """The output's size in squares of ``multiple_of`` pixels."""
        step = self.multiple_of
        rows, columns = max(round(height / step), 1), max(round(width / step), 1)
        if rows * columns * step**2 < self.min_pixels:
            growth = math.sqrt(self.min_pixels / (height * width))
            rows, columns = math.ceil(height * growth / step), math.ceil(width * growth / step)
        if rows * columns * step**2 > budget:
            excess = math.sqrt(height * width / budget)
            # A side that would shrink to nothing keeps one square, which the other side pays for.
            squares = int(budget / step**2)
            rows, columns = (min(max(int(side / excess / step), 1), squares) for side in (height, width))
        return rows, columns
