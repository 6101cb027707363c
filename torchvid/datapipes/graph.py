"""Walks from a datapipe to those that feed it, and keeps datasets out of the way of torch's own walk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch.utils.data import DataLoader, IterDataPipe

from torchvid.datapipes.hosts import PipeDataset, unwrap

T = TypeVar("T")


@dataclass(repr=False)
class Hidden(Generic[T]):
    """Holds a dataset for a datapipe.

    On each pass, DataLoader pickles every collection that a datapipe holds, to find the datapipes in it. That is slow
    for a large dataset, and fails for rows that cannot be pickled. It does not look inside other objects.
    """

    value: T


def upstream(node: Any) -> Iterator[Any]:
    """``node`` and all the datapipes and DataLoaders that feed it.

    Unlike torch's ``traverse_dps``, this pickles nothing and sees through a DataLoader.
    """
    node = unwrap(node)
    yield node
    if isinstance(node, DataLoader):
        yield from upstream(node.dataset)
    elif isinstance(node, IterDataPipe):
        for value in [*vars(node).values(), *vars(node).get("datapipes", ())]:
            if isinstance(value, IterDataPipe | DataLoader | PipeDataset):
                yield from upstream(value)
