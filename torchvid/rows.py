"""Rows: the dicts that flow through a pipeline, and the identity that travels with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol


class Indexable(Protocol):
    """A sequence or a map-style dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Ticket(NamedTuple):
    """Where a row stands in its epoch. All of the row's randomness comes from its fields other than ``valid``."""

    seed: int
    epoch: int
    row: int
    """The position in the dataset."""
    valid: bool = True
    """False for a row that only evens out the ranks or fills a bucket's last batch."""
    repeat: int = 0
    """Tells apart the times that a row comes in one epoch."""
    source: int = 0
    """Tells apart the datasets that a datapipe such as ``mux`` joins."""
    part: int = 0
    """Tells apart the videos of a list in one field."""

    def seed_for(self, *purpose: int) -> tuple[int, ...]:
        """The entropy of one of the row's generators."""
        seed, epoch, row, _, repeat, source, part = self
        if part:
            return (seed, epoch, row, *purpose, repeat, source, part)
        # Trailing fields that are 0 stay out of the seed. Adding them would change the draws of saved runs.
        return (seed, epoch, row, *purpose, repeat, source) if repeat or source else (seed, epoch, row, *purpose)


class Row(dict[str, Any]):
    """A dict that carries its ticket as an attribute, out of the way of the user's own fields."""

    __slots__ = ("ticket",)

    def __init__(self, fields: Mapping[str, Any] | None = None, ticket: Ticket | None = None) -> None:
        super().__init__(fields or {})
        self.ticket = ticket


class ClipList(list[Any]):
    """The clips of a field that holds a list of videos. Its type tells so even if it is empty."""


def as_row(item: Any, ticket: Ticket | None = None) -> Row:
    """A new row with the fields of ``item``, where a bare source or clip stands for ``{"video": item}``."""
    fields = item if type(item) in (dict, Row) or isinstance(item, Mapping) else {"video": item}
    return Row(fields, ticket or getattr(item, "ticket", None))
