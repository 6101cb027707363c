"""Fetches frames of one open video. A request for frames just after the last ones carries on from the same decoder."""

import math
import os

import numpy as np
import torch

from torchvid.batches.lookups import Lookup
from torchvid.batches.options import DecodeOptions
from torchvid.batches.outputs import check_out, check_out_shape, check_output_size
from torchvid.engine import Indices, Job, Onward, Request, Route, Slot, Spares, Stats, Video, layout_of
from torchvid.engine.native import cpu
from torchvid.transforms import Framing


class Fetcher:
    """One request at a time: ``finish`` or drop each before starting the next."""

    def __init__(
        self,
        video: Video,
        options: DecodeOptions,
        framing: Framing,
        stats: Stats | None = None,
        lookup: Lookup | None = None,
    ) -> None:
        self.video, self.options, self.stats = video, options, stats or Stats()
        self.framing, self.lookup = framing, lookup
        self.dtype, channels = (options.look.dtype, 3) if lookup is None else (lookup.dtype, 1)
        self.frame_shape = (*framing.size, channels) if options.layout == "THWC" else (channels, *framing.size)
        self.frame_bytes = math.prod(self.frame_shape) * self.dtype.itemsize
        self.bookmark = cpu.make_bookmark()
        self._route, self._pid = options.route(), os.getpid()

    @property
    def route(self) -> Route:
        if self._pid != os.getpid():
            self.options.check_process()
            self._route, self._pid = self.options.route(), os.getpid()
        return self._route

    def fetch(self, frames: Indices, out: torch.Tensor | None = None) -> torch.Tensor:
        """A tensor of shape ``frames.shape + frame_shape``."""
        out = self.output_for(frames.shape, out)
        self.finish(self._start([self._slot(frames.ravel(), out)], [out], reads_on=False), frames.size)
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
        """Write frames that ``onward`` has not passed yet, and move it past them. They are not counted."""
        slots = [self._slot(np.array(frames), out)]
        self._submit(onward.advance(frames[-1] + 1, lambda first, stop: slots), [out]).finish()

    def start_each(self, frames: range, spares: Spares) -> tuple[list[torch.Tensor], Job]:
        """Start on frames that a reader will go on from, each into a tensor that keeps no other frame alive.

        The tensors have yet to be handed over.
        """
        tensors = [self.route.device.allocate(self.frame_shape, self.dtype, spares) for _ in frames]
        slots = list(map(self._slot, np.arange(frames.start, frames.stop)[:, None], tensors))
        return tensors, self._start(slots, tensors, reads_on=True)

    def finish(self, job: Job, frames: int) -> None:
        """Wait for a job of so many frames."""
        job.finish()
        self.stats.add("frames", frames)

    def _slot(self, frames: Indices, tensor: torch.Tensor) -> Slot:
        layout = layout_of(tensor.shape, tensor.stride(), self.options.layout[1:])
        framing = self.framing if self.lookup is None else self.lookup.applied(self.framing, self._route.device)
        return frames, [framing], tensor.data_ptr(), layout

    def _start(self, slots: list[Slot], tensors: list[torch.Tensor], reads_on: bool) -> Job:
        return self._submit([(self.video.table.handle, slots, 1, self.bookmark, reads_on, None)], tensors)

    def _submit(self, requests: list[Request], tensors: list[torch.Tensor]) -> Job:
        sources = [self.video.source] * len(requests)
        return self._route.submit(requests, sources, self.options.look, (tensors, self.lookup), self.stats)
