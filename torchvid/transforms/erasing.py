"""The transform that hides a part of the frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchvid.arguments import real
from torchvid.transforms.framing import Effect, PixelTransform
from torchvid.transforms.operations import ERASE, ERASE_WITH_NOISE, Step
from torchvid.transforms.options import Interval, interval, probability, uniform

_ATTEMPTS = 10


@dataclass(init=False, unsafe_hash=True)
class RandomErasing(PixelTransform):
    """Overwrite one box in all of a clip's frames, after they are normalised. If ten draws do not fit, do nothing.

    Args:
        p: The probability of erasing.
        scale: The ``(min, max)`` of the box's share of the area, which is drawn evenly.
        ratio: The ``(min, max)`` of its height over its width, whose logarithm is drawn evenly.
        value: Written as it is: one number, three for red, green and blue, or ``"random"`` for standard normal noise.
        inplace: Accepted as in torchvision, and does nothing.
    """

    effect = Effect.ERASES

    p: float
    scale: Interval
    ratio: Interval
    value: tuple[float, ...] | None
    """None stands for noise, as it does in torchvision."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str | None = 0.0,
        inplace: bool = False,
    ) -> None:
        self.p, self.scale, self.ratio = probability(p), interval("scale", scale, most=1), interval("ratio", ratio)
        if self.ratio[0] == 0:
            raise ValueError(f"ratio must be greater than 0, got {ratio}")
        self.value = None if value is None or value == "random" else _channels(value)

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        if rng.random() >= self.p:
            return ()
        flattest, tallest = self.ratio
        for _ in range(_ATTEMPTS):
            area = height * width * uniform(self.scale, rng)
            ratio = flattest * (tallest / flattest) ** rng.random()
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                box = int(rng.random() * (height - rows + 1)), int(rng.random() * (width - columns + 1)), rows, columns
                if self.value is None:
                    return [(ERASE_WITH_NOISE, *box, int(rng.random() * 2**32))]
                return [(ERASE, *box, *self.value)]
        return ()


def _channels(value: float | Sequence[float] | str) -> tuple[float, ...]:
    given = value if isinstance(value, Sequence) else [value]
    values = () if isinstance(given, str) else tuple(real("value", each) for each in given)
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise ValueError(f"value must be one finite number, three for red, green and blue, or 'random'; got {value!r}")
    return values * (3 // len(values))
