"""csrc/cpu_module.cpp. Buffers hold the records that csrc/ declares, and lists of integers the fields of one."""

from collections.abc import Sequence
from typing import Any, TypeAlias, type_check_only

from numpy.typing import NDArray

Buffer: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]
Array: TypeAlias = memoryview  # in truth, some object with the buffer protocol
Order: TypeAlias = tuple[list[int], Array, Array, Array, Array, Array, Array]

def read_tracks(
    moov: Buffer, file_size: int, max_samples: int, /
) -> list[tuple[list[int], bytes, Order | None]] | None:
    """For each video track: its header, its codec record and its SampleOrder. None if a track is too long."""

def list_packets(file: Buffer, rounds_durations: bool, /) -> tuple[list[int], bytes, Array, Array, Array] | None:
    """The fields of the Listing of a Matroska, WebM or AVI file. None if it is out of the ordinary."""

def read_configuration(codec: int, record: Buffer, /) -> tuple[int, bytes, list[int] | None]:
    """The size of NAL units' lengths, the headers with start codes, and the SequenceFormat."""

def inspect(
    codec: int, length_size: int, headers: Buffer, last_order: int, data: Buffer, spans: Buffer, /
) -> tuple[Array, Array, list[bytes], int]:
    """The payload, a Span and PacketFacts for each packet, snapshots of the headers, and the last order count."""

def select(
    codec: int,
    length_size: int,
    headers: Buffer,
    stretches: Sequence[tuple[int, int, int, int, Buffer, int, Buffer]],
    wanted: Sequence[int],
    ranks: Buffer,
    corrupt: Buffer,
    is_claimed: bool,
    hidden_may_fail: bool,
    carries_on: bool,
    /,
) -> tuple[Array, Array, list[int], list[int], int, int | None, bytes]:
    """The fields of a Selection and, if ``carries_on``, the headers in force after it."""

def read_if_cached(
    descriptor: int, ranges: list[tuple[int, int]], into: memoryview, file_size: int, modified_ns: int, /
) -> int:
    """1 if it filled ``into``, and otherwise 0. See csrc/cached_read.h."""

@type_check_only
class Feed: ...

@type_check_only
class Converter: ...

def adopt_ffmpeg(library_path: bytes, context: int, keyframe: int, pts: int, /) -> int:
    """See csrc/ffmpeg/libav.h. ``context`` and ``keyframe`` are the ids of PyAV objects."""

def make_feed(context: int, threads: int, codec: int, depth: int, is_rgb: bool, /) -> Feed:
    """``context`` is the id of an open PyAV decoder, which must outlive every ``decode``."""

def make_converter(max_vector_bits: int, /) -> Converter: ...
def decode(
    feed: Feed,
    converter: Converter,
    headers: Buffer,
    payload: Buffer,
    packets: Buffer,
    palettes: Sequence[tuple[int, Buffer]],
    views: Buffer,
    writes: Sequence[tuple[int, int, int]],
    every_picture_shows: bool,
    carries_on: bool,
    stop_flag: bytearray,
    exit_flag: bytearray,
    /,
) -> tuple[int, int | None, int, int | None, str]:
    """Decode a HostRun, and return the fields of its FeedOutcome."""
