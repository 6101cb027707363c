"""``thumbnails``: the most representative frames of one video."""

from typing import Any

import numpy as np
import torch

from torchvid.arguments import whole
from torchvid.batches.thumbnails import (
    HISTOGRAMS,
    MAX_WINDOW,
    ThumbnailFinder,
    allocate_histograms,
    choose_winners,
    windows_of,
)
from torchvid.decoders.fetcher import Fetcher
from torchvid.decoders.video_decoder import VideoDecoder
from torchvid.engine import Album, Indices, Onward
from torchvid.frames import FrameBatch
from torchvid.sources import Source

_MAX_ALBUM_BYTES = 320 << 20  # the default group of 100 pictures, at 1080p
# Each window ends with the cores waiting for each other, so it must be long enough for that not to matter.
_MIN_PICTURES_PER_CORE = 48
# With more keyframes, each winner is so near to one that decoding it again costs less than the copies.
_MAX_KEYFRAMES_PER_WINNER = 4


def thumbnails(source: Source, every: int = 100, **options: Any) -> FrameBatch:
    """The frame of each group of ``every`` whose Y, U and V histograms are nearest to the group's mean.

    A last, shorter group counts, and the first of equals wins. ``options`` are ``VideoDecoder``'s, such as ``device``
    and ``transforms``.
    """
    if whole("every", every) < 2:
        raise ValueError(f"every must be at least 2, got {every}")
    decoder = VideoDecoder(source, **options)
    fetcher = decoder._fetcher

    def attempt() -> FrameBatch:
        table, bounds = fetcher.video.table, [*range(0, len(decoder), every), len(decoder)]
        album = Album(table, _MAX_ALBUM_BYTES, MAX_WINDOW)
        if _gains_from(album, fetcher, bounds):
            return decoder._with_facts(*_decode_once(fetcher, bounds, album))
        return decoder.get_frames_at(ThumbnailFinder(source, table, bounds, fetcher.route, fetcher.stats).find())

    return fetcher.video.with_true_table(attempt)


def _gains_from(album: Album, fetcher: Fetcher, bounds: list[int]) -> bool:
    """Whether copying every picture costs less than decoding the winners again, from their keyframes."""
    table, route = fetcher.video.table, fetcher.route
    return (
        route.device.gpu is None
        and bounds[1] <= album.capacity
        and album.capacity >= min(_MIN_PICTURES_PER_CORE * route.cores, len(table))
        and len(table.timeline.keyframes) <= _MAX_KEYFRAMES_PER_WINNER * (len(bounds) - 1)
    )


def _decode_once(fetcher: Fetcher, bounds: list[int], album: Album) -> tuple[torch.Tensor, Indices]:
    """The winners' pixels and indices. The album holds one window's pictures until its winners are known."""
    out, winners = fetcher.output_for((len(bounds) - 1,), None), list[int]()
    onward, route = Onward(fetcher.video.table, 0), fetcher.route

    def search(window: list[int]) -> Indices:
        histograms, slot = allocate_histograms(window[0], window[-1], route.device)
        requests = [each._replace(album=album.handle) for each in onward.advance(window[-1], lambda *_: [slot])]
        route.submit(requests, [fetcher.video.source] * len(requests), HISTOGRAMS, histograms, fetcher.stats).finish()
        return choose_winners(histograms, window, route.device)

    for chosen in map(search, windows_of(bounds, album.capacity)):
        fetcher.recall(chosen, out[len(winners) : len(winners) + len(chosen)], album)
        winners.extend(chosen)
        album.clear()
    return out, np.array(winners)
