"""Parquet files, whose videos are paths or lie in the file itself."""

import json
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, compress
from typing import IO, TYPE_CHECKING, Any, Unpack

import numpy as np

from torchvid import limits
from torchvid.annotations.exits import before_exit
from torchvid.annotations.files import error_at, root_of
from torchvid.annotations.patterns import Patterns
from torchvid.annotations.typed import TableFile, TableOptions, read_typed
from torchvid.datasets import Rows
from torchvid.datasets.cells import (
    HeldContents,
    ListsColumn,
    Place,
    UnstoredColumn,
    column_of_videos,
    is_bytes_type,
    is_embedding_type,
    is_list_of_videos_type,
    is_media_type,
    is_video_type,
    paths_in,
    plain,
)
from torchvid.datasets.columns import Column, as_column
from torchvid.errors import VideoError
from torchvid.sources import Reader, open_source, source_name
from torchvid.sources.kinds import Location
from torchvid.sources.parquet import Chunk, FormatError, ParquetCell, chunks_of, present_cells, read_footer
from torchvid.sources.views import ReaderFile

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from _typeshed import WriteableBuffer

# Both are a column's mean bytes for each row. Plain bytes over the first stay in the file until they are wanted;
# smaller ones are ids or hashes. Bytes within a list cannot stay there, so over the second they are refused.
_SMALL_CELL = 128
_SMALL_FILE = 16 << 10
_BATCH_ROWS = 1 << 12


def read_parquet(
    paths: Patterns,
    root: Location | None = None,
    *,
    columns: Sequence[str] | None = None,
    **options: Unpack[TableOptions],
) -> Rows:
    """Rows from Parquet files. Columns keep their types, and a video in the file is read only when it is wanted.

    A video is a path, bytes or Hugging Face's ``{"bytes", "path"}``.

    Args:
        paths: Paths or URLs, which may hold ``{000..099}``, ``{a,b}`` or ``*``.
        root: Where relative paths start. By default, the folder of each file.
        columns: The only columns to read, among them the videos'. By default, all.
        **options: ``classes``, ``video_column``, ``label_column``, ``label_separator``, ``start_column``,
            ``end_column``, ``duration_column``, ``time_unit`` and ``fps``, as for ``read_csv``.
    """
    if isinstance(columns, str):
        raise TypeError(f"columns must be a list of names, such as [{columns!r}]")
    return read_typed("read_parquet", partial(read_parquet_file, wanted=columns, root=root), paths, root, options)


@contextmanager
def _blaming(path: Location) -> Iterator[None]:
    """Turns what a damaged file raises into an ``AnnotationError``. A failure of storage stays what it is."""
    import pyarrow as pa

    try:
        yield
    except VideoError as error:
        raise error_at(path, None, error.cause) from None
    except FormatError as error:
        raise error_at(path, None, str(error)) from None
    except (pa.ArrowException, OSError, UnicodeDecodeError, LookupError) as error:
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):  # Arrow's own have no number.
            raise
        raise error_at(path, None, f"it is damaged ({str(error).strip()[:200]})") from None


def read_parquet_file(path: str, wanted: Sequence[str] | None = None, root: Location | None = None) -> TableFile:
    """One file's columns. It reads the footer and the small columns, and no video."""
    with _blaming(path), open_source(path) as reader:
        metadata = _parsed(footer := read_footer(reader))
        length, schema = _count_rows(metadata), metadata.schema.to_arrow_schema()
        kinds = {name: schema.field(name).type for name in _chosen(schema, wanted)} if length else {}
        leaves = _leaves_of_bytes(metadata, kinds)
        if wanted is None:
            _refuse_nested_files(metadata, [name for name in kinds if kinds[name].num_fields and name not in leaves])
        # Bytes may look small only because a dictionary holds one video for many rows.
        small = [name for name, kind in kinds.items() if is_bytes_type(kind) and name not in leaves]
        table = _read_columns(reader, metadata, [f"{name}.path" if name in leaves else name for name in kinds], small)
        depths = {leaf: metadata.schema.column(leaf).max_definition_level for leaf in leaves.values()}
        chunks = chunks_of(path, reader, footer, depths) if leaves else {}
        embedded = {name: _Embedded(reader, chunks[leaf]) for name, leaf in leaves.items()}
    read = dict(zip(table.column_names, table.columns, strict=True))

    def videos_in(name: str, place: Place, start: str | None) -> Column:
        kind, contents = kinds[name], embedded.get(name)
        if is_list_of_videos_type(kind):
            return ListsColumn(place, as_column(read[name]), start)
        if not is_video_type(kind):
            problem = f"the column {name!r} holds {kind}, but a video is a path, bytes or {{'bytes', 'path'}}"
            raise error_at(path, None, f"{problem}; to use another column, pass video_column= to read_parquet")
        if is_bytes_type(kind) and not contents:
            return column_of_videos(place, paths_in(None, length), start, HeldContents(table, name, range(length)))
        return column_of_videos(place, paths_in(read.get(name), length), start, contents)

    file, features = TableFile(path, length, {}, videos_in), _features(schema)
    for name, kind in kinds.items():
        feature = features.get(name, {})
        if is_embedding_type(kind):
            file.columns[name] = videos_in(name, file.place(name), root_of(path, root))
        elif name in embedded:
            file.columns[name] = _BytesColumn(file.place(name), embedded[name])
        else:
            file.columns[name] = as_column(read[name] if name in small else plain(read[name]))
        if name in embedded and feature.get("_type", "Value") in ("Video", "Value"):
            file.embedded.append(name)
        if feature.get("_type") == "Video":
            file.declared.append(name)
        if isinstance(names := _unwrapped(feature).get("names"), list):
            file.classes[name] = list(map(str, names))
    return file


def batches_of(path: str, is_wanted: Callable[[str], bool]) -> "Iterator[pa.RecordBatch]":
    """Some columns of a file, a few thousand rows at a time."""
    with _blaming(path), open_source(path) as reader:
        metadata = _parsed(read_footer(reader))
        names = list(filter(is_wanted, metadata.schema.to_arrow_schema().names))
        batches = _opened(reader, metadata, names).iter_batches(_BATCH_ROWS, columns=names, use_threads=False)
        while True:
            with before_exit():
                if (batch := next(batches, None)) is None:
                    return
                batch.validate(full=True)
            yield batch


def _parsed(footer: bytes) -> "pq.FileMetaData":
    import pyarrow as pa
    import pyarrow.parquet as pq

    with before_exit():
        return pq.read_metadata(pa.BufferReader(b"PAR1" + footer))


def _count_rows(metadata: "pq.FileMetaData") -> int:
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    if sum(counts) != metadata.num_rows or min(counts, default=0) < 0:
        raise FormatError("its footer does not agree with itself")
    if metadata.num_rows > limits.MAX_PARQUET_ROWS:
        raise FormatError(f"it has {metadata.num_rows} rows, and limits.MAX_PARQUET_ROWS is {limits.MAX_PARQUET_ROWS}")
    return int(metadata.num_rows)


def _chosen(schema: "pa.Schema", wanted: Sequence[str] | None) -> list[str]:
    names = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas' index, if unnamed.
    for name in names if wanted is None else wanted:
        if schema.names.count(name) > 1:
            raise FormatError(f"two columns are called {name!r}; rename one")
        if name not in schema.names:
            raise FormatError(f"there is no column {name!r} among {names}")
    return names if wanted is None else list(wanted)


def _leaves_of_bytes(metadata: "pq.FileMetaData", kinds: "dict[str, pa.DataType]") -> dict[str, int]:
    """The columns whose bytes stay in the file, each with the number of the leaf of Parquet's schema that has them."""
    leaves = {metadata.schema.column(leaf).path: leaf for leaf in range(metadata.num_columns)}
    found = {}
    for name, kind in kinds.items():
        if is_embedding_type(kind) and is_bytes_type(kind.field("bytes").type):
            found[name] = leaves[f"{name}.bytes"]
        elif is_bytes_type(kind) and _mean_size(metadata, leaves[name]) > _SMALL_CELL:
            found[name] = leaves[name]
    return found


def _mean_size(metadata: "pq.FileMetaData", leaf: int) -> float:
    return float(sum(chunk.total_uncompressed_size for chunk in _chunks_of_leaf(metadata, leaf)) / metadata.num_rows)


def _chunks_of_leaf(metadata: "pq.FileMetaData", leaf: int) -> "list[pq.ColumnChunkMetaData]":
    return [metadata.row_group(group).column(leaf) for group in range(metadata.num_row_groups)]


def _leaves_under(metadata: "pq.FileMetaData", names: list[str]) -> "dict[int, pq.ColumnSchema]":
    starts = tuple(f"{name}." for name in names)
    leaves = enumerate(map(metadata.schema.column, range(metadata.num_columns)))
    return {number: leaf for number, leaf in leaves if f"{leaf.path}.".startswith(starts)}


def _refuse_nested_files(metadata: "pq.FileMetaData", names: list[str]) -> None:
    """Raise for a column such as a list of videos in each row, all of which would have to be read into memory."""
    for number, leaf in _leaves_under(metadata, names).items():
        is_bytes = leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
        if is_bytes and _mean_size(metadata, number) > _SMALL_FILE:
            raise FormatError(
                f"{leaf.path!r} holds files within a list or a structure, which can only be read whole; "
                "give each video a row, or say with columns= whether to read that column"
            )


def _opened(reader: Reader, metadata: "pq.FileMetaData", names: list[str], **options: object) -> "pq.ParquetFile":
    """A file from which these columns can be read without waiting for a network."""
    import pyarrow.parquet as pq

    ranges = sorted(
        (min(chunk.data_page_offset, chunk.dictionary_page_offset or reader.size), chunk.total_compressed_size)
        for leaf in (_leaves_under(metadata, names) if reader.is_remote else ())
        for chunk in _chunks_of_leaf(metadata, leaf)
    )
    file = _Prefetched(reader, ranges)
    with before_exit():
        return pq.ParquetFile(file, metadata=metadata, pre_buffer=False, page_checksum_verification=True, **options)


def _read_columns(reader: Reader, metadata: "pq.FileMetaData", names: list[str], repeating: list[str]) -> "pa.Table":
    """Whole columns, or parts such as ``video.path`` if they exist. ``repeating`` ones hold each value only once."""
    file = _opened(reader, metadata, names, read_dictionary=repeating)
    with before_exit():
        table = file.read(names, use_threads=False)
        table.validate(full=True)
    if table.num_columns and len(table) != metadata.num_rows:
        raise FormatError("its footer does not agree with its content")
    return table


def _features(schema: "pa.Schema") -> dict[str, dict[str, Any]]:
    """What Hugging Face's ``datasets`` says of each column, if it wrote the file."""
    if (stated := (schema.metadata or {}).get(b"huggingface")) is None:
        return {}
    try:
        features = json.loads(stated).get("info", {}).get("features") or {}
        # Older releases write a list as a list of its one feature.
        return {name: {"feature": each[0]} if isinstance(each, list) else dict(each) for name, each in features.items()}
    except (ValueError, AttributeError, TypeError, IndexError):
        return {}


def _unwrapped(feature: dict[str, Any]) -> dict[str, Any]:
    return inner if isinstance(inner := feature.get("feature"), dict) else feature


class _Prefetched(ReaderFile):
    """Fetches some ranges together, where pyarrow would wait for each in turn."""

    def __init__(self, reader: Reader, ranges: list[tuple[int, int]]) -> None:
        super().__init__(reader)
        if any(min(place) < 0 for place in ranges):
            raise FormatError("its footer is damaged")
        self._fetched = dict(zip(ranges, reader.read_ranges(ranges), strict=True))

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        if (data := self._fetched.pop((self.tell(), len(view)), None)) is None:
            return super().readinto(buffer)
        view[:] = data
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


class _Embedded:
    """The bytes in one column of a file. It holds a flag for each row, and a few numbers for each row group."""

    def __init__(self, reader: Reader, chunks: list[Chunk]) -> None:
        self._chunks = chunks
        self._starts = list(accumulate((chunk.rows for chunk in chunks), initial=0))
        self._file_name = os.path.basename(source_name(chunks[0].file))
        self.is_present = np.concatenate([present_cells(reader, chunk) for chunk in chunks])

    def cell(self, row: int, name: str, mark: str) -> ParquetCell:
        group = bisect_right(self._starts, row) - 1
        return ParquetCell(name, mark, self._chunks[group], row - self._starts[group])

    def mark(self, row: int) -> str:
        return f"{self._file_name} {row}"


class _BytesColumn(UnstoredColumn):
    """Bytes that are not the row's video. They are read at each lookup."""

    def __init__(self, place: Place, contents: _Embedded) -> None:
        self._place, self._contents = place, contents

    def __len__(self) -> int:
        return len(self._contents.is_present)

    def __getitem__(self, position: int) -> bytes | None:
        if not self._contents.is_present[row := int(position)]:
            return None
        with self._contents.cell(row, self._place.name(row), "").open() as reader:
            return reader.read(0, reader.size)


def copy_parquet(path: Location, out: IO[bytes], column: str, edit: Callable[[int, str], str | None]) -> None:
    """``copy_annotations`` for a file whose videos are the paths in ``column``."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with _blaming(path), open_source(path) as reader:
        file, first = pq.ParquetFile(ReaderFile(reader), pre_buffer=False), 0
        with pq.ParquetWriter(out, file.schema_arrow) as writer:
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, use_threads=False)
                written = paths_in(table[column], len(table)).values(range(len(table)))
                edited = [edit(first + row, video or "") for row, video in enumerate(written)]
                field, cells = table.field(column), [video or None for video in edited]
                values = [video and {"path": video} for video in cells] if is_media_type(field.type) else cells
                position, is_kept = table.schema.get_field_index(column), [video is not None for video in edited]
                kept = pa.array(list(compress(values, is_kept)), field.type)
                writer.write_table(table.filter(pa.array(is_kept, pa.bool_())).set_column(position, field, kept))
                first += len(table)
