"""The stages that say which frames and pixels are wanted. They record a request and its seed, and read nothing."""

from collections.abc import Iterable, Sequence
from typing import Any

from torch.utils.data import DataLoader, default_collate, functional_datapipe

from torchvid.arguments import positive_whole
from torchvid.batches.clip import Clip, chain_of, check_sampler
from torchvid.datapipes.foreign import as_stage
from torchvid.datapipes.graph import upstream
from torchvid.datapipes.stage import RowStage
from torchvid.datapipes.videos import Videos
from torchvid.rows import ClipList, Row, Ticket, as_row
from torchvid.samplers.selection import Sampler, check_count
from torchvid.transforms import Transform
from torchvid.transforms.order import check_order

Keys = str | Sequence[str]

ORDER = "The order is tv.videos(rows).sample_clips(...).transform_clips(...).batch(n).decode_clips(...)."


class ClipStage(RowStage):
    """Replaces ``row[key]`` by a ``Clip`` that ``change`` has added to. Several keys get the same seed."""

    datapipe: RowStage
    chain: tuple[Transform, ...] = ()
    """The transforms that it gives every clip."""
    draws = True
    """Whether it makes random choices."""

    def __init__(self, datapipe: Iterable[Any], key: Keys) -> None:
        source = as_stage(datapipe)
        if not isinstance(source, RowStage):
            raise TypeError(
                f"{type(self).__name__} takes single rows, but {type(source).__name__} yields batches. {ORDER}"
            )
        self.datapipe = source
        self.keys = [key] if isinstance(key, str) else list(key)
        self._gets_new_rows = isinstance(source, ClipStage | Videos)  # which nobody else holds
        # Other stages are not counted, so that adding a `.map` leaves the random draws as they were.
        self._number = sum(isinstance(pipe, ClipStage) and pipe.draws for pipe in upstream(source))

    def check_chain(self, chain: Sequence[Transform]) -> None:
        """Refuse a chain that cannot follow those of the stages just before this one.

        Any other stage might replace the clip, so what comes from further up is checked when the row does.
        """
        for key in self.keys:
            whole, stage = list(chain), self.datapipe
            while isinstance(stage, ClipStage):
                whole[:0] = stage.chain if key in stage.keys else ()
                stage = stage.datapipe
            check_order(whole)

    def change(self, clip: Clip, row: dict[str, Any], ticket: Ticket) -> Clip:
        """``clip``, with this stage's request and its seed."""
        raise NotImplementedError

    def apply(self, item: Any, ticket: Ticket) -> Row:
        row: Row = self.datapipe.apply(item, ticket)
        if not self._gets_new_rows:
            row = as_row(row, ticket)
        for key in self.keys:
            if key not in row:
                raise KeyError(
                    f"Row {ticket.row} has no {key!r}, only {list(row)}. Name the video's field with key=..."
                )
            if type(value := row[key]) in (list, ClipList):
                parts = [(self._clip_of(row, each), row, ticket._replace(part=n)) for n, each in enumerate(value)]
                row[key] = ClipList(self.change(*part) for part in parts)
            else:
                row[key] = self.change(value if type(value) is Clip else self._clip_of(row, value), row, ticket)
        return row

    def _clip_of(self, row: Row, value: Any) -> Clip:
        if type(value) is not str and isinstance(value, Clip):  # Most are paths, and this runs for every clip.
            return value
        if type(value) is not str and isinstance(value, list | tuple):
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
        self.sampler = check_sampler(sampler, "sample_clips")
        super().__init__(datapipe, key)

    def change(self, clip: Clip, row: dict[str, Any], ticket: Ticket) -> Clip:
        return clip.within(row).with_sampler(self.sampler, ticket.seed_for(self._number))


@functional_datapipe("transform_clips")
class TransformClips(ClipStage):
    """Chooses a box, a size, a flip and pixel operations for ``row[key]``, the same for all frames of a clip.

    Args:
        datapipe: Rows, whose ``key`` is a ``Clip``, or a source to take every frame of.
        transforms: Of ``torchvid.transforms``, in the order in which they apply.
        key: The field that holds the video, or a list of them, which then share each random draw.
        num_views: Makes so many views of the same frames, each with draws of its own, and adds a view axis.
    """

    def __init__(
        self, datapipe: Iterable[Any], *transforms: object, key: Keys = "video", num_views: int | None = None
    ) -> None:
        self.chain = chain_of(transforms)
        self.num_views = None if num_views is None else positive_whole("num_views", num_views)
        if num_views is not None:
            check_count(num_views, ValueError)
        super().__init__(datapipe, key)
        self.check_chain(self.chain)

    def change(self, clip: Clip, row: dict[str, Any], ticket: Ticket) -> Clip:
        return clip.with_chain(self.chain, ticket.seed_for(self._number), self.num_views)
