"""The start of a pipeline: ordering and sharding a dataset."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, Self

from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset

from torchvid.datapipes.graph import Hidden
from torchvid.datapipes.stage import Origin
from torchvid.datasets import Rows, as_indexable
from torchvid.epochs.cursor import Cursor
from torchvid.epochs.mixture import Mixture
from torchvid.epochs.schedule import Ranks, Schedule, Start
from torchvid.rows import Indexable, Ticket, as_row


class Videos(Origin):
    """Orders the rows of a sequence or map-style dataset, and shares them out between ranks and DataLoader workers.

    Each pass is the next epoch. Every rank gets the same number of rows: where they do not divide evenly, the last
    ranks repeat one, which ends up with ``valid=False``. Unshuffled windows go to each rank in one stretch.

    Args:
        rows: Dicts, or bare sources, which stand for ``{"video": source}``. Or an Arrow table, a pandas
            DataFrame or a Hugging Face dataset, whose videos ``datasets`` then never decodes.
        shuffle: Whether each epoch has its own random order.
        seed: Decides the order and all later randomness. It must be the same on every rank.
        rank: With ``world_size``, overrides what ``torch.distributed`` says when a pass begins.
        world_size: The number of ranks.
        weights: A number for each row, in proportion to which it comes: its expected number of times in an epoch,
            rounded up or down. Each repeat has random draws of its own.
        num_samples: The rows in an epoch, over all ranks. By default ``len(rows)``.
    """

    def __init__(
        self,
        rows: Indexable,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        weights: ArrayLike | None = None,
        num_samples: int | None = None,
    ) -> None:
        rows = as_indexable(rows)
        indexable = hasattr(rows, "__len__") and hasattr(rows, "__getitem__")
        if not indexable or isinstance(rows, str | bytes | Mapping | IterableDataset):
            raise TypeError(
                f"tv.videos takes a sequence or map-style dataset of rows, not a {type(rows).__name__}. Pass a list, "
                "such as [path], list(paths) or tv.read_folder(root), or call .sample_clips on a datapipe directly."
            )
        if len(rows) == 0:
            raise ValueError("tv.videos got no rows. Check the path or pattern that they came from.")
        self._dataset = Hidden(rows)
        self._mixture = Mixture.of(len(rows), weights, num_samples)
        self.shuffled = shuffle
        self.cursor = Cursor(seed)
        self.ranks = Ranks(rank, world_size)

    @property
    def dataset(self) -> Indexable:
        """The rows, in their stored order."""
        return self._dataset.value

    def schedule(self, start: Start) -> Schedule:
        # A dataset may grow between epochs, unless something has been worked out for each of its rows.
        mixture = Mixture(len(self.dataset)) if self._mixture.expected is None else self._mixture
        mixture.check_size(len(self.dataset))
        windowing = self.dataset.windowing if isinstance(self.dataset, Rows) else None
        return Schedule(mixture, self.shuffled, *self.ranks.get(), start, windowing=windowing)

    def feed(self, start: Start, batch_size: int, drop_last: bool) -> Iterator[tuple[Any, Ticket]]:
        batches = self.schedule(start).in_batches(batch_size, drop_last).batches(self.source)
        rows = self.dataset
        return ((rows[ticket.row], ticket) for ticket in itertools.chain.from_iterable(batches))

    def apply(self, item: Any, ticket: Ticket) -> Any:
        return as_row(item, ticket)

    def set_shuffle(self, shuffle: bool = True) -> Self:
        """Obeys ``DataLoader(shuffle=True)``. Its ``shuffle=False`` is written out of habit, and changes nothing."""
        self.shuffled |= shuffle
        return self

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        """Shows DataLoader that this stage shards, so that it refuses a ``sharding_filter`` on top."""
