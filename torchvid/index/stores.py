"""The two ways to fetch packets again once the table is built."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from torchvid import limits
from torchvid.errors import DamagedVideoError, VideoLimitError
from torchvid.index.bitstream import back_to_back
from torchvid.index.ffmpeg import BlockFile, off_main_thread, open_stream, packets_of
from torchvid.index.table import Chunk, Indices
from torchvid.sources import Reader

# Reading through this much sound between two packets costs less than another request.
_MAX_GAP = 128 << 10


def check_total(name: str, total: int, file_size: int) -> None:
    """Refuse an index that points at the same bytes again and again, far more often than any list of edits does."""
    if total > limits.MAX_EXPANSION * max(file_size, 1 << 20):
        raise VideoLimitError(name, f"its packets hold over {limits.MAX_EXPANSION} times the bytes of the file itself")


def gather(reader: Reader, spans: Indices) -> Chunk:
    """The bytes at some spans of the file, back to back."""
    check_total(reader.name, int(spans[:, 1].sum()), reader.size)
    data = bytearray()
    for part in reader.read_ranges([(offset, size) for offset, size in spans.tolist()]):
        data += part
    return Chunk(memoryview(data), 0, back_to_back(spans[:, 1]))


def widest_gap(spans: Indices) -> int:
    """The most bytes between neighbouring packets. A step back counts as a huge gap."""
    return int((spans[1:, 0] - spans[:-1].sum(1)).view(np.uint64).max(initial=0))


@dataclass(frozen=True, eq=False)
class ContiguousPackets:
    """Packets that lie whole at known offsets, as in MP4, Matroska and AVI."""

    spans: Indices
    widest_gap: int

    def read(self, reader: Reader, stretches: Sequence[range]) -> list[Chunk]:
        spans = [self.spans[stretch.start : stretch.stop] for stretch in stretches]
        if self.widest_gap > _MAX_GAP or not all(stretches):
            return [gather(reader, own) for own in spans]
        if reader.content is not None:
            return [Chunk(reader.content, 0, own) for own in spans]
        starts = [own.item(0, 0) for own in spans]
        ranges = [(start, own.item(-1, 0) + own.item(-1, 1) - start) for start, own in zip(starts, spans, strict=True)]
        return list(map(Chunk, reader.read_ranges(ranges), starts, spans))


@dataclass(frozen=True, eq=False)
class ScatteredPackets:
    """Packets that only the demuxer can put together, as in MPEG-TS. Each is known by its checksum, not by its time."""

    stream_index: int
    positions: Indices
    """For each packet, a byte offset from which the demuxer should soon reach it."""
    sizes: Indices
    checksums: Indices

    @off_main_thread
    def read(self, reader: Reader, stretches: Sequence[range]) -> list[Chunk]:
        keys = [[(self.sizes.item(n), self.checksums.item(n)) for n in stretch] for stretch in stretches]
        found = dict.fromkeys(chain(*keys), b"")
        file = BlockFile(reader)
        with open_stream(reader.name, file, self.stream_index) as stream:
            for stretch in filter(None, stretches):
                _collect(self._packets_around(stream, stretch[0], stretch[-1]), found)
        if not all(found.values()):
            file.seek(0)
            with open_stream(reader.name, file, self.stream_index) as stream:
                _collect(map(bytes, packets_of(stream)), found)
        if not all(found.values()):
            raise DamagedVideoError(reader.name, "the demuxer did not find a packet again")
        return [
            Chunk(b"".join(found[key] for key in own), 0, back_to_back(self.sizes[stretch.start : stretch.stop]))
            for own, stretch in zip(keys, stretches, strict=True)
        ]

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
