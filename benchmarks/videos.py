"""Makes the videos that the benchmarks read, and copies of them that no library has opened."""

import itertools
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from fractions import Fraction
from functools import cache
from multiprocessing.pool import ThreadPool
from pathlib import Path

import av
import numpy as np

CORES = len(os.sched_getaffinity(0))
_BT601 = 6
"""FFmpeg's ``AVCOL_SPC_SMPTE170M``."""

# Quick presets that keep each encoder's usual picture structure. Scene cuts are off, so groups have one length.
ENCODERS = {
    "h264": ("libx264", {"preset": "veryfast", "x264-params": "scenecut=0:ref=3"}),
    "h264-no-b": ("libx264", {"preset": "veryfast", "x264-params": "scenecut=0:ref=3:bframes=0"}),
    "hevc": ("libx265", {"preset": "superfast", "x265-params": "scenecut=0:bframes=4:log-level=error"}),
    "vp9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "row-mt": "1"}),
    "av1": ("libsvtav1", {"preset": "10"}),
    "mpeg4": ("mpeg4", {"sc_threshold": "1000000000"}),
}


@dataclass(frozen=True)
class Spec:
    """A video to make."""

    width: int
    height: int
    kbps: int
    frames: int = 300
    """The fewest groups that hold 100 frames are encoded, and repeat up to the end of the group with this frame."""
    group: int = 150
    """Frames from one keyframe to the next."""
    codec: str = "h264"
    container: str = "mp4"
    fps: int = 30
    scene: str = "skvideo_bigbuckbunny.mp4"
    """The file in the footage folder that supplies the pictures."""
    verbatim: bool = False
    """Use that file as it is. The other fields then describe its stand-in, for runs without footage."""


@dataclass(frozen=True)
class Video:
    """What the benchmarks know of a file, from PyAV's demuxer."""

    path: Path
    width: int
    height: int
    times: tuple[float, ...]
    keyframes: tuple[int, ...]


@cache
def describe(path: Path) -> Video:
    """Reads a file's size, frame times and keyframes."""
    with av.open(path) as container:
        stream = best_stream(container)
        packets = sorted((p.pts * p.time_base, p.is_keyframe) for p in container.demux(stream) if p.pts is not None)
        keyframes = tuple(index for index, (_, is_key) in enumerate(packets) if is_key)
        codec = stream.codec_context
        return Video(path, codec.width, codec.height, tuple(float(time) for time, _ in packets), keyframes)


def best_stream(container: av.container.InputContainer) -> av.VideoStream:
    """The video stream that every contender picks, set to decode on all cores."""
    stream = container.streams.best("video")
    assert isinstance(stream, av.VideoStream)
    stream.codec_context.thread_type = "AUTO"
    return stream


def make(specs: Sequence[Spec], footage: Path | None, work: Path) -> list[Video]:
    """The videos for ``specs``. Those that ``work`` lacks are encoded into it, in parallel."""
    os.environ.setdefault("SVT_LOG", "1")  # Errors only.
    with ThreadPoolExecutor(CORES) as pool:
        paths = {spec: pool.submit(_make_one, spec, footage, work) for spec in dict.fromkeys(specs)}
    return [describe(paths[spec].result()) for spec in specs]


@contextmanager
def unopened(paths: Sequence[Path], work: Path) -> Iterator[list[Path]]:
    """A temporary copy of each path, with its own name and inode, so that no library's cache knows it."""
    with tempfile.TemporaryDirectory(dir=work, prefix="copies-") as folder:
        copies = [Path(folder, f"{number}{path.suffix}") for number, path in enumerate(paths)]
        # In chunks. A future for each file is so much garbage that its collection would stall the timed run.
        with ThreadPool(CORES) as pool:
            pool.starmap(shutil.copyfile, zip(paths, copies, strict=True))
        yield copies


def _make_one(spec: Spec, footage: Path | None, work: Path) -> Path:
    if footage and spec.verbatim:
        return footage / spec.scene
    name = "-".join(str(field).replace(".", "_") for field in astuple(spec))
    path = work / ("footage" if footage else "texture") / f"{name}.{spec.container}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            part, whole = Path(folder, f"part{path.suffix}"), Path(folder, path.name)
            length = min(spec.frames, spec.group * -(-100 // spec.group))
            pictures = _footage(footage / spec.scene, spec) if footage else _texture(spec)
            _encode(itertools.islice(pictures, length), spec, part)
            _repeat(part, length, spec, whole)
            whole.replace(path)
    return path


def _footage(path: Path, spec: Spec) -> Iterator[av.VideoFrame]:
    while True:
        with av.open(path) as container:
            for frame in container.decode(best_stream(container)):
                yield frame.reformat(spec.width, spec.height, "yuv420p")


def _texture(spec: Spec) -> Iterator[av.VideoFrame]:
    """Smooth noise that drifts diagonally, about a hundredth of its width per frame."""
    noise = np.random.default_rng(0).integers(48, 208, (3, 36, 64), dtype=np.uint8)
    noise[1:] = 112 + noise[1:] // 8  # Muted colour, as in footage. Libraries enlarge chroma each in their own way.
    coarse = av.VideoFrame.from_ndarray(noise, format="yuv444p")
    planes = coarse.reformat(spec.width, spec.height, interpolation="BICUBIC").to_ndarray()
    step = max(1, spec.width // 200)
    for shift in itertools.count(0, step):
        luma = np.roll(planes[0], (shift, 2 * shift), (0, 1))
        chroma = np.roll(planes[1:, ::2, ::2], (shift // 2, shift), (1, 2))
        frame = av.VideoFrame(spec.width, spec.height, "yuv420p")  # from_ndarray refuses odd sizes.
        for plane, pixels in zip(frame.planes, [luma, *chroma], strict=True):
            plane.update(np.pad(pixels, ((0, 0), (0, plane.line_size - plane.width))).tobytes())
        yield frame


def _encode(pictures: Iterator[av.VideoFrame], spec: Spec, path: Path) -> None:
    encoder, options = ENCODERS[spec.codec]
    with av.open(path, "w") as container:
        stream = container.add_stream(encoder, spec.fps, {**options, "g": str(spec.group)})
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = spec.width, spec.height, "yuv420p"
        codec.colorspace = _BT601  # Libraries guess differently at a file that does not say.
        codec.bit_rate = spec.kbps * 1000
        codec.thread_type = "AUTO"  # PyAV's default would cut every picture into slices.
        for index, picture in enumerate(pictures):
            picture.pts, picture.time_base = index, Fraction(1, spec.fps)
            picture.pict_type = av.video.frame.PictureType.NONE  # The encoder would copy the footage's structure.
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    if os.sched_getscheduler(0) == os.SCHED_FIFO:  # As root, SVT-AV1 leaves this thread real-time, starving the rest.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _repeat(part: Path, length: int, spec: Spec, path: Path) -> None:
    """Writes the ``length`` frames of ``part`` end to end until there are ``spec.frames``."""
    with av.open(part) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        stream.time_base = Fraction(1, spec.fps)
        target.start_encoding()  # Matroska then has its own time base, of milliseconds.
        assert stream.time_base
        ticks = 1 / (spec.fps * stream.time_base)
        packets = [packet for packet in source.demux() if packet.size]
        end = spec.group * -(-spec.frames // spec.group)
        for start in range(0, spec.frames, length):
            for original in packets[: end - start]:
                assert original.pts is not None and original.dts is not None
                packet = av.Packet(bytes(original))
                packet.pts, packet.dts = (
                    round(ticks * (start + round(time * original.time_base * spec.fps)))
                    for time in (original.pts, original.dts)
                )
                # Rounded up: TorchCodec counts frames from the duration, and would lack the last one.
                packet.time_base, packet.duration = stream.time_base, math.ceil(ticks)
                packet.is_keyframe, packet.stream = original.is_keyframe, stream
                target.mux(packet)
