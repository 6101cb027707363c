"""The pictures that FFmpeg gives as video streams although they are none. The engine reads the usual images itself."""

import re
from collections.abc import Iterator
from itertools import islice

import av

from torchvid.engine.native import cpu
from torchvid.errors import NotAVideoError

# A JPEG segment, as its marker, its length and its name. Such pictures hold only the blocks that changed.
_MXPEG = re.compile(rb"\xff\xfe..MX[FM]\0", re.DOTALL)


def require_motion(name: str, codec: str, packets: Iterator["av.Packet[av.VideoStream]"]) -> None:
    """Refuse a run of image files unless it has a second one."""
    opening = list(islice(packets, 2))
    if codec == "mjpeg" and any(_MXPEG.search(bytes(packet)) for packet in opening):
        raise NotAVideoError(name, "it is MxPEG, which torchvid does not read outside a container")
    if len(opening) < 2:
        cpu.refuse_still_image()


def is_artwork(stream: av.VideoStream) -> bool:
    """Whether the stream is a cover, or the bitmaps of a Flash program, which each have a size of their own."""
    if stream.container.format.name == "swf" and stream.codec_context and stream.codec_context.name == "rawvideo":
        return True
    return bool(stream.disposition & av.stream.Disposition.attached_pic)
