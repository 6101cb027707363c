"""Video files to PyTorch training batches, on NVDEC or the CPU."""

from torchvid import samplers, transforms
from torchvid.clip import Clip
from torchvid.frames import Frame, FrameBatch

__all__ = [
    "Clip",
    "Frame",
    "FrameBatch",
    "samplers",
    "transforms",
]
