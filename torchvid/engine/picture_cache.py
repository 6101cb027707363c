"""The cache of decoded pictures, which csrc/plan/picture_cache.h explains."""

import logging

from torch.utils.data import get_worker_info

from torchvid.engine.native import cpu


class PictureCache:
    """Holds at most ``capacity`` bytes for as long as it lives. A pickled copy starts empty."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.handle = capacity, cpu.make_picture_cache(capacity)
        self._has_warned = False

    def __reduce__(self) -> tuple[type["PictureCache"], tuple[int]]:
        return PictureCache, (self.capacity,)

    @property
    def held_bytes(self) -> int:
        return cpu.cache_usage(self.handle)[0]

    def warn_of_sources_passed_over(self) -> None:
        """Log one warning if the cache has met a video that it cannot keep."""
        if not self._has_warned and cpu.cache_usage(self.handle)[1]:
            self._has_warned = True
            logging.getLogger("torchvid").warning(
                "cache_bytes keeps nothing of image sequences, of videos given as bytes or file objects, or of those "
                "at URLs whose server names no version, since a change in them would not show. They are decoded each "
                "time; save them as video files."
            )

    def check_process(self) -> None:
        """Raise in a DataLoader's worker."""
        if get_worker_info() is not None:
            raise RuntimeError(
                f"Each DataLoader worker would hold a cache of its own, of {self.capacity:,} bytes. With cache_bytes, "
                "use tv.Loader or num_workers=0: decoding has its own threads. To keep workers for your own code, end "
                "their pipe at .batch(n), and decode in the training process: "
                "DecodeClips(DataLoader(pipe, batch_size=None, num_workers=4), cache_bytes=...)."
            )
