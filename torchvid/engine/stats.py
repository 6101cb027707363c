"""Counters that say what was decoded and where the time went."""

import os
import threading
from collections import Counter
from typing import Any

from torchvid.engine.native import cpu

# One for all instances, so that a fork can wait for it.
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Stats:
    """Running totals, which any thread may add to. The engine keeps its own in ``counters``."""

    def __init__(self) -> None:
        self.__setstate__(({"batches": 0, "frames": 0, "replaced": 0, "masked": 0, "wait_seconds": 0.0}, {}))

    def __getstate__(self) -> tuple[dict[str, float], dict[str, int]]:
        counts, seconds, fallbacks = cpu.read_counters(self.counters)
        with _lock:
            totals = dict(self._totals)
        for name, amount in (counts | seconds).items():
            totals[name] = totals.get(name, 0) + amount
        return totals, dict(Counter(self._fallbacks) + Counter(fallbacks))

    def __setstate__(self, state: tuple[dict[str, float], dict[str, int]]) -> None:
        self._totals, self._fallbacks = state
        self.counters = cpu.make_counters()

    def add(self, name: str, amount: float = 1) -> None:
        """Add to one of the totals that Python keeps."""
        with _lock:
            self._totals[name] += amount

    def snapshot(self) -> dict[str, Any]:
        """The totals so far, and the ratios that follow from them."""
        totals, fallbacks = self.__getstate__()
        pictures = totals["nvdec_pictures"] + totals["cpu_pictures"]
        return totals | {
            "pictures_per_frame": pictures / max(totals["frames"], 1),
            "nvdec_share": totals["nvdec_pictures"] / max(pictures, 1),
            "fallbacks": fallbacks,
        }
