"""Loads the native libraries, and passes arrays to their ops."""

import importlib.util
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def load_library(name: str) -> bool:
    """Register the ops of ``_cpu`` or ``_cuda``. Returns False if this build has no such library."""
    spec = importlib.util.find_spec(f"torchvid.{name}")
    if spec is not None:
        torch.ops.load_library(spec.origin)
    return spec is not None


def as_tensor(data: bytes | NDArray[Any]) -> torch.Tensor:
    """A tensor over an array, or over a copy of bytes, since torch has no read-only tensors."""
    return torch.from_numpy(np.frombuffer(bytearray(data), np.uint8) if isinstance(data, bytes) else data)


if not load_library("_cpu"):
    raise ImportError("torchvid's native library has not been built; in the checkout, run: pip install -e .")

cpu_ops = torch.ops.torchvid
