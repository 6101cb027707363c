"""The frame table of any file that FFmpeg reads, from a pass over all of its packets."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, islice

import av
import numpy as np
from numpy.typing import NDArray

from torchvid.errors import DamagedVideoError
from torchvid.index import bitstream
from torchvid.index.bitstream import Codec
from torchvid.index.clock import frame_times
from torchvid.index.ffmpeg import BlockFile, make_packet, open_decoder, open_stream, packets_of
from torchvid.index.formats import Colour, Orientation, check_size, format_of_frame, format_of_sequence
from torchvid.index.ordering import Ordering, order_by_decoding, order_from_bitstream
from torchvid.index.survey import Survey, Surveyor
from torchvid.index.table import Fault, FrameTable, Header, Setup, Stream, ranks_of
from torchvid.sources import Reader

_DEFAULT_FPS = 25
_PACKETS_PER_READ = 1024
_MAX_PACKETS_BEFORE_A_PICTURE = 2000


def scan_table(reader: Reader, stream_index: int | None) -> FrameTable:
    """Build the table from the bitstream, and where that cannot tell, by decoding everything."""
    name, file = reader.name, BlockFile(reader)
    with open_stream(name, file, stream_index) as source:
        context = source.codec_context
        size, colour = (context.width, context.height), Colour.from_ffmpeg(context)
        check_size(name, *size)
        stream, headers = _describe(source)
        packets = packets_of(source)
        first_frame, taken = _decode_first_frame(name, source, packets)
        survey = Surveyor(name, file, source, stream, headers).survey(chain(taken, packets))
        header, pixel_aspect = _header_of(source), source.sample_aspect_ratio
        period = 1 / float(source.guessed_rate or source.average_rate or _DEFAULT_FPS)
        is_intra_only = context.codec.intra_only
    setups = _setups(name, survey, stream, first_frame, colour, size)
    ordering = order_from_bitstream(survey, is_intra_only)
    is_irregular = ordering is None and _is_irregular(survey)
    if ordering is None:
        decoder = open_decoder(stream, *size)
        decoder.options |= {"skip_loop_filter": "all", "skip_idct": "all"}  # the pixels do not matter
        ordering = order_by_decoding(name, survey, stream.codec, decoder, _reread(reader, survey, stream, setups))
    is_kept = ~survey.is_cut[ordering.shown]
    packet_of_frame = ordering.shown[is_kept]
    if not len(packet_of_frame):
        raise DamagedVideoError(name, "its edit list shows no frame")
    pts = frame_times(survey.ticks[packet_of_frame], header.time_base, period)
    durations = survey.durations[packet_of_frame] * float(header.time_base.numerator) / header.time_base.denominator
    return FrameTable(
        stream=stream,
        header=header,
        setups=setups,
        orientation=_orientation_of(first_frame),
        pixel_aspect=Fraction(pixel_aspect.numerator, pixel_aspect.denominator) if pixel_aspect else None,
        store=survey.store,
        ranks=ranks_of(ordering.shown, len(survey.flags)),
        packet_of_frame=packet_of_frame,
        entries=ordering.entries,
        pts=pts,
        end=float(pts[-1] + (durations[-1] if durations[-1] > 0 else period)),
        intact_packets=len(survey.flags),
        durations=durations if (durations > 0).all() else None,
        is_irregular=is_irregular,
        faults=_faults(ordering, is_kept),
    )


def _describe(source: av.VideoStream) -> tuple[Stream, bytes]:
    context = source.codec_context
    name = context.codec.canonical_name
    codec = Codec.__members__.get(name.upper(), Codec.OTHER)
    extradata = context.extradata
    length_size, headers, _ = bitstream.read_configuration(codec, extradata or b"")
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
    for packet in chain(islice(packets, _MAX_PACKETS_BEFORE_A_PICTURE), [None]):
        if packet is not None:
            taken.append(packet)
        with suppress(av.FFmpegError):
            if frames := context.decode(packet):
                check_size(name, frames[0].width, frames[0].height)
                return frames[0], taken
    raise DamagedVideoError(name, "none of its first pictures can be decoded")


def _setups(
    name: str, survey: Survey, stream: Stream, first_frame: av.VideoFrame, colour: Colour, size: tuple[int, int]
) -> list[Setup]:
    picture = format_of_frame(first_frame, stream.codec_name, colour)
    setups: list[Setup] = []
    headers, palette = b"", None
    for packet in sorted({*survey.headers, *survey.palettes}):
        headers, palette = survey.headers.get(packet, headers), survey.palettes.get(packet, palette)
        if sequence := bitstream.read_configuration(stream.codec, headers).sequence:
            picture = format_of_sequence(name, sequence, colour, size)
            # FFmpeg has mixed the first sequence's tags into the container's, and a later one must not inherit them.
            if setups and sequence != bitstream.read_configuration(stream.codec, setups[0].headers).sequence:
                picture = format_of_sequence(name, sequence, Colour(), size)
        setups.append(Setup(packet, headers, picture, palette))
    return setups


def _is_irregular(survey: Survey) -> bool:
    return bool((survey.flags & bitstream.IRREGULAR).any() or not survey.flags[0] & bitstream.ENTRY)


def _reread(
    reader: Reader, survey: Survey, stream: Stream, setups: list[Setup]
) -> Iterator["av.Packet[av.VideoStream]"]:
    """Every packet, just as the CPU engine would be given it."""
    ends = [setup.first_packet for setup in setups[1:]] + [len(survey.flags)]
    for setup, end in zip(setups, ends, strict=True):
        for first in range(setup.first_packet, end, _PACKETS_PER_READ):
            numbers = np.arange(first, min(first + _PACKETS_PER_READ, end))
            inspection = bitstream.inspect_packets(
                stream.codec, stream.length_size, setup.headers, *survey.store.read(reader, numbers)
            )
            for number, (offset, size) in zip(numbers.tolist(), inspection.spans.tolist(), strict=True):
                data = inspection.payload.data[offset : offset + size]
                if size:
                    yield make_packet(data, number, setup if number == setup.first_packet else None)


def _orientation_of(frame: av.VideoFrame) -> Orientation:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:  # type: ignore[call-overload]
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
    ]
