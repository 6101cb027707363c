"""Fetches packets again from a container that does not store them whole."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from torchvid.engine.demuxer import BlockFile, open_stream, packets_of
from torchvid.errors import DamagedVideoError
from torchvid.sources import Reader


@dataclass(frozen=True, eq=False)
class ScatteredPackets:
    """Packets that only the demuxer can put together, as in MPEG-TS. Each is known by its checksum, not by its time."""

    stream_index: int
    positions: NDArray[np.int64]
    """For each packet, a byte offset from which the demuxer should soon reach it."""
    sizes: NDArray[np.int64]
    checksums: NDArray[np.int64]

    def read(self, reader: Reader, stretches: Sequence[range]) -> list[bytes]:
        """Each packet of the stretches, in turn."""
        keys = [[(self.sizes.item(n), self.checksums.item(n)) for n in stretch] for stretch in stretches]
        found = dict.fromkeys(chain(*keys), b"")
        file = BlockFile(reader)
        with open_stream(reader.name, file, self.stream_index) as stream:
            for stretch in filter(None, stretches):
                _collect(self._packets_around(stream, file, stretch[0], stretch[-1]), found)
        if not all(found.values()):
            with open_stream(reader.name, file, self.stream_index) as stream:
                _collect(map(bytes, packets_of(stream, file)), found)
        if not all(found.values()):
            raise DamagedVideoError(reader.name, "the demuxer did not find a packet again")
        return [found[key] for key in chain(*keys)]

    def _packets_around(self, stream: av.VideoStream, file: BlockFile, first: int, last: int) -> Iterator[bytes]:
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
        yield from (bytes(packet) for _, packet in zip(range(count), packets_of(stream, file), strict=False))


def _collect(packets: Iterator[bytes], found: dict[tuple[int, int], bytes]) -> None:
    missing = {key for key, data in found.items() if not data}
    while missing and (data := next(packets, None)):
        key = len(data), zlib.crc32(data)
        if key in missing:
            missing.remove(key)
            found[key] = data
