"""FFmpeg's demuxers and decoders, set up so that a file can reach nothing but itself."""

import io
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar, cast

import av
from av.container import InputContainer

from torchvid import limits
from torchvid.errors import NotAVideoError, NoVideoStreamError, TruncatedVideoError
from torchvid.index.bitstream import Codec
from torchvid.index.table import Candidate, Setup, Stream
from torchvid.sources import Reader
from torchvid.waiting import result_of

P = ParamSpec("P")
T = TypeVar("T")

# Containers that hold their own data. Playlists and scripts (hls, dash, concat, sdp, image2) name other places.
_CONTAINERS = (
    "apng,asf,av1,avi,dv,flv,gif,h263,h264,hevc,ivf,live_flv,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,"
    "ogg,rm,vc1,vvc,wtv,yuv4mpegpipe"
)
_CONTAINER_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
PIXEL_LIMIT = {"max_pixels": str(2 * limits.MAX_VIDEO_PIXELS)}  # FFmpeg counts padding too
# PyAV 18 raises for tags that are not UTF-8 unless told otherwise. Later versions neither raise nor take the option.
_METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_BLOCK_SIZE = 1 << 18

_USUAL_REORDERING = 4
_MAX_THREADS = {Codec.H264: 16 - _USUAL_REORDERING, Codec.MPEG4: 1}  # FFmpeg holds back 16 pictures at most

_DECODER_OPTIONS = {
    # Hold pictures back for as long as the level allows, or FFmpeg guesses the delay and drops those that beat it.
    "h264": {"strict": "1"},
    # These two report damage in no other way.
    "hevc": {"err_detect": "explode"},
    "mjpeg": {"err_detect": "explode"},
}


def off_main_thread(function: Callable[P, T]) -> Callable[P, T]:
    """For functions that demux. PyAV loses a Ctrl-C that arrives in a read callback, and ends the file there."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if threading.current_thread() is not threading.main_thread():
            return function(*arguments, **keywords)
        pool = ThreadPoolExecutor(1, "torchvid-demux")
        try:
            return result_of(pool.submit(function, *arguments, **keywords))
        finally:
            pool.shutdown(wait=False)

    return call


class BlockFile(io.RawIOBase):
    """A reader as the file that FFmpeg wants. It keeps the last few blocks, so looking back at a packet is free."""

    def __init__(self, reader: Reader) -> None:
        self.size = reader.size
        self.failure: Exception | None = None
        """What stopped ``read``. FFmpeg sees only the end of the file, since it would retry or skip an error."""
        self._position = 0
        self._block = lru_cache(maxsize=16)(lambda number: reader.read(number * _BLOCK_SIZE, _BLOCK_SIZE))

    def peek(self, offset: int, size: int) -> bytes:
        """Up to ``size`` bytes from ``offset``."""
        number, start = divmod(offset, _BLOCK_SIZE)
        if start + size <= _BLOCK_SIZE:
            return self._block(number)[start : start + size]
        stop = min(offset + size, self.size)
        starts = range(offset - start, stop, _BLOCK_SIZE)
        return b"".join(self._block(start // _BLOCK_SIZE)[max(offset - start, 0) : stop - start] for start in starts)

    def read(self, size: int = -1) -> bytes:
        try:
            data = b"" if self.failure else self.peek(self._position, self.size if size < 0 else size)
        except Exception as error:
            data, self.failure = b"", error
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 1 << 63:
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
    """Open the container, with every stream switched off but the chosen video. A failed read outranks any outcome."""
    try:
        with _open_container(name, file) as container:
            chosen = _choose_stream(name, container, stream_index)
            if chosen.codec_context is None:
                raise NotAVideoError(name, "FFmpeg has no decoder for its video stream")
            for stream in container.streams:
                if stream is not chosen:
                    stream.discard = av.stream.Discard.all
            yield chosen
    finally:
        if file.failure:
            raise file.failure from file.failure.__cause__


def _open_container(name: str, file: BlockFile) -> InputContainer:
    if not file.size:
        raise NotAVideoError(name, "it is empty")
    try:
        container: InputContainer = av.open(
            file,
            "r",
            options=PIXEL_LIMIT,
            container_options=_CONTAINER_OPTIONS,
            **_METADATA_OPTIONS,
            buffer_size=_BLOCK_SIZE,
        )
    except av.EOFError:
        raise TruncatedVideoError(name, "the file ends within its header; download it again") from None
    except av.FFmpegError as error:
        raise NotAVideoError(name, f"it is not a video file that torchvid reads ({error.strerror})") from None
    return container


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
    _set_threads(context, stream.codec, threads)
    context.flags |= av.codec.context.Flags.unaligned  # or a crop on the left is rounded
    context.options = PIXEL_LIMIT | _DECODER_OPTIONS.get(stream.codec_name, {})
    if not stream.codec.has_parameter_sets and stream.codec is not Codec.AV1:
        context.extradata = stream.extradata
        context.bits_per_coded_sample = stream.bits_per_coded_sample
        if stream.codec_tag:
            context.codec_tag = stream.codec_tag
        if stream.decoder_name == "rawvideo":
            context.pix_fmt = stream.pixel_format
    return context


def _set_threads(context: av.VideoCodecContext, codec: Codec, threads: int) -> None:
    """H.264 and MPEG-4 mark a picture as damaged when its thread ends, by when another may have given it out."""
    context.thread_type = av.codec.context.ThreadType.FRAME  # slice threads switch off the reporting of damage
    context.thread_count = threads = min(threads, _MAX_THREADS.get(codec, threads))
    if codec is Codec.H264 and threads > 1:
        context.reorder_depth = threads + _USUAL_REORDERING  # so each is held back until its thread has ended


def decode_alone(stream: Stream, data: bytes) -> av.VideoFrame | None:
    """The picture of a keyframe, tagged by its bitstream alone, or None if it gives none."""
    decoder = open_decoder(stream._replace(extradata=None), 0, 0)
    with suppress(av.FFmpegError):
        return next(iter(decoder.decode(make_packet(data, 0)) + decoder.decode(None)), None)
    return None


def make_packet(data: bytes | memoryview, number: int, setup: Setup | None = None) -> "av.Packet[av.VideoStream]":
    """A packet whose picture will carry ``number`` as its pts. A decoder's first packet needs the ``setup``."""
    if setup is not None:
        data = setup.headers + data
    packet = cast("av.Packet[av.VideoStream]", av.Packet(len(data)))  # a copy has the padding that decoders read into
    packet.update(data)  # type: ignore[arg-type]
    packet.pts = number
    if setup is not None and setup.palette is not None:
        packet.set_sidedata(setup.palette)
    return packet
