"""The two ways to fetch packets again once the table is built."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from torchvid import limits
from torchvid.errors import DamagedVideoError, VideoLimitError
from torchvid.index.bitstream import back_to_back
from torchvid.index.ffmpeg import BlockFile, off_main_thread, open_stream, packets_of
from torchvid.index.table import Indices
from torchvid.sources import Reader

# Reading through this much sound between two packets costs less than another request.
_MAX_GAP = 128 << 10


def check_total(name: str, total: int, file_size: int) -> None:
    """Refuse an index that points at the same bytes again and again, far more often than any list of edits does."""
    if total > limits.MAX_EXPANSION * max(file_size, 1 << 20):
        raise VideoLimitError(name, f"its packets hold over {limits.MAX_EXPANSION} times the bytes of the file itself")


def gather(reader: Reader, ranges: list[tuple[int, int]]) -> NDArray[np.uint8]:
    """The bytes of some (offset, size) ranges, back to back."""
    total = sum(size for _, size in ranges)
    check_total(reader.name, total, reader.size)
    data = np.empty(total, np.uint8)
    reader.read_ranges(ranges, data.data)
    return data


@dataclass(frozen=True, eq=False)
class ContiguousPackets:
    """Packets that lie whole at known offsets, as in MP4, Matroska and AVI."""

    spans: Indices

    def read(self, reader: Reader, numbers: Indices) -> tuple[NDArray[np.uint8], Indices]:
        spans = self.spans[numbers]
        if not len(spans):
            return gather(reader, []), spans
        offsets = spans[:, 0]
        ends = offsets + spans[:, 1]
        gaps = (offsets[1:] - ends[:-1]).view(np.uint64)  # a step back is then a large gap
        ranges, total = [], 0
        for first, stop in pairwise([0, *((gaps > _MAX_GAP).nonzero()[0] + 1).tolist(), len(spans)]):
            start, end = int(offsets[first]), int(ends[stop - 1])
            ranges.append((start, end - start))
            offsets[first:stop] += total - start
            total += end - start
        return gather(reader, ranges), spans


@dataclass(frozen=True, eq=False)
class ScatteredPackets:
    """Packets that only the demuxer can put together, as in MPEG-TS. Each is known by its checksum, not by its time."""

    stream_index: int
    positions: Indices
    """For each packet, a byte offset from which the demuxer should soon reach it."""
    sizes: Indices
    checksums: Indices

    @off_main_thread
    def read(self, reader: Reader, numbers: Indices) -> tuple[NDArray[np.uint8], Indices]:
        keys = list(zip(self.sizes[numbers].tolist(), self.checksums[numbers].tolist(), strict=True))
        if not keys:
            return gather(reader, []), back_to_back(numbers)
        found = dict.fromkeys(keys, b"")
        file = BlockFile(reader)
        with open_stream(reader.name, file, self.stream_index) as stream:
            for stretch in np.split(numbers, (np.diff(numbers) != 1).nonzero()[0] + 1):
                _collect(self._packets_around(stream, int(stretch[0]), int(stretch[-1])), found)
        if not all(found.values()):
            file.seek(0)
            with open_stream(reader.name, file, self.stream_index) as stream:
                _collect(map(bytes, packets_of(stream)), found)
        if not all(found.values()):
            raise DamagedVideoError(reader.name, "the demuxer did not find a packet again")
        return np.frombuffer(bytearray().join(found[key] for key in keys), np.uint8), back_to_back(self.sizes[numbers])

    def _packets_around(self, stream: av.VideoStream, first: int, last: int) -> Iterator[bytes]:
        # The demuxer may split the first packets after a seek differently, so start two positions early.
        position = int(self.positions[first])
        for _ in range(2):
            earlier = self.positions.searchsorted(position) - 1
            position = int(self.positions[earlier]) if earlier >= 0 else 0
        try:
            cast(InputContainer, stream.container).seek(position, unsupported_byte_offset=True)
        except av.FFmpegError:
            return
        count = last - self.positions.searchsorted(position) + 3
        yield from (bytes(packet) for _, packet in zip(range(count), packets_of(stream), strict=False))


def _collect(packets: Iterator[bytes], found: dict[tuple[int, int], bytes]) -> None:
    missing = {key for key, data in found.items() if not data}
    while missing and (data := next(packets, None)):
        key = len(data), zlib.crc32(data)
        if key in missing:
            missing.remove(key)
            found[key] = data
