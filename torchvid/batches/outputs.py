"""Checks on the tensors that frames are written to."""

import math
from collections.abc import Sequence

import torch

from torchvid import limits
from torchvid.errors import VideoLimitError


def check_output_size(name: str, shape: Sequence[int], dtype: torch.dtype) -> None:
    """Refuse an absurd output before it is allocated."""
    if (size := math.prod(shape) * dtype.itemsize) > limits.MAX_OUTPUT_BYTES:
        raise VideoLimitError(
            name,
            f"an output of shape {tuple(shape)} takes {size >> 30} GiB, over the limit of "
            f"{limits.MAX_OUTPUT_BYTES >> 30} GiB; ask for fewer frames, or resize them",
        )


def check_out(out: object, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """``out``, if the kernel may write it. Its shape is checked once that is known."""
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out must be a tensor, got {type(out).__name__}")
    if out.dtype != dtype or out.device != device:
        raise ValueError(f"out must be {dtype} on {device}, but is {out.dtype} on {out.device}")
    if out.requires_grad:
        raise ValueError("out must not require a gradient")
    reach = 0
    for stride, size in sorted(zip(out.stride(), out.shape, strict=True)):
        if size > 1 and stride <= reach and out.numel():
            raise ValueError("elements of out share memory, as after expand(); pass a tensor whose elements do not")
        reach += stride * (size - 1)
    torch.autograd.graph.increment_version(out)  # so that autograd notices if it had saved the old values
    return out


def check_out_shape(out: torch.Tensor, shape: Sequence[int]) -> None:
    if tuple(out.shape) != tuple(shape):
        raise ValueError(f"out must have shape {tuple(shape)}, but has {tuple(out.shape)}")
