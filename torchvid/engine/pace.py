"""Estimates of how long each engine takes over a run, which learn from the runs that finish."""

from torchvid.index.bitstream import Codec
from torchvid.runs import Run

_MEMORY = 0.97
_CPU_COST_BY_CODEC = {Codec.HEVC: 1.6, Codec.VP9: 1.2}


def nvdec_seconds(run: Run) -> float:
    """On one of Hopper's engines, which hardly mind the bit rate."""
    return len(run.packets) * (175e-6 + 0.15e-6 * _macroblocks(run))


def cpu_seconds(run: Run) -> float:
    """On one server core."""
    per_picture = 50e-6 + 1.1e-6 * _macroblocks(run) * _CPU_COST_BY_CODEC.get(run.table.stream.codec, 1)
    return len(run.packets) * per_picture + 0.2e-6 * run.nbytes


def _macroblocks(run: Run) -> float:
    return run.setup.format.width * run.setup.format.height / 256


class Pace:
    """The recent ratio of measured to estimated time."""

    def __init__(self, ratio: float) -> None:
        self._estimated = 0.2  # the first guess weighs as much as a few runs
        self._measured = ratio * self._estimated

    @property
    def ratio(self) -> float:
        return self._measured / self._estimated

    def observe(self, estimated: float, measured: float) -> None:
        self._estimated = _MEMORY * self._estimated + estimated
        self._measured = _MEMORY * self._measured + measured
