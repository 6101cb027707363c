"""``thumbnails``: the most representative frames of one video."""

from typing import Any

from torchvid.arguments import whole
from torchvid.batches.thumbnails import ThumbnailFinder
from torchvid.decoders.video_decoder import VideoDecoder
from torchvid.engine import Indices
from torchvid.frames import FrameBatch
from torchvid.sources import Source


def thumbnails(source: Source, every: int = 100, **options: Any) -> FrameBatch:
    """The frame of each group of ``every`` whose Y, U and V histograms are nearest to the group's mean.

    A last, shorter group counts, and the first of equals wins. ``options`` are ``VideoDecoder``'s, such as ``device``
    and ``transforms``.
    """
    if whole("every", every) < 2:
        raise ValueError(f"every must be at least 2, got {every}")
    decoder = VideoDecoder(source, **options)
    fetcher = decoder._fetcher

    def find() -> Indices:
        bounds = [*range(0, len(decoder), every), len(decoder)]
        return ThumbnailFinder(source, fetcher.video.table, bounds, fetcher.route, fetcher.stats).find()

    return decoder.get_frames_at(fetcher.video.with_true_table(find))
