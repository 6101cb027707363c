"""Where torchvid's stages meet other datapipes, DataLoaders and plain iterables."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

from torch.utils.data import DataLoader, IterDataPipe, default_convert, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper, ShardingFilter

from torchvid.datapipes.graph import Hidden, upstream
from torchvid.datapipes.hosts import unwrap
from torchvid.datapipes.stage import BatchStage, Origin, Stage, number_sources
from torchvid.epochs.cursor import Cursor
from torchvid.epochs.schedule import Ranks, Start
from torchvid.rows import Row, Ticket


class Arrivals(Origin):
    """The items of any iterable. Those without a ticket are numbered as they arrive."""

    def __init__(self, source: Iterable[Any]) -> None:
        self._source = Hidden(source)
        self.datapipe = None if isinstance(source, Collection) else source
        self.cursor = Cursor(seed=0)
        self.ranks = Ranks()

    def schedule(self, start: Start) -> None:
        return None

    def feed(self, start: Start, batch_size: int, drop_last: bool) -> Iterator[tuple[Any, Ticket]]:
        source = unwrap(self.datapipe.dataset if isinstance(self.datapipe, DataLoader) else self.datapipe)
        if not isinstance(source, Stage):
            self.require_one_rank(type(source).__name__)
        if isinstance(self.datapipe, IterDataPipe) and not self.videos_upstream():
            _require_sharding_filter(self, start.workers, self.ranks.get()[1])
        number_sources(self.datapipe)
        numbered = zip(self._source.value, arrival_tickets(start, self), strict=False)
        return ((item, (item.ticket if isinstance(item, Row) else None) or ticket) for item, ticket in numbered)

    def apply(self, item: Any, ticket: Ticket) -> Any:
        return item

    def _unscheduled_len(self) -> int:
        source = self._source.value
        if not isinstance(source, Sized) or self.videos_upstream():
            raise TypeError(f"A pipeline that passes through {type(source).__name__} has no length")
        return len(source)


def arrival_tickets(start: Start, origin: Origin) -> Iterator[Ticket]:
    """Tickets that number rows as they arrive. The numbers skip those that a ``sharding_filter`` gave to others."""
    rank, world_size = origin.ranks.get()
    numbers = itertools.count(start.turn * world_size + rank, start.workers * world_size)
    return (Ticket(start.position.seed, start.position.epoch, number, True, 0, origin.source) for number in numbers)


def _require_sharding_filter(arrivals: Arrivals, workers: int, world_size: int) -> None:
    """Raises if torch's own datapipes are certain to give every worker or every rank the same rows."""
    worker = get_worker_info()
    pipes = [*upstream(arrivals), *(upstream(worker.dataset) if worker else ())]
    filters = [pipe for pipe in pipes if isinstance(pipe, ShardingFilter)]
    if any(each.num_of_instances < workers * world_size for each in filters):
        raise RuntimeError(
            "sharding_filter() shards only when a DataLoader iterates the datapipe, so here every rank or worker "
            "would get every row. Start the pipeline with tv.videos(rows), or use DataLoader(pipe, batch_size=None)."
        )
    if workers > 1 and not filters and not any(map(_may_shard_itself, upstream(arrivals.datapipe))):
        raise RuntimeError(
            f"Each of the {workers} DataLoader workers would yield every row. "
            "Start the pipeline with tv.videos(rows), or add .sharding_filter()."
        )


def _may_shard_itself(pipe: Any) -> bool:
    """Whether ``pipe`` runs the user's own code, which may look at ``get_worker_info``."""
    if isinstance(pipe, IterableWrapper):
        return not isinstance(pipe.iterable, Collection)
    return not isinstance(pipe, Stage) and not type(pipe).__module__.startswith("torch.")


class FromDataLoader(BatchStage):
    """A DataLoader that passes on the items of one of our pipelines in order, so length and resume reach through it."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.loader = loader

    @property
    def datapipe(self) -> Any:
        return unwrap(self.loader.dataset)

    def play(self, start: Start) -> Iterator[Any]:
        self.origin.cursor.lend(start.position)
        return iter(self.loader)


def as_stage(source: Iterable[Any]) -> Stage:
    """``source`` as a stage of ours."""
    source = unwrap(source)
    if isinstance(source, Stage):
        return source
    if not isinstance(source, Iterable) or isinstance(source, str | bytes | Mapping):
        raise TypeError(f"Expected a pipeline, such as tv.videos(rows), but got a {type(source).__name__}")
    if isinstance(source, DataLoader) and isinstance(unwrap(source.dataset), Stage):
        changes_nothing = source.batch_size is None and source.collate_fn is default_convert and source.in_order
        return FromDataLoader(source) if changes_nothing else Arrivals(source)
    return Arrivals(source)
