"""A source that is one cell of a Parquet file."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from torchvid.errors import ChangedVideoError, DamagedVideoError, MissingVideoError, VideoError
from torchvid.sources.kinds import Cell
from torchvid.sources.opening import open_source
from torchvid.sources.parquet.chunks import Chunk
from torchvid.sources.parquet.encodings import FormatError
from torchvid.sources.parquet.pages import NULL, Page, list_pages, page_at
from torchvid.sources.reader import Reader
from torchvid.sources.views import BufferReader, SliceReader


@dataclass(frozen=True, slots=True, repr=False)
class ParquetCell(Cell):
    """Says where a video is, and holds none of it."""

    chunk: Chunk
    row: int
    """Counted from the start of the chunk."""

    def open(self) -> Reader:
        try:
            with ExitStack() as cleanup:
                file = cleanup.enter_context(open_source(self.chunk.file))
                if (file.size, file.version) != self.chunk.version:
                    raise ChangedVideoError(self.name, "the file was rewritten after its rows were read; read it again")
                file.name = self.name
                reader = self._within(file)
                reader.identity = file.identity and (file.identity, self.chunk.place, self.row)
                if reader.memory is None:
                    cleanup.pop_all()
                return reader
        except FormatError as error:
            raise DamagedVideoError(self.name, f"its Parquet page is damaged: {error}") from None
        except VideoError as error:
            raise type(error)(self.name, error.cause) from None

    def _within(self, file: Reader) -> Reader:
        pages = list_pages(file, self.chunk)
        number = int(pages[0].searchsorted(self.row, "right")) - 1
        page = _checked_page(file, self.chunk, pages, number)
        if (slot := page.slots[self.row - pages[0, number]]) == NULL:
            raise MissingVideoError(self.name, "the video is null")
        if page.bounds is None:
            page = page_at(file, self.chunk, self.chunk.place[0])
        if page.bounds is None or slot + 1 >= len(page.bounds):
            raise FormatError("the dictionary lacks its value")
        start, end = int(page.bounds[slot]) + 4, int(page.bounds[slot + 1])
        body = page.body.open(file, self.chunk)
        if body.memory is None:
            return SliceReader(body, start, end - start, self.name)
        return BufferReader(body.read(start, end - start), self.name)  # A copy, so that it keeps no page alive.


def present_cells(file: Reader, chunk: Chunk) -> NDArray[np.bool_]:
    """Which of a chunk's cells are not null. Its pages are read only if the footer does not settle that."""
    if not chunk.depth or chunk.nulls in (0, chunk.rows):
        return np.full(chunk.rows, not (chunk.depth and chunk.nulls))
    pages = list_pages(file, chunk)
    return np.concatenate([_checked_page(file, chunk, pages, number).slots != NULL for number in range(len(pages[0]))])


def _checked_page(file: Reader, chunk: Chunk, pages: NDArray[np.int64], number: int) -> Page:
    """Page ``number``, checked to hold as many rows as listed. A wrong count would give a row another row's video."""
    page = page_at(file, chunk, int(pages[1, number]))
    stop = pages[0, number + 1] if number + 1 < len(pages[0]) else chunk.rows
    if len(page.slots) != stop - pages[0, number]:
        raise FormatError("it does not have the rows that it is listed with")
    return page
