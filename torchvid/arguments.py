"""Checks on the numbers that users pass as arguments."""

import math
import operator
from typing import Any


def whole(name: str, value: Any) -> int:
    """``value`` as an int. Floats and bools are refused, as they would hide a mistake."""
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} must be an integer, got {value!r}")


def non_negative_whole(name: str, value: Any) -> int:
    """``value`` as an int of at least 0."""
    if (number := whole(name, value)) < 0:
        raise ValueError(f"{name} must not be negative; got {value}")
    return number


def positive_whole(name: str, value: Any) -> int:
    """``value`` as an int of at least 1."""
    number = whole(name, value)
    if number < 1:
        raise ValueError(f"{name} must be at least 1, got {number}")
    return number


def real(name: str, value: Any) -> float:
    """``value`` as a float that is not NaN. NumPy scalars and tensors of one element are accepted."""
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, got {value!r}")
    number = float(value)
    if math.isnan(number):
        raise ValueError(f"{name} must be a number, got NaN")
    return number


def positive_real(name: str, value: Any) -> float:
    """``value`` as a finite float above 0."""
    number = real(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be finite and greater than 0, got {number}")
    return number
