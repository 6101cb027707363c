"""Python's side of the native engine: it says what is wanted, and csrc/ opens, plans, reads, decodes and converts."""

from torchvid.engine.album import Album
from torchvid.engine.cores import share_of_cores
from torchvid.engine.devices import Device
from torchvid.engine.failures import TableMismatch
from torchvid.engine.jobs import Bell, Job, Work, start_opening
from torchvid.engine.onward import Onward
from torchvid.engine.picture_cache import PictureCache
from torchvid.engine.registry import empty_cache, get_device, resolve_device
from torchvid.engine.requests import Layout, Look, Request, Slot, layout_of
from torchvid.engine.routes import Engine, Route, get_route
from torchvid.engine.spares import Spares
from torchvid.engine.stats import Stats
from torchvid.engine.video import FrameTable, Indices, Video

__all__ = [
    "Album",
    "Bell",
    "Device",
    "Engine",
    "FrameTable",
    "Indices",
    "Job",
    "Layout",
    "Look",
    "Onward",
    "PictureCache",
    "Request",
    "Route",
    "Slot",
    "Spares",
    "Stats",
    "TableMismatch",
    "Video",
    "Work",
    "empty_cache",
    "get_device",
    "get_route",
    "layout_of",
    "resolve_device",
    "share_of_cores",
    "start_opening",
]
