"""One clip field of a batch: its pixels, and the facts about them that stand beside it."""

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchvid.batches.clip import Clip, Request, resolve
from torchvid.batches.options import DecodeOptions
from torchvid.batches.slots import check_out_shape, check_output_size, shape_of, wanted_in
from torchvid.errors import VideoError
from torchvid.kernel import Device
from torchvid.planner import Wanted
from torchvid.timeline import Timeline
from torchvid.transforms import Framing

FACTS = ("pts", "indices", "is_pad", "box", "flip")

# When no row of a batch can be read, its clips have the shape that they would have had in this video.
_TYPICAL_TIMELINE = Timeline(np.arange(300) / 30, 10.0, np.arange(300))
_TYPICAL_SHAPE = (256, 340, 1.0)


class ClipField:
    """The first row to be resolved sets the shape, and the one tensor is then allocated. Any thread may ``place``."""

    def __init__(self, key: str, size: int, options: DecodeOptions, device: Device, out: torch.Tensor | None) -> None:
        self.key = key
        self._options, self._device, self._is_callers = options, device, out is not None
        self._tensor = out
        self._first_name = ""
        self._ragged: list[torch.Tensor | None] = [None] * size
        # Not the requests: their many small objects would bring on Python's full collections, which stop the trainer.
        self._facts: list[tuple[Any, ...] | None] = [None] * size
        self._example: Request | None = None
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (self._tensor, *self._ragged) if tensor is not None)

    @property
    def is_allocated(self) -> bool:
        """Whether all rows have their memory, which ragged ones get one by one."""
        return self._tensor is not None

    def place(self, position: int, name: str, request: Request, timeline: Timeline) -> tuple[Wanted, torch.Tensor]:
        """The writes that fill a row's slot, and the tensor that they go to."""
        options = self._options
        shape = shape_of(request, options.layout)
        if options.ragged:
            tensor = self._ragged[position] = self._allocate(name, shape)
            address, strides = tensor.data_ptr(), tensor.stride()
        else:
            tensor = self._shared_tensor(name, shape)
            row_stride, *rest = tensor.stride()
            address, strides = tensor.data_ptr() + position * row_stride * tensor.element_size(), tuple(rest)
        self._facts[position], self._example = _facts(request, timeline.pts[request.indices]), request
        return wanted_in(request, options.layout, options.look, address, strides), tensor

    def _allocate(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        check_output_size(name, shape, self._options.look.dtype)
        return self._device.allocate(shape, self._options.look.dtype)

    def _shared_tensor(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        whole = (len(self._facts), *shape)
        with self._lock:
            # A lone row is placed again if its frame table was corrected, perhaps with another number of frames.
            if self._tensor is None or (whole[0] == 1 and self._tensor.shape != whole and not self._is_callers):
                self._tensor, self._first_name = self._allocate(name, whole), name
        if self._is_callers:
            check_out_shape(self._tensor, whole)
        elif self._tensor.shape != whole:
            raise ValueError(
                f"the clips of a batch must have one shape, but {name} gives {shape} and {self._first_name} gives "
                f"{tuple(self._tensor.shape[1:])}. Sample a fixed number of frames and fix their size, as with "
                "transform_clips(Resize(256), CenterCrop(224)), or pass ragged=True for a list of clips."
            )
        return self._tensor

    def mask(self, position: int, clip: Clip) -> None:
        """Make a row's slot zeros, and all of its frames padding."""
        ragged = self._options.ragged
        known = _typical_request(clip) if ragged or self._example is None else self._example
        blank = Framing((0, 0, 0, 0), (0, 0, 0, 0), known.framings[0][0].size, False, False)
        zeros = np.zeros_like(known.indices)
        request = Request(zeros, zeros == 0, [[blank] * len(crops) for crops in known.framings], known.has_views)
        if not (
            self._is_callers
            and self._tensor is not None
            and self._tensor.shape[1:] != shape_of(request, self._options.layout)
        ):
            self.place(position, "a masked row", request, _TYPICAL_TIMELINE)
        self._facts[position], self._example = _facts(request, zeros.astype(np.float64)), request
        slot = self._ragged[position] if ragged else self._tensor[position]  # type: ignore[index]
        assert slot is not None
        with self._device.aside():
            slot.zero_()

    def finish(self) -> dict[str, Any]:
        """The pixels and their facts. The facts are still on the CPU."""
        rows = [facts for facts in self._facts if facts is not None]
        fields: dict[str, Any] = {self.key: self._ragged if self._options.ragged else self._tensor}
        for name, values in zip(FACTS, zip(*rows, strict=True), strict=True):
            is_list = self._options.ragged and (name not in ("box", "flip") or np.ndim(rows[0][-1]) > 0)
            tensors = (
                [torch.tensor(value, device="cpu") for value in values]
                if is_list
                else torch.from_numpy(np.array(values))
            )
            fields[f"{self.key}_{name}"] = tensors
        return fields


def _facts(request: Request, pts: NDArray[np.float64]) -> tuple[Any, ...]:
    """In the order of FACTS, with a view axis if the pixels have one."""
    if not request.has_views:
        framing = request.framings[0][0]
        return pts[0], request.indices[0], request.is_pad[0], np.array(framing.box, np.float32), framing.flip
    framings = [framing for crops in request.framings for framing in crops]
    per_frame = (values.repeat(len(request.framings[0]), axis=0) for values in (pts, request.indices, request.is_pad))
    return *per_frame, np.array([each.box for each in framings], np.float32), np.array([each.flip for each in framings])


def _typical_request(clip: Clip) -> Request:
    chosen = clip.indices or clip.times
    indices = None if chosen is None else np.zeros(np.shape(chosen), np.int64)
    typical = Clip(clip.source, indices, sampler=clip.sampler, seed=clip.seed, transforms=clip.transforms)
    try:
        return resolve(typical, "", _TYPICAL_TIMELINE, *_TYPICAL_SHAPE)
    except VideoError:
        return resolve(Clip(clip.source, [0]), "", _TYPICAL_TIMELINE, *_TYPICAL_SHAPE)
