"""``VideoDecoder``: TorchCodec's decoder interface, over torchvid's planner, engines and kernel."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from torchvid.batches.lookups import Lookup
from torchvid.batches.options import DecodeOptions, Hdr, one_of
from torchvid.decoders import lookup
from torchvid.decoders.fetcher import Fetcher
from torchvid.decoders.framing import choose_framing
from torchvid.decoders.metadata import VideoMetadata, metadata_of
from torchvid.decoders.read_ahead import ReadAhead
from torchvid.decoders.slices import Slices
from torchvid.engine import Engine, Indices, Video
from torchvid.frames import Frame, FrameBatch
from torchvid.sources import Source
from torchvid.timeline import Timeline
from torchvid.transforms import Framing

Result = TypeVar("Result")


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
        lookup: A 1-D table, for depth and masks. Frames then have one channel and the table's dtype, and each pixel is
            the entry for the nearest stored luma code.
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
        lookup: ArrayLike | None = None,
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
        table = None if lookup is None else Lookup.of(lookup)
        video = Video(source, stream_index)
        if output_dtype == "auto" and video.table.description.setups[0].format.depth > 8:
            options = make_options(dtype=torch.float32)
        options.check_process()
        self._attach(video, options, choose_framing(video, transforms or (), table is not None), table)

    def _attach(self, video: Video, options: DecodeOptions, framing: Framing, table: Lookup | None) -> None:
        self._video = video
        self._fetcher = Fetcher(video, options, framing, lookup=table)
        self._read_ahead = ReadAhead(self._fetcher)
        self._slices = Slices(self._fetcher)
        self._metadata: VideoMetadata | None = None
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork may copy one that is held

    def __getstate__(self) -> tuple[Source, int, DecodeOptions, Framing, Lookup | None]:
        return self._video.source, self.stream_index, self._fetcher.options, self._fetcher.framing, self._fetcher.lookup

    def __setstate__(self, state: tuple[Source, int, DecodeOptions, Framing, Lookup | None]) -> None:
        source, stream_index, options, framing, table = state
        options.check_process()
        self._attach(Video(source, stream_index), options, framing, table)

    @property
    def metadata(self) -> VideoMetadata:
        """The stream's size, length, rate and colour."""
        self._metadata = self._metadata or metadata_of(self._video.table)
        return self._metadata

    @property
    def stream_index(self) -> int:
        """The stream that is decoded."""
        return self._video.table.description.claims.stream_index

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
        refusal = self._fetcher.route.refusal(self._video.table)
        return CpuFallback(tuple(dict.fromkeys([*filter(None, [refusal]), *self.stats["fallbacks"]])))

    def __len__(self) -> int:
        return len(self._video.table)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: int | np.integer[Any] | slice) -> torch.Tensor:
        if isinstance(key, slice):
            return self._frames(lambda: lookup.in_slice(self._video, key), None).data
        if not isinstance(key, int | np.integer):
            raise TypeError(f"a decoder takes an integer or a slice, got {type(key).__name__}; see get_frames_at")
        return self._in_turn(lambda: self._read_ahead.frame(lookup.at_index(self._video, key)))

    def get_frame_at(self, index: int) -> Frame:
        """One frame. A negative index counts from the end."""
        return self._frame(lambda: lookup.at_index(self._video, index))

    def get_frames_at(self, indices: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """Frames in the order given. Indices may repeat, and count from the end if negative."""
        return self.get_clips_at(lookup.as_array("indices", indices, ndim=1), out)

    def get_clips_at(self, indices: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """As ``get_frames_at``, for indices of any shape, such as ``[clips, frames]``."""
        return self._frames(lambda: lookup.at_indices(self._video, lookup.as_array("indices", indices)), out)

    def get_frames_in_range(self, start: int, stop: int, step: int = 1, out: torch.Tensor | None = None) -> FrameBatch:
        """The frames of ``range(start, stop, step)``, clamped as a slice is."""
        return self._frames(lambda: lookup.in_slice(self._video, slice(start, stop, step)), out)

    def get_frame_played_at(self, seconds: float) -> Frame:
        """The frame on screen at a time on the file's clock."""
        time = lookup.as_array("seconds", seconds, ndim=0)
        return self._frame(lambda: int(lookup.at_times(self._video, time, IndexError)))

    def get_frames_played_at(self, seconds: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """The frame on screen at each time."""
        times = lookup.as_array("seconds", seconds, ndim=1)
        return self._frames(lambda: lookup.at_times(self._video, times, RuntimeError), out)

    def get_frames_played_in_range(
        self, start_seconds: float, stop_seconds: float, fps: float | None = None, out: torch.Tensor | None = None
    ) -> FrameBatch:
        """The frames on screen during ``[start_seconds, stop_seconds)``, or one every ``1 / fps`` seconds of it."""
        start, stop = float(start_seconds), float(stop_seconds)
        if fps is None:
            return self._frames(lambda: lookup.in_time_range(self._video, start, stop), out)
        frames = self._frames(lambda: lookup.on_time_grid(self._video, start, stop, fps), out)
        frames.pts_seconds = torch.from_numpy(lookup.grid_times(start, len(frames), fps))
        frames.duration_seconds.fill_(1 / fps)
        return frames

    def get_all_frames(self, fps: float | None = None, out: torch.Tensor | None = None) -> FrameBatch:
        """Every frame, or one every ``1 / fps`` seconds."""
        if fps is None:
            return self._frames(lambda: np.arange(len(self)), out)
        return self.get_frames_played_in_range(self.timeline.begin, self.timeline.end, fps, out)

    def _frame(self, choose: Callable[[], int]) -> Frame:
        def read() -> Frame:
            index, table = choose(), self._video.table
            duration = table.durations[index]
            return Frame(self._read_ahead.frame(index), table.timeline.pts[index], duration, index)

        return self._in_turn(read)

    def _frames(self, choose: Callable[[], Indices], out: torch.Tensor | None) -> FrameBatch:
        def read() -> FrameBatch:
            self._read_ahead.stop()
            indices, table = choose(), self._video.table
            facts = table.timeline.pts[indices], table.durations[indices], indices
            return FrameBatch(self._slices.fetch(indices, out), *map(np.asarray, facts))  # type: ignore[arg-type]

        return self._in_turn(read)

    def _in_turn(self, read: Callable[[], Result]) -> Result:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            return self._video.with_true_table(read)
