"""CUDA devices. The library is loaded on first use, so that importing torchvid never touches CUDA."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from torchvid import native
from torchvid.kernel.devices import Device
from torchvid.kernel.spares import Spares


@cache
def cuda_ops() -> ModuleType:
    """The CUDA library. Raises, with the remedy, where it cannot run."""
    if not torch.cuda.is_available():
        hidden = f"no GPU is visible, or its driver is too old for CUDA {torch.version.cuda} (see nvidia-smi)"
        cause = hidden if torch.version.cuda else "this build of torch has no CUDA"
        raise RuntimeError(f"torchvid cannot decode to CUDA: {cause}. Mend that, or use device='cpu'.")
    if find_spec("torchvid._cuda") is None:
        raise RuntimeError(
            "this torchvid was built without CUDA. Install it again without TORCHVID_CPU_ONLY and, if you pass "
            "--no-build-isolation, with CUDA_HOME naming a CUDA toolkit; or use device='cpu'."
        )
    library = import_module("torchvid._cuda")
    check_driver(*library.versions())
    return library


def check_driver(built_with: int, driver_runs: int) -> None:
    """Raise if the driver is too old for the toolkit. Versions are CUDA's own: 13000 is 13.0."""
    if driver_runs // 1000 < built_with // 1000:
        raise RuntimeError(
            f"torchvid was built with CUDA {built_with // 1000}, but the driver runs only CUDA {driver_runs // 1000}. "
            f"Update the driver, or build with a CUDA {driver_runs // 1000} toolkit: "
            "CUDA_HOME=/path/to/it pip install --no-build-isolation ."
        )


def resolve_cuda_device(device: torch.device) -> torch.device:
    """``device`` with its index, once it is known to work in this process."""
    if torch.cuda._is_in_bad_fork():
        raise RuntimeError(
            "CUDA cannot be used in a forked process once its parent has. Decode in the parent, or start the "
            "process with 'spawn'."
        )
    cuda_ops()
    index = torch.cuda.current_device() if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise RuntimeError(f"there is no {device}: torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)


class CudaDevice(Device):
    """Engines finish a run before they report it, so a finished batch is safe on every stream."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._converter: native.cpu.Converter = cuda_ops().make_converter(device.index)
        # torch reuses a stream's freed memory without waiting, so batches must not come from the trainer's stream.
        self._stream = torch.cuda.Stream(device, priority=-1)

    def converter(self) -> "native.cpu.Converter":
        return self._converter

    def allocate(self, shape: Sequence[int], dtype: torch.dtype, spares: Spares | None = None) -> torch.Tensor:
        with self.aside():  # torch keeps spares of its own
            return torch.empty(shape, dtype=dtype, device=self.device)

    @contextmanager
    def aside(self) -> Iterator[None]:
        # The device comes first, or a new thread would start a context on device 0.
        with torch.cuda.device(self.device.index):
            previous = self._callers_stream()  # torch.cuda.stream does the same, with several times the Python
            torch.cuda.set_stream(self._stream)
            try:
                yield
                self._stream.synchronize()
            finally:
                torch.cuda.set_stream(previous)

    def claim(self) -> None:
        self._callers_stream().synchronize()

    def hand_over(self, tensors: Iterable[torch.Tensor]) -> None:
        stream = self._callers_stream()
        for tensor in tensors:
            if tensor.device == self.device:
                tensor.record_stream(stream)

    def _callers_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device.index)
