"""Reading part of a page that Snappy compressed.

Snappy is most writers' default, and many put a whole row group of videos into one page. Its stream is a series of
literals and of copies from earlier output. Compressors start afresh every 64 KiB, so once it is known where those
blocks lie in the stream, each can be decompressed without the rest.
"""

import io

import numpy as np
from numpy.typing import NDArray

from torchvid.errors import DamagedVideoError
from torchvid.sources.parquet.encodings import read_varint, varint
from torchvid.sources.reader import Reader

_BLOCK = 64 << 10
# Compressed video gives Snappy almost nothing to copy, so its elements are few and long. A stream of shorter ones is
# left unmapped, since walking it in Python would be slower than decompressing it whole.
_MIN_BYTES_PER_ELEMENT = 64


def map_blocks(stream: bytes) -> NDArray[np.int64] | None:
    """Where each block starts in a valid ``stream``, and where the last ends. None if it is not made of blocks."""
    header = io.BytesIO(stream)
    size = read_varint(header)
    position, written, starts = header.tell(), 0, [header.tell()]
    for _ in range(size // _MIN_BYTES_PER_ELEMENT):
        rest, kind = divmod(stream[position], 4)
        extra = (max(rest - 59, 0), 1, 2, 4)[kind]
        number = int.from_bytes(stream[position + 1 : position + 1 + extra], "little")
        if kind == 0:
            length, distance = (number if extra else rest) + 1, 0
            position += length
        else:
            length, distance = (rest % 8 + 4, rest >> 3 << 8 | number) if kind == 1 else (rest + 1, number)
        if not distance <= written % _BLOCK <= _BLOCK - length:
            return None
        position, written = position + 1 + extra, written + length
        if written % _BLOCK == 0 or written == size:
            starts.append(position)
            if written == size:
                return np.array(starts)
    return None


class SnappyReader(Reader):
    """The ``size`` bytes that ``stream``, which it owns, decompresses to."""

    def __init__(self, stream: Reader, size: int, starts: NDArray[np.int64]) -> None:
        self.name, self.size = stream.name, size
        self.is_remote, self.max_requests = stream.is_remote, stream.max_requests
        self._stream, self._starts = stream, starts

    def close(self) -> None:
        super().close()
        self._stream.close()

    def _fetch(self, offset: int, size: int) -> bytes:
        first, stop = offset // _BLOCK, (offset + size - 1) // _BLOCK + 1
        start, end = self._starts[[first, stop]].tolist()
        length = min(stop * _BLOCK, self.size) - first * _BLOCK
        blocks = decompress(self.name, varint(length) + self._stream.read(start, end - start), length, "snappy")
        return blocks[offset % _BLOCK :][:size].tobytes()


def decompress(name: str, data: bytes, size: int, codec: str) -> memoryview:
    """``size`` bytes, by any of pyarrow's codecs."""
    import pyarrow as pa

    try:
        # Arrow's own pool would keep a large page's memory, once for each thread.
        return memoryview(pa.decompress(data, size, codec, memory_pool=pa.system_memory_pool())).cast("B")
    except (OSError, pa.ArrowInvalid) as error:
        raise DamagedVideoError(name, f"its Parquet page is damaged: {error}") from None
