"""A clip is a request without pixels. Resolving it against its video gives exact frames and boxes."""

import copy
import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from torchvid.arguments import real
from torchvid.batches.audio import Audio
from torchvid.batches.frame_choice import as_choice, at_exact_times, at_indices, at_times, by_sampler
from torchvid.batches.lookups import Lookup, check_alignment
from torchvid.batches.seeds import Seed, generator_of
from torchvid.errors import SamplingError, VideoLimitError, shown_location
from torchvid.samplers import one_video
from torchvid.samplers.selection import Sampler, Selection, check_count
from torchvid.samplers.windows import SlidingWindow
from torchvid.timeline import Timeline
from torchvid.transforms import Framing, Transform, adopt
from torchvid.transforms.framing import Canvas
from torchvid.transforms.order import check_order

_OWN_TRANSFORMS = -1  # added to a clip's seed, so that they draw apart from its sampler


@dataclass(frozen=True, repr=False)
class Clip:
    """Frames wanted from ``source``: those at ``indices``, at ``times``, chosen by ``sampler``, or else all.

    It holds no pixels and opens no file. ``decode`` and ``decode_clips`` replace it by its frames.

    Args:
        source: The video: anything that ``VideoDecoder`` takes.
        indices: Frames by their position in the window, from its end if negative. A sequence, an array or a tensor,
            which is kept as a tuple. With two dimensions, each row is a view. A bare number gives a frame with no
            time axis.
        times: Frames by their seconds from ``start``, in the same forms. Each takes the nearest frame. One outside the
            window is clamped, and marked as padding.
        start: Where the window of frames to choose from begins, in seconds from the video's first frame.
        end: Where it ends. A frame that starts at this time is not in it.
        tolerance: The most seconds by which one of ``times`` may miss its frame. More raises ``SamplingError``.
        sampler: Chooses the frames once the video is open. In a pipeline its draws follow from the seed, the epoch and
            the row, and otherwise they come from torch's generator.
        transforms: This clip's own, which come before those of any stage, and draw as ``sampler`` does.
        lookup: A 1-D table, for depth and masks. The frames then have one channel and the table's dtype, and each pixel
            is the entry for the nearest stored luma code. Colour, ``mean`` and pixel transforms do not apply.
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
    """If the clip lists a single frame, its pixels get no time axis, though the facts keep theirs, as in LeRobot."""
    seed: Seed | None = None
    """What ``sampler`` and ``transforms`` draw from. None until a stage or the batch supplies it."""
    stages: tuple[tuple[Seed, tuple[Transform, ...], int | None], ...] = ()
    """A seed, a chain and a number of views for each transform stage."""
    audio: Audio | None = None
    """The sound that ``sample_audio`` has asked for."""

    def __post_init__(self) -> None:
        fields = self.__dict__
        if self.indices is not None:
            fields["indices"] = as_choice("indices", self.indices, np.int64)
        if self.times is not None:
            fields["times"] = as_choice("times", self.times, np.float64)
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
        """This clip with another source, times and window. It skips the checks, which are most of a clip's cost."""
        return self._with(source=source, times=times, start=start, end=end)

    def with_seed(self, seed: Seed) -> "Clip":
        """This clip with the seed for its own sampler and transforms."""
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
    """``sampler``, unless it is a class, a ``clips_at_*`` function or not callable. ``taker`` is named in the error."""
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
            rng = generator_of(seed)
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
    start = clip.start or 0.0
    if clip.tolerance is not None and (
        selection := at_exact_times(clip.times, start, clip.end, clip.tolerance, timeline)
    ):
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
        selection = by_sampler(clip.sampler, window, generator_of(clip.seed or ()))
    elif clip.times is not None:
        selection = at_times(clip.times, start, clip.end, clip.tolerance, timeline, window)
    elif clip.indices is not None:
        selection = at_indices(clip.indices, len(window))
    else:
        selection = Selection(np.arange(len(window)), np.zeros(len(window), np.bool_))
    return Selection(selection.indices + first, selection.is_pad) if first else selection
