"""The frame table of any file that FFmpeg reads, from a pass over all of its packets."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from torchvid.errors import DamagedVideoError
from torchvid.index import bitstream
from torchvid.index.bitstream import Codec
from torchvid.index.clock import frame_times
from torchvid.index.ffmpeg import (
    PIXEL_LIMIT,
    BlockFile,
    make_packet,
    off_main_thread,
    open_decoder,
    open_stream,
    packets_of,
)
from torchvid.index.formats import Colour, Orientation, PictureFormat, check_size, format_of_frame, ratio
from torchvid.index.ordering import Ordering, Outcome, find_order, try_decoding
from torchvid.index.setups import find_setups
from torchvid.index.survey import Survey, Surveyor
from torchvid.index.table import Fault, FrameTable, Header, Indices, Setup, Stream, ranks_of
from torchvid.sources import Reader
from torchvid.timeline import Timeline

_DEFAULT_FPS = 25
_PACKETS_PER_READ = 1024
_MAX_PACKETS_BEFORE_A_PICTURE = 2000


class Probe(NamedTuple):
    """What the container and the first frame say about the whole stream."""

    stream: Stream
    header: Header
    picture: PictureFormat
    colour: Colour
    orientation: Orientation
    pixel_aspect: Fraction | None
    period: float
    is_intra_only: bool


def scan_table(reader: Reader, stream_index: int | None) -> FrameTable:
    """The table of the packets that FFmpeg's demuxer finds."""
    return table_of(reader, *_demux(reader, stream_index))


def table_of(reader: Reader, probe: Probe, survey: Survey) -> FrameTable:
    """Build the table from the bitstream, and where that cannot tell, by decoding."""
    stream = probe.stream
    setups = find_setups(reader, survey, stream, probe.picture, probe.colour)
    trial = partial(_decode_start, reader, survey, stream, setups)
    ordering = find_order(reader.name, survey, stream.codec, probe.is_intra_only, trial)
    is_kept = ~survey.is_cut[ordering.shown]
    packet_of_frame = ordering.shown[is_kept]
    if not len(packet_of_frame):
        raise DamagedVideoError(reader.name, "its edit list shows no frame")
    pts, end, durations = _times(survey, packet_of_frame, probe)
    is_entry = np.zeros(len(survey.flags), np.bool_)
    is_entry[ordering.entries] = True
    return FrameTable(
        stream=stream,
        header=probe.header,
        setups=setups,
        orientation=probe.orientation,
        pixel_aspect=probe.pixel_aspect,
        store=survey.store,
        ranks=ranks_of(ordering.shown, len(survey.flags)),
        packet_of_frame=packet_of_frame,
        entries=ordering.entries,
        timeline=Timeline(pts, end, is_entry[packet_of_frame].nonzero()[0]),
        intact_packets=len(survey.flags),
        durations=durations,
        is_irregular=ordering.is_irregular,
        faults=_faults(ordering, is_kept),
        corrupt_packets=survey.is_corrupt.nonzero()[0] if survey.is_corrupt.any() else None,
    )


@off_main_thread
def _demux(reader: Reader, stream_index: int | None) -> tuple[Probe, Survey]:
    name, file = reader.name, BlockFile(reader)
    with open_stream(name, file, stream_index) as source:
        context, aspect = source.codec_context, source.sample_aspect_ratio
        check_size(name, context.width, context.height)
        stream, headers = _describe(name, source)
        colour, packets = Colour.from_ffmpeg(context), packets_of(source)
        first_frame, taken = _decode_first_frame(name, source, packets)
        survey = Surveyor(name, file, source, stream, headers).survey(chain(taken, packets))
        return Probe(
            stream,
            _header_of(source),
            format_of_frame(first_frame, stream.codec_name, colour),
            colour,
            orientation_of(first_frame),
            ratio(aspect.numerator, aspect.denominator) if aspect else None,
            period=1 / abs(float(source.guessed_rate or source.average_rate or _DEFAULT_FPS)),
            is_intra_only=context.codec.intra_only,
        ), survey


def _describe(file_name: str, source: av.VideoStream) -> tuple[Stream, bytes]:
    context = source.codec_context
    name = context.codec.canonical_name
    codec = Codec.__members__.get(name.upper(), Codec.OTHER)
    extradata = context.extradata
    length_size, headers, sequence = bitstream.read_configuration(codec, extradata or b"")
    if sequence is not None:
        check_size(file_name, sequence.width, sequence.height)
    tag = None
    with suppress(UnicodeDecodeError):  # PyAV takes only tags that are text
        tag = context.codec_tag
    stream = Stream(
        codec, name, context.codec.name, length_size, extradata, tag, context.bits_per_coded_sample, context.pix_fmt
    )
    return stream, headers


def _decode_first_frame(
    name: str, source: av.VideoStream, packets: Iterator["av.Packet[av.VideoStream]"]
) -> tuple[av.VideoFrame, list["av.Packet[av.VideoStream]"]]:
    """The first frame that decodes, which alone reveals the display matrix, and the packets that it took."""
    context, taken = source.codec_context, []
    context.thread_count = 1
    context.options = PIXEL_LIMIT
    context.flags |= av.codec.context.Flags.unaligned
    for packet in chain(islice(packets, _MAX_PACKETS_BEFORE_A_PICTURE), [None]):
        if packet is not None:
            taken.append(packet)
        with suppress(av.FFmpegError):
            if frames := context.decode(packet):
                check_size(name, frames[0].width, frames[0].height)
                return frames[0], taken
    raise DamagedVideoError(name, "none of its first pictures can be decoded, or they are far over the size limit")


def _decode_start(reader: Reader, survey: Survey, stream: Stream, setups: list[Setup], count: int) -> list[Outcome]:
    decoder = open_decoder(stream, setups[0].format.width, setups[0].format.height)
    decoder.options |= {"skip_loop_filter": "all", "skip_idct": "all"}  # the pixels do not matter
    stops = [min(stop, count) for stop in (*(setup.first_packet for setup in setups[1:]), len(survey.flags))]
    return try_decoding(decoder, chain.from_iterable(map(partial(_reread, reader, survey, stream), setups, stops)))


def _reread(
    reader: Reader, survey: Survey, stream: Stream, setup: Setup, stop: int
) -> Iterator["av.Packet[av.VideoStream]"]:
    """The packets of a setup, just as the CPU engine would be given them."""
    unsent: Setup | None = setup
    for first in range(setup.first_packet, stop, _PACKETS_PER_READ):
        numbers = range(first, min(first + _PACKETS_PER_READ, stop))
        (chunk,) = survey.store.read(reader, [numbers])
        spans = chunk.spans - (chunk.offset, 0)
        inspection = bitstream.inspect_packets(stream.codec, stream.length_size, setup.headers, chunk.data, spans)
        for number, (offset, size) in zip(numbers, inspection.spans.tolist(), strict=True):
            if size:
                payload = inspection.payload[offset : offset + size]
                yield make_packet(payload, number, unsent)
                unsent = None


def _times(
    survey: Survey, packet_of_frame: Indices, probe: Probe
) -> tuple[NDArray[np.float64], float, NDArray[np.float64] | None]:
    """When each frame starts, when the last ends, and how long each lasts if the container says so of all."""
    unit = probe.header.time_base
    pts = frame_times(survey.ticks[packet_of_frame], unit, probe.period)
    durations = survey.durations[packet_of_frame] * float(unit.numerator) / unit.denominator
    end = float(pts[-1] + (durations[-1] if durations[-1] > 0 else probe.period))
    return pts, end, durations if (durations > 0).all() else None


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """What a decoded frame's display matrix says."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation.from_matrix(a, b, c, d)


def _header_of(source: av.VideoStream) -> Header:
    unit = source.time_base
    time_base = Fraction(unit.numerator, unit.denominator) if unit else Fraction(1, _DEFAULT_FPS)
    return Header(
        source.index,
        time_base,
        begin=None if source.start_time is None else float(source.start_time * time_base),
        duration=float(source.duration * time_base) if source.duration else None,
        num_frames=source.frames or None,
        fps=float(source.base_rate) if source.base_rate else None,
        bit_rate=source.codec_context.bit_rate,
    )


def _faults(ordering: Ordering, is_kept: NDArray[np.bool_]) -> list[Fault]:
    frames_before = np.append(0, is_kept.cumsum()).tolist() if ordering.doubtful else []
    stretches = [range(frames_before[stretch.start], frames_before[stretch.stop]) for stretch in ordering.doubtful]
    return [
        Fault(frames, DamagedVideoError, f"frames {frames.start} to {frames.stop - 1} are damaged")
        for frames in stretches
        if frames
    ]
