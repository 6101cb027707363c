"""What a stream's pictures are: their size, their samples, their colour and which way up they go."""

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import av

from torchvid import limits
from torchvid.errors import NotAVideoError, VideoLimitError
from torchvid.index.bitstream import SequenceFormat

# Code points of ITU-T H.273, which FFmpeg shares.
UNSPECIFIED = 2
RGB_MATRIX = 0
LEFT_CHROMA, CENTRED_CHROMA = 0, 1

_FIRST_H264_PROFILE = 44  # HEVC's are all lower
_FFMPEG_FULL_RANGE = {1: False, 2: True}
_CODECS_WITH_CENTRED_CHROMA = {"mjpeg", "mpeg1video", "h263", "flv1", "theora"}


class Colour(NamedTuple):
    """Colour tags, as H.273 code points."""

    full_range: bool | None = None
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    matrix: int = UNSPECIFIED

    @classmethod
    def from_native(cls, full_range: int, primaries: int, transfer: int, matrix: int) -> "Colour":
        """From the fields of csrc/parse/, where an unstated range is -1."""
        return cls(None if full_range < 0 else bool(full_range), primaries, transfer, matrix)

    @classmethod
    def from_ffmpeg(cls, tagged: av.VideoFrame | av.VideoCodecContext) -> "Colour":
        """From a decoded frame, or a probed stream."""
        full_range = _FFMPEG_FULL_RANGE.get(tagged.color_range)
        return cls(full_range, int(tagged.color_primaries), int(tagged.color_trc), int(tagged.colorspace))

    def over(self, container: "Colour") -> "Colour":
        """These tags, with the container's where they say nothing."""
        codes = (other if own == UNSPECIFIED else own for own, other in zip(self[1:], container[1:], strict=True))
        return Colour(container.full_range if self.full_range is None else self.full_range, *codes)

    def without(self, own: "Colour") -> "Colour":
        """These tags, but for those that ``own`` states too."""
        codes = (code if other == UNSPECIFIED else UNSPECIFIED for code, other in zip(self[1:], own[1:], strict=True))
        return Colour(self.full_range if own.full_range is None else None, *codes)


class PictureFormat(NamedTuple):
    """A stored picture, before rotation."""

    width: int
    height: int
    pixel_format: str
    """FFmpeg's name."""
    depth: int
    is_rgb: bool
    colour: Colour
    chroma_location: int
    pixel_aspect: Fraction | None = None


def check_size(name: str, width: int, height: int) -> None:
    """Refuse pictures beyond the limit."""
    if width * height > limits.MAX_VIDEO_PIXELS:
        raise VideoLimitError(
            name, f"its pictures are {width}x{height}, over the limit of {limits.MAX_VIDEO_PIXELS:,} pixels"
        )


@lru_cache(maxsize=1024)
def _format_of_sequence(sequence: SequenceFormat, container: Colour, size: tuple[int, int] | None) -> PictureFormat:
    colour = Colour.from_native(sequence.full_range, sequence.primaries, sequence.transfer, sequence.matrix)
    is_rgb = sequence.chroma_format == 3 and colour.matrix == RGB_MATRIX
    family = "gbrp" if is_rgb else ("gray", "yuv420p", "yuv422p", "yuv444p")[sequence.chroma_format]
    return PictureFormat(
        *(size or (sequence.width, sequence.height)),
        pixel_format=family + (f"{sequence.depth}le" if sequence.depth > 8 else ""),
        depth=sequence.depth,
        is_rgb=is_rgb,
        colour=colour.over(container),
        chroma_location=sequence.chroma_location,
        pixel_aspect=ratio(sequence.pixel_width, sequence.pixel_height),
    )


def format_of_sequence(
    name: str, sequence: SequenceFormat | None, container: Colour, container_size: tuple[int, int]
) -> PictureFormat:
    """The format that an H.264 or HEVC parameter set describes."""
    if sequence is None:
        raise NotAVideoError(name, "its video stream has no readable parameter set")
    check_size(name, sequence.width, sequence.height)
    # Like FFmpeg, let the container trim the padding of an H.264 stream that does not, such as 1088 rows to 1080.
    padded = tuple(-(-side // 16) * 16 for side in container_size)
    is_trimmed = (
        sequence.profile >= _FIRST_H264_PROFILE
        and not sequence.is_cropped
        and padded == (sequence.width, sequence.height)
    )
    return _format_of_sequence(sequence, container, container_size if is_trimmed else None)


def format_of_frame(frame: av.VideoFrame, codec_name: str, container: Colour) -> PictureFormat:
    """The format of a decoded frame."""
    layout = frame.format
    colour = Colour.from_ffmpeg(frame).over(container)
    is_rgb = layout.is_rgb or layout.has_palette
    if is_rgb or (colour.full_range is None and layout.name.startswith(("yuvj", "gray", "ya", "mono"))):
        colour = colour._replace(full_range=True)
    depth = min(max(8, *(component.bits for component in layout.components)), 16)
    location = CENTRED_CHROMA if codec_name in _CODECS_WITH_CENTRED_CHROMA else LEFT_CHROMA
    return PictureFormat(frame.width, frame.height, layout.name, depth, is_rgb, colour, location)


@lru_cache(maxsize=256)
def ratio(numerator: int, denominator: int) -> Fraction | None:
    """A ratio, where files write a zero for "unknown"."""
    return Fraction(numerator, denominator) if numerator > 0 and denominator > 0 else None


class Orientation(NamedTuple):
    """How a stored picture is shown: transposed first, then with its rows or its columns in reverse."""

    transposed: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False

    @classmethod
    def from_matrix(cls, a: int, b: int, c: int, d: int) -> "Orientation":
        """From the 2x2 part of a display matrix, to the nearest quarter turn."""
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    @property
    def degrees(self) -> int:
        """The rotation, anticlockwise, as FFmpeg reports it."""
        if self.transposed:
            return 90 if self.reverses_rows else -90
        return -180 if self.reverses_columns else 0
