"""TorchCodec's four sampling functions, which choose clips from one open video and decode them.

Starts come from the torch calls that TorchCodec makes, so that the same seed gives the same frames.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchvid.arguments import positive_real, positive_whole, real, whole
from torchvid.errors import SamplingError
from torchvid.frames import FrameBatch
from torchvid.samplers.selection import (
    Policy,
    check_count,
    check_policy,
    clip_times,
    index_clips,
    index_start_limit,
    time_start_limit,
)
from torchvid.timeline import Timeline


class ClipDecoder(Protocol):
    """What these functions need of a ``VideoDecoder``."""

    @property
    def timeline(self) -> Timeline:
        """The video's frames."""

    def get_clips_at(self, indices: NDArray[np.int64], out: Tensor | None = None) -> FrameBatch:
        """Decode the frames at ``indices``, of shape ``[clips, frames]``."""


def clips_at_random_indices(
    decoder: ClipDecoder,
    *,
    num_clips: int = 1,
    num_frames_per_clip: int = 1,
    num_indices_between_frames: int = 1,
    sampling_range_start: int = 0,
    sampling_range_end: int | None = None,
    policy: Policy = "repeat_last",
    generator: torch.Generator | None = None,
    out: Tensor | None = None,
) -> FrameBatch:
    """Decode clips that start at random indices, as frames of shape ``[num_clips, num_frames_per_clip, ...]``.

    Args:
        decoder: The open video.
        num_clips: How many starts to draw, with replacement.
        num_frames_per_clip: The frames in a clip.
        num_indices_between_frames: The step from one frame's index to the next.
        sampling_range_start: The first index at which a clip may start. A negative one counts from the end.
        sampling_range_end: Clips start before this index, which may be negative too. By default they start wherever
            they fit.
        policy: What fills a clip that runs past the end: ``"repeat_last"``, ``"wrap"``, or ``"error"`` to raise.
        generator: Draws the starts. By default it is torch's global one.
        out: A tensor to write the pixels to.
    """
    frames, stride = num_frames_per_clip, num_indices_between_frames
    _check_clips(frames, policy, num_clips)
    start, end = _index_range(decoder.timeline, frames, stride, sampling_range_start, sampling_range_end)
    starts = torch.randint(start, end, (num_clips,), generator=generator, device=_device(generator))
    return _decode_by_index(decoder, starts, frames, stride, policy, out)


def clips_at_regular_indices(
    decoder: ClipDecoder,
    *,
    num_clips: int = 1,
    num_frames_per_clip: int = 1,
    num_indices_between_frames: int = 1,
    sampling_range_start: int = 0,
    sampling_range_end: int | None = None,
    policy: Policy = "repeat_last",
    out: Tensor | None = None,
) -> FrameBatch:
    """Decode clips whose starts are spread evenly over the sampling range. A single clip is at its beginning.

    The arguments and the result are those of ``clips_at_random_indices``.
    """
    frames, stride = num_frames_per_clip, num_indices_between_frames
    _check_clips(frames, policy, num_clips)
    start, end = _index_range(decoder.timeline, frames, stride, sampling_range_start, sampling_range_end)
    starts = torch.linspace(start, end - 1, num_clips, dtype=torch.int32, device="cpu")
    return _decode_by_index(decoder, starts, frames, stride, policy, out)


def clips_at_random_timestamps(
    decoder: ClipDecoder,
    *,
    num_clips: int = 1,
    num_frames_per_clip: int = 1,
    seconds_between_frames: float | None = None,
    sampling_range_start: float | None = None,
    sampling_range_end: float | None = None,
    policy: Policy = "repeat_last",
    generator: torch.Generator | None = None,
    out: Tensor | None = None,
) -> FrameBatch:
    """Decode clips that start at random times, as frames of shape ``[num_clips, num_frames_per_clip, ...]``.

    Times are seconds on the file's own clock, and each takes the frame then on screen.

    Args:
        decoder: The open video.
        num_clips: How many starts to draw.
        num_frames_per_clip: The frames in a clip.
        seconds_between_frames: By default, the video's average.
        sampling_range_start: The earliest time at which a clip may start. By default, that of the first frame.
        sampling_range_end: Clips start before this time. By default they start wherever they fit.
        policy: What fills a clip that runs past the end: ``"repeat_last"``, ``"wrap"``, or ``"error"`` to raise.
        generator: Draws the starts. By default it is torch's global one.
        out: A tensor to write the pixels to.
    """
    timeline, frames = decoder.timeline, num_frames_per_clip
    _check_clips(frames, policy, num_clips)
    interval = _interval(timeline, seconds_between_frames)
    start, end = _time_range(timeline, frames, interval, sampling_range_start, sampling_range_end)
    draws = torch.rand(num_clips, dtype=torch.float64, generator=generator, device=_device(generator))
    return _decode_by_time(decoder, draws * (end - start) + start, frames, interval, policy, out)


def clips_at_regular_timestamps(
    decoder: ClipDecoder,
    *,
    seconds_between_clip_starts: float,
    num_frames_per_clip: int = 1,
    seconds_between_frames: float | None = None,
    sampling_range_start: float | None = None,
    sampling_range_end: float | None = None,
    policy: Policy = "repeat_last",
    out: Tensor | None = None,
) -> FrameBatch:
    """Decode a clip every ``seconds_between_clip_starts`` over the sampling range, so as many as the video holds.

    The other arguments and the result are those of ``clips_at_random_timestamps``.
    """
    timeline, frames = decoder.timeline, num_frames_per_clip
    _check_clips(frames, policy)
    every = positive_real("seconds_between_clip_starts", seconds_between_clip_starts)
    interval = _interval(timeline, seconds_between_frames)
    start, end = _time_range(timeline, frames, interval, sampling_range_start, sampling_range_end)
    check_count((end - start) / every * frames, ValueError)
    starts = torch.arange(start, end, every, dtype=torch.float64, device="cpu")
    return _decode_by_time(decoder, starts[starts < end], frames, interval, policy, out)


def _device(generator: torch.Generator | None) -> torch.device | None:
    return None if generator is None else generator.device


def _check_clips(frames: int, policy: Policy, num_clips: int = 1) -> None:
    frames = positive_whole("num_frames_per_clip", frames)
    check_policy(policy)
    check_count(frames * positive_whole("num_clips", num_clips), ValueError)


def _index_range(timeline: Timeline, frames: int, stride: int, start: int, end: int | None) -> tuple[int, int]:
    length = len(timeline)
    stride = positive_whole("num_indices_between_frames", stride)
    start = whole("sampling_range_start", start)
    if not -length <= start < length:
        raise ValueError(f"sampling_range_start must be one of the video's {length} frames, got {start}")
    start %= length
    if end is None:
        stop = index_start_limit(timeline, frames, stride)
    else:
        stop = slice(whole("sampling_range_end", end)).indices(length)[1]
    _check_range(start, stop, end is None)
    return start, stop


def _interval(timeline: Timeline, seconds: float | None) -> float:
    if not timeline.fps:
        raise ValueError("the video's frames have no duration, so they cannot be sampled by time; sample by index")
    return 1 / timeline.fps if seconds is None else positive_real("seconds_between_frames", seconds)


def _time_range(
    timeline: Timeline, frames: int, interval: float, start: float | None, end: float | None
) -> tuple[float, float]:
    start = timeline.begin if start is None else real("sampling_range_start", start)
    if not timeline.begin <= start < timeline.end:
        raise ValueError(f"sampling_range_start must be in [{timeline.begin}, {timeline.end}) seconds, got {start}")
    stop = time_start_limit(timeline, frames, interval) if end is None else real("sampling_range_end", end)
    _check_range(start, stop, end is None)
    return start, min(stop, timeline.end)


def _check_range(start: float, end: float, is_default_end: bool) -> None:
    if start < end:
        return
    if is_default_end:
        raise ValueError(
            f"sampling_range_start ({start}) must be smaller than {end} for a clip to fit; "
            "lower it, or set sampling_range_end to have the policy pad the clips"
        )
    raise ValueError(f"sampling_range_start ({start}) must be smaller than sampling_range_end ({end})")


@contextmanager
def _overrun_as_value_error() -> Iterator[None]:
    try:
        yield
    except SamplingError as error:
        raise ValueError(str(error)) from None


def _decode_by_index(
    decoder: ClipDecoder, starts: Tensor, frames: int, stride: int, policy: Policy, out: Tensor | None
) -> FrameBatch:
    with _overrun_as_value_error():
        selection = index_clips(decoder.timeline, starts.numpy(force=True), frames, stride, policy)
    return decoder.get_clips_at(selection.indices, out=out)


def _decode_by_time(
    decoder: ClipDecoder, starts: Tensor, frames: int, interval: float, policy: Policy, out: Tensor | None
) -> FrameBatch:
    with _overrun_as_value_error():
        times, _ = clip_times(starts.numpy(force=True), frames, interval, decoder.timeline.end, policy)
    return decoder.get_clips_at(decoder.timeline.playing_at(times), out=out)
