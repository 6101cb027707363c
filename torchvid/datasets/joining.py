"""Several datasets as one."""

import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.classes import merge_labels
from torchvid.datasets.columns import Column, Positions, as_array, as_column, picked
from torchvid.datasets.metadata import RowsMetadata
from torchvid.datasets.table import ABSENT, Rows, as_rows
from torchvid.rows import Indexable

if TYPE_CHECKING:
    import pyarrow as pa

_Part: TypeAlias = tuple[Column, Positions]

_DATASET = re.compile(r"(inner_)*dataset")


def concat(datasets: Mapping[Any, Indexable] | Iterable[Indexable]) -> Rows:
    """The rows of a list or a dict of datasets, one after another, with their position or key in the field ``dataset``.

    Classes with the same name become one, and the first dataset keeps its labels. Classes that are only numbers stay
    apart, as ``"key/0"`` and so on. A field that a dataset lacks is None, but for ``label`` (-1), ``start`` (0) and
    ``end`` (infinity). A field that was already called ``dataset`` becomes ``inner_dataset``.
    """
    if isinstance(datasets, Rows | str):
        raise TypeError("concat takes a list or a dict of datasets, as in tv.concat([train, extra])")
    named = datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets)
    parts = {key: as_rows(dataset) for key, dataset in named}
    if not parts:
        raise ValueError("concat got no datasets")
    tables = [_fields_of(key, rows) for key, rows in parts.items()]
    labels, classes = merge_labels(parts)
    if labels:
        for table, column in zip(tables, labels, strict=True):
            table["label"] = as_column(column), range(len(column))
    fields = sorted(dict.fromkeys(field for table in tables for field in table), key=lambda field: field == "dataset")
    columns = {
        field: _JoinedColumn(
            table.get(field) or _constant(ABSENT.get(field), len(rows))
            for table, rows in zip(tables, parts.values(), strict=True)
        )
        for field in fields
    }
    joined = Rows(columns, classes)
    probed, *others = {rows.probed_field for rows in parts.values()}
    if probed is not None and not others:
        return joined.with_metadata(probed, RowsMetadata.joined([rows.metadata for rows in parts.values()]))
    return joined


def _fields_of(key: Hashable, rows: Rows) -> dict[str, _Part]:
    table = {f"inner_{name}" if _DATASET.fullmatch(str(name)) else name: rows.stored(name) for name in rows.fields}
    return table | {"dataset": _constant(key, len(rows))}


def _constant(value: object, length: int) -> _Part:
    return _ConstantColumn(value, length), range(length)


class _ConstantColumn(Column):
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


class _JoinedColumn(Column):
    """Parts of other columns, end to end. Nothing is copied, and the parts may be of different kinds."""

    def __init__(self, parts: Iterable[_Part]) -> None:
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
        except pa.ArrowTypeError:  # Text in one dataset and numbers in another.
            return None

    def _split(self, positions: Positions) -> tuple[list[_Part], NDArray[np.int64]]:
        """What ``positions`` want of each part, and where each of them then is in those pieces, end to end."""
        wanted = as_array(positions)
        order = wanted.argsort(kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return list(self._pieces(wanted[order])) or [(self._parts[0][0], range(0))], places

    def _pieces(self, ascending: NDArray[np.int64]) -> Iterator[_Part]:
        stretches = np.split(ascending, ascending.searchsorted(self._starts[1:-1]))
        for (column, positions), start, stretch in zip(self._parts, self._starts, stretches, strict=False):
            if stretch.size:
                yield column, picked(positions, stretch - start)
