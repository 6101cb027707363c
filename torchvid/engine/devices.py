"""Where batches live. Everything that differs between the CPU and CUDA is behind this interface."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch.utils.data import get_worker_info

from torchvid.engine.native import cpu
from torchvid.engine.spares import SharedSpares, Spares

# Outside a pipeline, the memory of the last two outputs of these sizes is used again. malloc does that for smaller
# ones, and larger ones would be too much to keep. It spares the system the clearing of new pages.
_MIN_KEPT_BYTES, _MAX_KEPT_BYTES, _KEPT_OUTPUTS = 32 << 20, 256 << 20, 2


class Device:
    """The CPU, and the base of other devices."""

    gpu: "cpu.Gpu | None" = None

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._spares = Spares(_KEPT_OUTPUTS)

    def start_nvdec(self, is_required: bool) -> None:
        """Get the decoding engines ready. If they are of no use here, raise or else leave all runs to the CPU."""

    def adopt_thread(self) -> None:
        """Call first in a thread of torchvid's own, so that it disturbs no CUDA graph that another is capturing."""

    def visit(self) -> None:
        """Create the decoders that runs are waiting for. The caller must not be capturing a CUDA graph."""
        if self.gpu is not None and cpu.needs_visit(self.gpu):
            cpu.listen(cpu.make_bell(), 0, self.gpu)

    def empty_cache(self) -> None:
        """Free the decoders and the memory that are kept between runs."""
        self._spares = Spares(_KEPT_OUTPUTS)

    def allocate(self, shape: Sequence[int], dtype: torch.dtype, spares: Spares | None = None) -> torch.Tensor:
        """Memory that an engine may write at once. With ``spares``, it comes from there and goes back there."""
        size = math.prod(shape) * dtype.itemsize
        if not size:
            return torch.empty(shape, dtype=dtype)
        if get_worker_info() is not None:  # as default_collate does, or the batch is copied to be sent
            lend = spares.lend_shared if isinstance(spares, SharedSpares) else torch.UntypedStorage._new_shared
            return torch.empty(0, dtype=dtype).set_(lend(size)).view(shape)
        if spares is not None or _MIN_KEPT_BYTES <= size < _MAX_KEPT_BYTES:
            return torch.from_numpy((spares or self._spares).lend(size)).view(dtype).view(shape)
        # NumPy asks for huge pages, whose first touch costs a fraction of that of as many small ones. It also sets the
        # shape, because torch gives up the GIL to make a view and again to free it.
        tensor = torch.from_numpy(np.empty(shape, f"u{dtype.itemsize}"))
        return tensor if tensor.dtype is dtype else tensor.view(dtype)

    def allocate_for_caller(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        """As ``allocate``, and already handed over to the calling thread."""
        return self.allocate(shape, dtype)

    def aside(self) -> AbstractContextManager[None]:
        """A block whose torch work does not queue behind the trainer's, and is complete when it ends."""
        return nullcontext()

    def claim(self) -> None:
        """Return once the work that the calling thread has queued can no longer touch a tensor of the caller's."""

    def hand_over(self, tensors: Iterable[torch.Tensor]) -> None:
        """Keep the tensors' memory from being reused while the calling thread's work may still read it."""
