"""The arguments that several transforms share, in the forms in which torchvision takes them."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum

import numpy as np

from torchvid.arguments import positive_whole, real, whole

Size = int | Iterable[int]
Interpolation = str | int | Enum
"""A name, a member of torchvision's ``InterpolationMode``, or Pillow's constant."""
Interval = tuple[float, float]

_PILLOW_FILTERS: dict[object, str] = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def lengths(name: str, size: Size) -> tuple[int, ...]:
    """One length or several, as a tuple."""
    values = tuple(size) if isinstance(size, Iterable) and not isinstance(size, str) else (size,)
    if not values:
        raise ValueError(f"{name} must hold at least one length, got {size!r}")
    return tuple(positive_whole(name, value) for value in values)


def sides(size: Size) -> tuple[int, ...]:
    """One length, or a height and a width."""
    values = lengths("size", size)
    if len(values) > 2:
        raise ValueError(f"size must be one length or (height, width), got {values}")
    return values


def height_and_width(size: Size) -> tuple[int, int]:
    """A height and a width, where one length stands for a square."""
    values = sides(size)
    return values[0], values[-1]


def colour(name: str, value: int | Iterable[int]) -> tuple[int, int, int]:
    """Red, green and blue, where one level stands for a grey."""
    problem = f"{name} must be one whole number from 0 to 255, or three for red, green and blue, whatever the dtype"
    try:
        levels = [whole(name, level) for level in (value if isinstance(value, Iterable) else [value])]
    except TypeError:
        raise TypeError(f"{problem}; got {value!r}") from None
    if len(levels) not in (1, 3) or not all(0 <= level <= 255 for level in levels):
        raise ValueError(f"{problem}; got {value!r}")
    red, green, blue = levels * (3 // len(levels))
    return red, green, blue


def filter_name(interpolation: Interpolation, antialias: bool | None = True) -> str:
    """``"bilinear"`` or ``"bicubic"``, the two filters that the kernel has."""
    if not antialias:
        raise ValueError(f"torchvid always antialiases, so antialias={antialias} is not supported; leave it True")
    return interpolation_name(interpolation, ("bilinear", "bicubic"))


def interpolation_name(interpolation: Interpolation, choices: Sequence[str]) -> str:
    """The one of ``choices`` that ``interpolation`` stands for."""
    key = interpolation.value if isinstance(interpolation, Enum) else interpolation
    if (name := _PILLOW_FILTERS.get(key, key)) not in choices:
        raise ValueError(f"interpolation must be {' or '.join(map(repr, choices))}, got {interpolation!r}")
    return str(name)


def probability(p: float) -> float:
    """``p``, if it is one."""
    if not 0 <= (number := real("p", p)) <= 1:
        raise ValueError(f"p must be between 0 and 1, got {p}")
    return number


def pair(name: str, values: object, meaning: str) -> tuple[float, float]:
    """Two finite numbers. ``meaning`` names them, as in ``"(x, y)"``."""
    if not isinstance(values, Sequence) or len(values) != 2:
        raise TypeError(f"{name} must be a pair {meaning}, got {values!r}")
    first, second = real(name, values[0]), real(name, values[1])
    if math.isinf(first) or math.isinf(second):
        raise ValueError(f"{name} must be finite, got {values}")
    return first, second


def interval(name: str, bounds: object, least: float = 0, most: float = math.inf) -> Interval:
    """A minimum and a maximum, both from ``least`` to ``most``."""
    low, high = pair(name, bounds, "(min, max)")
    if not least <= low <= high <= most:
        terms = [f"{least:g}"] * math.isfinite(least) + ["min", "max"] + [f"{most:g}"] * math.isfinite(most)
        raise ValueError(f"{name} must be (min, max) with {' <= '.join(terms)}, got {bounds}")
    return low, high


def spread(name: str, value: object, centre: float = 0, least: float = -math.inf, most: float = math.inf) -> Interval:
    """An interval, where one number stands for so much to either side of ``centre``, down to ``least``."""
    if not isinstance(value, Sequence):
        if not 0 <= (reach := real(name, value)) <= most - centre:
            limit = f"from 0 to {most - centre:g}" if math.isfinite(most) else "0 or more"
            raise ValueError(f"{name} must be {limit}, or a pair (min, max); got {value}")
        value = max(centre - reach, least), centre + reach
    return interval(name, value, least, most)


def uniform(bounds: Interval, rng: np.random.Generator) -> float:
    """A number drawn evenly from ``bounds``. ``Generator.uniform`` takes several times as long."""
    return bounds[0] + (bounds[1] - bounds[0]) * rng.random()
