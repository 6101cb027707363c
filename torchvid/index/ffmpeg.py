"""FFmpeg's demuxers and decoders, set up so that a file can reach nothing but itself."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import cast

import av
from av.container import InputContainer

from torchvid import limits
from torchvid.errors import NotAVideoError, NoVideoStreamError
from torchvid.index.bitstream import Codec
from torchvid.index.table import Candidate, Setup, Stream
from torchvid.sources import Reader

# Containers that hold their own data. Playlists and scripts (hls, dash, concat, sdp, image2) name other places.
_CONTAINERS = (
    "apng,asf,av1,avi,dv,flv,gif,h263,h264,hevc,ivf,live_flv,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,"
    "ogg,rm,vc1,vvc,wtv,yuv4mpegpipe"
)
_CONTAINER_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_PIXEL_LIMIT = {"max_pixels": str(2 * limits.MAX_VIDEO_PIXELS)}  # FFmpeg counts padding too
_BLOCK_SIZE = 1 << 18

_DECODER_OPTIONS = {
    # Hold pictures back for as long as the level allows, or FFmpeg guesses the delay and drops those that beat it.
    "h264": {"strict": "1"},
    # These two report damage in no other way.
    "hevc": {"err_detect": "explode"},
    "mjpeg": {"err_detect": "explode"},
}


class BlockFile(io.RawIOBase):
    """A reader as the file that FFmpeg wants. It keeps the last few blocks, so looking back at a packet is free."""

    def __init__(self, reader: Reader) -> None:
        self._size = reader.size
        self._position = 0
        self._block = lru_cache(maxsize=16)(lambda number: reader.read(number * _BLOCK_SIZE, _BLOCK_SIZE))

    def peek(self, offset: int, size: int) -> bytes:
        """Up to ``size`` bytes from ``offset``."""
        stop = min(offset + size, self._size)
        starts = range(offset - offset % _BLOCK_SIZE, stop, _BLOCK_SIZE)
        return b"".join(self._block(start // _BLOCK_SIZE)[max(offset - start, 0) : stop - start] for start in starts)

    def read(self, size: int = -1) -> bytes:
        data = self.peek(self._position, self._size if size < 0 else size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            return -1  # FFmpeg's sign of failure
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def open_stream(name: str, file: BlockFile, stream_index: int | None) -> Iterator[av.VideoStream]:
    """Open the container, with every stream switched off but the chosen video."""
    try:
        container = av.open(
            file,
            "r",
            options=_PIXEL_LIMIT,
            container_options=_CONTAINER_OPTIONS,
            metadata_errors="ignore",
            buffer_size=_BLOCK_SIZE,
        )
    except av.FFmpegError as error:
        raise NotAVideoError(name, f"it is not a video file that torchvid reads ({error.strerror})") from None
    with container:
        chosen = _choose_stream(name, container, stream_index)
        if chosen.codec_context is None:
            raise NotAVideoError(name, "FFmpeg has no decoder for its video stream")
        for stream in container.streams:
            if stream is not chosen:
                stream.discard = av.stream.Discard.all
        yield chosen


def _choose_stream(name: str, container: InputContainer, stream_index: int | None) -> av.VideoStream:
    if stream_index is not None:
        for stream in container.streams.video:
            if stream.index == stream_index:
                return stream
        choices = [stream.index for stream in container.streams.video]
        raise ValueError(f"{name}: stream_index={stream_index} is not one of its video streams, which are {choices}")
    films = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if not films:
        raise NoVideoStreamError(name, "it has no video stream")
    return max(films, key=_candidate)


def _candidate(stream: av.VideoStream) -> Candidate:
    context = stream.codec_context
    if context is None:
        return Candidate(False, False, 0, 0)
    is_default = bool(stream.disposition & av.stream.Disposition.default)
    return Candidate(is_default, stream.frames != 1, context.bit_rate or 0, context.width * context.height)


def packets_of(stream: av.VideoStream) -> Iterator["av.Packet[av.VideoStream]"]:
    """The stream's packets, up to the end of the file or to damage that the demuxer cannot get past."""
    with suppress(av.FFmpegError):
        yield from (packet for packet in cast(InputContainer, stream.container).demux(stream) if packet.size)


def open_decoder(stream: Stream, width: int, height: int, threads: int = 1) -> av.VideoCodecContext:
    """A new decoder, which has seen no other file."""
    context = cast(av.VideoCodecContext, av.CodecContext.create(stream.decoder_name, "r"))
    context.width, context.height = width, height
    context.thread_count = threads
    context.thread_type = av.codec.context.ThreadType.FRAME  # slice threads switch off the reporting of damage
    context.flags |= av.codec.context.Flags.unaligned  # or a crop on the left is rounded
    context.options = _PIXEL_LIMIT | _DECODER_OPTIONS.get(stream.codec_name, {})
    if not stream.codec.has_parameter_sets and stream.codec is not Codec.AV1:
        context.extradata = stream.extradata
        context.bits_per_coded_sample = stream.bits_per_coded_sample
        if stream.codec_tag:
            context.codec_tag = stream.codec_tag
        if stream.decoder_name == "rawvideo":
            context.pix_fmt = stream.pixel_format
    return context


def make_packet(data: bytes | memoryview, number: int, setup: Setup | None = None) -> "av.Packet[av.VideoStream]":
    """A packet whose picture will carry ``number`` as its pts. A decoder's first packet needs the ``setup``."""
    if setup is not None:
        data = setup.headers + data
    packet: av.Packet[av.VideoStream] = av.Packet(len(data))  # a copy has the padding that decoders read into
    packet.update(data)
    packet.pts = number
    if setup is not None and setup.palette is not None:
        packet.set_sidedata(setup.palette)
    return packet
