"""Where a chunk's pages lie, and where each cell lies in its page.

Thrift's fields go by their numbers in parquet.thrift. These are the ones used here:

- PageHeader: 1 type, 2 uncompressed_page_size, 3 compressed_page_size.
- DataPageHeader: 1 num_values, 2 encoding, 3 definition_level_encoding.
- DataPageHeaderV2: 1 num_values, 4 encoding, 5 and 6 the lengths of the levels, 7 is_compressed.
- DictionaryPageHeader: 1 num_values.
- OffsetIndex: 1 page_locations, each with 1 offset and 3 first_row_index.
"""

import io
import logging
import os
import threading
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid import limits
from torchvid.errors import VideoLimitError
from torchvid.sources.parquet.chunks import PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY, Chunk
from torchvid.sources.parquet.encodings import FormatError, Struct, read_struct, read_varint, unpack_runs
from torchvid.sources.parquet.memo import Memo
from torchvid.sources.parquet.snappy import SnappyReader, decompress, map_blocks
from torchvid.sources.reader import Range, Reader
from torchvid.sources.views import BufferReader, ReaderFile, SliceReader

NULL = -1
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3
_FIELD_OF_KIND = {_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}  # The part of a header that describes each kind of page.
_USUAL_HEADER = 256
_LARGE_PAGE = 16 << 20
_ENTRY_BYTES = 800  # About what Python's objects take for each thing that is kept.
# Each cell's length stands before it. In remote storage, reading through cells this small beats a request for each.
_SMALL_CELL, _READ_AHEAD = 256 << 10, 2 << 20

_layouts, _contents = Memo(64 << 20), Memo(64 << 20)


def _limit_decompression() -> None:
    """Lets only two threads decompress at a time. Each holds a whole page in both forms, and dozens may be opening."""
    global _decompressing
    _decompressing = threading.Semaphore(2)


_decompressing: threading.Semaphore
_limit_decompression()
os.register_at_fork(after_in_child=_limit_decompression)


@cache
def _warn_once(codec: str) -> None:
    logging.getLogger("torchvid").warning(
        "Videos lie in large Parquet pages, which %s can only decompress whole, so shuffled reading will be slow. "
        "Write the files again with compression='none'.",
        codec,
    )


class Body(NamedTuple):
    """What follows a page's header."""

    place: Range
    size: int
    """Once it is decompressed."""
    codec: str | None
    blocks: NDArray[np.int64] | None = None
    """Where Snappy's blocks start, if they can be read alone."""

    def open(self, file: Reader, chunk: Chunk) -> Reader:
        """A reader of the decompressed bytes. Unless they are in memory, it owns ``file``."""
        stored = SliceReader(file, *self.place, file.name)
        if self.codec is None:
            return stored
        if self.blocks is not None:
            return SnappyReader(stored, self.size, self.blocks)
        return BufferReader(_contents.get((chunk, self.place), lambda: self._decompressed(stored), len), file.name)

    def _decompressed(self, stored: Reader) -> memoryview:
        assert self.codec
        if self.size > _LARGE_PAGE:
            _warn_once(self.codec)
        with _decompressing:
            return decompress(stored.name, stored.read(0, stored.size), self.size, self.codec)


class Page(NamedTuple):
    """The cells of one page, or the entries of a dictionary."""

    body: Body
    slots: NDArray[np.int64]
    """For each row, its position among the page's values or the dictionary's, or ``NULL``."""
    bounds: NDArray[np.int64] | None
    """Where each value's length stands in the body, and where the last ends. None if they are in the dictionary."""

    def weigh(self) -> int:
        """About how much memory it takes."""
        return _ENTRY_BYTES + sum(
            part.nbytes for part in (self.slots, self.bounds, self.body.blocks) if part is not None
        )


def list_pages(file: Reader, chunk: Chunk) -> NDArray[np.int64]:
    """An array [2, pages] of the chunk's data pages: the first row of each, and the offset of its header."""
    return _layouts.get(chunk, lambda: _list_pages(file, chunk), lambda pages: _ENTRY_BYTES + pages.nbytes)


def page_at(file: Reader, chunk: Chunk, offset: int) -> Page:
    """The page whose header is at ``offset`` of the file."""
    return _layouts.get((chunk, offset), lambda: _read_page(file, chunk, offset), Page.weigh)


def _list_pages(file: Reader, chunk: Chunk) -> NDArray[np.int64]:
    if chunk.page_list:
        listed = read_struct(io.BytesIO(file.read(*chunk.page_list))).parts(1)
        pages = [(min(page.count(3), chunk.rows), min(page.count(1), file.size)) for page in listed]
    else:
        pages, rows, offset = [], 0, chunk.place[0]
        while rows < chunk.rows:
            header, start = _read_header(file, chunk, offset)
            if header.count(1) in (_DATA, _DATA_V2):
                pages.append((rows, offset))
                rows += header.part(_FIELD_OF_KIND[header.count(1)]).count(1)
            offset = start + header.count(3)
        if rows != chunk.rows:
            raise FormatError("the pages have more rows than their column")
    if not pages or pages[0][0] or pages != sorted(pages):
        raise FormatError("the list of pages is out of order")
    return np.array(pages).T.copy()


def _read_header(file: Reader, chunk: Chunk, offset: int) -> tuple[Struct, int]:
    """A page's header, and where it ends."""
    stream = io.BufferedReader(ReaderFile(file), _USUAL_HEADER)
    stream.seek(offset)
    header = read_struct(stream)
    if offset < chunk.place[0] or stream.tell() + header.count(3) > sum(chunk.place):
        raise FormatError("it lies outside its column")
    return header, stream.tell()


def _read_page(file: Reader, chunk: Chunk, offset: int) -> Page:
    header, start = _read_header(file, chunk, offset)
    kind = header.count(1)
    about = header.part(_FIELD_OF_KIND.get(kind, 0))
    # In version 2 the levels stand between the header and the body, and are never compressed.
    outside = about.count(5) + about.count(6) if kind == _DATA_V2 else 0
    codec = chunk.codec if kind != _DATA_V2 or about.get(7, True) else None
    stored, size = header.count(3) - outside, header.count(2) - outside
    if about.count(1) > (size // 4 if kind == _DICTIONARY else chunk.rows) or min(stored, size) < 0:
        raise FormatError("its header does not agree with the footer")
    if codec and size > limits.MAX_PARQUET_PAGE_BYTES:
        raise VideoLimitError(
            file.name,
            f"it lies in a compressed page of {size} bytes, and limits.MAX_PARQUET_PAGE_BYTES is "
            f"{limits.MAX_PARQUET_PAGE_BYTES}; write the file again with compression='none'",
        )
    body = Body((start + outside, stored), size, codec if stored else None)
    levels = file.read(start, outside) if kind == _DATA_V2 else None
    if body.codec != "snappy":
        return Page(body, *_find_values(body.open(file, chunk), chunk.depth, kind, about, levels))
    with _decompressing:
        stream = file.read(*body.place)
        if size != read_varint(io.BytesIO(stream)):
            raise FormatError("its header does not agree with its content")
        content = BufferReader(decompress(file.name, stream, size, "snappy"), file.name)
        return Page(body._replace(blocks=map_blocks(stream)), *_find_values(content, chunk.depth, kind, about, levels))


def _find_values(
    body: Reader, depth: int, kind: int, about: Struct, levels: bytes | None
) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
    """A page's ``slots`` and ``bounds``."""
    rows = about.count(1)
    is_dense = body.is_remote and body.size < rows * _SMALL_CELL and rows > 1
    stream = io.BufferedReader(ReaderFile(body), _READ_AHEAD if is_dense else _USUAL_HEADER)
    is_present = np.ones(rows, bool)
    if depth and kind != _DICTIONARY:
        if levels is None and about.count(3) != RLE:
            raise FormatError("its nulls are written in a form that Parquet has given up")
        levels = stream.read(min(_length(stream), body.size)) if levels is None else levels
        is_present = unpack_runs(levels, depth.bit_length(), rows) == depth
    slots, count = np.full(rows, NULL), int(is_present.sum())
    encoding = PLAIN if kind == _DICTIONARY or not count else about.count(2 if kind == _DATA else 4)
    if encoding in (PLAIN_DICTIONARY, RLE_DICTIONARY):
        width = int.from_bytes(stream.read(1))
        slots[is_present] = unpack_runs(stream.read(), width, count)
        return slots, None
    if encoding != PLAIN:
        raise FormatError(f"it has the unknown encoding {encoding}")
    slots[is_present], bounds = np.arange(count), [stream.tell()]
    while len(bounds) <= count and bounds[-1] + 4 <= body.size:
        bounds.append(stream.seek(_length(stream), io.SEEK_CUR))
    # Some writers pad a page with a few zeros.
    if len(bounds) <= count or not 0 <= body.size - bounds[-1] <= 8:
        raise FormatError("the lengths of its cells do not add up")
    return slots, np.array(bounds)


def _length(stream: io.BufferedIOBase) -> int:
    return int.from_bytes(stream.read(4), "little")
