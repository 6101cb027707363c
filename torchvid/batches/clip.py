"""A clip is a request without pixels. Resolving it against its video gives exact frames and boxes."""

import copy
import hashlib
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import DTypeLike, NDArray

from torchvid.arguments import real
from torchvid.batches.audio import Audio
from torchvid.batches.lookups import Lookup, check_alignment
from torchvid.errors import SamplingError, VideoLimitError, shown_location
from torchvid.samplers import (
    RandomIndexClips,
    RandomTimeClips,
    RegularIndexClips,
    RegularTimeClips,
    UniformFrames,
    one_video,
)
from torchvid.samplers.selection import Sampler, Selection, check_count
from torchvid.samplers.windows import SlidingWindow
from torchvid.timeline import Timeline
from torchvid.transforms import Framing, Transform, adopt
from torchvid.transforms.framing import Canvas
from torchvid.transforms.order import check_order

Seed = tuple[int, ...]

_OWN_TRANSFORMS = -1  # added to a clip's seed, so that they draw apart from its sampler

_FEW_TIMES = 16

# What these choose needs no checking.
_OWN_SAMPLERS = {RandomIndexClips, RandomTimeClips, RegularIndexClips, RegularTimeClips, UniformFrames}


@dataclass(frozen=True, repr=False)
class Clip:
    """Frames wanted from ``source``: those at ``indices``, at ``times``, chosen by ``sampler``, or else all.

    ``start`` and ``end``, in seconds from the first frame, bound the frames. ``indices`` count within that window,
    from its end if negative. ``times`` count from ``start`` and take the nearest frame; one outside the window is
    clamped and marked as padding, and any other that misses its frame by more than ``tolerance`` seconds is an error.
    Both take a sequence, array or tensor, and are kept as tuples. With two dimensions, each row is a view.
    A bare number gives a frame with no time axis.

    ``sampler`` and ``transforms`` are this clip's own choices; the transforms come before those of any stage. In a
    pipeline they draw from the row's ticket, and otherwise from torch's generator.

    ``lookup`` is a 1-D table, for depth and masks. The frames then have one channel and the table's dtype, and each
    pixel is the entry for the nearest stored luma code. Colour, ``mean`` and pixel transforms do not apply.
    """

    source: Any
    indices: Any = None
    times: Any = None
    start: float | None = None
    end: float | None = None
    tolerance: float | None = None
    _: KW_ONLY
    sampler: Sampler | None = None
    transforms: Any = ()
    lookup: Any = None
    is_squeezed: bool = False
    """The pixels of a list of one frame have no time axis, while the facts beside them keep theirs, as in LeRobot."""
    seed: Seed | None = None
    """The entropy of ``sampler`` and ``transforms``. None until a stage or the batch supplies it."""
    stages: tuple[tuple[Seed, tuple[Transform, ...], int | None], ...] = ()
    """A seed, a chain and a number of views for each transform stage."""
    audio: Audio | None = None
    """The sound that ``sample_audio`` has asked for."""

    def __post_init__(self) -> None:
        fields = self.__dict__
        if self.indices is not None:
            fields["indices"] = _as_choice("indices", self.indices, np.int64)
        if self.times is not None:
            fields["times"] = _as_choice("times", self.times, np.float64)
        for name in ("start", "end", "tolerance"):
            if fields[name] is not None:
                fields[name] = real(name, fields[name])
        if self.sampler is not None:
            check_sampler(self.sampler, "Clip")
        if self.transforms != ():
            fields["transforms"] = chain_of(self.transforms)
        if self.lookup is not None:
            fields["lookup"] = Lookup.of(self.lookup)
        if self.tolerance is not None and (self.times is None or self.tolerance < 0):
            raise ValueError(f"tolerance goes with times and must be 0 or more seconds, got {self!r}")
        if (self.indices is not None) + (self.times is not None) + (self.sampler is not None) > 1:
            raise ValueError(f"a Clip takes only one of indices, times and sampler, got {self!r}")

    def __repr__(self) -> str:
        is_encoded = isinstance(self.source, bytes | bytearray | memoryview | torch.Tensor)
        source = shown_location(os.fsdecode(self.source)) if isinstance(self.source, str | os.PathLike) else self.source
        parts = [f"<{len(source)} bytes>" if is_encoded else repr(source)]
        for name, value in vars(self).items():
            if name != "source" and value not in (None, ()) and value is not False:
                parts.append(f"{name}={reprlib.repr(value) if name in ('indices', 'times') else repr(value)}")
        return f"Clip({', '.join(parts)})"

    def within(self, row: Mapping[str, Any]) -> "Clip":
        """This clip inside the row's ``start`` and ``end``, unless it has bounds, indices or times of its own."""
        is_free = self.start is self.end is self.indices is self.times is None
        if is_free and ("start" in row or "end" in row):
            return replace(self, start=row.get("start"), end=row.get("end"))
        return self

    def at(self, source: Any, times: float | tuple[float, ...], start: float, end: float) -> "Clip":
        """A clip like this one of other frames. The values are not checked, which saves most of a new clip's cost."""
        return self._with(source=source, times=times, start=start, end=end)

    def with_seed(self, seed: Seed) -> "Clip":
        """This clip with the entropy of its own choices."""
        return self._with(seed=seed)

    def with_sampler(self, sampler: Sampler, seed: Seed | None) -> "Clip":
        """This clip with its frames left to ``sampler``. It must not have chosen any yet."""
        if self.indices is not None or self.times is not None or self.sampler is not None:
            raise ValueError(f"{self!r} has already chosen its frames; drop either that choice or the second sampler")
        return self._with(sampler=sampler, seed=seed)

    def with_transforms(self, transforms: Iterable[object], seed: Seed) -> "Clip":
        """This clip with one more stage of transforms, after those that it has."""
        return self.with_chain(chain_of(list(transforms)), seed)

    def with_chain(self, chain: tuple[Transform, ...], seed: Seed, num_views: int | None = None) -> "Clip":
        """As ``with_transforms``, for transforms that are known to be torchvid's, and in order among themselves."""
        if self.transforms or self.stages:
            check_order([*self.transforms, *(each for stage in self.stages for each in stage[1]), *chain])
        return self._with(stages=(*self.stages, (seed, chain, num_views)))

    def with_audio(self, audio: Audio) -> "Clip":
        """This clip with its sound. It must not have asked for any yet."""
        if self.audio is not None:
            raise ValueError(f"{self!r} has already asked for its sound; drop one of the sample_audio stages")
        return self._with(audio=audio)

    def _with(self, **changes: object) -> "Clip":
        """``dataclasses.replace``, without converting and checking every field again."""
        clip = object.__new__(type(self))
        fields = clip.__dict__
        fields |= self.__dict__ | changes
        return clip


def check_sampler(sampler: Any, taker: str) -> Sampler:
    """``sampler``, if it can be one."""
    if isinstance(sampler, type) or not callable(sampler) or getattr(sampler, "__module__", "") == one_video.__name__:
        raise TypeError(f"{taker} takes a sampler, such as RandomIndexClips(16), but got {sampler!r}")
    return sampler  # type: ignore[no-any-return]


def chain_of(transforms: object) -> tuple[Transform, ...]:
    """torchvid's own transforms for a list of them, or for one, if their order can be honoured."""
    chain = tuple(map(adopt, transforms if isinstance(transforms, list | tuple) else [transforms]))
    check_order(chain)
    return chain


class Resolved(NamedTuple):
    """What to decode for a ``Clip``: C clips of T frames, each in one or more crops."""

    indices: NDArray[np.int64]
    """``[C, T]``, counted from the first frame of the video."""
    is_pad: NDArray[np.bool_]
    """``[C, T]``."""
    framings: list[list[Framing]]
    """For each clip, its crops."""
    has_views: bool
    """Whether the output has a view axis, of C x crops entries, clip by clip."""
    lookup: Lookup | None = None
    has_time: bool = True
    """Whether the pixels have a time axis."""
    is_bare: bool = False
    """Whether the frame was a bare number, so that the facts have no time axis either."""


def resolve(clip: Clip, name: str, timeline: Timeline, height: int, width: int, pixel_aspect: float) -> Resolved:
    """Settle ``clip``'s frames and framings, given its video's timeline and its picture after rotation.

    What this video cannot give is a ``SamplingError`` or a ``VideoLimitError`` that calls it ``name``.
    """
    try:
        indices, is_pad = _select(clip, timeline)
        has_clip_axis = indices.ndim == 2
        if not has_clip_axis:
            indices, is_pad = indices[None], is_pad[None]
        num_clips, num_frames = indices.shape
        canvases = [Canvas(height, width, pixel_aspect, num_frames) for _ in range(num_clips)]
        stages, has_views = clip.stages, has_clip_axis
        if clip.transforms:
            stages = (((*(clip.seed or ()), _OWN_TRANSFORMS), clip.transforms, None), *stages)
        for seed, chain, num_views in stages:
            if num_views is not None:
                check_count(len(canvases) * num_views * num_frames)
                canvases, has_views = [copy.copy(canvas) for canvas in canvases for _ in range(num_views)], True
            if clip.lookup is not None:
                check_alignment(chain)
            rng = _generator(seed)
            for canvas in canvases:
                for transform in chain:
                    transform.apply(canvas, rng)
        framings = [canvas.framings() for canvas in canvases]
        if has_views:
            framings = _by_clip(framings, num_clips, name)
    except (SamplingError, VideoLimitError) as error:
        raise type(error)(name, error.cause or error.source) from None
    is_bare = type(clip.times) is float or type(clip.indices) is int
    has_time = not (is_bare or (clip.is_squeezed and num_frames == 1))
    return Resolved(indices, is_pad, framings, has_views or len(framings[0]) > 1, clip.lookup, has_time, is_bare)


def _by_clip(of_views: list[list[Framing]], num_clips: int, name: str) -> list[list[Framing]]:
    """The framings of each clip's views, together. They fill one tensor, so they must have one size."""
    if len(sizes := {framings[0].size for framings in of_views}) > 1:
        raise ValueError(
            f"the views of a clip must have one size, but those of {name} have {sorted(sizes)}; "
            "end the transforms with a crop, or a Resize to (height, width)"
        )
    views = len(of_views) // num_clips
    if views == 1:
        return of_views
    return [[each for one in of_views[n : n + views] for each in one] for n in range(0, len(of_views), views)]


def _select(clip: Clip, timeline: Timeline) -> Selection:
    if clip.tolerance is not None and (selection := _on_their_frames(clip, clip.tolerance, timeline)):
        return selection
    first, window = 0, timeline
    if clip.start is not None or clip.end is not None:
        if not (frames := timeline.window(clip.start, clip.end)):
            raise SamplingError(
                f"no frame starts between start={clip.start} and end={clip.end}; they are seconds from the first "
                f"frame, and the video lasts {timeline.duration:g} s"
            )
        first, window = frames.start, timeline[frames]
    if type(clip.sampler) is SlidingWindow:  # It draws nothing, and a generator would cost more than it does.
        selection = clip.sampler(window)
    elif clip.sampler is not None:
        selection = _sample(clip.sampler, window, _generator(clip.seed or ()))
    elif clip.times is not None:
        selection = _at_times(clip, timeline, window)
    elif clip.indices is not None:
        selection = _at_indices(np.array(clip.indices, np.int64, ndmin=1), len(window))
    else:
        selection = Selection(np.arange(len(window)), np.zeros(len(window), np.bool_))
    return Selection(selection.indices + first, selection.is_pad) if first else selection


def _sample(sampler: Sampler, window: Timeline, rng: np.random.Generator) -> Selection:
    chosen = sampler(window, rng)
    if type(chosen) is Selection and type(sampler) in _OWN_SAMPLERS:
        return chosen
    indices = _frame_array("a sampler's result", chosen.indices if isinstance(chosen, Selection) else chosen, np.int64)
    is_pad = np.asarray(chosen.is_pad, np.bool_) if isinstance(chosen, Selection) else np.zeros(indices.shape, np.bool_)
    if is_pad.shape != indices.shape:
        raise ValueError(f"{sampler!r} returned indices of shape {indices.shape} but is_pad of shape {is_pad.shape}")
    outside = indices.view(np.uint64) >= len(window)  # As unsigned numbers, negative indices are too large.
    if np.count_nonzero(outside):
        raise ValueError(f"{sampler!r} chose frame {indices[outside][0]}, but must keep to 0..{len(window) - 1}")
    return Selection(indices, is_pad)


def _at_indices(indices: NDArray[np.int64], length: int) -> Selection:
    outside = (indices < -length) | (indices >= length)
    if outside.any():
        raise SamplingError(f"index {indices[outside][0]} is out of range: there are {length} frames to choose from")
    return Selection(indices % length, np.zeros(indices.shape, np.bool_))


def _on_their_frames(clip: Clip, tolerance: float, timeline: Timeline) -> Selection | None:
    """``_at_times`` for a few times that each have just one frame within ``tolerance``, well inside the window.

    That is nearly every clip of a robot dataset, and takes a tenth of the time without arrays. None for any other.
    """
    times = clip.times if type(clip.times) is tuple else (clip.times,)
    if len(times) > _FEW_TIMES or type(times[0]) is not float:
        return None
    pts, begin, start = timeline.pts, timeline.begin, clip.start or 0.0
    end = timeline.end - begin if clip.end is None else min(clip.end, timeline.end - begin)
    latest, indices = end - timeline.slack(end), []
    for time in times:
        target = begin + (offset := start + time)
        index = int(pts.searchsorted(target - tolerance))
        near = pts[index : index + 2].tolist()
        is_alone = near and near[0] <= target + tolerance and (len(near) == 1 or near[1] > target + 3 * tolerance)
        if not (is_alone and time >= 0 and 0 <= offset < latest and start <= near[0] - begin < latest):
            return None
        indices.append(index)
    return Selection(np.array(indices, np.int64), np.zeros(len(indices), np.bool_))


def _at_times(clip: Clip, timeline: Timeline, window: Timeline) -> Selection:
    start = clip.start or 0.0
    end = timeline.duration if clip.end is None else min(clip.end, timeline.duration)
    times = np.array(clip.times, np.float64, ndmin=1)
    offsets = start + times
    slack = timeline.slack(end)
    is_early, is_late = offsets < max(start, 0.0) - slack, offsets >= end - slack
    targets = timeline.begin + offsets
    indices = window.nearest(targets)
    if clip.tolerance is not None:
        # A file that ends before its window does is no excuse.
        is_outside = is_early | (is_late if clip.end is None else offsets >= clip.end - slack)
        misses = np.where(is_outside, 0.0, np.abs(window.pts[indices] - targets))
        if misses.max() > clip.tolerance + timeline.rounding:
            raise SamplingError(
                f"the frame nearest to time {times.flat[misses.argmax()]:g} s (from start={start:g}) is "
                f"{misses.max():.3g} s away, more than tolerance={clip.tolerance:g}; check the times, or raise it"
            )
    return Selection(indices, is_early | is_late)


def _frame_array(name: str, values: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Indices or times as an array of ``dtype``, of shape ``[T]`` or ``[V, T]``."""
    if not isinstance(values, np.ndarray):
        values = _to_numpy(name, values)
    if values.size and values.dtype.kind not in ("iu" if dtype is np.int64 else "iuf"):
        kind = "64-bit integers" if dtype is np.int64 else "numbers"
        raise TypeError(f"{name} must be a sequence of {kind}, got {reprlib.repr(values.tolist())}")
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"{name} must have shape [frames] or [views, frames] and not be empty, got {values.shape}")
    check_count(values.size, ValueError)
    if dtype is np.float64 and not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite, got {reprlib.repr(values.tolist())}")
    return np.ascontiguousarray(values, dtype)


def _to_numpy(name: str, values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return values.numpy(force=True)
    if isinstance(values, Sequence) and values:
        # A range, or a list of them, costs nothing until it becomes an array.
        check_count(len(values) * (len(values[0]) if isinstance(values[0], Sequence) else 1), ValueError)
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"every view of {name} must have the same length, got {reprlib.repr(values)}") from None


def _as_choice(name: str, values: Any, dtype: DTypeLike) -> Any:
    """Indices or times as one of Python's numbers, a tuple of them, or a tuple of such tuples."""
    if isinstance(values, int | float) or getattr(values, "ndim", None) == 0:
        return _frame_array(name, _to_numpy(name, values).reshape(1), dtype).item()
    array = _frame_array(name, values, dtype)
    return tuple(map(tuple, array.tolist()) if array.ndim == 2 else array.tolist())


class _HashedSeed(tuple[int, ...], ISeedSequence):
    """Several times as fast as ``SeedSequence``, which also refuses negative numbers and takes (1, 0) for (1,)."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        return np.frombuffer(hashlib.blake2b(b"%d," * len(self) % self).digest(), dtype, n_words)


def _generator(seed: Seed) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_HashedSeed(seed)))
