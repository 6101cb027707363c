"""``VideoDecoder``: TorchCodec's decoder interface, over torchvid's planner, engines and kernel."""

import math
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from torchvid.decoder.fetcher import Fetcher
from torchvid.decoder.metadata import VideoMetadata, metadata_of
from torchvid.decoder.read_ahead import ReadAhead
from torchvid.decoding.options import DecodeOptions, Hdr, one_of
from torchvid.engines import Engine
from torchvid.errors import SamplingError, VideoLimitError
from torchvid.frames import Frame, FrameBatch
from torchvid.index import Video
from torchvid.index.table import Indices
from torchvid.samplers.selection import check_count
from torchvid.sources import Source
from torchvid.timeline import Timeline
from torchvid.transforms import Framing, adopt, fold


@dataclass(frozen=True)
class CpuFallback:
    """True if the CPU has decoded what NVDEC could not. As text, it says why."""

    reasons: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.reasons)

    def __str__(self) -> str:
        return "; ".join(self.reasons) or "no fallback"


class VideoDecoder:
    """Frames of one video, by index or by time. Any thread may call it; calls take turns.

    Args:
        source: A path, a URL, bytes, a uint8 tensor or a seekable binary file.
        stream_index: The stream, counted across all media types. By default the main video.
        dimension_order: ``"NCHW"`` or ``"NHWC"``.
        num_ffmpeg_threads: The most cores that decode. 0 is this process's share of the machine's.
        device: Where frames go. By default torch's default device.
        seek_mode: ``"exact"`` or ``"approximate"``. Both are exact.
        transforms: Applied to every frame. Random ones draw once, here, from torch's generator.
        output_dtype: uint8, a float type for 0..1, or ``"auto"``: float32 for video deeper than 8 bits.
        engine: Who decodes the bitstream for a CUDA device: ``"nvdec"``, ``"cpu"``, or both with ``"auto"``.
        hdr: ``"tone_map"`` turns PQ and HLG video into SDR, and ``"keep"`` leaves its signal as it is.
    """

    def __init__(
        self,
        source: Source,
        *,
        stream_index: int | None = None,
        dimension_order: Literal["NCHW", "NHWC"] = "NCHW",
        num_ffmpeg_threads: int = 0,
        device: str | torch.device | None = None,
        seek_mode: Literal["exact", "approximate"] = "exact",
        transforms: Sequence[object] | None = None,
        output_dtype: torch.dtype | Literal["auto"] = torch.uint8,
        engine: Engine = "auto",
        hdr: Hdr = "tone_map",
    ) -> None:
        one_of("seek_mode", seek_mode, ("exact", "approximate"))
        one_of("dimension_order", dimension_order, ("NCHW", "NHWC"))
        make_options = partial(
            DecodeOptions,
            device=device,
            layout="THWC" if dimension_order == "NHWC" else "TCHW",
            engine=engine,
            hdr=hdr,
            num_threads=num_ffmpeg_threads or None,
        )
        options = make_options(dtype=torch.uint8 if output_dtype == "auto" else output_dtype)
        video = Video(source, stream_index)
        if output_dtype == "auto" and video.table.setups[0].format.depth > 8:
            options = make_options(dtype=torch.float32)
        options.check_process()
        self._source = source
        self._attach(video, options, _frame(video, transforms or ()))

    def _attach(self, video: Video, options: DecodeOptions, framing: Framing) -> None:
        self._video, self._framing = video, framing
        self._fetcher = Fetcher(video, options, framing)
        self._read_ahead = ReadAhead(self._fetcher)
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy one that is held

    def __getstate__(self) -> tuple[Source, int, DecodeOptions, Framing]:
        return self._source, self.stream_index, self._fetcher.options, self._framing

    def __setstate__(self, state: tuple[Source, int, DecodeOptions, Framing]) -> None:
        self._source, stream_index, options, framing = state
        options.check_process()
        self._attach(Video(self._source, stream_index), options, framing)

    @cached_property
    def metadata(self) -> VideoMetadata:
        """The stream's size, length, rate and colour."""
        return metadata_of(self._video.table)

    @property
    def stream_index(self) -> int:
        """The stream that is decoded."""
        return self._video.table.header.stream_index

    @property
    def timeline(self) -> Timeline:
        """When each frame is shown."""
        return self._video.table.timeline

    @property
    def stats(self) -> dict[str, Any]:
        """What has been decoded so far, and by which engine."""
        return self._fetcher.stats.snapshot()

    @property
    def cpu_fallback(self) -> CpuFallback:
        """Whether, and why, the CPU decodes this video for a CUDA device."""
        table = self._video.table
        refusal = self._fetcher.options.scheduler().refusal(table, table.setups[0].format)
        return CpuFallback(tuple(dict.fromkeys([*filter(None, [refusal]), *self.stats["fallbacks"]])))

    def __len__(self) -> int:
        return len(self._video.table)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: int | np.integer[Any] | slice) -> torch.Tensor:
        if isinstance(key, slice):
            return self._fetch(self._range(key), None)
        if not isinstance(key, int | np.integer):
            raise TypeError(f"a decoder takes an integer or a slice, got {type(key).__name__}; see get_frames_at")
        with self._turn():
            return self._read_ahead.frame(self._index(key))

    def get_frame_at(self, index: int) -> Frame:
        """One frame. A negative index counts from the end."""
        index, table = self._index(index), self._video.table
        return Frame(self[index], table.pts[index], float(table.durations_of(np.array(index))), index)

    def get_frames_at(self, indices: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """Frames in the order given. Indices may repeat, and count from the end if negative."""
        frames = _vector("indices", indices)
        if frames.size and frames.dtype.kind not in "iu":
            raise RuntimeError(f"indices must be integers, got {frames.dtype}; for times, use get_frames_played_at")
        outside = frames[(frames < -len(self)) | (frames >= len(self))]
        if outside.size:
            self._index(outside[0])
        return self.get_clips_at(frames.astype(np.int64) % len(self), out)

    def get_frames_in_range(self, start: int, stop: int, step: int = 1, out: torch.Tensor | None = None) -> FrameBatch:
        """The frames of ``range(start, stop, step)``, clamped as a slice is."""
        return self.get_clips_at(self._range(slice(start, stop, step)), out)

    def get_frame_played_at(self, seconds: float) -> Frame:
        """The frame on screen at a time on the file's clock."""
        return self.get_frame_at(int(self._playing_at(np.array([float(seconds)]), IndexError)[0]))

    def get_frames_played_at(self, seconds: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """The frame on screen at each time."""
        return self.get_clips_at(self._playing_at(_vector("seconds", seconds).astype(np.float64), RuntimeError), out)

    def get_frames_played_in_range(
        self, start_seconds: float, stop_seconds: float, fps: float | None = None, out: torch.Tensor | None = None
    ) -> FrameBatch:
        """The frames on screen during ``[start_seconds, stop_seconds)``, or one every ``1 / fps`` seconds of it."""
        timeline, start, stop = self.timeline, float(start_seconds), float(stop_seconds)
        if (
            not (timeline.begin - timeline.rounding <= start <= stop <= timeline.end + timeline.rounding)
            or start >= timeline.end
        ):
            raise ValueError(
                f"{self._video.name}: [{start}, {stop}) is not a range within [{timeline.begin}, {timeline.end}) seconds"
            )
        if fps is None:
            first = int(timeline.playing_at(start))
            last = max(int(timeline.pts.searchsorted(stop - timeline.rounding)), first + 1) if stop > start else first
            return self.get_clips_at(np.arange(first, last), out)
        if not 0 < fps < math.inf:
            raise RuntimeError(f"fps must be greater than 0, got {fps}")
        check_count((stop - start) * fps, ValueError)
        times = start + np.arange(math.floor((stop - start) * fps + 0.5)) * (1 / fps)
        frames = self.get_clips_at(timeline.playing_at(times), out)
        frames.pts_seconds = torch.from_numpy(times)
        frames.duration_seconds.fill_(1 / fps)
        return frames

    def get_all_frames(self, fps: float | None = None, out: torch.Tensor | None = None) -> FrameBatch:
        """Every frame, or one every ``1 / fps`` seconds."""
        if fps is None:
            return self.get_frames_in_range(0, len(self), out=out)
        return self.get_frames_played_in_range(self.timeline.begin, self.timeline.end, fps, out)

    def get_clips_at(self, indices: Indices, out: torch.Tensor | None = None) -> FrameBatch:
        """The frames at an array, of any shape, of indices in ``range(len(self))``."""
        data, table = self._fetch(indices, out), self._video.table
        return FrameBatch(data, *map(torch.from_numpy, (table.pts[indices], table.durations_of(indices), indices)))

    def _fetch(self, frames: Indices, out: torch.Tensor | None) -> torch.Tensor:
        with self._turn():
            self._read_ahead.stop()
            return self._fetcher.fetch(frames, out)

    def _turn(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _index(self, index: Any) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self._video.name}: index {index} is out of range for its {len(self)} frames")
        return operator.index(index) % len(self)

    def _range(self, frames: slice) -> Indices:
        start, stop, step = frames.indices(len(self))
        if step < 0 or stop < start:
            raise RuntimeError(f"a range of frames must run forwards, got {frames}; get_frames_at takes any order")
        return np.arange(start, stop, step)

    def _playing_at(self, times: NDArray[np.float64], error: type[Exception]) -> Indices:
        timeline = self.timeline
        outside = times[~((times >= timeline.begin - timeline.rounding) & (times < timeline.end))]
        if outside.size:
            raise error(f"{self._video.name}: {outside[0]} s is outside its [{timeline.begin}, {timeline.end}) seconds")
        return timeline.playing_at(times)


def _vector(name: str, values: Any) -> NDArray[Any]:
    array: NDArray[Any] = values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, got shape {array.shape}")
    return array


class _TorchDraws(np.random.Generator):
    """Draws from torch's generator, so that ``torch.manual_seed`` gives the crop that it gives in TorchCodec."""

    def integers(self, low: Any, high: Any = None, *_: Any, **__: Any) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return int(torch.randint(low, high, (), device="cpu"))

    def random(self, size: Any = None, *_: Any, **__: Any) -> Any:
        return torch.rand(size or (), dtype=torch.float64, device="cpu").numpy()[()]


def _frame(video: Video, transforms: Sequence[object]) -> Framing:
    table, chain = video.table, [adopt(transform) for transform in transforms]
    try:
        framing, *others = fold(chain, *table.upright_shape, len(table), _TorchDraws(np.random.PCG64(0)))
    except SamplingError as error:
        raise ValueError(f"{video.name}: {error.cause or error.source}") from None
    except VideoLimitError as error:
        raise VideoLimitError(video.name, error.cause or error.source) from None
    if others:
        raise ValueError("a VideoDecoder gives one view of each frame; for ThreeCrop, use a pipeline or tv.decode")
    return framing
