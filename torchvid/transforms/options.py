"""The arguments that several transforms share, in the forms in which torchvision takes them."""

from collections.abc import Iterable
from enum import Enum

from torchvid.arguments import positive_whole, whole

Size = int | Iterable[int]
Interpolation = str | int | Enum
"""A name, a member of torchvision's ``InterpolationMode``, or Pillow's constant."""

_FILTERS = {"bilinear": "bilinear", "bicubic": "bicubic", 2: "bilinear", 3: "bicubic"}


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
        levels = [whole(name, level) for level in (value if isinstance(value, Iterable) else [value] * 3)]
    except TypeError:
        raise TypeError(f"{problem}; got {value!r}") from None
    if len(levels) != 3 or not all(0 <= level <= 255 for level in levels):
        raise ValueError(f"{problem}; got {value!r}")
    return levels[0], levels[1], levels[2]


def filter_name(interpolation: Interpolation, antialias: bool | None = True) -> str:
    """``"bilinear"`` or ``"bicubic"``, the two filters that the kernel has."""
    if not antialias:
        raise ValueError(f"torchvid always antialiases, so antialias={antialias} is not supported; leave it True")
    key = interpolation.value if isinstance(interpolation, Enum) else interpolation
    if key not in _FILTERS:
        raise ValueError(f"interpolation must be 'bilinear' or 'bicubic', got {interpolation!r}")
    return _FILTERS[key]
