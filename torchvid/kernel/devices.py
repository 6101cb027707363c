"""Where batches live. Everything that differs between the CPU and CUDA is behind this interface."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch
from torch.utils.data import get_worker_info

from torchvid import native
from torchvid.kernel.spares import Spares


class Device:
    """The CPU, and the base of other devices."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def converter(self) -> "native.cpu.Converter":
        """What takes the CPU engine's pictures to this device's kernel."""
        return native.cpu.make_converter(int(os.environ.get("TORCHVID_VECTOR_BITS", 512)))

    def allocate(self, shape: Sequence[int], dtype: torch.dtype, spares: Spares | None = None) -> torch.Tensor:
        """Memory that an engine may write at once. With ``spares``, it comes from there and goes back there."""
        size = math.prod(shape) * dtype.itemsize
        if not size:
            return torch.empty(shape, dtype=dtype)
        if get_worker_info() is not None:  # as default_collate does, or the batch is copied to be sent
            return torch.empty(0, dtype=dtype).set_(torch.UntypedStorage._new_shared(size)).view(shape)
        # NumPy asks for huge pages, whose first touch costs a fraction of that of as many small ones.
        memory = np.empty(size, np.uint8) if spares is None else spares.lend(size)
        return torch.from_numpy(memory).view(dtype).view(shape)

    def aside(self) -> AbstractContextManager[None]:
        """A block whose torch work does not queue behind the trainer's, and is complete when it ends."""
        return nullcontext()

    def claim(self) -> None:
        """Return once the work that the calling thread has queued can no longer touch a tensor of the caller's."""

    def hand_over(self, tensors: Iterable[torch.Tensor]) -> None:
        """Keep the tensors' memory from being reused while the calling thread's work may still read it."""


def resolve_device(device: str | int | torch.device | None) -> torch.device:
    """The device meant, with its index. This is when ``"cuda"`` is tied to the calling thread's current device."""
    resolved = torch.get_default_device() if device is None else torch.device(device)
    if resolved.type == "cpu":
        return torch.device("cpu")
    if resolved.type != "cuda":
        raise ValueError(f"torchvid decodes to 'cpu' or 'cuda', not to {device!r}")
    from torchvid.kernel.cuda import resolve_cuda_device

    return resolve_cuda_device(resolved)


@cache
def get_device(device: torch.device) -> Device:
    """The one instance for a resolved device."""
    if device.type == "cpu":
        return Device(device)
    from torchvid.kernel.cuda import CudaDevice

    return CudaDevice(device)
