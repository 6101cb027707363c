"""Writes one video as a prepared MP4."""

import errno
import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer, OutputContainer
from av.video.frame import PictureType

from torchvid.engine import FrameTable, Video
from torchvid.engine.demuxer import BlockFile, open_stream
from torchvid.engine.records import Orientation, PictureFormat
from torchvid.engine.runs import reader_of
from torchvid.errors import VideoError
from torchvid.tools.parallel import Crew
from torchvid.tools.pictures import all_pictures
from torchvid.tools.preparing.recipe import Recipe
from torchvid.tools.preparing.scaling import Scaler, prepared_format
from torchvid.tools.preparing.sound import carry_sound
from torchvid.tools.preparing.timestamps import Ticks, nominal_rate
from torchvid.tools.reports import require_whole

_MAX_THREADS = 8  # x264 cannot keep more busy on small pictures
# FFmpeg's codecs use other system error numbers, such as EPERM, for data that they dislike.
_MACHINE_FAULTS = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EIO,
    errno.EROFS,
    errno.EACCES,
    errno.ENOENT,
    errno.ENOMEM,
}


def transcode(video: Video, path: Path, recipe: Recipe, crew: Crew, comment: str = "") -> None:
    """Write ``path``. A fault of the video's is a ``VideoError``, and one of the disk's an ``OSError``."""
    try:
        video.with_true_table(lambda: _write(video, path, recipe, crew, comment))
    except av.FFmpegError as error:
        if error.errno in _MACHINE_FAULTS:
            raise
        raise VideoError(video.name, f"FFmpeg could not re-encode it ({error.strerror})") from None


def _write(video: Video, path: Path, recipe: Recipe, crew: Crew, comment: str) -> None:
    require_whole(video)
    table, ticks = video.table, Ticks.of(video.table)
    source, crop = table.description.setups[0].format, table.description.crop
    height, width = source.height - crop.top - crop.bottom, source.width - crop.left - crop.right
    target = prepared_format(source, *recipe.size_for(width, height))
    box = crop.top / source.height, crop.left / source.width, height / source.height, width / source.width
    # The edit list, which holds a late start, counts in the movie's timescale.
    timescales = dict.fromkeys(("movie_timescale", "video_track_timescale"), str(ticks.per_second))
    with (
        _container_of(video) as original,
        av.open(str(path.absolute()), "w", "mp4", container_options={"movflags": "faststart", **timescales}) as output,
    ):
        output.metadata["comment"] = comment
        threads = min(crew.cores_per_task, _MAX_THREADS)
        stream = _add_stream(output, table, target, *recipe.encoder(target.depth > 8, threads))
        sound = carry_sound(original, output, ticks.delay) if original else iter(())
        pictures = _stamped(_encode(video, stream, Scaler(target, box), threads, crew), ticks)
        for packet in heapq.merge(pictures, sound, key=lambda packet: (packet.dts or 0) * packet.time_base):
            output.mux(packet)


@contextmanager
def _container_of(video: Video) -> Iterator[InputContainer | None]:
    """Where its sound would be. Images have none."""
    if video.table.description.holds_images:
        yield None
        return
    with open_stream(video.name, BlockFile(reader_of(video)), video.table.description.claims.stream_index) as stream:
        yield cast(InputContainer, stream.container)


def _add_stream(
    output: OutputContainer, table: FrameTable, target: PictureFormat, encoder: str, options: dict[str, str]
) -> av.VideoStream:
    stream = cast(av.VideoStream, output.add_stream(encoder, nominal_rate(table.timeline), options))
    stream.set_display_matrix(_display_matrix(table.description.orientation, target.width, target.height))
    context, colour = stream.codec_context, target.colour
    context.width, context.height, context.pix_fmt = target.width, target.height, target.pixel_format
    context.color_primaries, context.color_trc, context.colorspace = colour[1:]
    context.color_range = 2 if colour.full_range else 1
    if pixel_aspect := table.description.pixel_aspect:
        context.sample_aspect_ratio = pixel_aspect
    if encoder == "libx265":
        context.codec_tag = "hvc1"  # Apple's players refuse the other one
    return stream


def _display_matrix(orientation: Orientation, width: int, height: int) -> list[int]:
    across, down = -1 if orientation.reverses_columns else 1, -1 if orientation.reverses_rows else 1
    a, b, c, d = (0, down, across, 0) if orientation.transposed else (across, 0, 0, down)
    left, top = -min(0, a * width + c * height), -min(0, b * width + d * height)
    return [a << 16, b << 16, 0, c << 16, d << 16, 0, left << 16, top << 16, 1 << 30]


def _encode(
    video: Video, stream: av.VideoStream, scale: Scaler, threads: int, crew: Crew
) -> Iterator["av.Packet[Any]"]:
    """Packets whose pts are frame indices."""
    context = stream.codec_context
    for index, (original, source, orientation) in enumerate(all_pictures(video, threads)):
        crew.checkpoint()
        if orientation != video.table.description.orientation:
            raise VideoError(video.name, f"the EXIF of frame {index} turns it unlike the first, which MP4 cannot say")
        picture = scale(original, source)
        picture.pts, picture.time_base = index, Fraction(context.framerate.denominator, context.framerate.numerator)
        # Only the last packet has a duration of its own in MP4, so the last frame must be decoded last.
        picture.pict_type = PictureType.P if index == len(video.table) - 2 else PictureType.NONE
        yield from stream.encode(picture)
    yield from stream.encode(None)


def _stamped(packets: Iterator["av.Packet[Any]"], ticks: Ticks) -> Iterator["av.Packet[Any]"]:
    time_base = Fraction(1, ticks.per_second)
    for number, packet in enumerate(packets):
        assert packet.pts is not None
        start, end = ticks.times[packet.pts : packet.pts + 2]
        packet.time_base, packet.pts, packet.duration = time_base, start, end - start
        packet.dts = ticks.decoding_time(number)
        yield packet
