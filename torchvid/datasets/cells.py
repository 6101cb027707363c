"""A table's column of videos, in which each cell is a path, the video's bytes or null."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.columns import ArrowColumn, Column, PathColumn, Positions, TextColumn, as_array, encoded, resolve
from torchvid.sources import source_name
from torchvid.sources.cells import HeldCell, NullCell
from torchvid.sources.kinds import Cell

if TYPE_CHECKING:
    import pyarrow as pa


class Place(NamedTuple):
    """How messages name the cells of a table."""

    table: str
    lines: Sequence[int] | None = None
    """The line of each row, if the table is text."""
    field: str = "video"

    def name(self, row: int, path: str | None = None) -> str:
        """Such as ``a.mp4 in row 3 of train.parquet``."""
        cell = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        column = "" if self.field == "video" else f"column {self.field!r} of "
        return f"{f'{source_name(path)} in ' if path else ''}{column}{cell} of {self.table}"

    def null(self, row: int) -> NullCell:
        """The source of a row that has no video."""
        return NullCell(self.name(row), "")


class Contents(Protocol):
    """The bytes in a column's cells, wherever they are stored."""

    is_present: NDArray[np.bool_]
    """Whether each row has bytes."""

    def cell(self, row: int, name: str, mark: str) -> Cell:
        """The source for a row that has bytes."""

    def mark(self, row: int) -> str:
        """The ``Cell.mark`` of a row that has bytes and no path."""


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
        # A table of `datasets` pickles as the paths of its files, where its columns would pickle their bytes.
        return type(self), self._origin


class CellColumn(Column):
    """A cell's bytes if it has any, else its path, else a ``NullCell``. Without a ``root``, paths stay as they are."""

    def __init__(self, place: Place, paths: TextColumn, root: str | None, contents: Contents | None = None) -> None:
        self._place, self._paths, self._contents = place, paths, contents
        self._resolved = paths if root is None else PathColumn(paths, root)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, position: int) -> Any:
        row = int(position)
        path = self._paths[row]
        if self._contents and self._contents.is_present[row]:
            return self._contents.cell(row, self._place.name(row, path), path or self._contents.mark(row))
        return self._resolved[row] if path else self._place.null(row)

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        import pyarrow as pa

        paths = self._paths.arrow(positions)
        if not (paths.null_count and self._contents):
            return paths
        rows = as_array(positions).tolist()
        marks = [self._contents.mark(row) if self._contents.is_present[row] else None for row in rows]
        return paths.fill_null(pa.chunked_array([encoded(marks)]).cast(paths.type))


class UnstoredColumn(Column):
    """Values that are too costly to fetch for all rows at once, unless the user asks for them."""

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        return _nulls(len(positions))


class ListsColumn(Column):
    """Cells that may each hold several videos, or none. ``is_bulky`` says that they hold the videos' bytes."""

    def __init__(self, place: Place, cells: Column, root: str | None, is_bulky: bool = False) -> None:
        self._place, self._cells, self._root, self._is_bulky = place, cells, root, is_bulky

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, position: int) -> Any:
        return self._resolved(source_of(self._cells[position], self._place, int(position)))

    def arrow(self, positions: Positions) -> "pa.ChunkedArray | None":
        return _nulls(len(positions)) if self._is_bulky else None

    def _resolved(self, source: Any) -> Any:
        if isinstance(source, list):
            return list(map(self._resolved, source))
        return resolve(self._root, source) if self._root is not None and isinstance(source, str) else source


def _nulls(length: int) -> "pa.ChunkedArray":
    import pyarrow as pa

    return pa.chunked_array([pa.nulls(length)])


def is_file_cell(value: object) -> bool:
    """Whether ``value`` is a dict of ``bytes`` and ``path``, as Hugging Face stores a file."""
    return isinstance(value, Mapping) and bool(value) and value.keys() <= {"bytes", "path"}


def source_of(value: Any, place: Place, row: int) -> Any:
    """The source or the list of them that a cell stands for, once it is a Python object."""
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        return [source_of(each, place, row) for each in value]
    content, path = (value.get("bytes"), value.get("path")) if is_file_cell(value) else (value, None)
    if isinstance(content, bytes):
        return HeldCell(place.name(row, path), path or str(len(content)), content)
    source = path if content is None else content
    return place.null(row) if source is None or (isinstance(source, str) and not source) else source


def column_of_videos(place: Place, paths: TextColumn, root: str | None, contents: Contents | None = None) -> Column:
    """A ``CellColumn``, or a quicker one if every cell is a path."""
    import pyarrow.compute as pc

    lengths = pc.binary_length(paths.arrow(range(len(paths)))).fill_null(0)
    if (contents and contents.is_present.any()) or pc.min(lengths).as_py() == 0:
        return CellColumn(place, paths, root, contents)
    return paths if root is None else PathColumn(paths, root)


def is_media_type(kind: "pa.DataType") -> bool:
    """Whether this is Hugging Face's structure of ``bytes`` and ``path``, or one of the two alone."""
    import pyarrow as pa

    checks = {"bytes": is_bytes_type, "path": is_text_type}
    return (
        pa.types.is_struct(kind)
        and kind.num_fields > 0
        and all(part.name in checks and (checks[part.name](part.type) or part.type == pa.null()) for part in kind)
    )


def is_video_type(kind: "pa.DataType") -> bool:
    """Whether a cell of this type can be one video."""
    return is_text_type(kind) or is_media_type(kind) or is_bytes_type(kind) or str(kind) == "null"


def is_list_of_videos_type(kind: "pa.DataType") -> bool:
    """Whether a cell of this type can be several videos."""
    import pyarrow as pa

    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and is_video_type(kind.value_type)


def is_embedding_type(kind: "pa.DataType") -> bool:
    """Whether this is Hugging Face's structure with ``bytes``, which marks a column of files whatever its name."""
    return is_media_type(kind) and kind.get_field_index("bytes") >= 0


def is_bytes_type(kind: "pa.DataType") -> bool:
    """Whether this is any of Arrow's types for bytes of varying length."""
    import pyarrow as pa

    return _decoded(kind) in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_text_type(kind: "pa.DataType") -> bool:
    """Whether this is any of Arrow's types for text."""
    import pyarrow as pa

    return _decoded(kind) in (pa.string(), pa.large_string(), pa.string_view())


def _decoded(kind: "pa.DataType") -> "pa.DataType":
    import pyarrow as pa

    return kind.value_type if pa.types.is_dictionary(kind) else kind


def plain(values: "pa.ChunkedArray") -> "pa.ChunkedArray":
    """``values`` without a dictionary, and with text as ordinary strings."""
    import pyarrow as pa

    return values.cast(pa.string() if _decoded(values.type) == pa.string_view() else _decoded(values.type))


def paths_in(values: "pa.ChunkedArray | None", length: int) -> TextColumn:
    """The text of a column, or the ``path`` of its structures, or else None for every row."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if values is not None and pa.types.is_struct(values.type) and values.type.get_field_index("path") >= 0:
        values = pc.struct_field(values, "path")
    return TextColumn(plain(values) if values is not None and is_text_type(values.type) else pa.nulls(length))
