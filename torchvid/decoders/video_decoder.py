"""``VideoDecoder``: TorchCodec's decoder interface, over torchvid's planner, engines and kernel."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

from torchvid.batches.lookups import Lookup
from torchvid.batches.options import DecodeOptions, Hdr, one_of
from torchvid.decoders import indexing
from torchvid.decoders.fetcher import Fetcher
from torchvid.decoders.framing import choose_framing
from torchvid.decoders.metadata import VideoMetadata, metadata_of
from torchvid.decoders.session import Session
from torchvid.engine import Engine, Indices, Stats, Video
from torchvid.frames import Frame, FrameBatch
from torchvid.sources import Source
from torchvid.timeline import Timeline
from torchvid.transforms import Framing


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
        source: A path, a URL, bytes, a uint8 tensor, a seekable binary file, a ``TarMember`` or an ``ImageSequence``.
        stream_index: The stream, counted across all media types. By default the main video.
        dimension_order: The order of the axes of frames: ``"NCHW"`` or ``"NHWC"``.
        num_ffmpeg_threads: The most cores that decode. 0 is this process's share of the machine's.
        device: Where frames go. By default torch's default device.
        seek_mode: ``"exact"`` or ``"approximate"``, as TorchCodec takes. Seeking is exact with either.
        transforms: Applied to every frame. Random ones draw once, here, from torch's generator.
        output_dtype: uint8, a float type for 0..1, or ``"auto"``: float32 with ``mean``, ``std`` or over 8 bits.
        mean: One number or three, subtracted from floats as they are written.
        std: One number or three, which then divide them.
        engine: Who decodes the bitstream for a CUDA device: ``"nvdec"``, ``"cpu"``, or both with ``"auto"``.
        hdr: ``"tone_map"`` turns PQ and HLG video into SDR, and ``"keep"`` leaves its signal as it is.
        lookup: A 1-D table, for depth and masks. Frames then have one channel and the table's dtype, and each pixel is
            the entry for the nearest stored luma code, whatever ``mean`` and ``std`` are.

    Raises:
        VideoError: The video cannot be read. The methods that decode raise it too, if they meet damage.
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
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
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
            mean=mean,
            std=std,
            engine=engine,
            hdr=hdr,
            num_threads=num_ffmpeg_threads or None,
        )
        if output_dtype == "auto" and not (mean is None and std is None):
            output_dtype = torch.float32
        options = make_options(dtype=torch.uint8 if output_dtype == "auto" else output_dtype)
        table = None if lookup is None else Lookup.of(lookup)
        video = Video(source, stream_index)
        if output_dtype == "auto" and video.table.description.setups[0].format.depth > 8:
            options = make_options(dtype=torch.float32)
        options.check_process()
        self._attach(video, options, choose_framing(video, transforms or (), table is not None), table)

    def _attach(self, video: Video, options: DecodeOptions, framing: Framing, table: Lookup | None) -> None:
        self._video = video
        self._session = Session(Fetcher(video, options, framing, table, Stats()))
        self._metadata: VideoMetadata | None = None

    def __getstate__(self) -> tuple[Source, int, DecodeOptions, Framing, Lookup | None]:
        fetcher = self._fetcher
        return self._video.source, self.stream_index, fetcher.options, fetcher.framing, fetcher.lookup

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
        """Whether the CPU decodes this video for a CUDA device. It is true if so, and its text says why."""
        refusal = self._own_session().fetcher.route.refusal(self._video.table)
        return CpuFallback(tuple(dict.fromkeys([*filter(None, [refusal]), *self.stats["fallbacks"]])))

    def __len__(self) -> int:
        return len(self._video.table)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: int | np.integer[Any] | slice) -> torch.Tensor:
        """The pixels of one frame, or of a slice of frames."""
        if isinstance(key, slice):
            return self._own_session().frames(indexing.in_slice(self._video, key), None)
        if not isinstance(key, int | np.integer):
            raise TypeError(f"a decoder takes an integer or a slice, got {type(key).__name__}; see get_frames_at")
        return self._own_session().frame(indexing.at_index(self._video, key))

    def get_frame_at(self, index: int) -> Frame:
        """The frame at ``index``, which counts from the end if negative. Raises ``IndexError`` outside the video."""
        return self._frame(indexing.at_index(self._video, index))

    def get_frames_at(self, indices: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """Frames by index, in the order given.

        Args:
            indices: A flat list, array or tensor of integers. They may repeat, and count from the end if negative.
            out: The tensor to fill in place of a new one. It may be a view, and needs the result's shape, dtype and
                device.

        Raises:
            IndexError: An index is outside the video.
        """
        return self._frames(indexing.at_indices(self._video, indexing.as_array("indices", indices, ndim=1)), out)

    def get_clips_at(self, indices: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """As ``get_frames_at``, for ``indices`` of any shape, such as ``[clips, frames]``."""
        return self._frames(indexing.at_indices(self._video, indexing.as_array("indices", indices)), out)

    def get_frames_in_range(self, start: int, stop: int, step: int = 1, out: torch.Tensor | None = None) -> FrameBatch:
        """The frames of ``decoder[start:stop:step]``, with their times. ``out`` is as in ``get_frames_at``."""
        return self._frames(indexing.in_slice(self._video, slice(start, stop, step)), out)

    def get_frame_played_at(self, seconds: float) -> Frame:
        """The frame on screen at ``seconds`` on the file's own clock. Raises ``IndexError`` outside the video."""
        (index,) = indexing.at_times(self._video, indexing.as_array("seconds", seconds, ndim=0), IndexError)
        return self._frame(index)

    def get_frames_played_at(self, seconds: ArrayLike, out: torch.Tensor | None = None) -> FrameBatch:
        """The frame on screen at each time, in the order given.

        Args:
            seconds: A flat list, array or tensor of times on the file's own clock, which need not start at 0.
            out: As in ``get_frames_at``.

        Raises:
            RuntimeError: A time is outside the video.
        """
        indices = indexing.at_times(self._video, indexing.as_array("seconds", seconds, ndim=1), RuntimeError)
        return self._frames(np.array(indices, np.int64), out)

    def get_frames_played_in_range(
        self, start_seconds: float, stop_seconds: float, fps: float | None = None, out: torch.Tensor | None = None
    ) -> FrameBatch:
        """The frames that are on screen during a range of time.

        Args:
            start_seconds: The start of the range, on the file's own clock.
            stop_seconds: Its end, which is not part of it.
            fps: Drop or repeat frames to give one every ``1 / fps`` seconds. Their times are then those of that grid.
            out: As in ``get_frames_at``.

        Raises:
            ValueError: The range does not lie within the video.
        """
        start, stop = float(start_seconds), float(stop_seconds)
        if fps is None:
            return self._frames(indexing.in_time_range(self._video, start, stop), out)
        frames = self._frames(indexing.on_time_grid(self._video, start, stop, fps), out)
        frames.pts_seconds = torch.from_numpy(indexing.grid_times(start, len(frames), fps))
        frames.duration_seconds.fill_(1 / fps)
        return frames

    def get_all_frames(self, fps: float | None = None, out: torch.Tensor | None = None) -> FrameBatch:
        """Every frame, or with ``fps`` one every ``1 / fps`` seconds. ``out`` is as in ``get_frames_at``."""
        if fps is None:
            return self._frames(np.arange(len(self)), out)
        return self.get_frames_played_in_range(self.timeline.begin, self.timeline.end, fps, out)

    @property
    def _fetcher(self) -> Fetcher:
        return self._session.fetcher

    def _own_session(self) -> Session:
        """This process's session. A forked child starts a new one, on the same open video."""
        session = self._session
        if session.pid != os.getpid():
            parents = session.fetcher
            parents.options.check_process()
            fetcher = Fetcher(self._video, parents.options, parents.framing, parents.lookup, parents.stats)
            session = self._session = Session(fetcher)
        return session

    def _frame(self, index: int) -> Frame:
        data, table = self._own_session().frame(index), self._video.table
        return Frame(data, table.timeline.pts[index], table.durations[index], index)

    def _frames(self, indices: Indices, out: torch.Tensor | None) -> FrameBatch:
        return self._with_facts(self._own_session().frames(indices, out), indices)

    def _with_facts(self, data: torch.Tensor, indices: Indices) -> FrameBatch:
        table = self._video.table
        facts = table.timeline.pts[indices], table.durations[indices], indices
        # FrameBatch turns these arrays into tensors when they are first read.
        return FrameBatch(data, *map(np.asarray, facts))  # type: ignore[arg-type]
