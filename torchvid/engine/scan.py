"""One pass of FFmpeg's demuxer over a stream, for the files whose packets the engine cannot find itself."""

import struct
import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from torchvid.engine.demuxer import PIXEL_LIMIT, BlockFile, demux, open_stream
from torchvid.engine.losses import NO_TIME, Losses, Shortfall
from torchvid.engine.native import cpu
from torchvid.engine.records import tags_of, video_limits
from torchvid.engine.scattered import ScatteredPackets
from torchvid.errors import DamagedVideoError, NotAVideoError
from torchvid.sources import Reader

_DEFAULT_FPS = 25
_MAX_PACKETS_BEFORE_A_PICTURE = 2000
_LONGEST_PACKET_HEADER = 288  # between the position that a demuxer reports and the data; DHAV's is the longest

_Packets = Iterator["av.Packet[av.VideoStream] | None"]


def scan(reader: Reader, stream_index: int | None) -> "cpu.Survey":
    """Everything that the engine builds a frame table from, as csrc/index/survey.h explains it."""
    file = BlockFile(reader)
    with open_stream(reader.name, file, stream_index) as stream:
        context, packets, losses = stream.codec_context, demux(stream, file), Losses(stream, file)
        cpu.check_size(context.width, context.height, video_limits())
        _check_codec(reader.name, context)
        survey, stream_tags = _begin_survey(context), tags_of(context)
        aspect = _terms(stream.sample_aspect_ratio)
        crop = struct.unpack("<4I", context.coded_side_data.get("frame_cropping", bytes(16)))
        frame, taken = _decode_first_frame(reader.name, context, packets)
        matrix = np.frombuffer(bytes(frame.side_data.get("DISPLAYMATRIX") or b""), np.int32).tolist()
        picture = frame.width, frame.height, frame.format.name, frame.chroma_location - 1
        glimpse = *picture, tags_of(frame), stream_tags, matrix, aspect
        cpu.check_size(frame.width, frame.height, video_limits())
        marks, store, shortfall = _survey_packets(survey, file, stream, chain(taken, packets), losses)
        period = 1 / abs(float(stream.guessed_rate or stream.average_rate or _DEFAULT_FPS))
        # FFmpeg calls MSS2 intra-only, though it has predicted pictures.
        is_intra_only = context.codec.intra_only and context.name != "mss2" and bool(marks[:, 2].all())
        probe = claims_of(stream), glimpse, aspect, crop, period, is_intra_only, shortfall
        spans, scattered = (b"", store) if isinstance(store, ScatteredPackets) else (store, None)
        cpu.end_survey(survey, probe, marks, spans, scattered)
    return survey


def _check_codec(name: str, context: av.VideoCodecContext) -> None:
    if context.name == "rv60":  # its decoder rewrites the times by which pictures are matched to their packets
        raise NotAVideoError(name, "it is RealVideo 6, whose frames torchvid cannot tell apart")
    # An AVDOVIDecoderConfigurationRecord. Profiles before 10 may leave the compatibility at 0 although they have one.
    if record := context.coded_side_data.get("dovi_conf"):
        profile, compatibility = record[2], record[7]
        if profile == 5 or (profile >= 10 and not compatibility):
            cpu.refuse_dolby_vision()


def _begin_survey(context: av.VideoCodecContext) -> "cpu.Survey":
    tag = int.from_bytes(context.codec_tag.encode("latin-1"), "little")
    settings = context.extradata or b"", tag, context.bits_per_coded_sample, context.pix_fmt or ""
    return cpu.begin_survey(str(context.codec.canonical_name), context.codec.name, *settings, video_limits())


def _decode_first_frame(name: str, context: av.VideoCodecContext, packets: _Packets) -> tuple[av.VideoFrame, _Packets]:
    """The first frame that decodes, which alone reveals the display matrix, and the packets that it took."""
    taken = []
    context.thread_count = 1
    context.options.update(PIXEL_LIMIT)
    context.flags |= av.codec.context.Flags.unaligned
    for packet in islice(packets, _MAX_PACKETS_BEFORE_A_PICTURE):
        taken.append(packet)
        with suppress(av.FFmpegError):
            if packet is not None and (frames := context.decode(packet)):
                return frames[0], iter(taken)
    with suppress(av.FFmpegError):
        if frames := context.decode(None):
            return frames[0], iter(taken)
    raise DamagedVideoError(name, "none of its first pictures can be decoded, or they are far over the size limit")


def _survey_packets(
    survey: "cpu.Survey", file: BlockFile, stream: av.VideoStream, packets: _Packets, losses: Losses
) -> tuple[NDArray[np.int64], NDArray[np.int64] | ScatteredPackets, Shortfall]:
    """The container's marks on each packet, where the packets are, and what the file lacks at its ends.

    A packet's marks are its time, its duration, and whether it is a keyframe, is cut by an edit, and lacks data.
    """
    uses_dts = stream.container.format.name == "avi"  # which stores no presentation times; FFmpeg's are guesses
    may_have_palette, may_have_record = cpu.side_data_wanted(survey)  # asking a packet is slow
    rows, is_contiguous, position = array("q"), True, 0
    for packet in packets:
        if packet is None:
            losses.stumble(position)
            continue
        if may_have_palette and packet.has_sidedata("palette"):
            cpu.survey_palette(survey, bytes(packet.get_sidedata("palette")))
        if may_have_record and packet.has_sidedata("new_extradata"):
            cpu.survey_record(survey, bytes(packet.get_sidedata("new_extradata")))
        data, position = bytes(packet), position if packet.pos is None else packet.pos
        cpu.survey_packet(survey, data, file.size)
        losses.reach(position)
        skip = file.peek(position, len(data) + _LONGEST_PACKET_HEADER).find(data) if is_contiguous else -1
        is_contiguous = skip >= 0
        dts, pts = (NO_TIME if time is None else time for time in (packet.dts, packet.pts))
        rows.extend((position, skip, len(data), zlib.crc32(data), dts))
        rows.extend((dts if uses_dts else pts, packet.duration or 0))
        rows.extend((packet.is_keyframe, packet.is_discard, packet.is_corrupt))
    columns = np.frombuffer(rows, np.int64).reshape(-1, 10)
    (positions, skips, sizes, checksums, dts_column), marks = columns[:, :5].T, columns[:, 5:].copy()
    furthest = np.maximum.accumulate(positions)
    marks[:, -1], shortfall = losses.locate(furthest, dts_column, marks[:, -1] != 0)
    marks[:, 0] = losses.true_times(positions, marks[:, 0], marks[:, 1], marks[:, -1] != 0, shortfall)
    if is_contiguous:
        return marks, np.column_stack([positions + skips, sizes]), shortfall
    return marks, ScatteredPackets(stream.index, furthest, sizes.copy(), checksums.copy()), shortfall


def claims_of(stream: av.VideoStream | av.AudioStream) -> tuple[object, ...]:
    """Mirrors csrc/index/table.h."""
    numerator, denominator = _terms(stream.time_base) if stream.time_base else (1, _DEFAULT_FPS)
    begin = None if stream.start_time is None else stream.start_time * numerator / denominator
    duration = stream.duration * numerator / denominator if stream.duration else None
    fps = float(stream.base_rate) if isinstance(stream, av.VideoStream) and stream.base_rate else None
    unit, has_audio = (numerator, denominator), bool(stream.container.streams.audio)
    return stream.index, unit, begin, duration, stream.frames or None, fps, stream.codec_context.bit_rate, has_audio


def _terms(ratio: Any) -> tuple[int, int]:
    return (ratio.numerator, ratio.denominator) if ratio else (0, 0)
