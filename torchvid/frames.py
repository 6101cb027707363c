"""Decoded frames with their times: what ``VideoDecoder`` and the ``clips_at_*`` functions return."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from torchvid.sheet import Strip, caption, draw_sheet

_MAX_DISPLAYED_FRAMES = 64
_FACTS = ("pts_seconds", "duration_seconds", "indices")


@dataclass(eq=False, repr=False)
class Frame:
    """One frame. It unpacks as ``data, pts_seconds, duration_seconds``."""

    data: Tensor
    """The pixels, in three dimensions."""
    pts_seconds: float
    """When the frame starts, on the file's own clock."""
    duration_seconds: float
    index: int | None = None
    """The frame's position in its video."""

    def __post_init__(self) -> None:
        if self.data.ndim != 3:
            raise ValueError(f"a Frame's data must have 3 dimensions, got shape {tuple(self.data.shape)}")
        self.pts_seconds = float(self.pts_seconds)
        self.duration_seconds = float(self.duration_seconds)

    def __iter__(self) -> Iterator[Tensor | float]:
        return iter((self.data, self.pts_seconds, self.duration_seconds))

    def __repr__(self) -> str:
        return _describe(self)

    def pin_memory(self) -> "Frame":
        """A copy in page-locked memory, as ``DataLoader(pin_memory=True)`` asks for. Pixels on a GPU stay there."""
        return replace(self, data=_pinned(self.data))


@dataclass(eq=False, repr=False)
class FrameBatch:
    """Frames along any number of leading dimensions. Indexing and iteration apply to every field at once."""

    data: Tensor
    """The pixels. The last three dimensions are a frame's."""
    pts_seconds: Tensor
    """When each frame starts, on the file's own clock: float64, on the CPU."""
    duration_seconds: Tensor
    indices: Tensor | None = None
    """Each frame's position in its video: int64, on the CPU. Whatever torchvid decodes has them."""

    def __post_init__(self) -> None:
        if self.data.ndim < 3:
            raise ValueError(f"a FrameBatch's data needs 3 or more dimensions, got shape {tuple(self.data.shape)}")
        for name in _FACTS:
            field = vars(self)[name]
            if field is not None and field.shape != self.data.shape[:-3]:
                raise ValueError(
                    f"{name} must have one entry for each frame, so shape {tuple(self.data.shape[:-3])}, "
                    f"got {tuple(field.shape)}"
                )

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, key: Any) -> "FrameBatch":
        return self._map(lambda field: field[key])

    def __iter__(self) -> Iterator["FrameBatch"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return _describe(self)

    def pin_memory(self) -> "FrameBatch":
        """A copy in page-locked memory, as ``DataLoader(pin_memory=True)`` asks for. Pixels on a GPU stay there."""
        return self._map(_pinned)

    def _repr_png_(self) -> bytes | None:
        """A notebook shows a contact sheet of the first frames."""
        if not (count := self.pts_seconds.numel()):
            return None
        strips, png = strips_of(self, _MAX_DISPLAYED_FRAMES), io.BytesIO()
        if count > _MAX_DISPLAYED_FRAMES:
            strips.append(Strip(f"and {count - _MAX_DISPLAYED_FRAMES} more frames", [], []))
        draw_sheet(strips).save(png, "PNG")
        return png.getvalue()

    def _map(self, function: Callable[[Tensor], Tensor]) -> "FrameBatch":
        indices = None if self.indices is None else function(self.indices)
        return FrameBatch(function(self.data), function(self.pts_seconds), function(self.duration_seconds), indices)


class _TensorOnDemand:
    """A field that may hold an array until it is first read.

    Most callers read only the pixels, and torch gives up the GIL twice for each tensor from NumPy that it frees. Among
    many threads, that takes longer than all the rest of a small request.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, frames: FrameBatch | None, owner: type) -> Any:
        if frames is None:
            return self
        if type(value := vars(frames)[self._name]) is np.ndarray:
            value = vars(frames)[self._name] = torch.from_numpy(value)
        return value

    def __set__(self, frames: FrameBatch, value: Any) -> None:
        vars(frames)[self._name] = value


for _name in _FACTS:
    setattr(FrameBatch, _name, _TensorOnDemand(_name))


def strips_of(frames: FrameBatch, limit: int) -> list[Strip]:
    """The first ``limit`` frames, with a strip for each clip."""
    clips = frames if frames.data.ndim > 3 else frames[None]
    strips = []
    for position in np.ndindex(*clips.pts_seconds.shape[:-1]):
        if not (clip := clips[position][:limit]):
            break
        limit -= len(clip)
        indices = [None] * len(clip) if clip.indices is None else clip.indices.tolist()
        captions = list(map(caption, clip.pts_seconds.tolist(), indices))
        strips.append(Strip(f"clip {', '.join(map(str, position))}" if position else "", clip.data, captions))
    return strips


def _pinned(tensor: Tensor) -> Tensor:
    return tensor.pin_memory() if tensor.is_cpu else tensor


def _describe(frames: Frame | FrameBatch) -> str:
    lines = [f"{name}: {getattr(frames, name)}" for name in vars(frames) if name != "data"]
    return "\n  ".join([f"{type(frames).__name__}:", f"data (shape): {frames.data.shape}", *lines])


def _collate(items: Sequence[Frame | FrameBatch], *, collate_fn_map: object = None) -> FrameBatch:
    indices = [item.index if isinstance(item, Frame) else item.indices for item in items]
    return FrameBatch(
        default_collate([item.data for item in items]),
        default_collate([item.pts_seconds for item in items]),
        default_collate([item.duration_seconds for item in items]),
        None if any(index is None for index in indices) else default_collate(indices),
    )


# This table is the way to extend default_collate that its documentation gives.
default_collate_fn_map.update({Frame: _collate, FrameBatch: _collate})
