"""Things to do with one video, opening included. One text serves torchvid and TorchCodec, whose interfaces match."""

import bisect
import contextlib
import importlib
import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import av
import torch

import torchvid as tv
from benchmarks import peers
from benchmarks.timing import finish
from benchmarks.videos import Video, best_stream
from benchmarks.workers import resize
from benchmarks.workloads import SIZE

RANGE = 240
"""Frames per call when a video is read in batches: 1.5 GB at 1080p."""
_FRAMES_PER_CLIP = 10
_THUMBNAIL_EVERY = 100


class Frames(NamedTuple):
    """How many frames a case got through, and the last batch of them with their indices, for checking."""

    total: int
    data: torch.Tensor
    indices: Sequence[int]


@dataclass(frozen=True)
class Setting:
    """A library and one way to use it. The fields after ``device`` tune TorchCodec; torchvid keeps its defaults."""

    library: str
    device: str
    seek_mode: str = "approximate"
    threads: int = 0
    """0 lets FFmpeg choose."""
    resizer: str = "decoder"
    """Or ``"torch"``, afterwards."""

    def module(self, name: str) -> Any:
        """One of the library's modules."""
        return importlib.import_module(f"{self.library}.{name}")

    def open(self, path: Path, **options: Any) -> Any:
        """A new ``VideoDecoder``."""
        if self.library == "torchvid":
            return tv.VideoDecoder(path, device=self.device, **options)
        options |= {"seek_mode": self.seek_mode, "num_ffmpeg_threads": self.threads}
        return self.module("decoders").VideoDecoder(path, device=self.device, **options)


def iterate(setting: Setting, path: Path, video: Video) -> Frames:
    """Every frame, one at a time."""
    if setting.library == "pynvvideocodec":
        return _nvidia_sequential(path, video, 16)  # It has no iterator, and its samples read small batches.
    ((count, frame),) = deque(enumerate(setting.open(path), 1), maxlen=1)
    return Frames(count, frame[None], [count - 1])


def ranges(setting: Setting, path: Path, video: Video) -> Frames:
    """Every frame, in batches."""
    if setting.library == "pynvvideocodec":
        return _nvidia_sequential(path, video, RANGE)
    decoder, count = setting.open(path), 0
    for start in range(0, len(video.times), RANGE):
        data = decoder.get_frames_in_range(start, start + RANGE).data
        count += len(data)
    return Frames(count, data, range(count - len(data), count))


def frames_at(indices: Sequence[int], resized: bool, setting: Setting, path: Path, video: Video) -> Frames:
    """The frames at ``indices``, at their stored size or resized."""
    if resized and setting.resizer == "decoder":
        decoder = setting.open(path, transforms=[setting.module("transforms").Resize((SIZE, SIZE))])
    else:
        decoder = setting.open(path)
    data = decoder.get_frames_at(list(indices)).data
    if resized and setting.resizer == "torch":
        data = resize(data).round().byte() if data.is_cuda else resize(data)
    return Frames(len(data), data, indices)


def clips(sampler: str, count: int, setting: Setting, path: Path, video: Video) -> Frames:
    """``count`` clips from one of the ``clips_at_*`` functions."""
    arguments: dict[str, float] = {"num_clips": count}
    if sampler == "regular_timestamps":  # It takes a spacing: this one leaves room for just that many starts.
        span = video.times[-_FRAMES_PER_CLIP] - video.times[0]
        arguments = {"seconds_between_clip_starts": span / (count - 0.5)}
    function = getattr(setting.module("samplers"), f"clips_at_{sampler}")
    batch = function(setting.open(path), num_frames_per_clip=_FRAMES_PER_CLIP, **arguments)
    return Frames(batch.pts_seconds.numel(), batch.data[-1], _indices(video, batch.pts_seconds[-1].tolist()))


def thumbnails(setting: Setting, path: Path, video: Video) -> Frames:
    """The most representative frame of every hundred, by torchvid or by FFmpeg's filter on all cores."""
    if setting.library == "torchvid":
        batch = tv.thumbnails(path, every=_THUMBNAIL_EVERY, device=setting.device)
        return Frames(len(video.times), batch.data, _indices(video, batch.pts_seconds.tolist()))
    with av.open(path) as container:
        stream, graph = best_stream(container), av.filter.Graph()
        source = graph.add_buffer(template=stream)
        graph.link_nodes(source, graph.add("thumbnail", str(_THUMBNAIL_EVERY)), graph.add("buffersink")).configure()
        for frame in itertools.chain(container.decode(stream), [None]):
            graph.vpush(frame)
            with contextlib.suppress(av.BlockingIOError, av.EOFError):
                chosen = graph.vpull()
    assert chosen.time is not None
    data = torch.from_numpy(chosen.to_ndarray(format="rgb24")).permute(2, 0, 1)
    return Frames(len(video.times), data[None], _indices(video, [chosen.time]))


def _indices(video: Video, times: Sequence[float]) -> list[int]:
    return [bisect.bisect_left(video.times, time - 1e-4) for time in times]


_nvidia_decoders: dict[Path, Any] = {}


def _nvidia_sequential(path: Path, video: Video, batch_size: int) -> Frames:
    with torch.cuda.stream(_nvidia_stream()):
        if video.path in _nvidia_decoders:
            _nvidia_decoders[video.path].reconfigure_decoder(str(path))
        else:
            _nvidia_decoders[video.path] = peers.simple_decoder(path, [video])
        count = 0
        for start in range(0, len(video.times), batch_size):
            frames = _nvidia_decoders[video.path].get_batch_frames(min(batch_size, len(video.times) - start))
            data = peers.stacked(frames)
            count += len(data)
        finish("cuda")
    return Frames(count, data, range(count - len(data), count))


@cache
def _nvidia_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
