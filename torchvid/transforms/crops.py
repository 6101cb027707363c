"""Transforms that choose a part of the picture, or mirror it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchvid.transforms.framing import Canvas, Effect, Transform
from torchvid.transforms.options import Interpolation, Size, filter_name, height_and_width, interval, probability

_ATTEMPTS = 10


@dataclass(init=False, unsafe_hash=True)
class _Crop(Transform):
    size: tuple[int, int]

    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)


class CenterCrop(_Crop):
    """Keep the middle of the picture. One that is too small raises ``SamplingError``.

    Args:
        size: The output's ``(height, width)``, or one length for a square.
    """

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        rows, columns = canvas.margins(self.size)
        canvas.crop([(round(rows / 2), round(columns / 2))], self.size)


class ThreeCrop(_Crop):
    """Make three views: left, centre and right, or top, centre and bottom if more is left over there.

    Args:
        size: The output's ``(height, width)``, or one length for a square.
    """

    effect = Effect.SPLITS

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        rows, columns = canvas.margins(self.size)
        top, left = round(rows / 2), round(columns / 2)
        if rows > columns:
            canvas.crop([(0, left), (top, left), (rows, left)], self.size)
        else:
            canvas.crop([(top, 0), (top, left), (top, columns)], self.size)


class RandomCrop(_Crop):
    """Keep a part of the picture at a random place. A picture that is too small raises ``SamplingError``.

    Args:
        size: The output's ``(height, width)``, or one length for a square.
        padding: Must be left out, since torchvid does not pad a crop.
        pad_if_needed: Must be false.
        fill: Accepted as in torchvision, and does nothing.
        padding_mode: Accepted as in torchvision, and does nothing.
    """

    def __init__(
        self,
        size: Size,
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: object = 0,
        padding_mode: str = "constant",
    ) -> None:
        if padding or pad_if_needed:
            raise ValueError(
                f"RandomCrop cannot pad, got padding={padding} and pad_if_needed={pad_if_needed}; "
                "put a Resize before it, or pad the decoded batch"
            )
        super().__init__(size)

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        rows, columns = canvas.margins(self.size)
        canvas.crop([(int(rng.integers(rows + 1)), int(rng.integers(columns + 1)))], self.size)


@dataclass(init=False, unsafe_hash=True)
class RandomResizedCrop(Transform):
    """Crop at random, then resize. If ten draws do not fit, take the largest central crop that ``ratio`` allows.

    Args:
        size: The output's ``(height, width)``, or one length for a square.
        scale: The ``(min, max)`` of the crop's share of the area, which is drawn evenly.
        ratio: The ``(min, max)`` of its displayed width over its height, whose logarithm is drawn evenly.
        interpolation: ``"bilinear"`` or ``"bicubic"``.
        antialias: Must be true, since torchvid always antialiases.
    """

    size: tuple[int, int]
    scale: tuple[float, float]
    ratio: tuple[float, float]
    interpolation: str

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.size = height_and_width(size)
        self.scale = interval("scale", scale)
        self.ratio = interval("ratio", ratio)
        self.interpolation = filter_name(interpolation, antialias)
        if self.ratio[0] == 0:
            raise ValueError(f"ratio must be greater than 0, got {ratio}")

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        least, most = self.scale
        narrowest, widest = self.ratio[0] / canvas.pixel_aspect, self.ratio[1] / canvas.pixel_aspect
        for _ in range(_ATTEMPTS):
            area = canvas.height * canvas.width * (least + (most - least) * rng.random())
            ratio = narrowest * (widest / narrowest) ** rng.random()
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= canvas.height and 0 < width <= canvas.width:
                # Generator.integers takes several times as long, and this runs once for every training clip.
                corner = (
                    int(rng.random() * (canvas.height - height + 1)),
                    int(rng.random() * (canvas.width - width + 1)),
                )
                break
        else:
            height = max(min(canvas.height, round(canvas.width / narrowest)), 1)
            width = max(min(canvas.width, round(canvas.height * widest)), 1)
            corner = (canvas.height - height) // 2, (canvas.width - width) // 2
        canvas.crop([corner], (height, width))
        canvas.resize(self.size, self.interpolation)


@dataclass(frozen=True)
class RandomHorizontalFlip(Transform):
    """Mirror the whole clip from left to right.

    Args:
        p: The probability of doing so.
    """

    effect = Effect.FLIPS

    p: float = 0.5

    def __post_init__(self) -> None:
        probability(self.p)

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        if rng.random() < self.p:
            canvas.flip()
