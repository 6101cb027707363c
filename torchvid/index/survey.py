"""One pass of FFmpeg's demuxer over a whole stream, with the bitstream's word on every packet."""

import zlib
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import av
import numpy as np
from av.packet import PacketSideData
from numpy.typing import NDArray

from torchvid import limits
from torchvid.errors import DamagedVideoError, VideoLimitError
from torchvid.index import bitstream
from torchvid.index.ffmpeg import BlockFile
from torchvid.index.stores import ContiguousPackets, ScatteredPackets, check_total, widest_gap
from torchvid.index.table import Indices, PacketStore, Stream

_CHUNK_BYTES = 4 << 20
_CHUNK_PACKETS = 4096
_LONGEST_PACKET_HEADER = 32  # between the position that a demuxer reports and the data
_CELL_SIZE = 188
_NO_TIME = -(1 << 63)


class Survey(NamedTuple):
    """Arrays with an entry for each packet, and the changes of state along the way."""

    store: PacketStore
    flags: Indices
    order: Indices
    is_key: NDArray[np.bool_]
    """The container's word, which is often wrong."""
    is_cut: NDArray[np.bool_]
    """Hidden by an edit list."""
    is_corrupt: NDArray[np.bool_]
    """Missing some bytes, says the demuxer."""
    ticks: NDArray[np.float64]
    """NaN where there is no timestamp."""
    durations: Indices
    headers: dict[int, bytes]
    palettes: dict[int, PacketSideData]


def header_changes(inspection: bitstream.Inspection) -> dict[int, bytes]:
    """The headers in force from each entry at which they change."""
    packets = (inspection.flags & bitstream.NEW_HEADERS).nonzero()[0].tolist()
    return dict(zip(packets, inspection.snapshots[:-1], strict=True))


class Surveyor:
    """Takes a stream's packets one by one, and holds only a few megabytes of them at a time."""

    def __init__(self, name: str, file: BlockFile, source: av.VideoStream, stream: Stream, headers: bytes) -> None:
        self._name, self._file, self._source, self._stream = name, file, source, stream
        self._headers, self._last_order = headers, 0
        # AVI stores no presentation times; those that FFmpeg reports are guesses.
        self._uses_dts = source.container.format.name == "avi"
        self._may_have_palette = stream.codec is bitstream.Codec.OTHER  # asking a packet is slow
        self._rows = array("q")
        self._count = 0
        self._is_contiguous = True
        self._chunk: list[bytes] = []
        self._facts: list[tuple[Indices, Indices]] = []
        self._header_changes = {0: headers}
        self._palettes: dict[int, PacketSideData] = {}

    def survey(self, packets: Iterator["av.Packet[av.VideoStream]"]) -> Survey:
        """Take every packet."""
        total = inspected = 0
        for packet in packets:
            self._take_side_data(packet)
            self._take(packet)
            if (total := total + packet.size) > inspected + _CHUNK_BYTES or len(self._chunk) == _CHUNK_PACKETS:
                check_total(self._name, total, self._file.size)
                self._inspect_chunk()
                inspected = total
        self._inspect_chunk()
        if not self._count:
            raise DamagedVideoError(self._name, "its video stream holds no packet")
        return self._result()

    def _take(self, packet: "av.Packet[av.VideoStream]") -> None:
        if self._count == limits.MAX_VIDEO_FRAMES:
            raise VideoLimitError(self._name, f"it has over {self._count:,} frames, which is the limit")
        data, position = bytes(packet), max(packet.pos or 0, 0)
        skip = self._file.peek(position, len(data) + _LONGEST_PACKET_HEADER).find(data) if self._is_contiguous else -1
        self._is_contiguous = skip >= 0
        time = packet.dts if self._uses_dts else packet.pts
        marks = packet.is_keyframe, packet.is_discard, packet.is_corrupt
        time = _NO_TIME if time is None else time
        self._rows.extend((position, skip, len(data), zlib.crc32(data), time, packet.duration or 0, *marks))
        self._chunk.append(data)
        self._count += 1

    def _take_side_data(self, packet: "av.Packet[av.VideoStream]") -> None:
        if self._may_have_palette and packet.has_sidedata("palette"):
            self._palettes[self._count] = packet.get_sidedata("palette")
        if self._stream.length_size and packet.has_sidedata("new_extradata"):
            self._inspect_chunk()
            record = bytes(packet.get_sidedata("new_extradata"))
            self._headers += bitstream.read_configuration(self._stream.codec, record).headers
            self._header_changes[self._count] = self._headers

    def _inspect_chunk(self) -> None:
        if not self._chunk:
            return
        inspection = bitstream.inspect_packets(
            self._stream.codec,
            self._stream.length_size,
            self._headers,
            b"".join(self._chunk),
            bitstream.back_to_back(np.array([len(data) for data in self._chunk])),
            last_order=self._last_order,
        )
        first = self._count - len(self._chunk)
        changes = header_changes(inspection)
        # A change after the last entry of the chunk before takes effect at the first entry of this one.
        entries = (inspection.flags & bitstream.ENTRY).nonzero()[0]
        if len(entries) and self._headers != next(reversed(self._header_changes.values())):
            changes.setdefault(int(entries[0]), self._headers)
        self._header_changes |= {first + position: changes[position] for position in sorted(changes)}
        self._headers, self._last_order = inspection.snapshots[-1], inspection.last_order
        self._facts.append((inspection.flags, inspection.order))
        self._chunk.clear()

    def _result(self) -> Survey:
        columns = np.frombuffer(self._rows, np.int64).reshape(self._count, -1).T
        positions, skips, sizes, checksums, ticks, durations, is_key, is_cut, is_corrupt = columns
        spans = np.column_stack([positions + skips, sizes])
        store: PacketStore = ContiguousPackets(spans, widest_gap(spans))
        if not self._is_contiguous:
            positions = np.maximum.accumulate(positions)
            store = ScatteredPackets(self._source.index, positions, sizes.copy(), checksums.copy())
        flags, order = map(np.concatenate, zip(*self._facts, strict=True))
        # FFmpeg clears the flag of a keyframe that it cannot parse, and these containers start with one.
        is_key[0] |= bool(self._stream.length_size and flags[0] & bitstream.DAMAGED)
        return Survey(
            store,
            flags,
            order,
            is_key != 0,
            is_cut != 0,
            self._locate_losses(is_corrupt != 0, flags),
            np.where(ticks == _NO_TIME, np.nan, ticks),
            durations,
            self._header_changes,
            self._palettes,
        )

    def _locate_losses(self, is_marked: NDArray[np.bool_], flags: Indices) -> NDArray[np.bool_]:
        """The packets that lack bytes, from those that FFmpeg marks."""
        container, is_loss = self._source.container.format.name, np.zeros_like(is_marked)
        if container == "mpeg":  # every picture in the block at which the file ends is marked
            is_loss[-1] = is_marked.any()
        if container != "mpegts":
            return is_loss if container == "mpeg" else is_marked
        # Here the mark comes a packet early. It also falls on the end of a recording to which another was joined.
        is_loss[1:-1] = is_marked[:-2] & (flags[2:] & bitstream.ENTRY == 0)
        # Nothing marks a file that ends within a cell (ITU-T H.222.0, 2.4.3.2) that continues a picture.
        tail = self._file.peek(self._file.size - self._file.size % _CELL_SIZE, 3)
        is_loss[-1] = is_marked[-2:].any() or tail == b"G" + self._source.id.to_bytes(2)
        return is_loss
