"""Serves a reader who slides along a video, in slices that follow or overlap each other."""

import math
from contextlib import suppress
from typing import NamedTuple

import torch

from torchvid.decoders.fetcher import Fetcher
from torchvid.engine import Indices, Onward
from torchvid.engine.native import cpu
from torchvid.errors import VideoError

# Beyond this many new frames, several engines that start at keyframes finish sooner than one decoder that carries on.
_MAX_NEW_FRAMES = cpu.max_carried_frames()
_MAX_KEPT_BYTES = 1 << 30


class _Kept(NamedTuple):
    """A private copy of recent frames. The reader may have changed the tensor that it was given."""

    frames: range
    data: torch.Tensor


class Slices:
    """From the second slice in a row, decodes only the frames that are new. Any other request is simply fetched."""

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher
        self._latest: range | None = None
        self._onward: Onward | None = None
        self._kept: _Kept | None = None

    def fetch(self, indices: Indices, out: torch.Tensor | None) -> torch.Tensor:
        """As ``Fetcher.fetch``."""
        latest, onward, kept = self._latest, self._onward, self._kept
        self._latest = self._onward = self._kept = None  # If this call fails, the next starts afresh.
        frames, data = _as_range(indices, latest.step if latest else 1), None
        if latest and frames and 0 < frames.start - latest.start <= min(len(latest), _MAX_NEW_FRAMES) * latest.step:
            with suppress(VideoError):  # The damage may be in a frame that only a later slice would have wanted.
                data = self._slide(frames, self._to_keep(frames, latest, kept), onward, kept, out)
        if data is None:
            data = self._fetcher.fetch(indices, out)
        self._latest = frames
        return data

    def _to_keep(self, frames: range, latest: range, kept: _Kept | None) -> range | None:
        """The frames to keep a copy of: these, and any between them that later slices of the same stride will want.

        None if the slices do not overlap, or the copy would be too large.
        """
        behind = kept.frames if kept else latest
        step = math.gcd(frames.step, frames.start - latest.start, behind.step)
        wanted = range(frames.start, max(frames[-1], behind[-1]) + 1, step)
        fits = len(wanted) * self._fetcher.frame_bytes <= _MAX_KEPT_BYTES
        return wanted if fits and frames.start <= behind[-1] else None

    def _slide(
        self, frames: range, to_keep: range | None, onward: Onward | None, kept: _Kept | None, out: torch.Tensor | None
    ) -> torch.Tensor:
        fetcher, device = self._fetcher, self._fetcher.route.device
        out = fetcher.output_for((len(frames),), out)
        data = device.allocate((len(to_keep), *fetcher.frame_shape), out.dtype) if to_keep else out
        known = data[:0]
        if to_keep and kept and to_keep.step == kept.frames.step:
            known = kept.data[kept.frames.index(to_keep.start) :]
        if new := (to_keep or frames)[len(known) :]:
            if onward is None or new.start < onward.passed:
                onward = Onward(fetcher.video.table, new.start)
            fetcher.fill_onward(new, data[len(known) :], onward)
        if to_keep:
            with device.aside():
                data[: len(known)] = known
                out.copy_(data[:: frames.step // to_keep.step][: len(frames)])
            self._kept = _Kept(to_keep, data)
        self._onward = onward
        fetcher.stats.add("frames", len(frames))
        return out


def _as_range(indices: Indices, usual_step: int) -> range | None:
    """Evenly spaced, ascending indices, however they were asked for. A lone index has the usual step."""
    if indices.ndim != 1 or not indices.size:
        return None
    listed = indices.tolist()
    step = listed[1] - listed[0] if len(listed) > 1 else usual_step
    if step <= 0:
        return None
    frames = range(listed[0], listed[0] + len(listed) * step, step)
    return frames if listed == list(frames) else None
