"""Arrow tables and pandas DataFrames as columns, with their fields and values unchanged."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.cells import (
    HeldContents,
    ListsColumn,
    Place,
    UnstoredColumn,
    column_of_videos,
    is_bytes_type,
    is_embedding_type,
    is_file_cell,
    is_list_of_videos_type,
    is_text_type,
    is_video_type,
    paths_in,
    plain,
    source_of,
)
from torchvid.datasets.columns import ABSENT, ArrowColumn, Column, Positions, TextColumn, as_column
from torchvid.datasets.parts import JoinedColumn

if TYPE_CHECKING:
    import pyarrow as pa

_BULKY_CELL = 1024  # A column whose cells have more bytes than this, on average, is never gathered for many rows.


def is_instance(value: object, module: str, name: str) -> bool:
    """``isinstance`` for a class of another library, without importing it. Whoever has its objects has imported it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def columns_of_table(table: Any) -> dict[str, Column] | None:
    """The columns of an Arrow table or a DataFrame. None for anything else."""
    if is_instance(table, "pyarrow", "Table") or is_instance(table, "pyarrow", "RecordBatch"):
        table = sys.modules["pyarrow"].table(table)
        return {name: column_of_arrow(table, name, range(len(table))) for name in _distinct(table.column_names)}
    if is_instance(table, "pandas", "DataFrame"):
        return {name: _of_series(table[name], name) for name in _distinct(list(table.columns))}
    return None


def _distinct(names: list[Any]) -> list[Any]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"the table has two columns called {repeated[0]!r}; rename one")
    return names


def column_of_arrow(table: Any, name: str, positions: Positions) -> Column:
    """The rows ``positions`` of one column. ``table`` is Arrow's own, or the one that a Hugging Face dataset has."""
    import pyarrow as pa

    values, place = table.column(name), Place("the table", field=name)
    has_bytes = is_embedding_type(values.type) or (name == "video" and is_bytes_type(values.type))
    if has_bytes or (name == "video" and is_video_type(values.type)):
        paths = TextColumn(paths_in(values, len(values)).arrow(positions))
        return column_of_videos(place, paths, None, HeldContents(table, name, positions) if has_bytes else None)
    if is_list_of_videos_type(values.type) and (name == "video" or is_embedding_type(values.type.value_type)):
        cells = _borrow(table, name)
        return ListsColumn(place, JoinedColumn([(cells, positions)]), None, isinstance(cells, _Bulky))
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
        table = pa.table({str(name): pa.array(series, from_pandas=not keeps_nan)})
        return column_of_arrow(table, str(name), range(len(series)))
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
    """A column that is pickled as its table and its name, since a table of ``datasets`` pickles as its files' paths."""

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
