"""The stages that say which frames and pixels are wanted. They record a request and its seed, and read nothing."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch.utils.data import DataLoader, default_collate, functional_datapipe

from torchvid.batches.clip import Clip, Seed
from torchvid.datapipes.foreign import as_stage
from torchvid.datapipes.hosts import upstream
from torchvid.datapipes.stage import RowStage
from torchvid.datapipes.videos import Videos
from torchvid.rows import Row, Ticket, as_row
from torchvid.samplers import one_video
from torchvid.samplers.selection import Sampler
from torchvid.transforms import adopt

Keys = str | Sequence[str]

ORDER = "The order is tv.videos(rows).sample_clips(...).transform_clips(...).batch(n).decode_clips(...)."


class ClipStage(RowStage):
    """Replaces ``row[key]`` by a ``Clip`` that ``change`` has added to. Several keys get the same seed."""

    datapipe: RowStage

    def __init__(self, datapipe: Iterable[Any], key: Keys, change: Callable[..., Clip]) -> None:
        source = as_stage(datapipe)
        if not isinstance(source, RowStage):
            raise TypeError(
                f"{type(self).__name__} takes single rows, but {type(source).__name__} yields batches. {ORDER}"
            )
        self.datapipe = source
        self.keys = [key] if isinstance(key, str) else list(key)
        self._change = change
        self._gets_new_rows = isinstance(source, ClipStage | Videos)  # which nobody else holds
        # Other stages are not counted, so that adding a `.map` leaves the random draws as they were.
        self._number = sum(isinstance(pipe, ClipStage) for pipe in upstream(source))

    def apply(self, item: Any, ticket: Ticket) -> Row:
        row: Row = self.datapipe.apply(item, ticket)
        if not self._gets_new_rows:
            row = as_row(row, ticket)
        seed: Seed = (ticket.seed, ticket.epoch, ticket.row, self._number)
        for key in self.keys:
            if key not in row:
                raise KeyError(
                    f"Row {ticket.row} has no {key!r}, only {list(row)}. Name the video's field with key=..."
                )
            row[key] = self._change(self._clip_of(row, row[key]), seed=seed)
        return row

    def _clip_of(self, row: Row, value: Any) -> Clip:
        if isinstance(value, Clip):
            return value
        if isinstance(value, list | tuple):
            raise TypeError(
                f"{type(self).__name__} got a {type(value).__name__} in place of a video. "
                f"A row is a source or a dict, such as {{'video': path, 'label': 3}}, and is batched later. {ORDER}"
            )
        return Clip(value, start=row.get("start"), end=row.get("end"))

    def check_host(self, host: DataLoader[Any]) -> None:
        if host.collate_fn is default_collate:
            raise ValueError(
                f"DataLoader cannot collate clips that are not decoded. Pass collate_fn=tv.decode. {ORDER}"
            )


@functional_datapipe("sample_clips")
class SampleClips(ClipStage):
    """Chooses the frames of ``row[key]``, between the row's ``start`` and ``end`` if it has them.

    Args:
        datapipe: Rows, whose ``key`` is a source or a ``Clip`` that has not chosen its frames.
        sampler: One of ``torchvid.samplers``, or any function of a timeline and a random generator.
        key: The field that holds the video, or a list of them, such as cameras, which then share each random draw.
    """

    def __init__(self, datapipe: Iterable[Any], sampler: Sampler, key: Keys = "video") -> None:
        if (
            isinstance(sampler, type)
            or not callable(sampler)
            or getattr(sampler, "__module__", "") == one_video.__name__
        ):
            raise TypeError(f"sample_clips takes a sampler, such as RandomIndexClips(16), but got {sampler!r}")
        super().__init__(datapipe, key, functools.partial(Clip.with_sampler, sampler=sampler))

    def _clip_of(self, row: Row, value: Any) -> Clip:
        clip = super()._clip_of(row, value)
        if clip.start is None and clip.end is None and ("start" in row or "end" in row):
            return dataclasses.replace(clip, start=row.get("start"), end=row.get("end"))
        return clip


@functional_datapipe("transform_clips")
class TransformClips(ClipStage):
    """Chooses a box, an output size and a flip for ``row[key]``, the same for all frames of a clip.

    Args:
        datapipe: Rows, whose ``key`` is a ``Clip``, or a source to take every frame of.
        transforms: Of ``torchvid.transforms``, in the order in which they apply.
        key: The field that holds the video, or a list of them, which then share each random draw.
    """

    def __init__(self, datapipe: Iterable[Any], *transforms: object, key: Keys = "video") -> None:
        chain = tuple(map(adopt, transforms))
        super().__init__(datapipe, key, functools.partial(Clip.with_chain, chain=chain))
