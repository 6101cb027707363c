"""Decoded pictures that one request leaves for the next, so that it need not decode them again."""

from torchvid.engine.native import cpu
from torchvid.engine.video import FrameTable


class Album:
    """Holds pictures of one video that a CPU has decoded, within both limits.

    It serves one job at a time, through ``Request.album``.
    """

    def __init__(self, table: FrameTable, max_bytes: int, max_pictures: int) -> None:
        each = cpu.picture_bytes(table.handle)
        self.capacity = min(max_bytes // each, max_pictures, len(table))
        """In pictures."""
        self.handle = cpu.make_album(self.capacity * each)

    def clear(self) -> None:
        """Make room for other pictures. No job may be using it."""
        cpu.clear_album(self.handle)
