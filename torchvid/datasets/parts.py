"""Columns that are made of other columns, or of one value."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.columns import Column, Positions, as_array, as_column, picked

if TYPE_CHECKING:
    import pyarrow as pa

Part: TypeAlias = tuple[Column, Positions]


class ConstantColumn(Column):
    """The same value in every row."""

    def __init__(self, value: object, length: int) -> None:
        self._value, self._length = value, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> object:
        return self._value

    def values(self, positions: Positions) -> NDArray[Any]:
        return as_column([self._value]).values(range(1)).repeat(len(positions))

    def arrow(self, positions: Positions) -> "pa.ChunkedArray | None":
        one = as_column([self._value]).arrow(range(1))
        return one and one.take(np.zeros(len(positions), np.int8))


class JoinedColumn(Column):
    """Parts of other columns, end to end. Nothing is copied, and the parts may be of different kinds."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = list(parts)
        self._starts = list(accumulate((len(positions) for _, positions in self._parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> Any:
        part = bisect_right(self._starts, position) - 1
        column, positions = self._parts[part]
        return column[positions[position - self._starts[part]]]

    def values(self, positions: Positions) -> NDArray[Any]:
        parts, places = self._split(positions)
        return np.concatenate([column.values(own) for column, own in parts])[places]

    def arrow(self, positions: Positions) -> "pa.ChunkedArray | None":
        import pyarrow as pa

        parts, places = self._split(positions)
        pieces: list[Any] = [column.arrow(own) for column, own in parts]
        if any(piece is None for piece in pieces):
            return None
        try:
            tables = [pa.table({"values": piece}) for piece in pieces]
            return pa.concat_tables(tables, promote_options="permissive")["values"].take(places)
        except pa.ArrowException:  # Text in one dataset and numbers in another, or numbers that no one type holds.
            return None

    def _split(self, positions: Positions) -> tuple[list[Part], NDArray[np.int64]]:
        """What ``positions`` want of each part, and where each of them then is in those pieces, end to end."""
        wanted = as_array(positions)
        order = wanted.argsort(kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return list(self._pieces(wanted[order])) or [(self._parts[0][0], range(0))], places

    def _pieces(self, ascending: NDArray[np.int64]) -> Iterator[Part]:
        stretches = np.split(ascending, ascending.searchsorted(self._starts[1:-1]))
        for (column, positions), start, stretch in zip(self._parts, self._starts, stretches, strict=False):
            if stretch.size:
                yield column, picked(positions, stretch - start)
