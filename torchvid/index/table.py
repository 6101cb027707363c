"""The frame table, which is the only authority on what frame *i* is."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np
from av.packet import PacketSideData
from numpy.typing import NDArray

from torchvid.errors import DamagedVideoError, TruncatedVideoError, VideoError
from torchvid.index.bitstream import Codec
from torchvid.index.formats import Orientation, PictureFormat
from torchvid.sources import Reader
from torchvid.timeline import Timeline

Indices = NDArray[np.int64]
NO_PICTURE = -1


class Stream(NamedTuple):
    """What a decoder must be told before it sees a packet."""

    codec: Codec
    codec_name: str
    decoder_name: str
    length_size: int = 0
    extradata: bytes | None = None
    codec_tag: str | None = None
    bits_per_coded_sample: int = 0
    pixel_format: str | None = None


class Setup(NamedTuple):
    """The state that a decoder needs to start at any entry from ``first_packet`` on."""

    first_packet: int
    headers: bytes
    format: PictureFormat
    palette: PacketSideData | None = None
    digest: int = 0
    """Of the headers that ``format`` was learnt from, where the codec has no parameter sets."""


class Header(NamedTuple):
    """What the container claims, which nothing relies on."""

    stream_index: int
    time_base: Fraction
    begin: float | None
    duration: float | None
    num_frames: int | None
    fps: float | None
    bit_rate: float | None


class Fault(NamedTuple):
    """Frames that keep their indices but cannot be given."""

    frames: range
    error: type[VideoError]
    cause: str


class Chunk(NamedTuple):
    """Consecutive packets in memory."""

    data: bytes | memoryview
    offset: int
    """What the offsets of ``spans`` count from."""
    spans: Indices
    """An offset and a size for each packet."""


class PacketStore(Protocol):
    """Where the packets of a stream are."""

    def read(self, reader: Reader, stretches: Sequence[range]) -> list[Chunk]:
        """The packets with these numbers."""


@dataclass(eq=False)
class FrameTable:
    """One video stream. Packets are numbered in decoding order, and frames in the order in which they are shown."""

    stream: Stream
    header: Header
    setups: list[Setup]
    orientation: Orientation
    pixel_aspect: Fraction | None
    store: PacketStore
    ranks: Indices
    """Each packet's place in showing order, or NO_PICTURE. Pictures that an edit list hides have one too."""
    packet_of_frame: Indices
    entries: Indices
    """The packets at which decoding can start. No frame comes from a packet before the first."""
    timeline: Timeline
    intact_packets: int
    """How many packets lie within the file."""
    durations: NDArray[np.float64] | None = None
    """Each frame's, where the container gives them."""
    is_claimed: bool = False
    """Whether this is the container's word, which must be confirmed as packets are read."""
    is_irregular: bool = False
    """Whether packets and pictures fail to pair up, so that only FFmpeg knows how to decode them."""
    may_hide_reordering: bool = False
    """Whether the container shows pictures in decoding order although the codec need not."""
    faults: Sequence[Fault] = ()
    corrupt_packets: Indices | None = None
    """Those in which the demuxer found bytes to be missing."""
    plain_entries: set[int] = field(default_factory=set)
    """Entries that are known to change no parameter set."""

    def __len__(self) -> int:
        return len(self.packet_of_frame)

    @property
    def upright_shape(self) -> tuple[int, int, float]:
        """The height, the width and the aspect of a pixel, after rotation. Later pictures are resized to fit."""
        picture, aspect = self.setups[0].format, float(self.pixel_aspect or 1)
        if self.orientation.transposed:
            return picture.width, picture.height, 1 / aspect
        return picture.height, picture.width, aspect

    def entries_for(self, packets: Iterable[int]) -> list[int]:
        """The latest entry from which each packet's picture decodes correctly."""
        entries, ranks, found = self.entries.data, self.ranks.data, []
        for packet in packets:
            position = bisect_right(entries, packet) - 1
            # A picture that is shown before its entry may refer to the group before.
            found.append(entries[position - (position > 0 and ranks[packet] < ranks[entries[position]])])
        return found

    def stop_after(self, packet: int) -> int:
        """One past the last packet of a picture. The second of two fields may have a packet to itself."""
        # Not so in MPEG-4, where FFmpeg would give the picture the number of a placeholder that follows it.
        may_be_half = self.is_irregular and self.stream.codec is not Codec.MPEG4 and packet + 1 < len(self.ranks)
        return packet + 2 if may_be_half and self.ranks[packet + 1] == NO_PICTURE else packet + 1

    def setup_at(self, packet: int) -> Setup:
        """The setup in force at a packet."""
        return self.setups[bisect_right(self.setups, packet, key=lambda setup: setup.first_packet) - 1]

    def first_rank_from(self, entry: int) -> int:
        """Pictures shown before this rank do not decode from ``entry``."""
        rank = int(self.ranks[entry])
        return min(rank, int(self.ranks[self.packet_of_frame[0]])) if entry == self.entries[0] else rank

    def describe_damage(self, packet: int, evidence: str) -> str:
        """The cause, for an error about a damaged packet."""
        frames = (self.packet_of_frame == packet).nonzero()[0]
        where = f"frame {frames[0]}" if len(frames) else f"packet {packet}"
        return f"{where} is damaged ({evidence}), and the frames asked for depend on it"

    def damage_error(self, name: str, packet: int, evidence: str) -> DamagedVideoError:
        """The error for a request that needs a damaged packet."""
        if self.corrupt_packets is not None and packet == self.corrupt_packets[-1] == len(self.ranks) - 1:
            return TruncatedVideoError(name, self.describe_damage(packet, "the file is cut short in it"))
        return DamagedVideoError(name, self.describe_damage(packet, evidence))

    def durations_of(self, frames: Indices) -> NDArray[np.float64]:
        """The seconds for which each frame is shown."""
        if self.durations is not None:
            return self.durations[frames]
        pts, following = self.timeline.pts, frames + 1
        return np.where(following == len(pts), self.timeline.end, pts.take(following, mode="clip")) - pts[frames]


def ranks_of(shown_order: Indices, packet_count: int) -> Indices:
    """Each packet's place in ``shown_order``."""
    ranks = np.full(packet_count, NO_PICTURE)
    ranks[shown_order] = np.arange(len(shown_order))
    return ranks


class Candidate(NamedTuple):
    """A video stream's claim to be the film. The greatest wins, much as in FFmpeg's own choice."""

    is_default: bool
    moves: bool
    bit_rate: float
    pixels: int
