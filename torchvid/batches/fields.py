"""One clip field of a batch: its pixels, and the facts about them that stand beside it."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchvid.batches.clip import Clip, Resolved, resolve
from torchvid.batches.options import DecodeOptions
from torchvid.batches.outputs import check_out_shape, check_output_size
from torchvid.batches.sounds import SoundField
from torchvid.engine import Layout, Slot, Spares, get_device, layout_of
from torchvid.errors import VideoError
from torchvid.samplers.windows import SlidingWindow
from torchvid.timeline import Timeline
from torchvid.transforms import Framing

FACTS = ("pts", "indices", "is_pad", "box", "flip")
SOURCE_FACTS = ("fps", "num_frames", "first_pts")
"""Of the whole video that a clip comes from. They are 0 for a masked row."""

# When no row of a batch can be read, its clips have the shape that they would have had in this video.
_TYPICAL_TIMELINE = Timeline(np.arange(300) / 30, 10.0, np.arange(300))
_TYPICAL_SHAPE = (256, 340, 1.0)


class ClipField:
    """The first row to be placed sets the shape, and the one tensor is then allocated."""

    def __init__(
        self, key: str, size: int, options: DecodeOptions, out: torch.Tensor | None, spares: Spares | None
    ) -> None:
        self.key = key
        self.tensors: list[Any] = [None] * size if options.ragged else [out]
        """One for each row if they are ragged, and otherwise the one that they share."""
        self._options, self._device, self._is_callers = options, get_device(options.device), out is not None
        self._spares = spares
        self.sound = SoundField(size, options.ragged, spares)
        self._first_name = ""
        # The address, stride and layout are found again only when a clip's form differs from that of the one before.
        self._form: object = None
        self._address = self._row_bytes = 0
        self._layout: Layout = ((), (), ())
        # Only these facts are kept, and not the resolved clips, whose many small objects would set off Python's full
        # garbage collections. Those stop the trainer.
        self._facts: list[tuple[Any, ...]] = [()] * size
        self._timelines: list[Timeline | None] = [None] * size
        self._example: Resolved | None = None

    @property
    def nbytes(self) -> int:
        return self.sound.nbytes + sum(tensor.nbytes for tensor in self.tensors if tensor is not None)

    def place(self, position: int, name: str, clip: Resolved, timeline: Timeline) -> Slot:
        """The slot that a row's clip is to fill."""
        indices, _, crops_of_clips, has_views, lookup, has_time, _ = clip
        framings = [framing for crops in crops_of_clips for framing in crops] if has_views else crops_of_clips[0]
        form = indices.shape, framings[0].size, has_views and len(framings), lookup, has_time
        if form != self._form or self._options.ragged:
            self._find_memory(position, name, clip)
            self._form = form
        self._facts[position], self._example = _facts(clip, framings, timeline.pts[indices]), clip
        self._timelines[position] = timeline
        if lookup is not None:
            framings = [lookup.applied(framing, self._device) for framing in framings]
        return indices, framings, self._address + position * self._row_bytes, self._layout

    def mask(self, position: int, clip: Clip) -> None:
        """Make a row's slot zeros, and all of its frames padding."""
        ragged = self._options.ragged
        known = _typical(clip) if ragged or self._example is None else self._example
        blank = Framing((0, 0, 0, 0), (0, 0, 0, 0), known.framings[0][0].size, False, False)
        zeros = np.zeros_like(known.indices)
        blanks = [[blank] * len(crops) for crops in known.framings]
        masked = known._replace(indices=zeros, is_pad=zeros == 0, framings=blanks)
        if not self._is_callers:
            self._find_memory(position, "a masked row", masked)
        framings = [framing for crops in masked.framings for framing in crops]
        self._facts[position], self._example = _facts(masked, framings, zeros.astype(np.float64)), masked
        self._timelines[position] = None
        if clip.audio:
            self.sound.mask(position, clip.audio, known, _TYPICAL_TIMELINE)
        with self._device.aside():
            (self.tensors if ragged else self.tensors[0])[position].zero_()

    def finish(self) -> dict[str, Any]:
        """The pixels and their facts. The facts are still on the CPU."""
        ragged = self._options.ragged
        fields: dict[str, Any] = {self.key: list(self.tensors) if ragged else self.tensors[0]}
        for name, values in zip(FACTS, zip(*self._facts, strict=True), strict=True):
            dtype = np.float32 if name == "box" else None
            is_list = ragged and (name not in ("box", "flip") or np.ndim(self._facts[0][-1]) > 0)
            tensors = [torch.from_numpy(np.array(value, dtype)) for value in (values if is_list else [values])]
            fields[f"{self.key}_{name}"] = tensors if is_list else tensors[0]
        for name, array in zip(SOURCE_FACTS, _source_facts(self._timelines), strict=True):
            fields[f"{self.key}_{name}"] = torch.from_numpy(array)
        return fields | self.sound.finish(self.key)

    def _shape_of(self, clip: Resolved, axes: str) -> tuple[int, ...]:
        clips, frames = clip.indices.shape
        height, width = clip.framings[0][0].size
        sides = {"T": frames, "C": 3 if clip.lookup is None else 1, "H": height, "W": width}
        shape = tuple(map(sides.__getitem__, axes))
        return (clips * len(clip.framings[0]), *shape) if clip.has_views else shape

    def _find_memory(self, position: int, name: str, clip: Resolved) -> None:
        axes = self._options.layout if clip.has_time else self._options.layout.replace("T", "")
        shape, dtype = self._shape_of(clip, axes), (clip.lookup or self._options.look).dtype
        if self._options.ragged:
            tensor = self.tensors[position] = self._allocate(name, shape, dtype)
            row_stride, strides = 0, tensor.stride()
        else:
            tensor = self._shared_tensor(name, shape, dtype)
            row_stride, strides = tensor.stride(0), tensor.stride()[1:]
        self._address, self._row_bytes = tensor.data_ptr(), row_stride * tensor.itemsize
        self._layout = layout_of(shape, strides, axes)

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        check_output_size(name, shape, dtype)
        return self._device.allocate(shape, dtype, self._spares)

    def _shared_tensor(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        tensor: torch.Tensor | None = self.tensors[0]
        whole = (len(self._facts), *shape)
        # A lone row that fails after it was placed may be replaced by one of another shape.
        if tensor is None or (whole[0] == 1 and tensor.shape != whole and not self._is_callers):
            tensor = self.tensors[0] = self._allocate(name, whole, dtype)
            self._first_name = name
        if tensor.dtype != dtype:
            raise ValueError(
                f"the clips of a batch must have one dtype, but {name} gives {dtype} and the first gives "
                f"{tensor.dtype}. Give them lookup tables of one dtype, or pass ragged=True for a list of clips."
            )
        if self._is_callers:
            check_out_shape(tensor, whole)
        elif tensor.shape != whole:
            raise ValueError(
                f"the clips of a batch must have one shape, but {name} gives {shape} and {self._first_name} gives "
                f"{tuple(tensor.shape[1:])}. Sample a fixed number of frames and fix their size, as with "
                "transform_clips(Resize(256), CenterCrop(224)), or pass ragged=True for a list of clips."
            )
        return tensor


def _facts(clip: Resolved, framings: list[Framing], pts: NDArray[np.float64]) -> tuple[Any, ...]:
    """In the order of FACTS, with a view axis if the pixels have one."""
    indices, is_pad = clip.indices, clip.is_pad
    if clip.is_bare:
        pts, indices, is_pad = pts[0], indices[0], is_pad[0]
    if not clip.has_views:
        return pts[0], indices[0], is_pad[0], framings[0].box, framings[0].flip
    per_frame = (values.repeat(len(clip.framings[0]), axis=0) for values in (pts, indices, is_pad))
    return *per_frame, np.array([each.box for each in framings]), np.array([each.flip for each in framings])


def _source_facts(timelines: list[Timeline | None]) -> tuple[NDArray[Any], ...]:
    """In the order of SOURCE_FACTS. ``Timeline.fps`` would cost each clip ten calls, so the rates come all at once."""
    extents = [(0, 0.0, 0.0) if each is None else (each.pts.size, each.pts[0], each.end) for each in timelines]
    counts, firsts, ends = map(np.array, zip(*extents, strict=True))
    return counts / np.where(ends > firsts, ends - firsts, np.inf), counts, firsts


def _typical(clip: Clip) -> Resolved:
    """The clip as it would be in a typical video. If even that fails, one whole frame."""
    chosen = clip.times if clip.indices is None else clip.indices
    indices = None if chosen is None else np.zeros(np.shape(chosen), np.int64)
    typical = replace(clip, indices=indices, times=None, start=None, end=None, tolerance=None)
    if isinstance(clip.sampler, SlidingWindow):  # A later one may lie beyond the typical video.
        typical = replace(typical, sampler=replace(clip.sampler, number=0))
    try:
        return resolve(typical, "", _TYPICAL_TIMELINE, *_TYPICAL_SHAPE)
    except VideoError:
        return resolve(
            replace(typical, indices=0 if np.isscalar(chosen) else [0], sampler=None, transforms=(), stages=()),
            "",
            _TYPICAL_TIMELINE,
            *_TYPICAL_SHAPE,
        )
