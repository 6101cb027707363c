"""The kernel that turns a YUV picture into a frame of a batch. The per-pixel work is in csrc/."""

from torchvid.kernel.devices import Device, get_device, resolve_device
from torchvid.kernel.records import HISTOGRAMS, Look, Placement, pack_views
from torchvid.kernel.spares import Spares

__all__ = ["HISTOGRAMS", "Device", "Look", "Placement", "Spares", "get_device", "pack_views", "resolve_device"]
