"""Carries sound tracks into an MP4: copied where players expect their codec there, and as AAC otherwise."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer

_COPIED_CODECS = {"aac", "mp3", "ac3", "eac3", "opus", "flac", "alac"}
_AAC_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000)
_AAC_LAYOUTS = ("mono", "stereo", "3.0", "4.0", "5.0", "5.1", "6.1", "7.1")
_AAC_BITS_PER_SAMPLE = 2


def carry_sound(source: InputContainer, output: OutputContainer, delay: Fraction) -> Iterator["av.Packet[Any]"]:
    """Add the tracks of ``source`` to ``output`` now, and return their packets, ``delay`` seconds later."""
    tracks = {
        stream.index: _Track(stream, output, delay)
        for stream in source.streams.audio
        if (context := stream.codec_context) is not None and context.sample_rate and context.channels
    }
    for stream in source.streams:
        stream.discard = av.stream.Discard.default if stream.index in tracks else av.stream.Discard.all
    return _packets(source, tracks) if tracks else iter(())


def _packets(source: InputContainer, tracks: dict[int, "_Track"]) -> Iterator["av.Packet[Any]"]:
    for packet in _demux(source, [source.streams[index] for index in tracks]):
        yield from tracks[packet.stream_index].take(packet)
    for track in tracks.values():
        yield from track.take(None)


def _demux(source: InputContainer, streams: list[av.stream.Stream]) -> Iterator["av.Packet[Any]"]:
    with suppress(av.FFmpegError):  # as for the pictures, the file ends where the demuxer gives up
        yield from (packet for packet in source.demux(*streams) if packet.size)


class _Track:
    def __init__(self, source: av.AudioStream, output: OutputContainer, delay: Fraction) -> None:
        self._source, self._delay = source, delay
        self._is_copied = source.codec_context.codec.canonical_name in _COPIED_CODECS
        if self._is_copied:
            self._stream = output.add_stream_from_template(source, opaque=True)
        else:
            self._stream = _add_aac(output, source.codec_context)
        self._context = self._stream.codec_context
        self._stream.disposition = source.disposition
        if "language" in source.metadata:
            self._stream.metadata["language"] = source.metadata["language"]
        self._resampler: tuple[object, av.AudioResampler] | None = None
        self._previous: tuple[Fraction, Fraction] | None = None  # the last packet's start and end

    def take(self, packet: "av.Packet[Any] | None") -> Iterator["av.Packet[Any]"]:
        """The output's packets for one of the source's, or for its end."""
        if not self._is_copied:
            yield from map(self._stamp, self._encode(packet))
        elif packet is not None:
            packet.stream = self._stream
            yield self._stamp(packet)

    def _encode(self, packet: "av.Packet[Any] | None") -> Iterator["av.Packet[Any]"]:
        frames = []
        with suppress(av.FFmpegError):  # a click in the sound is no reason to lose the video
            frames = self._source.decode(packet)
        for frame in frames:
            # The encoder takes one format, and broadcasts change theirs midway.
            kind = frame.format.name, frame.layout.name, frame.sample_rate
            if self._resampler is None or self._resampler[0] != kind:
                self._resampler = kind, av.AudioResampler("fltp", self._context.layout, self._context.sample_rate)
            for resampled in self._resampler[1].resample(frame):
                yield from self._stream.encode(resampled)
        if packet is None:
            yield from self._stream.encode(None)

    def _stamp(self, packet: "av.Packet[Any]") -> "av.Packet[Any]":
        """Count in samples. Where times are missing or restart they carry on, as those of the frames do."""
        unit = Fraction(packet.time_base.numerator, packet.time_base.denominator)
        sample = Fraction(1, self._context.sample_rate)
        duration = max((packet.duration or 0) * unit, sample)
        last_start, last_end = self._previous or (None, self._delay)
        start = last_end if packet.pts is None else packet.pts * unit + self._delay
        if last_start is not None and start < last_start + sample:
            if last_end - start > 1:
                self._delay += last_end - start
                start = last_end
            else:  # jitter, which must not add up
                start = last_start + sample
        self._previous = start, start + duration
        packet.time_base, packet.duration = sample, round(duration / sample)
        packet.pts = packet.dts = start // sample
        return packet


def _add_aac(output: OutputContainer, source: av.AudioCodecContext) -> av.AudioStream:
    rate = next((rate for rate in _AAC_RATES if rate >= source.sample_rate), _AAC_RATES[-1])
    stream = output.add_stream("aac", rate)
    channels = min(source.channels, len(_AAC_LAYOUTS))
    stream.codec_context.layout = _AAC_LAYOUTS[channels - 1]
    stream.codec_context.bit_rate = _AAC_BITS_PER_SAMPLE * rate * channels
    return stream
