"""Arrow tables, pandas DataFrames and Hugging Face datasets as columns, with their fields and values unchanged.

pandas and ``datasets`` are never imported. Whoever has one of their objects has imported them already.
"""

import copy
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.cells import (
    ListsColumn,
    Place,
    UnstoredColumn,
    column_of_videos,
    is_bytes_type,
    is_embedding_type,
    is_file_cell,
    is_list_of_videos_type,
    is_media_type,
    is_text_type,
    paths_in,
    plain,
    source_of,
)
from torchvid.datasets.columns import (
    ABSENT,
    ArrowColumn,
    Column,
    Positions,
    TextColumn,
    as_column,
)
from torchvid.datasets.parts import JoinedColumn
from torchvid.sources.cells import HeldCell

if TYPE_CHECKING:
    import pyarrow as pa

_BULKY_CELL = 1024  # bytes, on average


def columns_of(table: Any) -> tuple[dict[str, Column], list[str]] | None:
    """A table's columns and classes, or None if it is none of the three, or computes its rows with a function."""
    if _is(table, "pyarrow", "Table") or _is(table, "pyarrow", "RecordBatch"):
        table = sys.modules["pyarrow"].table(table)
        return {name: _of_arrow(table, name, range(len(table))) for name in _distinct(table.column_names)}, []
    if _is(table, "pandas", "DataFrame"):
        return {name: _of_series(table[name], name) for name in _distinct(list(table.columns))}, []
    if _is(table, "datasets", "Dataset") and table.format["type"] != "custom":
        return _of_dataset(table)
    return None


def is_map_style(table: Any) -> bool:
    """Whether ``table`` is a Hugging Face dataset whose own rows will do, having no video to decode and no null."""
    if not _is(table, "datasets", "Dataset"):
        return False
    has_nulls = any(table.data.column(name).null_count for name in ("video", *ABSENT) if name in table.column_names)
    has_videos = any(_videos_in(table.features)) or isinstance(table.features.get("video"), Mapping)
    return not has_nulls and not has_videos and table.format["type"] in (None, "torch", "numpy")


def undecoded(dataset: Any) -> Any:
    """``dataset``, unless it is Hugging Face's and would decode videos before its own transform."""
    return (
        _Transformed(dataset) if _is(dataset, "datasets", "Dataset") and any(_videos_in(dataset.features)) else dataset
    )


def _is(value: object, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _videos_in(feature: Any) -> Iterator[Any]:
    """The ``Video`` features at any depth of lists and dicts."""
    if _is(feature, "datasets", "Video"):
        yield feature
    elif isinstance(feature, Mapping | list):
        for inner in feature.values() if isinstance(feature, Mapping) else feature:
            yield from _videos_in(inner)
    elif hasattr(feature, "feature"):
        yield from _videos_in(feature.feature)


def _distinct(names: list[Any]) -> list[Any]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the table has two columns called {repeated[0]!r}; rename one")
    return names


def _of_dataset(dataset: Any) -> tuple[dict[str, Column], list[str]]:
    # `select`, `shuffle` and `filter` leave the table as it is, and keep the order beside it. Nothing public gives it.
    order = dataset._indices
    positions = range(len(dataset)) if order is None else order.column(0).to_numpy().astype(np.int64)
    form, columns = dataset.format, {}
    for name, feature in dataset.features.items():
        is_chosen = form["columns"] is None or name in form["columns"]
        if not is_chosen and not form["output_all_columns"]:
            continue
        is_formatted = is_chosen and form["type"] in ("torch", "numpy")
        is_video = name == "video" or any(_videos_in(feature))
        is_scalar = _is(feature, "datasets", "Value") or _is(feature, "datasets", "ClassLabel")
        # A number is collated into a tensor whatever the format.
        if is_video or is_scalar or (name == "label" and not is_formatted):
            columns[name] = _of_arrow(dataset.data, name, positions)
        else:
            one = dataset.select_columns([name])
            columns[name] = _Delegated(one if is_formatted else one.with_format(None), name)
    label = dataset.features.get("label")
    return columns, list(getattr(getattr(label, "feature", label), "names", ()))


def _of_arrow(table: Any, name: str, positions: Positions) -> Column:
    """``table`` is Arrow's, or the wrapper of ``datasets``, which pickles a mapped file as its path."""
    import pyarrow as pa

    values = table.column(name)
    is_video = name == "video" and (is_media_type(values.type) or is_text_type(values.type) or values.type == pa.null())
    has_bytes = is_embedding_type(values.type) or (name == "video" and is_bytes_type(values.type))
    if is_video or has_bytes:
        paths = TextColumn(paths_in(values, len(values)).arrow(positions))
        contents = HeldContents(table, name, positions) if has_bytes else None
        return column_of_videos(Place("the table", field=name), paths, None, contents)
    if is_list_of_videos_type(values.type) and (name == "video" or is_embedding_type(values.type.value_type)):
        cells = _borrow(table, name)
        return ListsColumn(
            Place("the table", field=name), JoinedColumn([(cells, positions)]), None, isinstance(cells, _Bulky)
        )
    if name in ("start", "end") and (seconds := _seconds(values)) is not None:
        column = as_column(np.where(np.isnan(seconds), ABSENT[name], seconds))
    elif name == "label" and values.null_count and pa.types.is_integer(values.type):
        column = ArrowColumn(values.cast(pa.int64()).fill_null(ABSENT[name]))
    elif is_text_type(values.type):
        column = TextColumn(plain(values))
    else:
        column = _borrow(table, name)
    return column if isinstance(positions, range) else JoinedColumn([(column, positions)])


def _seconds(values: "pa.ChunkedArray") -> NDArray[np.float64] | None:
    """Numbers or durations, with NaN for null. None for any other type."""
    import pyarrow as pa

    if pa.types.is_duration(values.type):
        return np.asarray(values.to_numpy() / np.timedelta64(1, "s"))
    is_number = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return values.cast(pa.float64(), safe=False).to_numpy() if any(test(values.type) for test in is_number) else None


def _of_series(series: Any, name: str) -> Column:
    import pyarrow as pa

    # Numbers of NumPy's keep their NaN, so that the field stays a tensor in every batch.
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf" and name not in ("video", *ABSENT):
        return as_column(series.to_numpy(copy=True))
    if series.dtype != object:
        keeps_nan = name == "label" and isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
        return _of_arrow(
            pa.table({str(name): pa.array(series, from_pandas=not keeps_nan)}), str(name), range(len(series))
        )
    # Objects are not handed to Arrow, which would copy every video, and refuse paths and clips.
    values: list[Any] = [None if is_null else value for value, is_null in zip(series, series.isna(), strict=True)]
    if name == "video" or any(is_file_cell(value) and "bytes" in value for value in values):
        place = Place("the table", field=name)
        return as_column([source_of(value, place, row) for row, value in enumerate(values)])
    if name in ("start", "end") or (name == "label" and {type(value) for value in values} == {int, type(None)}):
        return as_column([ABSENT[name] if value is None else value for value in values])
    return as_column(values)


def _borrow(table: Any, name: str) -> Column:
    is_bulky = table.column(name).nbytes > _BULKY_CELL * len(table)
    return _Bulky(table, name) if is_bulky else _Borrowed(table, name)


class _Borrowed(ArrowColumn):
    """A column that is pickled by way of its table."""

    def __init__(self, table: Any, name: str) -> None:
        super().__init__(table.column(name))
        self._origin = table, name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._origin


class _Bulky(UnstoredColumn):
    """Large values, such as lists of files. Gathering many rows of them would copy a mapped file into memory."""

    def __init__(self, table: Any, name: str) -> None:
        self._values = _Borrowed(table, name)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: int) -> Any:
        return self._values[position]


class HeldContents:
    """The bytes in a column of an Arrow table. Nothing is copied, and a mapped file is read only where it is wanted."""

    def __init__(self, table: Any, name: str, positions: Positions) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        self._origin, self._positions = (table, name, positions), positions
        values = table.column(name)
        self._bytes = pc.struct_field(values, "bytes") if pa.types.is_struct(values.type) else values
        self.is_present = ArrowColumn(self._bytes.is_valid()).values(positions)

    def cell(self, row: int, name: str, mark: str) -> HeldCell:
        return HeldCell(name, mark, self._buffer(row))

    def mark(self, row: int) -> str:
        return str(self._buffer(row).size)

    def _buffer(self, row: int) -> "pa.Buffer":
        scalar = self._bytes[self._positions[row]]
        return getattr(scalar, "value", scalar).as_buffer()  # A dictionary's scalar wraps its value.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._origin


class _Delegated(UnstoredColumn):
    """A column that ``datasets`` formats or decodes at each lookup, such as token ids or images."""

    def __init__(self, dataset: Any, name: str) -> None:
        self._dataset, self._name = dataset, name

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, position: int) -> Any:
        return self._dataset[int(position)][self._name]


class _Transformed:
    """A dataset with a transform of its own, which sees each video as ``{"bytes", "path"}``."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = copy.deepcopy(dataset)  # The copy shares the table, and has features of its own.
        for feature in _videos_in(self._dataset.info.features):
            feature.decode = False
        self._fields = {name for name, feature in dataset.features.items() if any(_videos_in(feature))} | {"video"}

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = dict(self._dataset[int(index)])
        for field in row.keys() & self._fields:
            row[field] = source_of(row[field], Place("the table", field=field), index)
        return row
