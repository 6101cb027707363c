"""Where a request's frames go in a tensor."""

import math
from collections.abc import Sequence

import torch

from torchvid import limits
from torchvid.batches.clip import Request
from torchvid.errors import VideoLimitError
from torchvid.kernel import Look, Placement
from torchvid.planner import Wanted


def shape_of(request: Request, layout: str) -> tuple[int, ...]:
    """The shape of one row's pixels."""
    clips, frames = request.indices.shape
    height, width = request.framings[0][0].size
    sides = {"T": frames, "C": 3, "H": height, "W": width}
    shape = tuple(sides[axis] for axis in layout)
    return (clips * len(request.framings[0]), *shape) if request.has_views else shape


def wanted_in(request: Request, layout: str, look: Look, address: int, strides: Sequence[int]) -> Wanted:
    """The writes that fill memory of shape ``shape_of(request, layout)``. ``strides`` are in elements."""
    stride = dict(zip(layout, strides[-4:], strict=True))
    frame_strides = stride["C"], stride["H"], stride["W"]
    placements = [Placement(framing, frame_strides, look) for crops in request.framings for framing in crops]
    count, step = request.indices.shape[1], stride["T"] * look.dtype.itemsize or 1
    frames, views, addresses = list[int](), list[int](), list[int]()
    for view, indices in enumerate(clip for clip in request.indices.tolist() for _ in request.framings[0]):
        start = address + view * strides[0] * look.dtype.itemsize
        frames += indices
        views += [view] * count
        addresses += range(start, start + count * step, step)
    return Wanted(frames, views, addresses, placements)


def merge(requests: Sequence[Wanted]) -> Wanted:
    """Several requests to one video as one, so that pictures which they share are decoded once."""
    if len(requests) == 1:
        return requests[0]
    frames, views, addresses, placements = list[int](), list[int](), list[int](), list[Placement]()
    for wanted in requests:
        frames += wanted.frames
        views += [view + len(placements) for view in wanted.views]
        addresses += wanted.addresses
        placements += wanted.placements
    return Wanted(frames, views, addresses, placements)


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
