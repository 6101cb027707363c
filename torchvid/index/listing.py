"""The frame table of a small, ordinary Matroska, WebM or AVI file, without FFmpeg's demuxer.

The parsing is in csrc/parse/listing.h. The table is the one that scan.py would build.
"""

import re
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np

from torchvid import limits, native
from torchvid.index import bitstream
from torchvid.index.bitstream import Codec, Inspection
from torchvid.index.ffmpeg import make_packet, open_decoder
from torchvid.index.formats import Colour, Orientation, PictureFormat, check_size, format_of_frame, ratio
from torchvid.index.scan import Probe, orientation_of, table_of
from torchvid.index.stores import ContiguousPackets, widest_gap
from torchvid.index.survey import Survey, header_changes
from torchvid.index.table import FrameTable, Header, Indices, Stream
from torchvid.sources import Reader

_MAX_SIZE = 32 << 20
_SIGNATURES = (b"\x1a\x45\xdf\xa3", b"RIFF")
_SLOWEST, _FASTEST = 5, 100  # frames a second; outside these FFmpeg may distrust the container
_ROUNDS_DURATIONS = av.library_versions["libavformat"] >= (63, 16)  # as FFmpeg 9.1 does; 9.0 truncates them
_MATROSKA_RATE_LIMIT = 30000  # on the terms of the fraction that FFmpeg makes of a frame rate
_MPEG4_PICTURES = re.compile(rb"\x00\x00\x01[\xb3\xb6]")
_VPX_HEADER_SIZE = 11  # of a keyframe, up to the last bit that describes its format
_VP8_TAG_SIZE = 3  # holds the length of the first partition
_MAX_LOOKS = 1024
_MAX_KEY_SIZE = 1024


class ListedTrack(NamedTuple):
    """Mirrors csrc/parse/listing.h."""

    stream_index: int
    codec: int
    codec_tag: int
    bits_per_coded_sample: int
    tick_numerator: int
    tick_denominator: int
    period_numerator: int
    period_denominator: int
    frame_count: int
    bit_rate: int
    width: int
    height: int
    pixel_width: int
    pixel_height: int
    range: int
    primaries: int
    transfer: int
    matrix: int


class _Look(NamedTuple):
    """What a decoder makes of the first keyframe."""

    picture: PictureFormat
    colour: Colour
    orientation: Orientation
    pixel_aspect: Fraction | None


_looks: dict[object, _Look] = {}


def read_listed_table(reader: Reader, stream_index: int | None) -> FrameTable | None:
    """None if this is no such file, or if anything about it is out of the ordinary."""
    if reader.size > _MAX_SIZE or reader.read(0, 4) not in _SIGNATURES:
        return None
    data = reader.content or reader.read(0, reader.size)
    if (listing := native.cpu.list_packets(data, _ROUNDS_DURATIONS)) is None:
        return None
    track, (spans, ticks, durations) = ListedTrack(*listing[0]), (np.frombuffer(each, np.int64) for each in listing[2:])
    is_usual = _SLOWEST * track.period_numerator < track.period_denominator <= _FASTEST * track.period_numerator
    if not is_usual or stream_index not in (None, track.stream_index) or len(ticks) > limits.MAX_VIDEO_FRAMES:
        return None
    check_size(reader.name, track.width, track.height)
    codec, spans = Codec(track.codec), spans.reshape(-1, 2)
    length_size, headers, _ = bitstream.read_configuration(codec, listing[1])
    inspection = bitstream.inspect_packets(codec, length_size, headers, data, spans)
    if not inspection.flags[0] & bitstream.ENTRY or (inspection.flags & bitstream.DAMAGED).any():
        return None
    survey = _survey_of(inspection, headers, spans, ticks, durations)
    keyframe = inspection.payload[: inspection.spans.item(0, 1)]
    stream = _stream_of(track, listing[1], length_size, keyframe)
    if (look := _look_at(reader.name, track, stream, survey.headers[0], keyframe)) is None:
        return None
    return table_of(reader, _probe_of(track, stream, look, ticks.item(0)), survey)


def _survey_of(inspection: Inspection, headers: bytes, spans: Indices, ticks: Indices, durations: Indices) -> Survey:
    nowhere = np.zeros(len(ticks), np.bool_)
    return Survey(
        ContiguousPackets(spans, widest_gap(spans)),
        inspection.flags,
        inspection.order,
        is_key=inspection.flags & bitstream.ENTRY != 0,  # the container's word matters only for damaged packets
        is_cut=nowhere,
        is_corrupt=nowhere,
        ticks=ticks.astype(np.float64),
        durations=durations,
        headers={0: headers} | header_changes(inspection),
        palettes={},
    )


def _stream_of(track: ListedTrack, record: bytes, length_size: int, keyframe: memoryview) -> Stream:
    codec = Codec(track.codec)
    name, tag = codec.name.lower(), track.codec_tag.to_bytes(4, "little").decode()
    extradata = (record or (_mpeg4_headers(keyframe) if codec is Codec.MPEG4 else None)) or None
    decoder = "libdav1d" if codec is Codec.AV1 else name
    return Stream(codec, name, decoder, length_size, extradata, tag, track.bits_per_coded_sample)


def _mpeg4_headers(keyframe: memoryview) -> bytes:
    pictures = _MPEG4_PICTURES.search(keyframe)
    return bytes(keyframe[: pictures.start() if pictures else 0])


def _look_at(name: str, track: ListedTrack, stream: Stream, headers: bytes, keyframe: memoryview) -> _Look | None:
    """A keyframe costs as much as a dozen other pictures, so files whose headers are the same share one look."""
    if stream.codec is Codec.MPEG4:
        start = _mpeg4_headers(keyframe)
    elif stream.codec in (Codec.VP8, Codec.VP9):
        start = bytes(keyframe[_VP8_TAG_SIZE if stream.codec is Codec.VP8 else 0 : _VPX_HEADER_SIZE])
    else:
        return _decode(name, track, stream, headers + keyframe)
    key = stream, headers, start, track._replace(frame_count=0, bit_rate=0)
    look = _looks.get(key) or _decode(name, track, stream, headers + keyframe)
    if look and len(start) + len(headers) + len(stream.extradata or b"") <= _MAX_KEY_SIZE:
        if len(_looks) >= _MAX_LOOKS:
            _looks.clear()
        _looks[key] = look
    return look


def _decode(name: str, track: ListedTrack, stream: Stream, keyframe: bytes) -> _Look | None:
    decoder = open_decoder(stream, track.width, track.height)
    decoder.options |= {"skip_loop_filter": "all"}  # the pixels do not matter
    decoder.color_range, decoder.color_primaries = track.range, track.primaries
    decoder.color_trc, decoder.colorspace = track.transfer, track.matrix
    container = Colour.from_ffmpeg(decoder)  # some decoders overwrite a tag even where the bitstream has none
    with suppress(av.FFmpegError):
        for frame in decoder.decode(make_packet(keyframe, 0)) + decoder.decode(None):
            check_size(name, frame.width, frame.height)
            colour, aspect = Colour.from_ffmpeg(decoder).over(container), decoder.sample_aspect_ratio
            picture = format_of_frame(frame, stream.codec_name, colour)
            return _Look(
                picture, colour, orientation_of(frame), ratio(aspect.numerator, aspect.denominator) if aspect else None
            )
    return None


def _probe_of(track: ListedTrack, stream: Stream, look: _Look, first_tick: int) -> Probe:
    time_base = Fraction(track.tick_numerator, track.tick_denominator)
    is_avi = bool(track.codec_tag)
    fps = float(1 / time_base) if is_avi else _matroska_rate(track.period_numerator, track.period_denominator)
    begin, duration = (
        count * track.tick_numerator / track.tick_denominator for count in (first_tick, track.frame_count)
    )
    claims = begin, duration or None, track.frame_count or None, fps, track.bit_rate or None
    return Probe(
        stream._replace(pixel_format=look.picture.pixel_format),
        Header(track.stream_index, time_base, *claims),
        look.picture,
        look.colour,
        look.orientation,
        ratio(track.pixel_width, track.pixel_height) or look.pixel_aspect,
        period=1 / fps,
        is_intra_only=False,
    )


@lru_cache(maxsize=256)
def _matroska_rate(period_numerator: int, period_denominator: int) -> float:
    return float(1 / Fraction(period_numerator, period_denominator).limit_denominator(_MATROSKA_RATE_LIMIT))
