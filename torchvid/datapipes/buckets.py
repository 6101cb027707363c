"""The stage that samples, transforms and batches clips of several shapes."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import functional_datapipe

from torchvid.arguments import positive_real
from torchvid.batches.clip import Clip, chain_of
from torchvid.batches.options import one_of
from torchvid.datapipes.clips import ClipStage, Keys, SampleClips
from torchvid.datapipes.foreign import as_stage
from torchvid.datapipes.graph import upstream
from torchvid.datapipes.stage import Batch, RowStage
from torchvid.datapipes.videos import Videos
from torchvid.datasets import Rows, RowsMetadata, metadata_of_rows
from torchvid.epochs.buckets import NO_BUCKET, Bucket, assign
from torchvid.epochs.mixture import Mixture
from torchvid.epochs.schedule import ANY_START, Schedule, Start
from torchvid.rows import Indexable, Ticket, as_row
from torchvid.samplers import RandomIndexClips, RandomTimeClips
from torchvid.transforms import Letterbox, ResizeToCover, Transform
from torchvid.transforms.order import with_last_resize


@functional_datapipe("bucket_clips")
class BucketClips(Batch):
    """Makes batches that each have the shape of one bucket, in place of sampling, transforming and batching.

    A row goes to the longest bucket that its window fills, then the nearest in aspect, then the largest that needs no
    enlarging. At each step all ranks take the same bucket. A bucket's last batch is filled with rows that are not
    ``valid``. The videos are probed now, unless ``tv.probe_rows`` has done so.

    Args:
        datapipe: ``tv.videos``, perhaps followed by a ``.map``. Buckets are chosen from the rows before any map.
        buckets: The shapes.
        fps: The frame rate of the clips, which start at random. By default they have consecutive frames.
        fit: ``"crop"`` covers the bucket's size and keeps the centre; ``"pad"`` letterboxes the whole picture.
        transforms: Crops and resizes come before the fit, which so settles the size, and pixel transforms after it.
        key: The field that holds the video, or a list of them that share each draw. The first decides the bucket.
        allow_empty: Whether a bucket may get no rows.
    """

    counts: list[int]
    """How many rows of an epoch each bucket has."""

    def __init__(
        self,
        datapipe: Iterable[Any],
        buckets: Iterable[Bucket],
        fps: float | None = None,
        fit: Literal["crop", "pad"] = "crop",
        transforms: Sequence[object] = (),
        *,
        key: Keys = "video",
        allow_empty: bool = False,
    ) -> None:
        source = as_stage(datapipe)
        is_sampled = any(isinstance(pipe, SampleClips) for pipe in upstream(source))
        if is_sampled or not (isinstance(source, RowStage) and isinstance(videos := source.origin, Videos)):
            raise TypeError(
                "bucket_clips samples and batches the rows of tv.videos, and must know them all beforehand. "
                "The order is tv.videos(rows).bucket_clips(buckets).decode_clips(...), with .map anywhere."
            )
        self.buckets = _checked(buckets)
        fps = None if fps is None else positive_real("fps", fps)
        crops = one_of("fit", fit, ("crop", "pad")) == "crop"
        chain, fitter = chain_of(transforms), ResizeToCover if crops else Letterbox
        chains = [with_last_resize(chain, fitter(bucket.size)) for bucket in self.buckets]
        first_key = key if isinstance(key, str) else key[0]
        metadata = metadata_of_rows(videos.dataset, first_key)
        lanes = assign(self.buckets, metadata, _windows(videos.dataset, first_key), fps, crops)
        mixture = videos.schedule(ANY_START).mixture
        is_wanted = np.full(mixture.size, True) if mixture.expected is None else mixture.expected > 0
        self.unreadable = _describe_unreadable(metadata, is_wanted)
        """What is wrong with the videos that could not be probed, if there are any."""
        self._check_fit(lanes, is_wanted, metadata, fps)
        # An unreadable row goes where it has the most rows to take its place.
        lanes[lanes == NO_BUCKET] = np.bincount(lanes[(lanes != NO_BUCKET) & is_wanted]).argmax()
        lane_of = lanes.astype(np.min_scalar_type(len(self.buckets)))
        self._mixture = dataclasses.replace(mixture, lane_of=lane_of, num_lanes=len(self.buckets))
        self.counts = list(self._mixture.lengths)
        if not (allow_empty or all(self.counts)):
            raise ValueError(self._describe_empty(lanes[is_wanted]))
        super().__init__(_FitToBucket(source, key, self._mixture, self.buckets, fps, chains), batch_size=1)

    def schedule(self, start: Start) -> Schedule:
        rows = self.datapipe.schedule(start)
        assert rows is not None
        self._mixture.check_size(rows.mixture.size)
        sizes = tuple(bucket.batch_size for bucket in self.buckets)
        return dataclasses.replace(rows, mixture=self._mixture, batch_sizes=sizes, last_batch="filled")

    def play(self, start: Start) -> Iterator[Any]:
        videos, apply = self.origin, self.datapipe.apply
        assert isinstance(videos, Videos)
        rows = videos.dataset
        for tickets in self.schedule(start).batches(videos.source):
            yield self._wrap([apply(rows[ticket.row], ticket) for ticket in tickets], tickets)

    def _check_fit(
        self, lanes: NDArray[Any], is_wanted: NDArray[Any], metadata: RowsMetadata, fps: float | None
    ) -> None:
        if not (metadata.ok & is_wanted).any():
            raise ValueError(self.unreadable)
        if (short := np.flatnonzero((lanes == NO_BUCKET) & metadata.ok & is_wanted)).size:
            frames = min(bucket.num_frames for bucket in self.buckets)
            # Rounded up past the millisecond by which a timestamp may be off.
            seconds = math.ceil(1000 * (frames - 1) / (fps or 1)) / 1000 + 0.001
            test = f"num_frames >= {frames}" if fps is None else f"duration_seconds >= {seconds:.3f}"
            raise ValueError(
                f"{short.size:,} of {len(lanes):,} rows fit no bucket: they are too short for {frames} frames"
                f"{'' if fps is None else f' at {fps:g} a second'}. The first is row {short[0]}. Add a shorter bucket, "
                f"or keep the others: rows = tv.probe_rows(rows); rows = rows[rows.metadata.{test}]. "
                "Where rows have a start and an end, it is that window that must be long enough."
            )

    def _describe_empty(self, lanes: NDArray[Any]) -> str:
        empty = [number for number, count in enumerate(self.counts) if not count]
        named = ", ".join(repr(self.buckets[number]) for number in empty)
        if starved := np.isin(lanes, empty).sum():
            return (
                f"The share of {named} is less than one row of an epoch, so {starved:,} rows would never come. "
                "Raise num_samples or their weights, or pass allow_empty=True."
            )
        return (
            f"No row goes to {named}. Each goes to the longest bucket that it fills, then the nearest in aspect, "
            "then the largest that needs no enlarging. Leave out what is empty, or pass allow_empty=True."
        )


class _FitToBucket(ClipStage):
    """Gives each row the sampler and the transforms of its bucket."""

    def __init__(
        self,
        source: RowStage,
        key: Keys,
        mixture: Mixture,
        buckets: Sequence[Bucket],
        fps: float | None,
        chains: Sequence[tuple[Transform, ...]],
    ) -> None:
        super().__init__(source, key)
        self.check_chain(chains[0])  # The others differ only in the size.
        self._mixture, self._chains = mixture, chains
        lengths = [bucket.num_frames for bucket in buckets]
        self._samplers = [RandomIndexClips(n) if fps is None else RandomTimeClips(n, fps) for n in lengths]

    def change(self, clip: Clip, row: dict[str, Any], ticket: Ticket) -> Clip:
        lane = self._mixture.lane(ticket.row)
        sampled = clip.within(row).with_sampler(self._samplers[lane], ticket.seed_for(self._number))
        return sampled.with_chain(self._chains[lane], ticket.seed_for(self._number + 1))


def _checked(buckets: Iterable[Bucket]) -> list[Bucket]:
    listed = list(buckets) if isinstance(buckets, Iterable) else [None]
    if not all(isinstance(bucket, Bucket) for bucket in listed):
        raise TypeError(f"bucket_clips takes a list of tv.Bucket(num_frames, size, batch_size), but got {buckets!r}")
    if not listed:
        raise ValueError("bucket_clips got no buckets. Give at least one, as in [tv.Bucket(17, (256, 256), 8)].")
    shapes = [(bucket.num_frames, bucket.size) for bucket in listed]
    if twins := [bucket for bucket, shape in zip(listed, shapes, strict=True) if shapes.count(shape) > 1]:
        raise ValueError(f"Each bucket needs its own num_frames or size, but there are {twins}")
    return listed


def _windows(dataset: Indexable, key: str) -> NDArray[np.float64]:
    """``[2, rows]``: the start and the end that each row's clip will have."""
    if isinstance(dataset, Rows) and dataset.arrow(key) is not None:  # Arrow holds no clips.
        absent = np.full(len(dataset), np.nan)
        bounds = [dataset.column(name) if name in dataset.fields else absent for name in ("start", "end")]
        windows = np.array(bounds, np.float64)
    else:
        windows = np.array([_window(dataset[row], key) for row in range(len(dataset))], np.float64).T
    return np.where(np.isnan(windows), [[0.0], [math.inf]], windows)


def _window(item: Any, key: str) -> tuple[Any, Any]:
    row = item if type(item) is dict else as_row(item)
    if isinstance(clip := row.get(key), Clip):
        clip = clip.within(row)
        return clip.start, clip.end
    return row.get("start"), row.get("end")


def _describe_unreadable(metadata: RowsMetadata, is_wanted: NDArray[np.bool_]) -> str | None:
    if not (bad := np.flatnonzero(~metadata.ok & is_wanted)).size:
        return None
    return (
        f"{bad.size:,} of {len(metadata):,} rows have a video that cannot be opened. The first is row {bad[0]}, with "
        f"{metadata.error[bad[0]]}. Keep the others: rows = tv.probe_rows(rows); rows = rows[rows.metadata.ok]."
    )
