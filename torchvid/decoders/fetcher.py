"""Fetches frames of one open video. A request for frames just after the last ones carries on from the same decoder."""

import math

import numpy as np
import torch

from torchvid.batches.lookups import Lookup
from torchvid.batches.options import DecodeOptions
from torchvid.batches.outputs import check_out, check_out_shape, check_output_size
from torchvid.engine import Album, Indices, Job, Onward, Request, Slot, Spares, Stats, Video, layout_of
from torchvid.engine.native import cpu
from torchvid.transforms import Framing


class Fetcher:
    """Serves the process that made it. Each bookmark takes one request at a time: finish or drop it before the next."""

    def __init__(
        self, video: Video, options: DecodeOptions, framing: Framing, lookup: Lookup | None, stats: Stats
    ) -> None:
        self.video, self.options, self.framing, self.lookup, self.stats = video, options, framing, lookup, stats
        self.route = options.route()
        self.dtype, channels = (options.look.dtype, 3) if lookup is None else (lookup.dtype, 1)
        self.frame_shape = (*framing.size, channels) if options.layout == "THWC" else (channels, *framing.size)
        self.frame_bytes = math.prod(self.frame_shape) * self.dtype.itemsize
        self.bookmark = cpu.make_bookmark()
        """Remembers the last frame that was fetched, and holds the decoder that can carry on from it."""

    def fetch(self, frames: Indices, out: torch.Tensor | None = None) -> torch.Tensor:
        """A tensor of shape ``frames.shape + frame_shape``."""
        out = self.output_for(frames.shape, out)
        request = Request(self.video.table.handle, [self._slot(frames.ravel(), out)], bookmark=self.bookmark)
        self.finish(self._submit([request], [out]), frames.size)
        return out

    def output_for(self, counts: tuple[int, ...], out: torch.Tensor | None) -> torch.Tensor:
        """The caller's tensor of shape ``counts + frame_shape``, or else a new one, ready to be written."""
        device, dtype = self.route.device, self.dtype
        shape = (*counts, *self.frame_shape)
        if out is None:
            check_output_size(self.video.name, shape, dtype)
            out = device.allocate_for_caller(shape, dtype)
        else:
            check_out_shape(check_out(out, dtype, self.options.device), shape)
            device.claim()
        return out

    def fill_onward(self, frames: range, out: torch.Tensor, onward: Onward) -> None:
        """Write frames that ``onward`` has not passed yet, and move it past them. ``stats`` does not count them."""
        slots = [self._slot(np.array(frames), out)]
        self._submit(onward.advance(frames[-1] + 1, lambda first, stop: slots), [out]).finish()

    def recall(self, frames: Indices, out: torch.Tensor, album: Album) -> None:
        """Write frames from the album's pictures. Any that it lacks are decoded."""
        request = Request(self.video.table.handle, [self._slot(frames, out)], album=album.handle)
        self.finish(self._submit([request], [out]), frames.size)

    def start_each(self, frames: range, spares: Spares, bookmark: "cpu.Bookmark") -> tuple[list[torch.Tensor], Job]:
        """Start decoding frames, each into a tensor of its own, and keep the decoder for the frames that follow.

        Each tensor must go through ``Device.hand_over`` before a caller gets it.
        """
        tensors = [self.route.device.allocate(self.frame_shape, self.dtype, spares) for _ in frames]
        slots = list(map(self._slot, np.arange(frames.start, frames.stop)[:, None], tensors))
        request = Request(self.video.table.handle, slots, bookmark=bookmark, reads_on=True)
        return tensors, self._submit([request], tensors, starts_when_awaited=False)

    def finish(self, job: Job, frames: int) -> None:
        """Wait for a job, and add its number of frames to ``stats``."""
        job.finish()
        self.stats.add("frames", frames)

    def _slot(self, frames: Indices, tensor: torch.Tensor) -> Slot:
        layout = layout_of(tensor.shape, tensor.stride(), self.options.layout[1:])
        framing = self.framing if self.lookup is None else self.lookup.applied(self.framing, self.route.device)
        return frames, [framing], tensor.data_ptr(), layout

    def _submit(self, requests: list[Request], tensors: list[torch.Tensor], starts_when_awaited: bool = True) -> Job:
        sources = [self.video.source] * len(requests)
        look, outputs = self.options.look, (tensors, self.lookup)
        return self.route.submit(requests, sources, look, outputs, self.stats, starts_when_awaited=starts_when_awaited)
