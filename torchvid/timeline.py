"""When each frame of a video is shown: the part of the frame table that samplers see."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Timeline:
    """The frames of a video, or of a window of one, in the order in which they are shown."""

    pts: NDArray[np.float64]
    """When each frame starts, in seconds on the file's own clock. Never empty, never decreasing."""
    end: float
    """When the last frame stops."""
    keyframes: NDArray[np.int64]
    """The indices of the frames that decode alone, ascending. A window may hold none."""

    def __len__(self) -> int:
        return len(self.pts)
