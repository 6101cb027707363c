"""What all stages share, and the stages that torch also has: ``map`` and ``batch``.

Iterating a stage makes one ``Pass``, which asks the stage to ``play`` from a given start. Our stages call each other
directly from there on, so the last one knows exactly where the consumer stands, however far ahead the others work.
"""

import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any, Self

from torch.utils.data import DataLoader, IterDataPipe, default_collate
from torch.utils.data.datapipes.datapipe import DataChunk
from torch.utils.data.datapipes.iter import Batcher, Mapper, Zipper

from torchvid.batches.clip import Clip
from torchvid.datapipes.graph import upstream
from torchvid.datapipes.hosts import Host, host_of, map_item, resumption_of
from torchvid.datapipes.passes import Pass
from torchvid.epochs.cursor import Cursor
from torchvid.epochs.schedule import ANY_START, Ranks, Schedule, Start
from torchvid.rows import Row, Ticket

_OUR_FUNCTIONS = {
    "sample_clips",
    "sample_thumbnails",
    "sample_audio",
    "transform_clips",
    "bucket_clips",
    "decode_clips",
}


class Stage(IterDataPipe[Any]):
    """The base of torchvid's datapipes. By default a stage yields one item for each item of ``datapipe``."""

    datapipe: Any

    @property
    def origin(self) -> "Origin":
        """The first of the unbroken chain of torchvid's stages that ends here."""
        origin: Origin = self.datapipe.origin
        return origin

    def schedule(self, start: Start) -> Schedule | None:
        """Which rows a pass from ``start`` yields at each step, if that is known beforehand."""
        schedule: Schedule | None = self.datapipe.schedule(start)
        return schedule

    def play(self, start: Start) -> Iterator[Any]:
        """The items of a pass from ``start``."""
        raise NotImplementedError

    def counters(self) -> dict[str, Any]:
        """What this stage has counted in this process."""
        return {}

    def check_host(self, host: DataLoader[Any]) -> None:
        """Raises if the settings of the DataLoader that iterates this stage cannot be what the user meant."""

    def check_surroundings(self) -> Host:
        """Whatever is calling ``iter``. Raises if that would lose or garble data."""
        host = host_of(self)
        if host.is_batched_by_trainer:
            raise RuntimeError(
                "Trainer would batch and shard this pipeline a second time. Give it torchvid.hf.TrainerMixin, as in "
                "`class VideoTrainer(TrainerMixin, Trainer): pass`, and end the pipeline with .batch(n).decode_clips()."
            )
        if host.is_prepared and self.origin.splits_ranks():
            raise RuntimeError(
                "Accelerate would shard this pipeline a second time and lose data. "
                "Use tv.Loader(pipe) in place of the DataLoader; it needs no prepare()."
            )
        if host.loader is None:
            return host
        if resumption_of(host.loader) and isinstance(host.loader.dataset, IterDataPipe):
            raise RuntimeError(
                "StatefulDataLoader saves nothing of a datapipe, not even its epoch, so resuming would repeat rows. "
                "Use StatefulDataLoader(tv.Loader(pipe), batch_size=None), or tv.Loader(pipe) alone."
            )
        self.check_host(host.loader)
        return host

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass, also in DataLoader workers and in samplers that feed this pipeline."""
        for pipe in upstream(self):
            if isinstance(pipe, Origin):
                pipe.cursor.set_epoch(epoch)
            # An origin's source may be any iterable, which `upstream` does not reach.
            for part in [pipe.datapipe] if isinstance(pipe, Origin) else [pipe, *_samplers_of(pipe)]:
                if hasattr(part, "set_epoch") and not isinstance(part, Stage):
                    part.set_epoch(epoch)

    def set_seed(self, seed: int) -> Self:
        """DataLoader calls this before each pass. Its seed is ignored, since ``tv.videos(seed=...)`` decides."""
        self.origin.cursor.note_launch()
        return self

    def begin_pass(self) -> Pass:
        """An iterator over the next epoch."""
        return Pass(self.origin.cursor, self.schedule, self.play)

    def __iter__(self) -> Iterator[Any]:
        host = self.check_surroundings()
        items = self.begin_pass()
        # DataLoader keeps a datapipe's iterator after a `break`, and with it our threads and batches.
        if host.loader is not None and host.fetcher is not None:
            weakref.finalize(host.fetcher, items.close)
        return items

    def __getstate__(self) -> Any:
        # A spawned worker cannot see its DataLoader, but the process that pickles this for it can.
        if get_spawning_popen() is not None:
            self.check_surroundings()
        return super().__getstate__()

    def __len__(self) -> int:
        schedule = self.schedule(ANY_START)
        return self._unscheduled_len() if schedule is None else schedule.steps

    def _unscheduled_len(self) -> int:
        return len(self.datapipe)

    def __getattr__(self, name: str) -> Any:
        """Looks up a functional name such as ``filter``. A stage that is not ours gets a guard in front of it."""
        function = super().__getattr__(name)
        if name in _OUR_FUNCTIONS:
            return function
        return functools.partial(self._followed_by, name)

    def _followed_by(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        follower = IterDataPipe.functions[name](OneRankOnly(self, f".{name}()"), *arguments, **keywords)
        number_sources(follower)
        return follower


def _samplers_of(pipe: object) -> list[Any]:
    if not isinstance(pipe, DataLoader):
        return []
    return [pipe.sampler, pipe.batch_sampler, getattr(pipe.batch_sampler, "sampler", None)]


def number_sources(pipe: object) -> None:
    """Gives each pipeline that ``pipe`` joins draws of its own. Those that ``zip`` pairs row by row keep theirs."""
    pipes = list(upstream(pipe))
    if not any(isinstance(each, Zipper) for each in pipes):
        origins = dict.fromkeys(each for each in pipes if isinstance(each, Origin))
        sources = [each for each in origins if not any(isinstance(one, Origin) for one in upstream(each.datapipe))]
        # If they differ already, this is part of a larger join, which has numbered them.
        if len({each.source for each in sources}) < len(sources):
            for number, each in enumerate(sources):
                each.source = number


class OneRankOnly(IterDataPipe[Any]):
    """Guards a following stage that is not ours, and so may drop, add or reorder rows: it refuses several ranks."""

    def __init__(self, datapipe: Stage, follower: str) -> None:
        self.datapipe = datapipe
        self.follower = follower

    def __iter__(self) -> Iterator[Any]:
        self.datapipe.origin.require_one_rank(self.follower)
        return iter(self.datapipe)

    def __len__(self) -> int:
        if self.datapipe.origin.videos_upstream():
            raise TypeError(f"A pipeline has no length once {self.follower} follows tv.videos")
        return len(self.datapipe)


class RowStage(Stage):
    """A stage that yields single rows. It can compute its row for any ticket, in any order."""

    def apply(self, item: Any, ticket: Ticket) -> Any:
        """What becomes of an item of the origin by the end of this stage."""
        raise NotImplementedError

    def play(self, start: Start) -> Iterator[Any]:
        return (self.apply(item, ticket) for item, ticket in self.origin.feed(start, batch_size=1, drop_last=False))

    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> "MapRows":
        """Applies ``fn`` to each row, as torch's ``map`` does.

        Args:
            fn: Takes a row and returns it, a new dict, or a bare source or clip.
            input_col: The field, or a list of the fields, to pass to ``fn`` in place of the whole row.
            output_col: The field that gets the result. By default it replaces ``input_col``.
        """
        return MapRows(self, fn, input_col, output_col)

    def batch(self, batch_size: int, drop_last: bool = False, wrapper_class: Any = DataChunk) -> "Batch":
        """Groups rows into lists, as torch's ``batch`` does.

        Args:
            batch_size: The rows in a batch, on each rank.
            drop_last: Whether to leave out an epoch's last batch if it is short.
            wrapper_class: Makes a batch from a list of rows.
        """
        return Batch(self, batch_size, drop_last, wrapper_class)


class Origin(RowStage):
    """A stage that gives rows their tickets."""

    cursor: Cursor
    ranks: Ranks
    datapipe: Any = None
    source = 0
    """The ``source`` of its tickets."""

    @property
    def origin(self) -> "Origin":
        return self

    def feed(self, start: Start, batch_size: int, drop_last: bool) -> Iterator[tuple[Any, Ticket]]:
        """The items of a pass from ``start``, each with its ticket. Workers take turns by whole batches."""
        raise NotImplementedError

    def videos_upstream(self) -> list["Origin"]:
        """Each ``tv.videos`` that the rows come from, be it this stage or one beyond stages that are not ours."""
        origins = [pipe for pipe in upstream(self) if isinstance(pipe, Origin)]
        return [origin for origin in origins if origin.schedule(ANY_START) is not None]

    def splits_ranks(self) -> bool:
        """Whether ``tv.videos`` is sharing out the rows between several ranks."""
        return any(videos.ranks.get()[1] > 1 for videos in self.videos_upstream())

    def require_one_rank(self, follower: str) -> None:
        """Raises if ``follower``, a later stage that is not ours, could leave the ranks with unequal steps."""
        if self.splits_ranks():
            raise RuntimeError(
                f"{follower} follows tv.videos, so the ranks could take different numbers of steps and hang. "
                "Filter or expand the rows before tv.videos, shuffle with tv.videos(shuffle=True), "
                "and change rows with the pipeline's own .map."
            )


class BatchStage(Stage):
    """A stage that yields batches."""

    def map(self, fn: Callable[..., Any], input_col: Any = None, output_col: Any = None) -> "MapBatches":
        """Applies ``fn`` to each batch, as torch's ``map`` does.

        Args:
            fn: Takes a list of rows or, after ``decode_clips``, a dict of tensors.
            input_col: The key, or a list of the keys, to pass to ``fn`` in place of the whole batch.
            output_col: The key that gets the result. By default it replaces ``input_col``.
        """
        return MapBatches(self, fn, input_col, output_col)

    def check_host(self, host: DataLoader[Any]) -> None:
        if host.collate_fn is default_collate:
            raise ValueError(
                f"This pipeline already yields batches, and DataLoader(batch_size={host.batch_size}) would batch them "
                "again. Use DataLoader(pipe, batch_size=None), or tv.Loader(pipe)."
            )


def _with_ticket(item: Any, ticket: Ticket | None) -> Any:
    return Row(item, ticket) if isinstance(item, dict | Mapping) else item


class MapRows(RowStage, Mapper[Any]):
    """What ``.map`` makes before ``.batch``: torch's ``Mapper``, under which a row keeps its ticket."""

    datapipe: RowStage

    def apply(self, item: Any, ticket: Ticket) -> Any:
        return _with_ticket(map_item(self, self.datapipe.apply(item, ticket)), ticket)


class MapBatches(BatchStage, Mapper[Any]):
    """What ``.map`` makes after ``.batch``: torch's ``Mapper``. It runs in the thread that asks for the batches."""

    datapipe: Stage

    def play(self, start: Start) -> Iterator[Any]:
        for batch in self.datapipe.play(start):
            yield self._apply_to_batch(batch)

    def _apply_to_batch(self, batch: Any) -> Any:
        """Rows that come back as new dicts or bare clips get their tickets again, so that padding stays marked."""
        tickets = tickets_of(batch) if isinstance(batch, list | tuple) else []
        if not any(tickets):
            return map_item(self, batch)
        held = [_videos_in(row) for row in batch]  # now, as the function may change the batch in place
        result = map_item(self, batch)
        if not isinstance(result, list):
            return result
        slots: dict[int, set[int]] = defaultdict(set)
        for slot, videos in enumerate(held):
            for video in videos:
                slots[id(video)].add(slot)

        def ticket_of(slot: int, row: Any) -> Ticket | None:
            """The row's own; or that of the one row whose video it holds; or, failing those, that of its slot."""
            if isinstance(row, Row) and row.ticket:
                return row.ticket
            if len(holders := {each for video in _videos_in(row) for each in slots[id(video)]}) == 1:
                return tickets[holders.pop()]
            return tickets[slot] if len(result) == len(tickets) else None

        found = list(itertools.starmap(ticket_of, enumerate(result)))
        result[:] = map(_with_ticket, result, found)
        is_bare = not all(isinstance(row, Row) for row in result)
        return _carrying(DataChunk(result) if is_bare and type(result) is list else result, found)


def _videos_in(row: Any) -> list[Any]:
    if not isinstance(row, Mapping):
        return [row]
    return [value for key, value in row.items() if key == "video" or isinstance(value, Clip)]


def _carrying(batch: Any, tickets: Sequence[Ticket | None]) -> Any:
    """``batch``, with the tickets attached to it, since a ``.map`` may turn rows into values that cannot hold one."""
    if isinstance(batch, DataChunk):
        vars(batch)["tickets"] = tickets
    return batch


def tickets_of(batch: Sequence[Any]) -> list[Ticket | None]:
    """The ticket of each row, where it has one."""
    carried = getattr(batch, "tickets", ())
    if len(carried) != len(batch):
        carried = [None] * len(batch)
    return [
        (row.ticket if isinstance(row, Row) else None) or ticket for row, ticket in zip(batch, carried, strict=True)
    ]


class Batch(BatchStage, Batcher):
    """What ``.batch`` makes: torch's ``Batcher``, with batches that are the same for any number of workers."""

    datapipe: RowStage

    def schedule(self, start: Start) -> Schedule | None:
        rows = self.datapipe.schedule(start)
        return rows and rows.in_batches(self.batch_size, self.drop_last)

    def play(self, start: Start) -> Iterator[Any]:
        return self._group(self.origin.feed(start, self.batch_size, self.drop_last))

    def _group(self, feed: Iterator[tuple[Any, Ticket]]) -> Iterator[Any]:
        apply = self.datapipe.apply
        while items := list(itertools.islice(feed, self.batch_size)):
            if self.drop_last and len(items) < self.batch_size:
                return
            yield self._wrap([apply(item, ticket) for item, ticket in items], [ticket for _, ticket in items])

    def _wrap(self, rows: list[Any], tickets: list[Ticket]) -> Any:
        return _carrying(self.wrapper_class(rows), tickets)

    def _unscheduled_len(self) -> int:
        return Batcher.__len__(self)
