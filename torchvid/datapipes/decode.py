"""The stages that touch pixels."""

import copy
import math
import time
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataChunk, DataLoader, functional_datapipe, get_worker_info

from torchvid.arguments import positive_whole, whole
from torchvid.batches import BatchJob, DecodeOptions, ThumbnailChoice, hand_over
from torchvid.batches.relay import Relay
from torchvid.datapipes.buckets import BucketClips
from torchvid.datapipes.clips import ORDER, Keys, SampleClips
from torchvid.datapipes.failures import FailurePolicy, Substitutes
from torchvid.datapipes.foreign import Arrivals, arrival_tickets, as_stage
from torchvid.datapipes.graph import upstream
from torchvid.datapipes.in_flight import InFlight
from torchvid.datapipes.prefetch import Prefetcher
from torchvid.datapipes.sending import send_small_tensors_inline
from torchvid.datapipes.sliding import SlidingPrefetcher
from torchvid.datapipes.stage import BatchStage, RowStage, Stage, tickets_of
from torchvid.engine import Device, PictureCache, Spares, Stats, get_device, resolve_device
from torchvid.engine.spares import SharedSpares
from torchvid.epochs.schedule import Start
from torchvid.rows import Row, Ticket, as_row

# The host memory of this many of a field's latest tensors, of pixels or sound, is used again once they are dropped.
_WATCHED_TENSORS = 64

# The prefetcher of each stage's latest pass, by the stage's id. The stage cannot hold it, as it must stay picklable.
_latest_prefetcher: "weakref.WeakValueDictionary[int, Prefetcher]" = weakref.WeakValueDictionary()


@functional_datapipe("sample_thumbnails")
class SampleThumbnails(SampleClips):
    """Chooses the most representative frame from each of ``num_frames`` equal groups of ``row[key]``.

    The choice looks at every frame, on ``device``, when the row's batch is decoded.

    Args:
        datapipe: Rows, whose ``key`` is a source or a ``Clip`` that has not chosen its frames.
        num_frames: The frames in a clip.
        device: Where the frames are compared.
        key: The field that holds the video, or a list of them.
    """

    def __init__(
        self, datapipe: Iterable[Any], num_frames: int, device: str | torch.device = "cpu", key: Keys = "video"
    ) -> None:
        super().__init__(datapipe, ThumbnailChoice(num_frames, device), key)
        self.device = torch.device(device)


@functional_datapipe("decode_clips")
class DecodeClips(BatchStage):
    """Decodes batches in the background, ahead of the consumer, and yields them in order as dicts of tensors.

    Args:
        datapipe: Any iterable of lists of rows, such as a DataLoader whose workers prepare them.
        prefetch: How many batches to work on ahead of the consumer. By default at least two, and as many more as
            keep the decoders busy and fit in 1 GiB, or 2 GiB for sliding windows.
        cache_bytes: The most host memory in which to keep decoded pictures, before any transform, across epochs.
        options: Those of ``tv.decode``. ``on_error`` may also be ``"replace"``.
    """

    datapipe: Stage

    def __init__(
        self, datapipe: Iterable[Any], *, prefetch: int | None = None, cache_bytes: int = 0, **options: Any
    ) -> None:
        self.datapipe = as_stage(datapipe)
        self.options = DecodeOptions(**options)
        self.prefetch = None if prefetch is None else positive_whole("prefetch", prefetch)
        self.stats = Stats()
        # Asked here as well as in the worker, since a spawned one does not inherit torch's sharing strategy. A consumer
        # that shares by file names may move a batch out of its block, and torch would then mistake the next for it.
        self._may_share_spares = SharedSpares.are_possible()
        if whole("cache_bytes", cache_bytes):
            self.options.cache = PictureCache(positive_whole("cache_bytes", cache_bytes))
        if any(isinstance(pipe, DecodeClips) for pipe in upstream(self.datapipe)):
            raise TypeError(f"These batches have already been decoded. {ORDER}")
        if isinstance(self.datapipe, RowStage) and not isinstance(self.datapipe, Arrivals):
            raise TypeError(f"decode_clips takes batches, so .batch(n) must come before it. {ORDER}")
        if self.options.on_error == "replace" and Substitutes.before(self.datapipe) is None:
            raise ValueError(
                'on_error="replace" draws other rows from tv.videos and repeats the stages up to .batch. So it needs '
                "tv.videos, then only .map, .sample_clips or .transform_clips, then .batch or .bucket_clips right "
                'before decode_clips. Otherwise use on_error="mask".'
            )
        for pipe in upstream(self.datapipe):
            if isinstance(pipe, BucketClips) and pipe.unreadable and self.options.on_error == "raise":
                raise ValueError(f'{pipe.unreadable} Or pass on_error="replace" or "mask".')

    def counters(self) -> dict[str, Any]:
        return self.stats.snapshot() | {"cache_bytes": self.options.cache.held_bytes if self.options.cache else 0}

    def check_host(self, host: DataLoader[Any]) -> None:
        super().check_host(host)
        if host.pin_memory and self.options.device.type != "cpu":
            raise ValueError(
                f"These batches are already on {self.options.device}. Drop pin_memory=True from the DataLoader."
            )

    def play(self, start: Start) -> Iterator[Any]:
        options = copy.copy(self.options)  # Each pass settles anew which GPU "cuda" means.
        options.check_process()
        # An earlier pass may still be reading the same upstream.
        if (earlier := _latest_prefetcher.get(id(self))) is not None:
            earlier.close(patience=math.inf)
        substitutes = Substitutes.before(self.datapipe)
        prefetcher = _latest_prefetcher[id(self)] = self._prefetcher(start, options, substitutes)
        try:
            prefetcher.run(self._batches_of_rows(start, substitutes))
            yield from iter(lambda: self._take(prefetcher, options), None)
        finally:
            prefetcher.close()

    def _prefetcher(self, start: Start, options: DecodeOptions, substitutes: Substitutes | None) -> Prefetcher:
        kind = SharedSpares if self._may_share_spares and SharedSpares.are_possible() else Spares
        spares: dict[str, Spares] = defaultdict(lambda: kind(_WATCHED_TENSORS))
        in_stretches = (schedule := self.schedule(start)) is not None and schedule.in_stretches
        device = self._device_at_work(options)
        finish = FailurePolicy(options, self.stats, substitutes, in_stretches).finish
        if in_stretches:
            return SlidingPrefetcher(Relay(options, self.stats), self.prefetch, device, spares, finish)
        return Prefetcher(
            InFlight(options.runs_ahead, self.prefetch),
            device,
            start=lambda rows, hurry, bell: BatchJob(rows, options, self.stats, hurry, bell=bell, spares=spares),
            finish=finish,
        )

    def _device_at_work(self, options: DecodeOptions) -> Device:
        """The GPU that the background threads use, for batches or else for thumbnails, or the CPU if there is none."""
        searched = [pipe.device for pipe in upstream(self.datapipe) if isinstance(pipe, SampleThumbnails)]
        gpus = [device for device in (options.device, *searched) if device.type == "cuda"]
        return get_device(resolve_device(gpus[0]) if gpus else options.device)

    def _batches_of_rows(self, start: Start, substitutes: Substitutes | None) -> Iterator[list[Row]]:
        """The upstream's batches. It is started here, in the consumer's thread, as it may fork or make a collective."""
        batches = self.datapipe.play(start)
        numbering = arrival_tickets(start, self.origin) if self.schedule(start) is None else None
        batches = substitutes.take_turns(batches) if substitutes else batches
        return (_as_rows(batch, numbering) for batch in batches)

    def _take(self, prefetcher: Prefetcher, options: DecodeOptions) -> dict[str, Any] | None:
        asked = time.perf_counter()
        batch = prefetcher.take()
        self.stats.add("wait_seconds", time.perf_counter() - asked)
        if batch is not None:
            hand_over(batch, options)
            self.stats.add("batches", 1)
            if get_worker_info() is not None:
                send_small_tensors_inline(batch)
            if options.cache:
                options.cache.warn_of_sources_passed_over()
        return batch


def _as_rows(batch: Any, numbering: Iterator[Ticket] | None) -> list[Row]:
    """Rows with tickets. ``numbering`` has tickets for those that came from no ``tv.videos``."""
    if not isinstance(batch, list | tuple):
        raise TypeError(
            f"decode_clips takes lists of rows, but got a {type(batch).__name__}. Put .batch(n) before it, "
            "or give the DataLoader that feeds it collate_fn=list."
        )
    if batch and isinstance(batch[0], DataChunk):
        raise TypeError(f"These rows have been batched twice. {ORDER}")
    rows = batch[:]
    if hasattr(batch, "tickets") and not [row for row in rows if type(row) is not Row or row.ticket is None]:
        return list(rows)
    tickets = tickets_of(batch)
    if numbering is not None:
        tickets = [own or new for own, new in zip(tickets, numbering, strict=False)]
    if not all(tickets):
        raise ValueError(
            "A .map after .batch returned rows that cannot be traced to those it was given, so their `row` and `valid` "
            "are unknown. Return a list of the same length, or make each new row from copy.copy(row)."
        )
    return list(map(as_row, rows, tickets))
