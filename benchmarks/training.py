"""Models that train while, or on what, torchvid decodes."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.timing import Tally, finish
from benchmarks.workloads import SIZE

_CLASSES = 400


def r3d_18() -> nn.Module:
    """Keeps the GPU busy: its steps are bound by arithmetic."""
    from torchvision.models import video

    model: nn.Module = video.r3d_18(num_classes=_CLASSES)
    return model


def launch_bound() -> nn.Module:
    """Hundreds of tiny kernels: its steps are bound by Python, so they show any contention for the GIL."""
    blocks = [layer for _ in range(40) for layer in (nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU())]
    return nn.Sequential(nn.AvgPool3d((4, 16, 16)), nn.Flatten(), nn.LazyLinear(64), *blocks, nn.Linear(64, _CLASSES))


MODELS: dict[str, tuple[Callable[[], nn.Module], int]] = {"r3d-18": (r3d_18, 8), "launch-bound": (launch_bound, 2)}
"""Each with a batch size at which an H100 decodes faster than it trains."""


class Trainer:
    """A model, its optimiser, and a ``[B, 3, T, H, W]`` batch that is already on the device."""

    def __init__(self, name: str, device: str) -> None:
        build, self.batch_size = MODELS[name]
        self.resident = torch.randn(self.batch_size, 3, 16, SIZE, SIZE, device=device, dtype=torch.bfloat16)
        self._device = device
        self._labels = torch.arange(self.batch_size, device=device)
        self._model = build().to(device)
        self._model(self.resident.float())  # Gives lazy layers their shapes.
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=1e-4, momentum=0.9)
        for _ in range(3):
            self.step(self.resident)

    def step(self, video: torch.Tensor) -> None:
        """Trains on one batch and waits for the result, as a loop that logs its loss does."""
        with torch.autocast(self._device, torch.bfloat16, enabled=self._device != "cpu"):
            loss = F.cross_entropy(self._model(video if video.is_cuda else video.float()), self._labels)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        finish(self._device)


@contextmanager
def in_background(trainer: Trainer) -> Iterator[Callable[[], Tally]]:
    """Trains without pause on another thread and stream. Yields a reader of the steps so far and their total time."""
    durations: list[float] = []
    stop = threading.Event()

    def train() -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            trainer.step(trainer.resident)  # Fills this stream's memory pool.
            while not stop.is_set():
                start = time.perf_counter()
                trainer.step(trainer.resident)
                durations.append(time.perf_counter() - start)

    def counters() -> Tally:
        steps = len(durations)
        return {"steps": steps, "step_seconds": sum(durations[:steps])}

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train)
        try:
            yield counters
        finally:
            stop.set()
        training.result()
