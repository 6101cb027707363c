"""A frame table's times as the whole numbers that MP4 stores."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from torchvid.engine import FrameTable
from torchvid.timeline import Timeline

_MIN_TIMESCALE = 10_000  # Ticks a second. Frames with equal times are parted by one tick, which must be negligible.
_MAX_TIMESCALE = 1_000_000  # A frame can then still last half an hour within MP4's 31 bits.
_UNEVEN = 1.1  # A rate this far above the average is more than the rounding of times to milliseconds explains.
_MAX_RATE = 240


class Ticks(NamedTuple):
    """When each frame starts, and then when the last one stops. They rise strictly, from 0 or later."""

    times: list[int]
    per_second: int
    delay: Fraction
    """Seconds added to the source's times: 0, unless those start below zero, where MP4 hides frames."""

    @classmethod
    def of(cls, table: FrameTable) -> "Ticks":
        seconds, scale = (
            np.append(table.timeline.pts, table.timeline.end),
            table.description.claims.time_base.denominator,
        )
        scale //= math.gcd(scale, int(np.gcd.reduce(np.rint(seconds * scale).astype(np.int64))))
        scale = min(scale * -(-_MIN_TIMESCALE // scale), _MAX_TIMESCALE)
        times, steps = np.rint(seconds * scale).astype(np.int64), np.arange(len(seconds))
        delay = max(0, -int(times[0]))
        return cls((np.maximum.accumulate(times - steps) + steps + delay).tolist(), scale, Fraction(delay, scale))

    def decoding_time(self, packet: int) -> int:
        """A packet's DTS. No B-frame is a reference, so no picture is shown more than one place before its packet's."""
        return self.times[packet - 1] if packet else 2 * self.times[0] - self.times[1]


def nominal_rate(timeline: Timeline) -> Fraction:
    """The rate for the bitstream to state.

    Converters round times to it and drop frames that then coincide. So where frames are unevenly spaced, it is the rate
    of the closest quarter of them, and not the average.
    """
    steps = np.diff(np.unique(timeline.pts))
    fast = 1 / float(np.quantile(steps, 0.25)) if len(steps) else 0
    rate = fast if fast > _UNEVEN * timeline.fps else timeline.fps
    return Fraction(min(max(rate, 1), _MAX_RATE)).limit_denominator(1001)
