"""``lookup=``: frames of one channel, in which each pixel is a table's entry for the stored luma code."""

import functools
import reprlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
import torch

from torchvid.transforms import Framing, RandAugment, RandomAffine, RandomRotation, Transform
from torchvid.transforms.rand_augment import TimmRandAugment

_MOST_CODES = 1 << 16
_MOVING_PIXELS = (RandomRotation, RandomAffine, RandAugment, TimmRandAugment)


class Device(Protocol):
    """The part of ``engine.Device`` that a table needs. Clips hold tables, and must not depend on the engine."""

    device: torch.device

    def aside(self) -> AbstractContextManager[None]: ...


class Lookup:
    """A table that nothing can change. Equal tables are one object, so each is sent to a device only once."""

    def __init__(self, dtype: torch.dtype, content: bytes) -> None:
        self.dtype, self._content = dtype, content
        self._length = len(content) // dtype.itemsize
        self._copies: dict[Device, torch.Tensor] = {}

    @staticmethod
    def of(table: Any) -> "Lookup":
        """The present content of a 1-D tensor, array or list."""
        if isinstance(table, Lookup):
            return table
        try:
            # NumPy copies first, because torch refuses an array that runs backwards and warns of a read-only one.
            values = torch.as_tensor(table.copy() if isinstance(table, np.ndarray) else table, device="cpu").detach()
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(
                f"lookup must be a tensor, an array or a list of numbers, got {reprlib.repr(table)}"
            ) from None
        if values.ndim != 1 or not 0 < len(values) <= _MOST_CODES or values.is_complex():
            raise ValueError(
                f"lookup must be a 1-D table of real numbers, with an entry for each code and at most {_MOST_CODES}; "
                f"got {values.dtype} of shape {tuple(values.shape)}"
            )
        return _shared(values.dtype, values.contiguous().view(torch.uint8).numpy().tobytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared, (self.dtype, self._content)

    def __repr__(self) -> str:
        return f"<{self._length} values of {self.dtype}>"

    def applied(self, framing: Framing, device: Device) -> Framing:
        """``framing`` with this table in place of its pixel operations. The table lasts as long as this object."""
        if (copy := self._copies.get(device)) is None:
            with device.aside():
                copy = torch.frombuffer(bytearray(self._content), dtype=torch.uint8).to(device.device)
            copy = self._copies.setdefault(device, copy)  # Another thread's may already be in use.
        return framing._replace(program=(), lookup=(copy.data_ptr(), self._length, self.dtype.itemsize))


@functools.lru_cache(64)
def _shared(dtype: torch.dtype, content: bytes) -> Lookup:
    return Lookup(dtype, content)


def check_alignment(chain: Iterable[Transform]) -> None:
    """Refuse transforms that move pixels. They are skipped for a frame with a table, which would then be misaligned."""
    for part in (part for transform in chain for part in transform.parts()):
        if isinstance(part, _MOVING_PIXELS):
            raise ValueError(
                f"{type(part).__name__} moves pixels, and depth or masks read with lookup= cannot follow it. "
                "If they need not stay aligned with the colour frames, give it a later stage whose key leaves them out."
            )
