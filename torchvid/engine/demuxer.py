"""FFmpeg's demuxers, set up so that a file can reach nothing but itself."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer

from torchvid import limits
from torchvid.engine import containers, stills
from torchvid.errors import NotAVideoError, NoVideoStreamError, TruncatedVideoError
from torchvid.sources import Reader

PIXEL_LIMIT = {"max_pixels": str(2 * limits.MAX_VIDEO_PIXELS)}  # FFmpeg counts padding too
# By default, the demuxer of MPEG-TS gives up after 64 KiB of padding.
_OPTIONS = PIXEL_LIMIT | {"resync_size": str(2**31 - 1)}
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_JPEG_OWN_TABLES = re.compile(rb"\xff[\xdb\xc3\xf7]")  # quantisers, or a lossless frame, which needs none
_BLOCK_SIZE = 1 << 18
_MAX_FAILURES_IN_ONE_PLACE = 1000
_LARGEST_PACKET = 1 << 31


class BlockFile(io.RawIOBase):
    """A reader as the file that FFmpeg wants. It keeps the last few blocks, so looking back at a packet is free."""

    def __init__(self, reader: Reader) -> None:
        self.size = reader.size
        self.failure: Exception | None = None
        """What stopped ``read``. FFmpeg sees only the end of the file, since it would retry or skip an error."""
        self.furthest = 0
        """The end of all that ``read`` has given."""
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
        if data:
            self.furthest = max(self.furthest, self._position)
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
        with _open_video(name, file, stream_index) as container:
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


def _open_video(name: str, file: BlockFile, stream_index: int | None) -> InputContainer:
    """The container at its first packet, unless it is a still image."""
    container = open_container(name, file)
    if container.format.name not in containers.PICTURES:
        return container
    with container:
        stream = _choose_stream(name, container, stream_index)
        stills.require_motion(name, stream.codec_context.name, packets_of(stream, file))
    return open_container(name, file)


def open_container(name: str, file: BlockFile, demuxers: set[str] = containers.ALLOWED) -> InputContainer:
    """The container, if one of ``demuxers`` reads it."""
    if not file.size:
        raise NotAVideoError(name, "it is empty")
    file.seek(0)
    # FFmpeg's guess among its three demuxers for JPEG depends on the pictures' sizes and headers, and may be none.
    demuxer = "mjpeg" if file.read(len(_JPEG_START)) == _JPEG_START else None
    file.seek(0)
    allowed = {"format_whitelist": ",".join(demuxers), "protocol_whitelist": "none"}
    try:
        container: InputContainer = av.open(
            file, "r", demuxer, options=_OPTIONS, container_options=allowed, buffer_size=_BLOCK_SIZE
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
    films = [stream for stream in container.streams.video if not stills.is_artwork(stream)]
    if not films:
        raise NoVideoStreamError(name, "it has no video stream")
    return max(films, key=_candidate)


class _Candidate(NamedTuple):
    """A video stream's claim to be the film. The greatest wins, much as in FFmpeg's own choice."""

    is_default: bool
    moves: bool
    bit_rate: float
    pixels: int


def _candidate(stream: av.VideoStream) -> _Candidate:
    context = stream.codec_context
    if context is None:
        return _Candidate(False, False, 0, 0)
    is_default = bool(stream.disposition & av.stream.Disposition.default)
    return _Candidate(is_default, stream.frames != 1, context.bit_rate or 0, context.width * context.height)


def demux(stream: av.VideoStream | av.AudioStream, file: BlockFile) -> Iterator["av.Packet[Any] | None"]:
    """The stream's packets up to the end of the file, with None wherever the demuxer failed and then went on."""
    failures, furthest, is_first = 0, file.furthest, True
    container, codec = stream.container.format.name, stream.codec_context.codec
    while failures < _MAX_FAILURES_IN_ONE_PLACE and not file.failure:
        try:
            for packet in cast(InputContainer, stream.container).demux(stream):
                if packet.size:
                    _correct(packet, container, codec, is_first)
                    failures, is_first = 0, False
                    yield packet
            return
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                # FFmpeg also says so of a packet that claims gigabytes. This raises if a real one would not fit.
                np.empty(min(file.size, _LARGEST_PACKET), np.uint8)
        failures, furthest = 1 + failures * (furthest == file.furthest), file.furthest
        yield None


def _correct(packet: "av.Packet[Any]", container: str, codec: av.Codec, is_first: bool) -> None:
    """Withdraw what FFmpeg wrongly says of some packets."""
    if codec.name == "mjpeg":  # a picture may use the tables of an earlier one (ITU-T T.81, B.4)
        packet.is_keyframe = is_first or bool(_JPEG_OWN_TABLES.search(memoryview(packet)))
    elif container in containers.READ_FROM_THE_START and not codec.intra_only:
        packet.is_keyframe = is_first
    if container == "dhav":
        packet.duration = 0  # FFmpeg gives every frame one millisecond
    elif container == "mpjpeg" and packet.is_corrupt:  # as is any that met the file's end in search of its boundary
        packet.is_corrupt = not bytes(packet).rstrip(b"\r\n-").endswith(_JPEG_END)


def packets_of(stream: av.VideoStream, file: BlockFile) -> Iterator["av.Packet[av.VideoStream]"]:
    """The stream's packets alone."""
    return (packet for packet in demux(stream, file) if packet is not None)
