"""CUDA devices. The library is loaded on first use, so that importing torchvid never touches CUDA."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from torchvid.engine.devices import Device
from torchvid.engine.spares import Spares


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
    if torch.cuda._is_in_bad_fork():  # torch has no public way to ask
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
        self.gpu = cuda_ops().make_gpu(device.index)
        # torch hands out memory that was freed on a stream even while that stream's work may still use it. The engines
        # do not wait for any stream, so batches are allocated on one that never does any work.
        self._idle_stream, self._side_stream = (
            torch.cuda.ExternalStream(cuda_ops().make_stream(self.gpu), device) for _ in range(2)
        )

    def start_nvdec(self, is_required: bool) -> None:
        obstacle, lacks_memory = cuda_ops().start_nvdec(self.gpu)
        if is_required and lacks_memory:
            raise torch.OutOfMemoryError(f"{self.device} is too full to start NVDEC: {obstacle}")
        if is_required and obstacle:
            raise RuntimeError(
                f"NVDEC is out of reach on {self.device}: {obstacle}. A container needs the driver's video libraries: "
                "start it with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video. Or pass engine='cpu', which decodes "
                "on the CPU and still converts on the GPU."
            )

    def adopt_thread(self) -> None:
        cuda_ops().adopt_thread(self.gpu)

    def empty_cache(self) -> None:
        cuda_ops().empty_cache(self.gpu)

    def allocate(self, shape: Sequence[int], dtype: torch.dtype, spares: Spares | None = None) -> torch.Tensor:
        # torch's allocator makes ``spares`` needless. In deterministic mode it fills new memory, which must end first.
        with self._on(self._idle_stream, waits=torch.are_deterministic_algorithms_enabled()):
            return torch.empty(shape, dtype=dtype, device=self.device)

    def allocate_for_caller(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=dtype, device=self.device)
        if self._callers_stream().query():  # The stream is idle, so no earlier work can still touch this memory.
            return tensor
        del tensor
        self.hand_over([tensor := self.allocate(shape, dtype)])
        return tensor

    def aside(self) -> AbstractContextManager[None]:
        return self._on(self._side_stream, waits=True)

    @contextmanager
    def _on(self, stream: torch.cuda.Stream, waits: bool) -> Iterator[None]:
        # The device comes first, or a new thread would start a context on device 0.
        with torch.cuda.device(self.device.index):
            previous = self._callers_stream()  # torch.cuda.stream does the same, with several times the Python
            torch.cuda.set_stream(stream)
            try:
                yield
                if waits:
                    stream.synchronize()
            finally:
                torch.cuda.set_stream(previous)

    def claim(self) -> None:
        if not (stream := self._callers_stream()).query():  # Waiting gives up the GIL, even for an idle stream.
            stream.synchronize()

    def hand_over(self, tensors: Iterable[torch.Tensor]) -> None:
        stream = self._callers_stream()
        for tensor in tensors:
            if tensor.device == self.device:
                tensor.record_stream(stream)

    def _callers_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device.index)
