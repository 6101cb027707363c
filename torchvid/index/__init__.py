"""The frame table: which packet shows each frame, when, and where decoding can start."""

from torchvid.index.formats import Orientation, PictureFormat
from torchvid.index.table import FrameTable, Stream
from torchvid.index.video import TableMismatch, Video

__all__ = ["FrameTable", "Orientation", "PictureFormat", "Stream", "TableMismatch", "Video"]
