"""Finds the device that a caller means, and keeps this process's one ``Device`` for each."""

import os
import threading

import torch

from torchvid.engine.cuda import CudaDevice, resolve_cuda_device
from torchvid.engine.devices import Device
from torchvid.engine.native import cpu


def resolve_device(device: str | int | torch.device | None) -> torch.device:
    """The device meant, with its index. This is when ``"cuda"`` is tied to the calling thread's current device."""
    resolved = torch.get_default_device() if device is None else torch.device(device)
    if resolved.type == "cpu":
        return torch.device("cpu")
    if resolved.type != "cuda":
        raise ValueError(f"torchvid decodes to 'cpu' or 'cuda', not to {device!r}")
    return resolve_cuda_device(resolved)


_devices: dict[torch.device, Device] = {}
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
os.register_at_fork(after_in_child=_devices.clear)  # a child cannot use its parent's GPUs


def get_device(device: torch.device) -> Device:
    """The one instance for a resolved device."""
    if device not in _devices:
        with _lock:
            _devices[device] = _devices.get(device) or (Device if device.type == "cpu" else CudaDevice)(device)
    return _devices[device]


def empty_cache() -> None:
    """Free the decoders that torchvid keeps between videos, and their memory, on the CPU and on every GPU.

    Decoders that are at work stay, and later requests make new ones. It also frees the host memory that is kept from
    the last two large outputs, which is under 512 MiB. The memory of batches on a GPU belongs to torch: see
    ``torch.cuda.empty_cache``.
    """
    cpu.free_idle_decoders()
    for device in list(_devices.values()):
        device.empty_cache()
