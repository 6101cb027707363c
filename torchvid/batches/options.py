"""The options of ``decode`` and ``decode_clips``."""

import multiprocessing
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, get_args

import torch
from torch.utils.data import get_worker_info

from torchvid.arguments import positive_real, positive_whole, real
from torchvid.engine import Engine, Look, PictureCache, Route, get_route, resolve_device, share_of_cores

Axes = Literal["TCHW", "CTHW", "THWC"]
OnError = Literal["raise", "replace", "mask"]
Hdr = Literal["tone_map", "keep"]

_AXES, _ON_ERRORS, _HDRS, _ENGINES = map(get_args, (Axes, OnError, Hdr, Engine))
_DTYPES = (torch.uint8, torch.float32, torch.float16, torch.bfloat16)
_RUNS_AHEAD_PER_LANE = 8  # enough to keep the engine's queue full while a batch is being finished


class DecodeOptions:
    """How to decode. Making one checks the values and does not touch CUDA.

    Args:
        device: Where the batches go: ``"cpu"``, ``"cuda"`` or ``"cuda:1"``.
        dtype: ``torch.uint8``, or float32, float16 or bfloat16, which are scaled to 0..1.
        mean: One number or three, subtracted from floats.
        std: One number or three, which then divide them.
        layout: The order of a clip's axes: ``"TCHW"``, ``"CTHW"`` or ``"THWC"``.
        ragged: Give a list of clips, which may differ in shape, instead of one tensor. A row may hold a list too.
        on_error: What becomes of a row whose video is bad: ``"raise"``, ``"replace"`` or ``"mask"``.
        engine: Who decodes the bitstream for a CUDA device: ``"nvdec"``, ``"cpu"``, or both with ``"auto"``.
        hdr: ``"tone_map"`` turns PQ and HLG video into SDR, and ``"keep"`` leaves its signal as it is.
        num_threads: The most cores that decode. By default, this process's share of the machine's.
    """

    def __init__(
        self,
        *,
        device: str | int | torch.device | None = "cpu",
        dtype: torch.dtype = torch.uint8,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        layout: Axes = "TCHW",
        ragged: bool = False,
        on_error: OnError = "raise",
        engine: Engine = "auto",
        hdr: Hdr = "tone_map",
        num_threads: int | None = None,
    ) -> None:
        self.device = torch.get_default_device() if device is None else torch.device(device)
        self.layout = one_of("layout", layout, _AXES)
        self.ragged = bool(ragged)
        self.on_error = one_of("on_error", on_error, _ON_ERRORS)
        self.engine = one_of("engine", engine, _ENGINES)
        self.num_threads = None if num_threads is None else positive_whole("num_threads", num_threads)
        one_of("device", self.device.type, ("cpu", "cuda"))
        if engine == "nvdec" and self.device.type == "cpu":
            raise ValueError("engine='nvdec' decodes into GPU memory, so it needs device='cuda'")
        if one_of("dtype", dtype, _DTYPES) is torch.uint8 and not (mean is None and std is None):
            raise ValueError(
                "mean and std apply to floats in 0..1; set the dtype to torch.float32, float16 or bfloat16"
            )
        means = (0.0, 0.0, 0.0) if mean is None else _per_channel("mean", mean, real)
        stds = (1.0, 1.0, 1.0) if std is None else _per_channel("std", std, positive_real)
        self.look = Look(dtype, means, stds, one_of("hdr", hdr, _HDRS) == "tone_map")
        self.cache: PictureCache | None = None
        """Set by a pipeline that was given ``cache_bytes``."""

    def check_process(self) -> None:
        """Raise if this process cannot use the device, and turn ``"cuda"`` into the calling thread's current GPU."""
        if self.device.type == "cuda" and get_worker_info() is not None and _was_forked():
            raise RuntimeError(
                "torchvid cannot use CUDA in a forked DataLoader worker. Pass num_workers=0, or use tv.Loader: "
                "decoding has its own threads. To keep workers for your own code, end their pipe at .batch(n) and "
                "decode in the training process: DecodeClips(DataLoader(pipe, batch_size=None, num_workers=4), ...)."
            )
        if self.cache:
            self.cache.check_process()
        self.device = resolve_device(self.device)

    def route(self) -> Route:
        """This process's route for these options, after ``check_process``."""
        return get_route(self.device, self.engine, self.num_threads or share_of_cores())

    @property
    def runs_ahead(self) -> int:
        """How many runs must be in flight to keep the engines busy."""
        return self.route().lanes * (_RUNS_AHEAD_PER_LANE if self.device.type == "cuda" else 3)


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    """``value``, if it is one of ``choices``."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def _per_channel(name: str, value: Any, check: Callable[[str, Any], float]) -> tuple[float, ...]:
    values = value if isinstance(value, tuple | list) else [value]
    if not all(type(each) is float for each in values):  # Floats are spared torch, which gives up the GIL at each step.
        values = torch.as_tensor(value, dtype=torch.float64).flatten().tolist()
    if len(values) not in (1, 3):
        raise ValueError(f"{name} must be one number, or one for each of R, G and B; got {value!r}")
    channels = tuple(check(name, each) for each in values) * (3 // len(values))
    if max(channels) > 1:
        raise ValueError(f"mean and std apply to pixels in 0..1, but {name} is {channels}; divide it by 255")
    return channels


def _was_forked() -> bool:
    return multiprocessing.get_start_method(allow_none=True) in ("fork", None)  # in a child, the one that started it
