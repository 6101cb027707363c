"""Samplers of evenly spaced frames: at random or regular starts, by index or by time."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torchvid.arguments import positive_real, positive_whole
from torchvid.samplers.selection import (
    Policy,
    Selection,
    check_count,
    check_policy,
    clip_times,
    index_clips,
    index_start_limit,
    time_start_limit,
)
from torchvid.timeline import Timeline


@dataclass(frozen=True)
class _IndexClips:
    num_frames: int
    stride: int = 1
    num_clips: int | None = None
    policy: Policy = "repeat_last"

    def __post_init__(self) -> None:
        _check_clips(self.num_frames, self.num_clips, self.policy)
        positive_whole("stride", self.stride)


@dataclass(frozen=True)
class RandomIndexClips(_IndexClips):
    """Evenly spaced frames, from a start drawn evenly among those at which the clip fits.

    Args:
        num_frames: The frames in a clip.
        stride: The step from one frame's index to the next.
        num_clips: Draws so many clips, and adds a view axis.
        policy: What fills a clip that runs past the end of the video: ``"repeat_last"``, ``"wrap"`` for its frames
            again from its first, or ``"error"`` for a ``SamplingError``.
        keyframes: Moves each start back to a keyframe, which gives other frames for much less decoding.
    """

    keyframes: bool = False

    def __call__(self, timeline: Timeline, rng: np.random.Generator) -> Selection:
        limit = index_start_limit(timeline, self.num_frames, self.stride)
        starts: ArrayLike = rng.integers(limit, size=self.num_clips)
        if self.keyframes and len(usable := _keyframes_before(timeline, limit)):
            starts = _move_back(starts, usable)
        return index_clips(timeline, starts, self.num_frames, self.stride, self.policy)


@dataclass(frozen=True)
class RegularIndexClips(_IndexClips):
    """Evenly spaced frames, from the centre of the video.

    Args:
        num_frames: The frames in a clip.
        stride: The step from one frame's index to the next.
        num_clips: Spreads so many clips from the first frame to the last, and adds a view axis. A single one is
            centred.
        policy: What fills a clip that runs past the end of the video: ``"repeat_last"``, ``"wrap"`` for its frames
            again from its first, or ``"error"`` for a ``SamplingError``.
    """

    def __call__(self, timeline: Timeline, rng: np.random.Generator) -> Selection:
        last = index_start_limit(timeline, self.num_frames, self.stride) - 1
        numerators, denominator = _spread(self.num_clips)
        return index_clips(timeline, last * numerators // denominator, self.num_frames, self.stride, self.policy)


@dataclass(frozen=True)
class RandomTimeClips:
    """The frames on screen at evenly spaced times, from a random start at which the clip fits.

    Args:
        num_frames: The frames in a clip.
        fps: The clip's frames a second, whatever the video's own rate.
        num_clips: Draws so many clips, and adds a view axis.
        policy: What fills a clip that runs past the end of the video: ``"repeat_last"``, ``"wrap"`` for its frames
            again from its first, or ``"error"`` for a ``SamplingError``.
        keyframes: Moves each start back to a keyframe, which gives other frames for much less decoding.
    """

    num_frames: int
    fps: float
    num_clips: int | None = None
    policy: Policy = "repeat_last"
    keyframes: bool = False

    def __post_init__(self) -> None:
        _check_clips(self.num_frames, self.num_clips, self.policy)
        positive_real("fps", self.fps)

    def __call__(self, timeline: Timeline, rng: np.random.Generator) -> Selection:
        limit = time_start_limit(timeline, self.num_frames, 1 / self.fps) - timeline.slack()
        starts = timeline.begin + max(limit - timeline.begin, 0.0) * np.asarray(rng.random(self.num_clips))
        frames = timeline.playing_at(starts)
        if self.keyframes and len(usable := _keyframes_before(timeline, int(timeline.playing_at(limit)) + 1)):
            starts = timeline.pts[_move_back(frames, usable)]
        elif timeline.fps:
            # In step with the frames, so that uneven timestamps cannot make a clip repeat one and skip the next.
            starts = starts - np.fmod(starts - timeline.pts[frames], 1 / timeline.fps)
        return time_clips(timeline, starts, self.num_frames, self.fps, self.policy)


@dataclass(frozen=True)
class RegularTimeClips:
    """The frames on screen at evenly spaced times, from the centre of the video.

    Args:
        num_frames: The frames in a clip.
        fps: The clip's frames a second, whatever the video's own rate.
        num_clips: Spreads so many clips from the first frame to the last, and adds a view axis. A single one is
            centred.
        every: In place of ``num_clips``, starts a clip every so many seconds for as long as one fits. The length of the
            view axis then depends on the video.
        policy: What fills a clip that runs past the end of the video: ``"repeat_last"``, ``"wrap"`` for its frames
            again from its first, or ``"error"`` for a ``SamplingError``.
    """

    num_frames: int
    fps: float
    num_clips: int | None = None
    every: float | None = None
    policy: Policy = "repeat_last"

    def __post_init__(self) -> None:
        _check_clips(self.num_frames, self.num_clips, self.policy)
        positive_real("fps", self.fps)
        if self.every is not None:
            positive_real("every", self.every)
            if self.num_clips is not None:
                raise ValueError(f"give num_clips or every, not both; got {self.num_clips} and {self.every}")

    def __call__(self, timeline: Timeline, rng: np.random.Generator) -> Selection:
        if self.every is None:
            last = max(timeline.pts[-1] - timeline.begin - (self.num_frames - 1) / self.fps, 0.0)
            numerators, denominator = _spread(self.num_clips)
            offsets = last * numerators / denominator
        else:
            limit = time_start_limit(timeline, self.num_frames, 1 / self.fps) - timeline.slack()
            num_clips = max((limit - timeline.begin) / self.every, 1)
            check_count(num_clips * self.num_frames)
            offsets = np.arange(math.ceil(num_clips)) * self.every
        return time_clips(timeline, timeline.begin + offsets, self.num_frames, self.fps, self.policy)


def _check_clips(num_frames: int, num_clips: int | None, policy: Policy) -> None:
    clips = 1 if num_clips is None else positive_whole("num_clips", num_clips)
    check_count(positive_whole("num_frames", num_frames) * clips, ValueError)
    check_policy(policy)


def _spread(num_clips: int | None) -> tuple[NDArray[np.int64], int]:
    """How far each start is from the first possible one to the last, as exact fractions."""
    if num_clips is None or num_clips == 1:
        return np.ones(num_clips or (), np.int64), 2
    return np.arange(num_clips), num_clips - 1


def _keyframes_before(timeline: Timeline, limit: int) -> NDArray[np.int64]:
    return timeline.keyframes[: timeline.keyframes.searchsorted(limit)]


def _move_back(frames: ArrayLike, keyframes: NDArray[np.int64]) -> NDArray[np.int64]:
    """The keyframe at or before each frame. A window may open before its first keyframe, which then serves."""
    return keyframes[np.maximum(keyframes.searchsorted(frames, side="right") - 1, 0)]


def time_clips(timeline: Timeline, starts: ArrayLike, num_frames: int, fps: float, policy: Policy) -> Selection:
    """The clip at each start: the frames on screen at its times."""
    slack = timeline.slack()
    times, is_pad = clip_times(starts, num_frames, 1 / fps, timeline.end - slack, policy)
    # Matroska, WebM and FLV round timestamps to the millisecond, so there a frame can start just after its true time.
    imminent = timeline.playing_at(times + slack)
    start = timeline.pts[imminent]
    is_rounded = np.abs(start - start.round(3)) <= timeline.rounding
    return Selection(np.where(is_rounded, imminent, timeline.playing_at(times)), is_pad)
