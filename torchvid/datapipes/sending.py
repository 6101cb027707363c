"""Sends the small tensors of a batch from a DataLoader worker inside the batch's own message.

torch gives every tensor that it sends a file of shared memory, and passes that over a new connection. That takes
0.4 ms however small the tensor is, and a batch has a dozen small ones beside its pixels.
"""

import weakref
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

from torchvid.batches.collate import tensors_in

_MAX_BYTES = 64 << 10  # what a pipe holds, so a larger tensor would keep the sender waiting

# By id, since == compares the elements of tensors.
_marked: "weakref.WeakValueDictionary[int, torch.Tensor]" = weakref.WeakValueDictionary()


def send_small_tensors_inline(batch: dict[str, Any]) -> None:
    """Marks the tensors of ``batch``, which stay plain tensors. Those of other origins are sent as before."""
    ForkingPickler.register(torch.Tensor, _reduce)
    _marked.update({id(tensor): tensor for tensor in tensors_in(batch)})


def _reduce(tensor: torch.Tensor) -> Any:
    if _marked.get(id(tensor)) is tensor and tensor.layout is torch.strided and tensor.nbytes <= _MAX_BYTES:
        # NumPy refuses some tensors, such as those of bfloat16 and those that require a gradient.
        with suppress(TypeError, RuntimeError):
            return torch.from_numpy, (tensor.numpy(),)
    return reduce_tensor(tensor)
