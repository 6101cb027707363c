"""``functools.cached_property`` without the lock that it has on Python 3.11.

All objects of a class share that lock. A DataLoader worker that is forked while a prefetch thread of another pipeline
holds it would wait for it for ever.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    """Computes the value at its first use. Two threads may both do so, so it must be a pure function of the object."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
