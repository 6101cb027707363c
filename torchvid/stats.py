"""Counters that say what was decoded and where the time went."""

import os
import threading
from collections import Counter
from typing import Any

_COUNTS = ("batches", "frames", "nvdec_pictures", "cpu_pictures", "bytes_read", "replaced", "masked")
_SECONDS = ("wait_seconds", "index_seconds", "read_seconds", "cpu_seconds")

# One for all instances, so that they pickle.
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Stats:
    """Running totals, which any thread may add to."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = dict.fromkeys(_COUNTS, 0) | dict.fromkeys(_SECONDS, 0.0)
        self._fallbacks: Counter[str] = Counter()

    def add(self, name: str, amount: float = 1) -> None:
        """Add to one of the totals."""
        with _lock:
            self._totals[name] += amount

    def add_fallback(self, reason: str) -> None:
        """Count a run that the CPU decoded because NVDEC could not."""
        with _lock:
            self._fallbacks[reason] += 1

    def snapshot(self) -> dict[str, Any]:
        """The totals so far, and the ratios that follow from them."""
        with _lock:
            totals, fallbacks = dict(self._totals), dict(self._fallbacks)
        pictures = totals["nvdec_pictures"] + totals["cpu_pictures"]
        return totals | {
            "pictures_per_frame": pictures / max(totals["frames"], 1),
            "nvdec_share": totals["nvdec_pictures"] / max(pictures, 1),
            "fallbacks": fallbacks,
        }
