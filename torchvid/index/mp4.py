"""The frame table of an ordinary MP4, from its sample tables alone. The parsing is in csrc/parse/mp4.cpp."""

import struct
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from torchvid import limits
from torchvid.errors import TruncatedVideoError, VideoLimitError
from torchvid.index import bitstream
from torchvid.index.bitstream import Codec
from torchvid.index.ffmpeg import decode_alone
from torchvid.index.formats import Colour, Orientation, check_size, format_of_frame, format_of_sequence, ratio
from torchvid.index.stores import ContiguousPackets
from torchvid.index.table import Candidate, Fault, FrameTable, Header, Indices, Setup, Stream, ranks_of
from torchvid.native import as_tensor, cpu_ops
from torchvid.sources import Reader

OFFSET, SIZE, PTS, DURATION, IS_SYNC, IS_SHOWN = range(6)

_FIRST_BOXES = {b"ftyp", b"moov", b"mdat", b"free", b"skip", b"wide"}
_HEAD_SIZE = 16 << 10  # holds the whole index of most short clips
_MAX_TOP_LEVEL_BOXES = 64
_MAX_MOOV_SIZE = 512 << 20
_H264_444_PROFILE = 244
_AV1_TOP_LEFT_CHROMA = 2


class TrackHeader(NamedTuple):
    """Mirrors csrc/parse/mp4.h."""

    stream_index: int
    codec: int
    is_enabled: int
    timescale: int
    duration: int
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


class Track(NamedTuple):
    header: TrackHeader
    configuration: bytes
    samples: Indices

    @property
    def bit_rate(self) -> float:
        return 8 * self.header.total_bytes * self.header.timescale // max(self.header.duration, 1)

    def candidate(self) -> Candidate:
        header = self.header
        return Candidate(bool(header.is_enabled), len(self.samples) > 1, self.bit_rate, header.width * header.height)


def read_mp4_table(reader: Reader, stream_index: int | None) -> FrameTable | None:
    """None if this is no MP4, or if anything about it is out of the ordinary."""
    tracks = [track for track in _read_tracks(reader) if stream_index in (None, track.header.stream_index)]
    if not tracks:
        return None
    track = tracks[0] if len(tracks) == 1 else max(tracks, key=Track.candidate)
    samples = track.samples
    order = samples[:, PTS].argsort(kind="stable")
    ticks = samples[:, PTS][order]
    is_shown = samples[:, IS_SHOWN][order] != 0
    packet_of_frame, shown_ticks = order[is_shown], ticks[is_shown]
    starts_cleanly = samples[0, IS_SYNC] and samples[0, PTS] <= shown_ticks[0]
    if not starts_cleanly or np.count_nonzero(ticks[1:] == ticks[:-1]):
        return None
    return _table_of(reader, track, order, packet_of_frame, shown_ticks)


def _table_of(
    reader: Reader, track: Track, order: Indices, packet_of_frame: Indices, ticks: Indices
) -> FrameTable | None:
    header, samples = track.header, track.samples
    stream, setup, may_reorder = _describe(reader, track)
    if setup is None:
        return None
    pts = ticks / header.timescale
    end = int(ticks[-1] + samples[packet_of_frame[-1], DURATION]) / header.timescale
    intact_packets, faults = _find_truncation(reader, samples, packet_of_frame)
    return FrameTable(
        stream=stream,
        header=_header_of(track, float(pts[0]), end),
        setups=[setup],
        orientation=Orientation.from_matrix(header.matrix_a, header.matrix_b, header.matrix_c, header.matrix_d),
        pixel_aspect=ratio(header.pixel_width, header.pixel_height) or setup.format.pixel_aspect,
        store=ContiguousPackets(samples[:, :2].copy()),
        ranks=ranks_of(order, len(order)),
        packet_of_frame=packet_of_frame,
        entries=samples[:, IS_SYNC].nonzero()[0],
        pts=pts,
        end=end,
        intact_packets=intact_packets,
        is_claimed=True,
        may_hide_reordering=may_reorder and not np.count_nonzero(order[1:] < order[:-1]),
        faults=faults,
    )


def _read_tracks(reader: Reader) -> list[Track]:
    moov = _read_moov(reader)
    if not moov:
        return []
    tensors, is_too_long = cpu_ops.parse_moov.default(as_tensor(moov), limits.MAX_VIDEO_FRAMES)
    if is_too_long:
        raise VideoLimitError(reader.name, f"it has over {limits.MAX_VIDEO_FRAMES:,} frames, which is the limit")
    return [
        Track(TrackHeader(*header.tolist()), record.numpy().tobytes(), samples.numpy().reshape(-1, 6))
        for header, record, samples in zip(tensors[::3], tensors[1::3], tensors[2::3], strict=True)
    ]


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


def _describe(reader: Reader, track: Track) -> tuple[Stream, Setup | None, bool]:
    """The stream, its setup unless that cannot be learnt here, and whether its pictures may be reordered."""
    header = track.header
    codec = Codec(header.codec)
    name = codec.name.lower()
    length_size, headers, sequence = bitstream.read_configuration(codec, track.configuration)
    stream = Stream(codec, name, "libdav1d" if codec is Codec.AV1 else name, length_size)
    colour = Colour.from_native(header.full_range, header.primaries, header.transfer, header.matrix)
    if not codec.has_parameter_sets:
        return stream, _setup_by_decoding(reader, track, stream, headers, colour), False
    if sequence is None:
        return stream, None, True
    picture = format_of_sequence(reader.name, sequence, colour, (header.width, header.height))
    if sequence.profile == _H264_444_PROFILE:  # FFmpeg needs the encoder's version, which is in the first packet
        data, spans = ContiguousPackets(track.samples[:1, :2]).read(reader, np.arange(1))
        headers = bitstream.inspect_packets(codec, length_size, headers, data, spans, track_headers=True).snapshots[-1]
    # Where fields may be coded apart, a sample may be half a frame.
    return stream, None if sequence.may_code_fields else Setup(0, headers, picture), bool(sequence.may_reorder)


def _setup_by_decoding(reader: Reader, track: Track, stream: Stream, headers: bytes, colour: Colour) -> Setup | None:
    check_size(reader.name, track.header.width, track.header.height)
    data, spans = ContiguousPackets(track.samples[:1, :2]).read(reader, np.arange(1))
    if (frame := decode_alone(stream, headers + data.tobytes())) is None:
        return None
    check_size(reader.name, frame.width, frame.height)
    picture = format_of_frame(frame, stream.codec_name, colour)
    if stream.codec is Codec.AV1 and int.from_bytes(track.configuration[2:3]) & 3 == _AV1_TOP_LEFT_CHROMA:
        picture = picture._replace(chroma_location=_AV1_TOP_LEFT_CHROMA)
    (flags,) = bitstream.inspect_packets(stream.codec, 0, b"", data, spans).flags.tolist()
    return Setup(0, headers, picture, digest=flags >> bitstream.DIGEST_SHIFT)


def _find_truncation(reader: Reader, samples: Indices, packet_of_frame: Indices) -> tuple[int, list[Fault]]:
    is_missing = samples[:, OFFSET] + samples[:, SIZE] > reader.size
    if not np.count_nonzero(is_missing):
        return len(samples), []
    intact_packets = int(is_missing.argmax())
    lost = (packet_of_frame >= intact_packets).nonzero()[0]
    frames = range(int(lost[0]) if len(lost) else len(packet_of_frame), len(packet_of_frame))
    cause = f"the file is cut short, and holds only the first {frames.start} of its {frames.stop} frames"
    return intact_packets, [Fault(frames, TruncatedVideoError, cause)]


def _header_of(track: Track, begin: float, end: float) -> Header:
    header, count = track.header, len(track.samples)
    fps = count * header.timescale / header.duration if header.duration else None
    return Header(header.stream_index, Fraction(1, header.timescale), begin, end - begin, count, fps, track.bit_rate)
