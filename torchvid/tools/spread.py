"""Three numbers that sum up many."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Spread:
    """How a quantity varies over the videos."""

    min: float
    median: float
    max: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        """There must be at least one value."""
        return cls(*np.quantile(list(values), [0, 0.5, 1]).tolist())
