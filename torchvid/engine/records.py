"""What the engine says of a video. These mirror the structs of csrc/index/formats.h and csrc/index/table.h."""

from fractions import Fraction
from typing import Any, NamedTuple

import av

from torchvid import limits
from torchvid.engine.failures import Failure

# Code points of ITU-T H.273, which FFmpeg shares.
UNSPECIFIED = 2
RGB_MATRIX = 0
PQ_TRANSFER, HLG_TRANSFER = 16, 18
LEFT_CHROMA = 0


class Colour(NamedTuple):
    """Colour tags, as H.273 code points."""

    full_range: bool
    primaries: int
    transfer: int
    matrix: int

    @classmethod
    def from_native(cls, fields: tuple[int, ...]) -> "Colour":
        return cls(fields[0] > 0, *fields[1:])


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


class Setup(NamedTuple):
    """The state that a decoder needs to start at any entry from ``first_packet`` on."""

    first_packet: int
    headers: bytes
    format: PictureFormat
    palette: bytes


class Crop(NamedTuple):
    """The stored pixels that the container hides on each side of the first picture."""

    top: int
    bottom: int
    left: int
    right: int


class Orientation(NamedTuple):
    """How a stored picture is shown: cropped, transposed, and then with its rows or its columns in reverse."""

    transposed: bool
    reverses_rows: bool
    reverses_columns: bool

    @property
    def degrees(self) -> int:
        """The rotation, anticlockwise, as FFmpeg reports it."""
        if self.transposed:
            return 90 if self.reverses_rows else -90
        return -180 if self.reverses_columns else 0


class Claims(NamedTuple):
    """What the container says, which nothing relies on."""

    stream_index: int
    time_base: Fraction
    begin: float | None
    duration: float | None
    num_frames: int | None
    fps: float | None
    bit_rate: int | None
    has_audio: bool

    @classmethod
    def from_native(cls, fields: tuple[Any, ...]) -> "Claims":
        index, unit, *rest = fields
        return cls(index, Fraction(*unit), *rest)


class Description(NamedTuple):
    """All of a frame table but its arrays."""

    codec_name: str
    has_parameter_sets: bool
    claims: Claims
    setups: list[Setup]
    crop: Crop
    orientation: Orientation
    pixel_aspect: Fraction | None
    faults: list[Failure]
    """What is known to be wrong with the file without decoding it."""
    file_size: int
    """For an ``ImageSequence``, an estimate from its first file."""
    is_claimed: bool
    """Whether the table comes from the container's index. Packets are then checked against it as they are read."""
    is_demuxed: bool
    """Whether FFmpeg's demuxer had to find the packets."""
    is_irregular: bool
    """Whether packets and pictures fail to pair up, so that only FFmpeg knows how to decode them."""
    packets_decoded: int
    """How many packets had to be decoded to find the order of the pictures."""
    holds_images: bool
    """Whether it is a still image, or a sequence of them."""

    @classmethod
    def from_native(cls, fields: tuple[Any, ...]) -> "Description":
        codec_name, has_parameter_sets, claims, setups, *rest = fields
        crop, orientation, aspect, faults, *rest = rest
        return cls(
            codec_name,
            has_parameter_sets,
            Claims.from_native(claims),
            [Setup(packet, headers, _format(*picture), palette) for packet, headers, picture, palette, _ in setups],
            Crop(*crop),
            Orientation(*orientation),
            Fraction(*aspect) if min(aspect) > 0 else None,
            [failure for _, failure in faults],
            *rest,
        )


def _format(width: int, height: int, name: str, depth: int, is_rgb: bool, tags: Any, location: int) -> PictureFormat:
    return PictureFormat(width, height, name, depth, is_rgb, Colour.from_native(tags), location)


def tags_of(tagged: av.VideoFrame | av.VideoCodecContext) -> tuple[int, ...]:
    """Colour tags as FFmpeg holds them, for the engine."""
    return int(tagged.color_range), int(tagged.color_primaries), int(tagged.color_trc), int(tagged.colorspace)


def video_limits() -> tuple[int, int, int]:
    """``torchvid.limits``, for the engine."""
    return limits.MAX_VIDEO_FRAMES, limits.MAX_VIDEO_PIXELS, limits.MAX_EXPANSION
