"""What a file's footer says of one column in one row group."""

import io
import os
from typing import NamedTuple

from torchvid.sources.kinds import Location
from torchvid.sources.parquet.encodings import FormatError, Struct, read_struct
from torchvid.sources.reader import Range, Reader

_MAGIC = b"PAR1"
_USUAL_FOOTER = 64 << 10
_CODECS = {0: None, 1: "snappy", 2: "gzip", 4: "brotli", 6: "zstd", 7: "lz4_raw"}
_ENCODINGS = PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED, RLE_DICTIONARY = 0, 2, 3, 4, 8


class Chunk(NamedTuple):
    """A column of bytes within one row group. It is all that is needed to find a cell, in any process."""

    file: str
    version: tuple[object, ...]
    """The file's size and version when its footer was read."""
    nonce: bytes
    """Random if the storage gives no version, so that pages cached for an earlier ``Chunk`` are not used for this."""
    place: Range
    page_list: Range | None
    """The place of its offset index, if the writer made one."""
    codec: str | None
    rows: int
    nulls: int | None
    depth: int
    """The definition level of a cell that is not null."""


def read_footer(reader: Reader) -> bytes:
    """The end of a file, from where its metadata starts."""
    tail = reader.read(max(reader.size - _USUAL_FOOTER, 0), _USUAL_FOOTER)
    if not tail.endswith(_MAGIC):
        causes = {
            _MAGIC: "it is cut short, and lacks its footer; download it again",
            b"PARE": "it is encrypted",
            b"version https://git-lfs": "it is only Git LFS's pointer to the file; run `git lfs pull`",
            b"": "it is not a Parquet file",
        }
        head = reader.read(0, 32)
        raise FormatError(next(cause for start, cause in causes.items() if head.startswith(start)))
    size = int.from_bytes(tail[-8:-4], "little") + 8
    if size > reader.size:
        raise FormatError("its footer is damaged")
    return tail[-size:] if size <= len(tail) else reader.read(reader.size - size, size)


def chunks_of(file: Location, reader: Reader, footer: bytes, depths: dict[int, int]) -> dict[int, list[Chunk]]:
    """Each wanted column's chunks. ``depths`` maps its index among the schema's leaves to its top definition level."""
    name, version, nonce = os.fspath(file), (reader.size, reader.version), b"" if reader.version else os.urandom(8)
    chunks: dict[int, list[Chunk]] = {leaf: [] for leaf in depths}
    # FileMetaData: 4 row_groups. RowGroup: 1 columns, 3 num_rows.
    for group in read_struct(io.BytesIO(footer)).parts(4):
        for leaf, depth in depths.items() if group.count(3) else ():
            layout = _layout(group.parts(1)[leaf], reader.size, group.count(3))
            chunks[leaf].append(Chunk(name, version, nonce, *layout, depth))
    return chunks


def _layout(column: Struct, file_size: int, rows: int) -> tuple[Range, Range | None, str | None, int, int | None]:
    """The fields of a ``Chunk`` from ``place`` to ``nulls``, given parquet.thrift's ColumnChunk."""
    # ColumnChunk: 3 meta_data, 4 offset_index_offset, 5 offset_index_length. ColumnMetaData: 2 encodings, 4 codec,
    # 5 num_values, 7 total_compressed_size, 9 data_page_offset, 11 dictionary_page_offset, 12 statistics.
    # Statistics: 3 null_count.
    about = column.part(3)
    if not isinstance(encodings := about.get(2), list):
        raise FormatError("its footer is damaged")
    if about.count(4) not in _CODECS or any(encoding not in _ENCODINGS for encoding in encodings):
        raise FormatError(
            "its videos are delta-encoded, or compressed with LZO or Hadoop's LZ4, and cannot be read one at a time; "
            "write it again with pyarrow.parquet.write_table(table, path, compression='none')"
        )
    dictionary = about.count(11) if about.get(11) else file_size  # It comes first, if there is one.
    place = min(about.count(9), dictionary), about.count(7)
    if sum(place) > file_size or about.count(5) != rows:
        raise FormatError("its footer does not agree with its content")
    index = (column.count(4), column.count(5)) if 4 in column else None
    return place, index, _CODECS[about.count(4)], rows, about.part(12).get(3)
