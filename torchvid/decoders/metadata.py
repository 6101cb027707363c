"""What can be said of a video without decoding it."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from torchvid.engine import FrameTable, Video
from torchvid.sources import Source

# FFmpeg's names for the code points of ITU-T H.273, from 0. A dash is unspecified or reserved.
_PRIMARIES = "- bt709 - - bt470m bt470bg smpte170m smpte240m film bt2020 smpte428 smpte431 smpte432"
_MATRICES = (
    "gbr bt709 - - fcc bt470bg smpte170m smpte240m ycgco bt2020nc bt2020c smpte2085 chroma-derived-nc "
    "chroma-derived-c ictcp"
)
_TRANSFERS = (
    "- bt709 - - bt470m bt470bg smpte170m smpte240m linear log100 log316 iec61966-2-4 bt1361e iec61966-2-1 "
    "bt2020-10 bt2020-12 smpte2084 smpte428 arib-std-b67"
)


@dataclass(frozen=True)
class VideoMetadata:
    """A video stream. Fields ``_from_header`` are the container's claims; the others come from the frame table."""

    stream_index: int
    codec: str
    width: int
    """After rotation and before transforms, like ``height``."""
    height: int
    num_frames: int
    begin_stream_seconds: float
    end_stream_seconds: float
    duration_seconds: float
    average_fps: float
    num_keyframes: int
    max_keyframe_spacing: int
    """The most frames from one keyframe to the next, or to the end."""
    pixel_format: str
    pixel_aspect_ratio: Fraction
    rotation: float | None
    """Degrees anticlockwise, which decoding applies."""
    color_primaries: str | None
    color_space: str | None
    color_transfer_characteristic: str | None
    color_range: str
    """``"full"`` or ``"limited"``."""
    time_base: Fraction
    bit_rate: float | None
    begin_stream_seconds_from_header: float | None
    duration_seconds_from_header: float | None
    num_frames_from_header: int | None
    average_fps_from_header: float | None
    media_type: str = "video"
    has_audio: bool = False
    """Whether the file lists a sound track."""

    @property
    def begin_stream_seconds_from_content(self) -> float:
        """The same as ``begin_stream_seconds``."""
        return self.begin_stream_seconds

    @property
    def end_stream_seconds_from_content(self) -> float:
        """The same as ``end_stream_seconds``."""
        return self.end_stream_seconds

    @property
    def num_frames_from_content(self) -> int:
        """The same as ``num_frames``."""
        return self.num_frames


def probe(source: Source, *, stream_index: int | None = None) -> VideoMetadata:
    """The metadata of a video, without decoding its frames.

    Args:
        source: The video: anything that ``VideoDecoder`` takes.
        stream_index: The stream, counted across all media types. By default the main video.

    Raises:
        VideoError: The video cannot be read.
    """
    return metadata_of(Video(source, stream_index).table)


def metadata_of(table: FrameTable) -> VideoMetadata:
    about, timeline = table.description, table.timeline
    claims, picture = about.claims, about.setups[0].format
    height, width, _ = table.upright_shape
    is_full_yuv = picture.colour.full_range and picture.depth == 8 and about.has_parameter_sets
    return VideoMetadata(
        stream_index=claims.stream_index,
        codec=about.codec_name,
        width=width,
        height=height,
        num_frames=len(table),
        begin_stream_seconds=timeline.begin,
        end_stream_seconds=timeline.end,
        duration_seconds=timeline.duration,
        average_fps=timeline.fps or claims.fps or 0.0,
        num_keyframes=len(timeline.keyframes),
        max_keyframe_spacing=int(np.diff(timeline.keyframes, prepend=0, append=len(table)).max()),
        pixel_format=picture.pixel_format.replace("yuv", "yuvj") if is_full_yuv else picture.pixel_format,
        pixel_aspect_ratio=about.pixel_aspect or Fraction(1),
        rotation=float(about.orientation.degrees) or None,
        color_primaries=_name(_PRIMARIES, picture.colour.primaries),
        color_space=_name(_MATRICES, picture.colour.matrix),
        color_transfer_characteristic=_name(_TRANSFERS, picture.colour.transfer),
        color_range="full" if picture.colour.full_range else "limited",
        time_base=claims.time_base,
        bit_rate=claims.bit_rate,
        begin_stream_seconds_from_header=claims.begin,
        duration_seconds_from_header=claims.duration,
        num_frames_from_header=claims.num_frames,
        average_fps_from_header=claims.fps,
        has_audio=claims.has_audio,
    )


def _name(names: str, code: int) -> str | None:
    listed = names.split()
    return listed[code] if code < len(listed) and listed[code] != "-" else None
