"""The frame table of an ordinary MP4, from its sample tables alone. The parsing is in csrc/parse/mp4.cpp."""

import struct
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from torchvid import limits, native
from torchvid.errors import TruncatedVideoError, VideoLimitError
from torchvid.index import bitstream
from torchvid.index.bitstream import Codec
from torchvid.index.ffmpeg import decode_alone
from torchvid.index.formats import Colour, Orientation, check_size, format_of_frame, format_of_sequence, ratio
from torchvid.index.stores import ContiguousPackets
from torchvid.index.table import Candidate, Fault, FrameTable, Header, Indices, Setup, Stream
from torchvid.sources import Reader
from torchvid.timeline import Timeline

_FIRST_BOXES = {b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide"}
_HEAD_SIZE = 16 << 10  # holds the whole index of most short clips
_MAX_TOP_LEVEL_BOXES = 64
_MAX_MOOV_SIZE = 512 << 20
_H264_444_PROFILE = 244
_AV1_TOP_LEFT_CHROMA = 2
_VP9_RECORD_COLOUR = slice(7, 10)  # the primaries, the transfer and the matrix, in version 1 of vpcC


class TrackHeader(NamedTuple):
    """Mirrors csrc/parse/mp4.h."""

    stream_index: int
    codec: int
    is_enabled: int
    timescale: int
    duration: int
    sample_count: int
    total_bytes: int
    width: int
    height: int
    matrix_a: int
    matrix_b: int
    matrix_c: int
    matrix_d: int
    pixel_width: int
    pixel_height: int
    full_range: int
    primaries: int
    transfer: int
    matrix: int


class Summary(NamedTuple):
    """Mirrors csrc/parse/sample_order.h."""

    end_ticks: int
    intact_packets: int
    widest_gap: int
    reorders: int


def read_mp4_table(reader: Reader, stream_index: int | None) -> FrameTable | None:
    """None if this is no MP4, or if anything about it is out of the ordinary."""
    tracks = [track for track in _read_tracks(reader) if stream_index in (None, track[0].stream_index)]
    if not tracks:
        return None
    header, record, order = tracks[0] if len(tracks) == 1 else max(tracks, key=lambda track: _candidate(track[0]))
    if order is None:
        return None
    summary, pts = Summary(*order[0]), np.frombuffer(order[-1])
    spans, ranks, packet_of_frame, entries, keyframes = (np.frombuffer(array, np.int64) for array in order[1:-1])
    stream, setup, may_reorder = _describe(reader, header, record, spans[:2])
    if setup is None:
        return None
    timeline = Timeline(pts, summary.end_ticks / header.timescale, keyframes)
    return FrameTable(
        stream=stream,
        header=_header_of(header, timeline),
        setups=[setup],
        orientation=Orientation.from_matrix(header.matrix_a, header.matrix_b, header.matrix_c, header.matrix_d),
        pixel_aspect=ratio(header.pixel_width, header.pixel_height) or setup.format.pixel_aspect,
        store=ContiguousPackets(spans.reshape(-1, 2), summary.widest_gap),
        ranks=ranks,
        packet_of_frame=packet_of_frame,
        entries=entries,
        timeline=timeline,
        intact_packets=summary.intact_packets,
        is_claimed=True,
        may_hide_reordering=may_reorder and not summary.reorders,
        faults=[] if summary.intact_packets == len(ranks) else [_truncation(packet_of_frame, summary.intact_packets)],
    )


def _read_tracks(reader: Reader) -> "list[tuple[TrackHeader, bytes, native.cpu.Order | None]]":
    moov = _read_moov(reader)
    tracks = native.cpu.read_tracks(moov, reader.size, limits.MAX_VIDEO_FRAMES) if moov else []
    if tracks is None:
        raise VideoLimitError(reader.name, f"it has over {limits.MAX_VIDEO_FRAMES:,} frames, which is the limit")
    return [(TrackHeader(*fields), record, order) for fields, record, order in tracks]


def _read_moov(reader: Reader) -> bytes | None:
    window, window_start, offset = reader.read(0, _HEAD_SIZE), 0, 0
    if window[4:8] not in _FIRST_BOXES:
        return None
    for _ in range(_MAX_TOP_LEVEL_BOXES):
        if offset + 16 > reader.size:
            raise TruncatedVideoError(reader.name, "the file ends before its index (the moov box); download it again")
        if offset + 16 > window_start + len(window):
            window, window_start = reader.read(offset, _HEAD_SIZE), offset
        size, name, long_size = struct.unpack_from(">I4sQ", window, offset - window_start)
        size, body = (long_size, offset + 16) if size == 1 else (size or reader.size - offset, offset + 8)
        offset += size
        if offset < body or not name.isalnum():
            return None
        if name == b"moov":
            if offset > reader.size or size > _MAX_MOOV_SIZE:
                return None
            is_in_window = offset <= window_start + len(window)
            return (
                window[body - window_start : offset - window_start]
                if is_in_window
                else reader.read(body, offset - body)
            )
    return None


def _describe(
    reader: Reader, header: TrackHeader, record: bytes, first_span: Indices
) -> tuple[Stream, Setup | None, bool]:
    """The stream, its setup unless that cannot be learnt here, and whether its pictures may be reordered."""
    codec = Codec(header.codec)
    name = codec.name.lower()
    length_size, headers, sequence = bitstream.read_configuration(codec, record)
    stream = Stream(codec, name, "libdav1d" if codec is Codec.AV1 else name, length_size)
    colour = Colour.from_native(header.full_range, header.primaries, header.transfer, header.matrix)
    if codec is Codec.VP9 and record[:1] == b"\x01" and len(record) >= _VP9_RECORD_COLOUR.stop:
        colour = colour.over(Colour(None, *record[_VP9_RECORD_COLOUR]))
    if not codec.has_parameter_sets:
        check_size(reader.name, header.width, header.height)
        return stream, _setup_by_decoding(reader, stream, record, first_span, colour), False
    if sequence is None:
        return stream, None, True
    picture = format_of_sequence(reader.name, sequence, colour, (header.width, header.height))
    if sequence.profile == _H264_444_PROFILE:  # FFmpeg needs the encoder's version, which is in the first packet
        first = reader.read(*first_span.tolist())
        headers = bitstream.inspect_packets(codec, length_size, headers, first, np.array([0, len(first)])).snapshots[-1]
    # Where fields may be coded apart, a sample may be half a frame.
    return stream, None if sequence.may_code_fields else Setup(0, headers, picture), bool(sequence.may_reorder)


def _setup_by_decoding(reader: Reader, stream: Stream, record: bytes, span: Indices, colour: Colour) -> Setup | None:
    headers, first = bitstream.read_configuration(stream.codec, record).headers, reader.read(*span.tolist())
    if (frame := decode_alone(stream, headers + first)) is None:
        return None
    check_size(reader.name, frame.width, frame.height)
    picture = format_of_frame(frame, stream.codec_name, colour)
    if stream.codec is Codec.AV1 and int.from_bytes(record[2:3]) & 3 == _AV1_TOP_LEFT_CHROMA:
        picture = picture._replace(chroma_location=_AV1_TOP_LEFT_CHROMA)
    (flags,) = bitstream.inspect_packets(stream.codec, 0, b"", first, np.array([0, len(first)])).flags.tolist()
    return Setup(0, headers, picture, digest=flags >> bitstream.DIGEST_SHIFT)


def _truncation(packet_of_frame: Indices, intact_packets: int) -> Fault:
    lost = (packet_of_frame >= intact_packets).nonzero()[0]
    frames = range(int(lost[0]) if len(lost) else len(packet_of_frame), len(packet_of_frame))
    cause = f"the file is cut short, and holds only the first {frames.start} of its {frames.stop} frames"
    return Fault(frames, TruncatedVideoError, cause)


def _bit_rate(header: TrackHeader) -> int:
    return 8 * header.total_bytes * header.timescale // max(header.duration, 1)


def _candidate(header: TrackHeader) -> Candidate:
    return Candidate(bool(header.is_enabled), header.sample_count > 1, _bit_rate(header), header.width * header.height)


def _header_of(header: TrackHeader, timeline: Timeline) -> Header:
    fps = header.sample_count * header.timescale / header.duration if header.duration else None
    claims = timeline.begin, timeline.duration, header.sample_count, fps, _bit_rate(header)
    return Header(header.stream_index, ratio(1, header.timescale) or Fraction(1), *claims)
