"""The engines that serve one device with one choice of engine and cores."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Literal

import torch

from torchvid.engine import errands
from torchvid.engine.jobs import Job
from torchvid.engine.native import cpu
from torchvid.engine.picture_cache import PictureCache
from torchvid.engine.registry import get_device
from torchvid.engine.requests import Look, Request
from torchvid.engine.sounds import SoundRequest
from torchvid.engine.stats import Stats
from torchvid.engine.video import FrameTable
from torchvid.sources import Source

Engine = Literal["auto", "nvdec", "cpu"]

_RUNS_PER_ENGINE = 2


class Route:
    """Runs start in the order in which they come. It lasts as long as the process."""

    def __init__(self, device: torch.device, engine: Engine, cores: int) -> None:
        self.device, self.cores = get_device(device), cores
        self._uses_nvdec = device.type == "cuda" and engine != "cpu"
        if self._uses_nvdec:
            self.device.start_nvdec(is_required=engine == "nvdec")
        # A quarter of the cores stays free. The trainer and NVDEC's threads share the driver's lock, so training slows
        # down whenever either of them has to wait for a core.
        self._helpers = 3 * cores // 4 if engine == "auto" and cores > 2 else 0
        self._handle = cpu.make_route((self.device.gpu, self._uses_nvdec, cores, self._helpers))

    @property
    def lanes(self) -> int:
        """How many runs it takes to keep every engine busy."""
        engines = cpu.count_engines(self.device.gpu) if self._uses_nvdec else 0
        return _RUNS_PER_ENGINE * engines + self._helpers if engines else self.cores

    def refusal(self, table: FrameTable) -> str:
        """Why NVDEC leaves a video to the CPU, or nothing if it takes it or was not asked to."""
        return cpu.refusal(self.device.gpu, table.handle) if self._uses_nvdec else ""

    def submit(
        self,
        requests: Sequence[Request],
        sources: Sequence[Source],
        look: Look,
        outputs: object,
        stats: Stats,
        hurry: bool = True,
        sharers: int = 1,
        cache: PictureCache | None = None,
        starts_when_awaited: bool = False,
    ) -> Job:
        """Start filling the requests' slots.

        Args:
            sources: The video of each request.
            outputs: Whatever owns the slots' memory. The job keeps it alive for as long as it may write.
            hurry: A consumer is being kept waiting, so idle cores may help NVDEC.
            sharers: The clips among which to share the idle cores, or 0 if other jobs will keep them busy.
            starts_when_awaited: As in ``start_opening``.
        """
        errands.attend()
        kept = cache.handle if cache else None
        handle = cpu.submit(
            self._handle,
            requests,
            look.for_engine(),
            outputs,
            stats.counters,
            hurry,
            sharers,
            kept,
            starts_when_awaited,
        )
        return Job(handle, sources)

    def submit_sounds(
        self, requests: Sequence[SoundRequest], sources: Sequence[Source], outputs: object, stats: Stats
    ) -> Job:
        """As ``submit``, for sound. The route's cores decode it, into the host's memory whatever the device."""
        errands.attend()
        return Job(cpu.submit_sounds(self._handle, requests, outputs, stats.counters), sources)


@cache
def get_route(device: torch.device, engine: Engine, cores: int) -> Route:
    """This process's route for a resolved device."""
    return Route(device, engine, cores)


os.register_at_fork(after_in_child=get_route.cache_clear)  # a child has none of the threads
