"""The readers' way to ``Rows``."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from torchvid.datasets import Rows
from torchvid.datasets.columns import PathColumn, TextColumn

__all__ = ["Annotations", "Column", "PathColumn", "TextColumn"]

Column: TypeAlias = Any


class Annotations(Rows):
    """The rows at ``positions`` of ``columns``."""

    def __init__(self, columns: Mapping[str, Column], positions: Sequence[int], classes: Iterable[str] = ()) -> None:
        sized = {
            name: column if hasattr(column, "__len__") else [column[position] for position in positions]
            for name, column in columns.items()
        }
        rows = Rows(sized, classes)
        vars(self).update(vars(rows if isinstance(positions, range) else rows[positions]))
