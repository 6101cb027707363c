"""What this process holds."""

import ctypes
import os
from pathlib import Path

import torch

_MEGABYTE = 1e6


def gpu_megabytes_outside_torch(device: str) -> float:
    """Memory in use on an otherwise idle GPU, apart from torch's allocator, where the batches are."""
    if device == "cpu":
        return 0.0
    free, capacity = torch.cuda.mem_get_info()
    return (capacity - free - torch.cuda.memory_reserved()) / _MEGABYTE


class _MallocTotals(ctypes.Structure):
    """glibc's ``struct mallinfo2``."""

    _fields_ = (("fields", ctypes.c_size_t * 10),)


def heap_megabytes() -> dict[str, float]:
    """What malloc has handed out, which a leak makes grow, and what it keeps for later. Nothing before glibc 2.33."""
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        return {}
    mallinfo.restype = _MallocTotals
    _, _, _, _, mapped, _, _, used, free, _ = mallinfo().fields
    return {"heap_used_megabytes": (used + mapped) / _MEGABYTE, "heap_free_megabytes": free / _MEGABYTE}


def usage(device: str) -> dict[str, float]:
    """Everything that a leak would make grow."""
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "host_megabytes": resident_pages * os.sysconf("SC_PAGE_SIZE") / _MEGABYTE,
        **heap_megabytes(),
        "gpu_megabytes": gpu_megabytes_outside_torch(device),
        "torch_gpu_megabytes": torch.cuda.memory_reserved() / _MEGABYTE,
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


def peak_megabytes() -> float:
    """The most host memory so far. Not getrusage's figure, which a process inherits from its parent."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / _MEGABYTE
