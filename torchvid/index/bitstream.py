"""What the bitstream itself says about a stream and its packets. The parsing is in csrc/parse/."""

from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid import native


class Codec(IntEnum):
    """The codecs whose packets torchvid reads itself, under FFmpeg's names."""

    OTHER = 0
    H264 = 1
    HEVC = 2
    VP8 = 3
    VP9 = 4
    AV1 = 5
    MPEG4 = 6
    MPEG2VIDEO = MPEG1VIDEO = 7

    @cached_property
    def has_parameter_sets(self) -> bool:
        """Whether the stream is made of NAL units."""
        return self in (Codec.H264, Codec.HEVC)


# The flags of a packet, which csrc/parse/inspector.h explains.
CLOSED_ENTRY, OPEN_ENTRY, DROPPABLE, HIDDEN, DAMAGED, IRREGULAR, NEW_FORMAT, NEW_HEADERS, OWN_HEADERS = (
    1 << bit for bit in range(9)
)
ENTRY = CLOSED_ENTRY | OPEN_ENTRY
DIGEST_SHIFT = 32


class SequenceFormat(NamedTuple):
    """An H.264 or HEVC sequence parameter set, as csrc/parse/parameter_sets.h explains it."""

    width: int
    height: int
    is_cropped: int
    chroma_format: int
    depth: int
    full_range: int
    primaries: int
    transfer: int
    matrix: int
    chroma_location: int
    pixel_width: int
    pixel_height: int
    profile: int
    may_reorder: int
    may_code_fields: int


class Configuration(NamedTuple):
    """What a container's codec record holds."""

    length_size: int
    """The bytes of the length before each NAL unit, or 0 where there are none."""
    headers: bytes
    sequence: SequenceFormat | None


@lru_cache(maxsize=1024)
def read_configuration(codec: Codec, record: bytes) -> Configuration:
    """Read an avcC, hvcC or av1C record, or bare headers."""
    if codec is Codec.AV1:
        is_record = record[:1] >= b"\x80"
        return Configuration(0, record[4:] if is_record else record, None)
    if not codec.has_parameter_sets:
        return Configuration(0, b"", None)
    length_size, headers, fields = native.cpu.read_configuration(codec, record)
    return Configuration(length_size, headers, SequenceFormat(*fields) if fields else None)


class Inspection(NamedTuple):
    """Packets in the form that every engine takes, and the facts about each."""

    payload: memoryview
    spans: NDArray[np.int64]
    """An offset in ``payload`` and a size for each packet."""
    flags: NDArray[np.int64]
    order: NDArray[np.int64]
    """Ascends in the order in which the pictures are shown."""
    snapshots: list[bytes]
    """The headers in force at each packet flagged NEW_HEADERS, and then those at the end."""
    last_order: int


def inspect_packets(
    codec: Codec,
    length_size: int,
    headers: bytes,
    data: bytes | memoryview,
    spans: NDArray[np.int64],
    last_order: int = 0,
) -> Inspection:
    """Inspect the packets at ``spans`` of ``data``, in decoding order, starting from the state in ``headers``."""
    payload, facts, snapshots, last_order = native.cpu.inspect(codec, length_size, headers, last_order, data, spans)
    columns = np.frombuffer(facts, np.int64).reshape(-1, 4)
    return Inspection(memoryview(payload), columns[:, :2], columns[:, 2], columns[:, 3], snapshots, last_order)


def back_to_back(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The spans of packets that follow one another without gaps."""
    return np.column_stack([sizes.cumsum() - sizes, sizes])
