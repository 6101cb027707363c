"""``Rows``: a dataset that is held column by column, so that ten million rows are a few flat buffers."""

import copy
import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import IterableDataset

from torchvid.datasets.columns import ABSENT, Column, Positions, as_column, picked
from torchvid.datasets.hugging_face import columns_of_dataset, is_usable_as_it_is, without_decoding
from torchvid.datasets.in_memory import columns_of_table
from torchvid.datasets.metadata import RowsMetadata
from torchvid.datasets.weights import weights_of
from torchvid.rows import Indexable, as_row

if TYPE_CHECKING:
    import pyarrow as pa


class Rows(Sequence[dict[str, Any]]):
    """A read-only sequence of rows.

    A number gives one row, as a new dict. A slice, a mask or an array of numbers gives ``Rows`` that share these
    columns.

    Args:
        columns: For each field, a list, a NumPy array or an Arrow array, with a value for each row.
        classes: The name of each label.
    """

    classes: list[str]
    """The name of each label; empty without labels. Pass it as ``classes=`` when reading another split."""

    probed_field: str | None = None
    """The field whose videos ``metadata`` describes."""

    windowing: str | None = None
    """How ``tv.windows`` has cut these rows, or some of them, from their videos."""

    def __init__(self, columns: Mapping[str, Any], classes: Iterable[str] = ()) -> None:
        if not isinstance(columns, Mapping):
            raise TypeError(
                f"Rows takes a dict of columns, not a {type(columns).__name__}. "
                "tv.videos, tv.concat and tv.probe_rows take a list of rows as it is."
            )
        self._columns = {name: as_column(values) for name, values in columns.items()}
        lengths = {name: len(column) for name, column in self._columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns must have one length, but they have {lengths}")
        self._positions: Positions = range(max(lengths.values(), default=0))
        self._metadata: RowsMetadata | None = None
        self.classes = list(classes)

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: "slice | Sequence[int] | NDArray[Any] | torch.Tensor") -> "Rows": ...
    def __getitem__(self, index: Any) -> "dict[str, Any] | Rows":
        if type(index) is not int and not _is_one_number(index):
            return self._subset(index)
        try:
            position = self._positions[index]
        except IndexError:
            raise self._out_of_range(index) from None
        return {name: column[position] for name, column in self._columns.items()}

    def __repr__(self) -> str:
        return f"<Rows: {len(self)} rows of {', '.join(map(str, self._columns))}; {len(self.classes)} classes>"

    @property
    def fields(self) -> list[str]:
        """The keys of every row."""
        return list(self._columns)

    @property
    def metadata(self) -> RowsMetadata:
        """The sizes, lengths and rates of the rows' videos. Only rows from ``tv.probe_rows`` have it."""
        if self._metadata is None:
            raise AttributeError("these rows have no metadata yet; get it with rows = tv.probe_rows(rows)")
        return self._metadata

    def with_metadata(self, field: str, metadata: RowsMetadata) -> "Rows":
        """The same rows with ``metadata``, which describes the videos in ``field``."""
        rows = copy.copy(self)
        rows.classes, rows.probed_field, rows._metadata = list(self.classes), field, metadata
        return rows

    def column(self, name: str) -> NDArray[Any]:
        """The field ``name`` of every row: numbers in their own dtype, and anything else as an array of objects."""
        column, positions = self.stored(name)
        return np.require(column.values(positions), requirements="W")  # Arrow's own memory is read-only, so is copied.

    def arrow(self, name: str) -> "pa.ChunkedArray | None":
        """The field ``name`` as it is stored, or None if it holds Python objects.

        Text is ``large_binary``. Videos are their paths as written, without ``root``, or their names in their tars or
        tables. A field that is fetched from a file or decoded at each lookup is all null.
        """
        column, positions = self.stored(name)
        return column.arrow(positions)

    def stored(self, name: str) -> tuple[Column, Positions]:
        """The column behind the field ``name``, and where these rows are in it."""
        if name not in self._columns:
            raise KeyError(f"these rows have no field {name!r}; they have {self.fields}")
        return self._columns[name], self._positions

    def weights(self, by: str | ArrayLike, shares: Mapping[Any, float] | None = None) -> NDArray[np.float64]:
        """A weight for each row, so that each value of ``by`` gets its share of an epoch. They add up to 1.

        Args:
            by: A field's name, or an array with a value for each row.
            shares: A number for each value, in any unit; equal by default. Labels may go by their classes' names.
        """
        values = self.column(by) if isinstance(by, str) else np.asarray(by)
        if values.shape != (len(self),):
            raise ValueError(f"by must be a field's name or hold {len(self)} values; got the shape {values.shape}")
        is_label = isinstance(by, str) and by == "label"
        aliases: dict[Hashable, Hashable] = {name: label for label, name in enumerate(self.classes) if is_label}
        return weights_of(values, shares, aliases)

    def _subset(self, index: Any) -> "Rows":
        rows = copy.copy(self)
        chosen = index if isinstance(index, slice) else self._numbers_of(index)
        rows._positions = self._positions[chosen] if isinstance(chosen, slice) else picked(self._positions, chosen)
        rows._metadata = None if self._metadata is None else self._metadata[chosen]
        rows.classes = list(self.classes)
        return rows

    def _numbers_of(self, index: Any) -> NDArray[np.int64]:
        """The rows that a mask or an array names, counted from the start."""
        chosen = index.numpy(force=True) if isinstance(index, torch.Tensor) else np.asarray(index)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
            remedy = f"; for a field, use rows.column({index!r})" if isinstance(index, str) else ""
            raise TypeError(
                f"Rows take a number, a slice, a mask or a 1-D array of numbers; got {reprlib.repr(index)}{remedy}"
            )
        if chosen.dtype == bool:
            if len(chosen) != len(self):
                raise IndexError(f"a mask needs an entry for each of the {len(self)} rows, but has {len(chosen)}")
            return np.flatnonzero(chosen)
        if (outside := chosen[(chosen < -len(self)) | (chosen >= len(self))]).size:
            raise self._out_of_range(outside[0])
        return chosen.astype(np.int64) % max(len(self), 1)

    def _out_of_range(self, index: object) -> IndexError:
        return IndexError(f"there is no row {index} among {len(self)}")


def _is_one_number(index: Any) -> bool:
    """A bool does not count: it is what ``rows[column == value]`` gets when the comparison made no mask."""
    return hasattr(index, "__index__") and np.ndim(index) == 0 and not isinstance(index, bool | np.bool_)


def as_indexable(dataset: Indexable) -> Indexable:
    """An Arrow table, a DataFrame or a Hugging Face dataset as a pipeline needs it. Anything else stays as it is."""
    return dataset if is_usable_as_it_is(dataset) else _adapted(dataset)


def _adapted(dataset: Indexable) -> Indexable:
    if (columns := columns_of_table(dataset)) is not None:
        return Rows(columns)
    found = columns_of_dataset(dataset)
    return without_decoding(dataset) if found is None else Rows(*found)


def as_rows(dataset: Indexable) -> Rows:
    """``dataset`` itself if it is ``Rows``, or a table's columns. Any other sequence is read once, here."""
    if isinstance(dataset := _adapted(dataset), Rows):
        return dataset
    is_indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_indexable or isinstance(dataset, str | bytes | Mapping | IterableDataset):
        raise TypeError(
            f"expected a sequence or map-style dataset of rows, not a {type(dataset).__name__}. "
            "Pass a list, such as [path], list(paths) or tv.read_folder(root)."
        )
    rows = [as_row(dataset[index]) for index in range(len(dataset))]
    fields = dict.fromkeys(field for row in rows for field in row)
    columns = {field: [row.get(field, ABSENT.get(field)) for row in rows] for field in fields}
    classes = getattr(dataset, "classes", None)
    return Rows(columns, () if classes is None else classes)
