"""One pass of FFmpeg's demuxer over a sound track, for the files whose packets the engine cannot find itself."""

import struct
from array import array
from itertools import accumulate
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from torchvid import limits
from torchvid.engine import containers
from torchvid.engine.demuxer import BlockFile, demux, open_container
from torchvid.engine.losses import NO_TIME
from torchvid.engine.scan import claims_of
from torchvid.errors import NotAVideoError, VideoLimitError
from torchvid.sources import Reader

_LONGEST_HEADER = 512  # between the position that a demuxer reports, or the packet before, and a packet's data
_IMA_HEADER = 4  # bytes for each channel, which hold its first sample
# What the default decoders give depends on where they started: Opus's holds samples back, and MP2's carries dither on.
_DECODERS = {"opus": "libopus", "mp2": "mp2float"}


class SoundListing(NamedTuple):
    """Mirrors csrc/sound/table.h. It is empty for a file that has no sound."""

    track: tuple[tuple[Any, ...], tuple[Any, ...]] | None = None
    """Its format, and the container's claims."""
    marks: bytes = b""
    spans: bytes = b""
    kept: bytearray | None = None


def scan_sound(reader: Reader, stream_index: int | None) -> SoundListing:
    """Everything that the engine builds a sound table from. A failed read outranks any outcome."""
    file = BlockFile(reader)
    try:
        with open_container(reader.name, file, containers.ALLOWED | containers.SOUND_ONLY) as container:
            stream = _choose_track(reader.name, container, stream_index)
            if stream is None:
                return SoundListing()
            for other in container.streams:
                if other is not stream:
                    other.discard = av.stream.Discard.all
            return _list_packets(reader.name, stream, file)
    finally:
        if file.failure:
            raise file.failure from file.failure.__cause__


def _choose_track(name: str, container: InputContainer, stream_index: int | None) -> av.AudioStream | None:
    tracks = {stream.index: stream for stream in container.streams.audio}
    if stream_index is None:
        best = container.streams.best("audio")
        stream = tracks[best.index] if best else next(iter(tracks.values()), None)
    elif (stream := tracks.get(stream_index)) is None:
        raise ValueError(f"{name}: stream_index={stream_index} is not one of its sound tracks, which are {[*tracks]}")
    if stream is not None and stream.codec_context is None:
        raise NotAVideoError(name, "FFmpeg has no decoder for its sound")
    return stream


def _list_packets(name: str, stream: av.AudioStream, file: BlockFile) -> SoundListing:
    track, marks, places = (_format_of(stream.codec_context), claims_of(stream)), array("q"), _Places(name, file)
    for count, packet in enumerate(filter(None, demux(stream, file))):
        if count == limits.MAX_VIDEO_FRAMES:
            raise VideoLimitError(name, f"its sound has over {count:,} packets, which is the limit")
        data, skip, padding = bytes(packet), 0, 0
        places.add(data, packet.pos)
        if packet.has_sidedata("skip_samples"):
            skip, padding = struct.unpack_from("<II", packet.get_sidedata("skip_samples"))
        ticks, head = NO_TIME if packet.pts is None else packet.pts, int.from_bytes(data[:4].ljust(4, b"\0"), "big")
        marks.extend((ticks, skip, padding, packet.is_discard, packet.is_corrupt, head))
    return SoundListing(track, marks.tobytes(), places.spans.tobytes(), places.kept)


def _format_of(context: av.AudioCodecContext) -> tuple[Any, ...]:
    codec, layout = str(context.codec.canonical_name), context.layout.name if context.channels else ""
    settings = context.extradata or b"", context.sample_rate, layout, context.block_align
    tag = int.from_bytes(context.codec_tag.encode("latin-1"), "little")
    coding = _bits_per_sample(codec, context), tag, context.bit_rate or 0
    return codec, _DECODERS.get(codec, context.codec.name), *settings, *coding


def _bits_per_sample(codec: str, context: av.AudioCodecContext) -> int:
    """PyAV does not give what the container states. The one usual codec that needs it also states a block's samples."""
    samples = int.from_bytes((context.extradata or b"")[:2], "little")
    if codec != "adpcm_ima_wav" or samples < 2 or not context.channels:
        return 0
    return 8 * (context.block_align // context.channels - _IMA_HEADER) // (samples - 1)


class _Places:
    """Where the packets lie in the file, or, if it has split any of them as Ogg and MPEG-TS do, in a copy of them all.

    Sound is small, so keeping it costs less than demuxing it again for each clip.
    """

    def __init__(self, name: str, file: BlockFile) -> None:
        self.spans = array("q")
        """An offset and a size, by turns."""
        self.kept: bytearray | None = None
        self._name, self._file, self._end = name, file, 0

    def add(self, data: bytes, position: int | None) -> None:
        if self.kept is None:
            # Packets that share a header have its position, or none.
            for start in [self._end] if position is None else [position, self._end]:
                if (skip := self._file.peek(start, len(data) + _LONGEST_HEADER).find(data)) >= 0:
                    self.spans.extend((start + skip, len(data)))
                    self._end = start + skip + len(data)
                    return
            self._check_size(sum(sizes := self.spans[1::2]))
            self.kept = bytearray().join(map(self._file.peek, self.spans[::2], sizes))
            self.spans[::2] = array("q", accumulate(sizes, initial=0))[:-1]
        self._check_size(len(self.kept) + len(data))
        self.spans.extend((len(self.kept), len(data)))
        self.kept += data

    def _check_size(self, size: int) -> None:
        if size > limits.MAX_KEPT_SOUND_BYTES:
            raise VideoLimitError(
                self._name,
                f"its container splits the packets of its sound, which take over {limits.MAX_KEPT_SOUND_BYTES >> 20} "
                "MiB; copy its streams into an MP4 or a Matroska file",
            )
