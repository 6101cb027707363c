"""``thumbnails``: the most representative frames of one video."""

from typing import Any

from torchvid.arguments import whole
from torchvid.batches.filling import with_true_table
from torchvid.batches.thumbnails import ThumbnailFinder
from torchvid.decoders.video_decoder import VideoDecoder
from torchvid.engine import Work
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
    finder = ThumbnailFinder(fetcher.video, fetcher.options.scheduler(), Work(fetcher.stats, hurry=True))
    winners = with_true_table(fetcher.video, lambda: finder.find([*range(0, len(decoder), every), len(decoder)]))
    return decoder.get_frames_at(winners)
