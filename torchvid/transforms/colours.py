"""Transforms that change colours or sharpness, and leave everything in its place."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from torchvid.arguments import real
from torchvid.transforms import operations as op
from torchvid.transforms.framing import PixelTransform
from torchvid.transforms.operations import Step
from torchvid.transforms.options import Interval, interval, lengths, probability, spread, uniform

Jitter = float | Sequence[float] | None


@dataclass(init=False, unsafe_hash=True)
class ColorJitter(PixelTransform):
    """Change brightness, contrast, saturation and hue, in a random order and each by an amount drawn evenly.

    Each argument is ``(min, max)``, or one number for so much to either side of no change. None leaves it as it is.

    Args:
        brightness: A factor, where 0 is black.
        contrast: A factor, where 0 is the frame's mean grey.
        saturation: A factor, where 0 is grey.
        hue: A share of the colour wheel, from -0.5 to 0.5.
    """

    brightness: Interval | None
    contrast: Interval | None
    saturation: Interval | None
    hue: Interval | None

    def __init__(
        self, brightness: Jitter = None, contrast: Jitter = None, saturation: Jitter = None, hue: Jitter = None
    ) -> None:
        self.brightness = _jitter("brightness", brightness, 1, 0)
        self.contrast = _jitter("contrast", contrast, 1, 0)
        self.saturation = _jitter("saturation", saturation, 1, 0)
        self.hue = _jitter("hue", hue, 0, -0.5, 0.5)
        codes = op.BRIGHTNESS, op.CONTRAST, op.SATURATION, op.HUE
        changes = zip(codes, (self.brightness, self.contrast, self.saturation, self.hue), strict=True)
        self._orders = list(itertools.permutations((code, bounds) for code, bounds in changes if bounds))

    @property
    def max_steps(self) -> int:
        return len(self._orders[0])

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        order = self._orders[int(rng.random() * len(self._orders))]
        return [(code, uniform(bounds, rng)) for code, bounds in order]


def _jitter(name: str, value: Jitter, unchanged: float, *limits: float) -> Interval | None:
    bounds = None if value is None else spread(name, value, unchanged, *limits)
    return None if bounds == (unchanged, unchanged) else bounds


@dataclass(init=False, unsafe_hash=True)
class RandomGrayscale(PixelTransform):
    """Make the clip grey. It keeps three channels.

    Args:
        p: The probability of doing so.
    """

    p: float

    def __init__(self, p: float = 0.1) -> None:
        self.p = probability(p)

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        return [(op.GRAYSCALE,)] if rng.random() < self.p else ()


@dataclass(init=False, unsafe_hash=True)
class RandomSolarize(PixelTransform):
    """Invert the values from ``threshold`` up.

    Args:
        threshold: Whatever the dtype, a number of up to 1 is a share of white, as torchvision takes it for floats, and
            a larger one is a level of up to 255.
        p: The probability of doing so.
    """

    threshold: float
    p: float

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        self.threshold, self.p = real("threshold", threshold), probability(p)
        if not 0 <= self.threshold <= 255:
            raise ValueError(f"threshold must be a share of white up to 1, or a level up to 255; got {threshold}")

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        level = self.threshold * 255 if self.threshold <= 1 else self.threshold
        return [(op.SOLARIZE, level)] if rng.random() < self.p else ()


@dataclass(init=False, unsafe_hash=True)
class GaussianBlur(PixelTransform):
    """Blur each frame with a Gaussian kernel.

    Args:
        kernel_size: One odd length of up to 127 pixels, or ``(width, height)``.
        sigma: The standard deviation in pixels, or the ``(min, max)`` from which it is drawn evenly.
    """

    kernel_size: tuple[int, int]
    sigma: Interval

    def __init__(self, kernel_size: int | Iterable[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        sides = lengths("kernel_size", kernel_size)
        if len(sides) > 2 or any(side % 2 == 0 or side > op.MAX_KERNEL_SIZE for side in sides):
            raise ValueError(
                f"kernel_size must be one odd length of up to {op.MAX_KERNEL_SIZE}, or two; got {kernel_size}"
            )
        self.kernel_size = sides[0], sides[-1]
        sigmas = list(sigma) if isinstance(sigma, Sequence) else [sigma]
        self.sigma = interval("sigma", sigmas * 2 if len(sigmas) == 1 else sigma)
        if self.sigma[0] == 0:
            raise ValueError(f"sigma must be greater than 0, got {sigma}; to blur only some clips, use RandomApply")

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        sigma = uniform(self.sigma, rng)
        return [(op.BLUR, *self.kernel_size, sigma, sigma)]
