"""One pass of FFmpeg's demuxer over a stream, for the files whose packets the engine cannot find itself."""

import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from torchvid.engine.demuxer import PIXEL_LIMIT, BlockFile, open_stream, packets_of
from torchvid.engine.native import cpu
from torchvid.engine.records import video_limits
from torchvid.engine.scattered import ScatteredPackets
from torchvid.errors import DamagedVideoError
from torchvid.sources import Reader

_DEFAULT_FPS = 25
_MAX_PACKETS_BEFORE_A_PICTURE = 2000
_LONGEST_PACKET_HEADER = 32  # between the position that a demuxer reports and the data
_CELL_SIZE = 188
_NO_TIME = -(1 << 63)


def scan(reader: Reader, stream_index: int | None) -> "cpu.Survey":
    """Everything that the engine builds a frame table from, as csrc/index/survey.h explains it."""
    file = BlockFile(reader)
    with open_stream(reader.name, file, stream_index) as stream:
        context, packets = stream.codec_context, packets_of(stream, file)
        cpu.check_size(context.width, context.height, video_limits())
        survey, stream_tags = _begin_survey(context), _tags(context)
        aspect = _terms(stream.sample_aspect_ratio)
        frame, taken = _decode_first_frame(reader.name, context, packets)
        matrix = np.frombuffer(bytes(frame.side_data.get("DISPLAYMATRIX") or b""), np.int32).tolist()
        glimpse = frame.width, frame.height, frame.format.name, _tags(frame), stream_tags, matrix, aspect
        cpu.check_size(frame.width, frame.height, video_limits())
        marks, store = _survey_packets(survey, file, stream, chain(taken, packets))
        period = 1 / abs(float(stream.guessed_rate or stream.average_rate or _DEFAULT_FPS))
        probe = _claims(stream), glimpse, aspect, period, context.codec.intra_only
        spans, scattered = (b"", store) if isinstance(store, ScatteredPackets) else (store, None)
        cpu.end_survey(survey, probe, marks, spans, scattered)
    return survey


def _begin_survey(context: av.VideoCodecContext) -> "cpu.Survey":
    tag = 0
    with suppress(UnicodeDecodeError):  # PyAV gives only tags that are text
        tag = int.from_bytes(context.codec_tag.encode(), "little")
    settings = context.extradata or b"", tag, context.bits_per_coded_sample, context.pix_fmt or ""
    return cpu.begin_survey(str(context.codec.canonical_name), context.codec.name, *settings, video_limits())


def _decode_first_frame(
    name: str, context: av.VideoCodecContext, packets: Iterator["av.Packet[av.VideoStream]"]
) -> tuple[av.VideoFrame, list["av.Packet[av.VideoStream]"]]:
    """The first frame that decodes, which alone reveals the display matrix, and the packets that it took."""
    taken = []
    context.thread_count = 1
    context.options.update(PIXEL_LIMIT)
    context.flags |= av.codec.context.Flags.unaligned
    for packet in chain(islice(packets, _MAX_PACKETS_BEFORE_A_PICTURE), [None]):
        if packet is not None:
            taken.append(packet)
        with suppress(av.FFmpegError):
            if frames := context.decode(packet):
                return frames[0], taken
    raise DamagedVideoError(name, "none of its first pictures can be decoded, or they are far over the size limit")


def _survey_packets(
    survey: "cpu.Survey", file: BlockFile, stream: av.VideoStream, packets: Iterator["av.Packet[av.VideoStream]"]
) -> tuple[NDArray[np.int64], NDArray[np.int64] | ScatteredPackets]:
    """The container's marks on each packet, and where the packets are."""
    uses_dts = stream.container.format.name == "avi"  # which stores no presentation times; FFmpeg's are guesses
    may_have_palette, may_have_record = cpu.side_data_wanted(survey)  # asking a packet is slow
    rows, is_contiguous = array("q"), True
    for packet in packets:
        if may_have_palette and packet.has_sidedata("palette"):
            cpu.survey_palette(survey, bytes(packet.get_sidedata("palette")))
        if may_have_record and packet.has_sidedata("new_extradata"):
            cpu.survey_record(survey, bytes(packet.get_sidedata("new_extradata")))
        data, position = bytes(packet), max(packet.pos or 0, 0)
        is_entry = cpu.survey_packet(survey, data, file.size)
        skip = file.peek(position, len(data) + _LONGEST_PACKET_HEADER).find(data) if is_contiguous else -1
        is_contiguous = skip >= 0
        time = packet.dts if uses_dts else packet.pts
        flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
        rows.extend((position, skip, len(data), zlib.crc32(data), is_entry))
        rows.extend((_NO_TIME if time is None else time, packet.duration or 0, *flags))
    columns = np.frombuffer(rows, np.int64).reshape(-1, 10)
    (positions, skips, sizes, checksums, entries), marks = columns[:, :5].T, columns[:, 5:].copy()
    marks[:, -1] = _locate_losses(file, stream, marks[:, -1] != 0, entries != 0)
    if is_contiguous:
        return marks, np.column_stack([positions + skips, sizes])
    return marks, ScatteredPackets(stream.index, np.maximum.accumulate(positions), sizes.copy(), checksums.copy())


def _locate_losses(
    file: BlockFile, stream: av.VideoStream, is_marked: NDArray[np.bool_], is_entry: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The packets that lack bytes, from those that FFmpeg marks."""
    container, is_loss = stream.container.format.name, np.zeros_like(is_marked)
    if container == "mpeg":  # every picture in the block at which the file ends is marked
        is_loss[-1:] = is_marked.any()
    if container != "mpegts":
        return is_loss if container == "mpeg" else is_marked
    # Here the mark comes a packet early. It also falls on the end of a recording to which another was joined.
    is_loss[1:-1] = is_marked[:-2] & ~is_entry[2:]
    # Nothing marks a file that ends within a cell (ITU-T H.222.0, 2.4.3.2) that continues a picture.
    tail = file.peek(file.size - file.size % _CELL_SIZE, 3)
    is_loss[-1:] = is_marked[-2:].any() or tail == b"G" + stream.id.to_bytes(2)
    return is_loss


def _claims(stream: av.VideoStream) -> tuple[object, ...]:
    numerator, denominator = _terms(stream.time_base) if stream.time_base else (1, _DEFAULT_FPS)
    begin = None if stream.start_time is None else stream.start_time * numerator / denominator
    duration = stream.duration * numerator / denominator if stream.duration else None
    fps = float(stream.base_rate) if stream.base_rate else None
    unit = numerator, denominator
    return stream.index, unit, begin, duration, stream.frames or None, fps, stream.codec_context.bit_rate


def _tags(tagged: av.VideoFrame | av.VideoCodecContext) -> tuple[int, ...]:
    return int(tagged.color_range), int(tagged.color_primaries), int(tagged.color_trc), int(tagged.colorspace)


def _terms(ratio: Any) -> tuple[int, int]:
    return (ratio.numerator, ratio.denominator) if ratio else (0, 0)
