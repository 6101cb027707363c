"""Tells still images from videos, since FFmpeg gives both as video streams."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import av

from torchvid.errors import NotAVideoError

_STILL = "it is a still image, and torchvid reads only videos and animations"
_MAX_PICTURES_TRIED = 8
# JPEG segments, each as its marker, its length and its name.
_MULTI_PICTURE = re.compile(rb"\xff\xe2..MPF\0", re.DOTALL)  # a stereo pair, or a photo with its gain map
_MXPEG = re.compile(rb"\xff\xfe..MX[FM]\0", re.DOTALL)  # whose pictures hold only the blocks that changed


def require_motion(name: str, context: av.VideoCodecContext, packets: Iterator["av.Packet[av.VideoStream]"]) -> None:
    """Refuse a run of image files unless a picture of the first one's size follows it.

    A photo may be followed by its thumbnail, its depth map or other data.
    """
    opening = list(islice(packets, 2))
    if context.name == "mjpeg" and any(_MXPEG.search(bytes(packet)) for packet in opening):
        raise NotAVideoError(name, "it is MxPEG, which torchvid does not read outside a container")
    if len(opening) < 2 or (context.name == "mjpeg" and _MULTI_PICTURE.search(bytes(opening[0]))):
        raise NotAVideoError(name, _STILL)
    context.thread_count, sizes = 1, []
    for packet in islice(chain(opening, packets), _MAX_PICTURES_TRIED):
        with suppress(av.FFmpegError):
            sizes += [(frame.width, frame.height) for frame in context.decode(packet)]
        if sizes and sizes[0] in sizes[1:]:
            return
    if sizes:  # otherwise the scan reports damage, or finds pictures further on
        raise NotAVideoError(name, _STILL)


def is_artwork(stream: av.VideoStream) -> bool:
    """Whether the stream is a cover, or the bitmaps of a Flash program, which each have a size of their own."""
    if stream.container.format.name == "swf" and stream.codec_context and stream.codec_context.name == "rawvideo":
        return True
    return bool(stream.disposition & av.stream.Disposition.attached_pic)
