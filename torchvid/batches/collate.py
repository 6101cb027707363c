"""Collates the user's own fields, and moves the tensors of a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchvid.engine import Device


def collate(values: Sequence[Any]) -> Any:
    """Numbers, and arrays of one shape, become a tensor; dicts of the same keys, a dict; anything else, a list."""
    kinds = set(map(type, values))
    if _all_are(kinds, Mapping) and all(value.keys() == values[0].keys() for value in values):
        return {key: collate([value[key] for value in values]) for key in values[0]}
    if _all_are(kinds, torch.Tensor):
        return torch.stack(list(values)) if len({value.shape for value in values}) == 1 else list(values)
    is_numeric = _all_are(kinds, int | float | np.generic | np.ndarray)
    if is_numeric and (_all_are(kinds, int | float) or len({getattr(value, "shape", ()) for value in values}) == 1):
        stacked = np.array(values)
        if stacked.dtype.kind in "biufc":
            return torch.from_numpy(stacked)
    return list(values)


def _all_are(kinds: set[type], kind: Any) -> bool:
    return all(issubclass(each, kind) for each in kinds)


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """``value`` with ``function`` applied to each tensor in its dicts, its lists and their lists."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) is dict:
        return {key: map_tensors(function, item) for key, item in value.items()}
    if _begins_with_tensor(value):
        return [map_tensors(function, item) for item in value]
    if type(value) is list and value and type(value[0]) is list:  # The first row's list may be empty.
        has_tensors = [isinstance(item, torch.Tensor) or _begins_with_tensor(item) for item in value]
        return [map_tensors(function, item) if has else item for item, has in zip(value, has_tensors, strict=True)]
    return value


def _begins_with_tensor(value: Any) -> bool:
    return type(value) is list and bool(value) and isinstance(value[0], torch.Tensor)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors that ``map_tensors`` would find."""
    found: list[torch.Tensor] = []
    map_tensors(found.append, value)
    return found


def await_own_work(value: Any) -> None:
    """Return once this thread's streams have made or stacked the CUDA tensors in ``value``."""
    for device in {tensor.device for tensor in tensors_in(value) if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()


def moved(value: Any, device: Device) -> Any:
    """``value`` with its tensors on ``device``, and complete."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device == device.device:  # ``to`` would give up the GIL for nothing.
            return tensor
        return tensor.to(device.device, non_blocking=tensor.is_cpu)  # The end of ``aside`` waits only for uploads.

    with device.aside():
        return map_tensors(move, value)
