"""RandAugment, as torchvision has it and as timm has it. They differ in their operations, strengths and draws."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torchvid.arguments import whole
from torchvid.transforms import operations as op
from torchvid.transforms.framing import PixelTransform
from torchvid.transforms.operations import Step
from torchvid.transforms.options import Interpolation, colour, interpolation_name, probability
from torchvid.transforms.warps import Brush, Fill, warp, warp_options

_FACTORS = {"Brightness": op.BRIGHTNESS, "Color": op.SATURATION, "Contrast": op.CONTRAST, "Sharpness": op.SHARPNESS}
_PILLOW_FACTORS = {
    "Brightness": op.PILLOW_BRIGHTNESS,
    "Color": op.PILLOW_SATURATION,
    "Contrast": op.PILLOW_CONTRAST,
    "Sharpness": op.PILLOW_SHARPNESS,
}
_PLAIN = {"AutoContrast": op.AUTOCONTRAST, "Equalize": op.EQUALIZE, "Invert": op.INVERT}
_WARPS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_SHARED = (*_WARPS, *_FACTORS, "Posterize", "Solarize", "AutoContrast", "Equalize")
_OF_TORCHVISION = (*_SHARED, "Identity")
_OF_TIMM = (*_SHARED, "Invert", "SolarizeAdd")

_TIMM_SECTION = re.compile(r"(m|n|mmax|inc)(\d+)|(mstd|p)(\d+\.?\d*)")
_TIMM_FULL_MAGNITUDE = 10
_TIMM_LARGEST_STD = 100  # Any larger asks for magnitudes drawn evenly.


@dataclass(init=False, unsafe_hash=True)
class RandAugment(PixelTransform):
    """Apply some of torchvision's 14 operations, drawn evenly.

    Args:
        num_ops: How many operations to draw.
        magnitude: Their strength, from 0 to ``num_magnitude_bins - 1``.
        num_magnitude_bins: How many strengths there are.
        interpolation: For shears, shifts and turns: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``.
        fill: The colour of what the picture no longer covers: a grey or an (R, G, B), from 0 to 255 whatever the dtype.
            None is black.
    """

    num_ops: int
    magnitude: int
    num_magnitude_bins: int
    interpolation: str
    fill: tuple[int, int, int] | None

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
    ) -> None:
        self.num_ops, self.magnitude = whole("num_ops", num_ops), whole("magnitude", magnitude)
        self.num_magnitude_bins = whole("num_magnitude_bins", num_magnitude_bins)
        if self.num_ops < 0:
            raise ValueError(f"num_ops must be 0 or more, got {num_ops}")
        if self.num_magnitude_bins < 2:
            raise ValueError(f"num_magnitude_bins must be at least 2, got {num_magnitude_bins}")
        if not 0 <= self.magnitude < self.num_magnitude_bins:
            raise ValueError(f"magnitude must be from 0 to {num_magnitude_bins - 1}, one of the bins; got {magnitude}")
        self.interpolation, self.fill, self._brush = warp_options(interpolation, fill)

    @staticmethod
    def from_timm(
        config: str, *, interpolation: Interpolation = "random", fill: int | Sequence[int] = 128
    ) -> "TimmRandAugment":
        """The RandAugment of timm's ``rand_augment_transform(config)``.

        Args:
            config: ``rand`` and any of m, n, p, mstd, mmax and inc, as in ``"rand-m7-n4-mstd0.5-inc1"``.
            interpolation: As in ``RandAugment``, or ``"random"`` for bilinear or bicubic at each warp.
            fill: timm's ``img_mean``: a grey or an (R, G, B), from 0 to 255.
        """
        return TimmRandAugment(config, interpolation, fill)

    @property
    def max_steps(self) -> int:
        return self.num_ops

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        steps: list[Step] = []
        for _ in range(self.num_ops):
            choice, is_negative = divmod(int(rng.random() * 2 * len(_OF_TORCHVISION)), 2)
            name, signed = _OF_TORCHVISION[choice], -strength if is_negative else strength
            if name in _WARPS:
                shift = int(signed * 150 / 331 * width), int(signed * 150 / 331 * height)
                steps.append(_warp(name, signed, shift, height, width, self._brush))
            elif name in _FACTORS:
                steps.append((_FACTORS[name], 1 + 0.9 * signed))
            elif name in _PLAIN:
                steps.append((_PLAIN[name],))
            elif name == "Posterize":
                steps.append((op.POSTERIZE, round(8 - 4 * strength)))
            elif name == "Solarize":
                steps.append((op.SOLARIZE, 255 * (1 - strength)))
        return steps


@dataclass(init=False, unsafe_hash=True)
class TimmRandAugment(PixelTransform):
    """What ``RandAugment.from_timm`` makes: of 15 operations, ``n`` are drawn, and each applies with chance ``p``."""

    config: str
    interpolation: str
    fill: tuple[int, int, int]

    def __init__(self, config: str, interpolation: Interpolation, fill: int | Sequence[int]) -> None:
        settings = {"m": _TIMM_FULL_MAGNITUDE, "n": 2, "p": 0.5, "mstd": 0, "mmax": 0, "inc": 0} | _settings(config)
        self._magnitude, self._std = settings["m"], settings["mstd"]
        self._cap = settings["mmax"] or _TIMM_FULL_MAGNITUDE
        self._num_ops, self._p, self._increases = int(settings["n"]), probability(settings["p"]), bool(settings["inc"])
        self.config, self.fill = config, colour("fill", fill)
        samplings = {
            "random": (op.PILLOW_BILINEAR, op.PILLOW_BICUBIC),
            "nearest": (op.NEAREST,),
            "bilinear": (op.PILLOW_BILINEAR,),
            "bicubic": (op.PILLOW_BICUBIC,),
        }
        self.interpolation = interpolation_name(interpolation, list(samplings))
        self._brushes = [Brush(sampling, *self.fill) for sampling in samplings[self.interpolation]]

    def __repr__(self) -> str:
        return f"RandAugment.from_timm({self.config!r}, interpolation={self.interpolation!r}, fill={self.fill})"

    @property
    def max_steps(self) -> int:
        return self._num_ops

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        return [self._draw_step(height, width, rng) for _ in range(self._num_ops) if rng.random() < self._p]

    def _draw_step(self, height: int, width: int, rng: np.random.Generator) -> Step:
        choice, is_negative = divmod(int(rng.random() * 2 * len(_OF_TIMM)), 2)
        if (name := _OF_TIMM[choice]) in _PLAIN:
            return (_PLAIN[name],)
        strength = self._draw_magnitude(rng) / _TIMM_FULL_MAGNITUDE
        signed = -strength if is_negative else strength
        if name in _WARPS:
            brush = self._brushes[int(rng.random() * len(self._brushes))]
            return _warp(name, signed, (0.45 * signed * width, 0.45 * signed * height), height, width, brush)
        if name in _FACTORS:
            return _PILLOW_FACTORS[name], max(1 + 0.9 * signed, 0.1) if self._increases else 0.1 + 1.8 * strength
        if name == "Posterize":
            bits = int(4 * strength)
            return op.POSTERIZE, max(4 - bits, 0) if self._increases else min(bits, 8)
        if name == "Solarize":
            level = min(int(256 * strength), 256)
            return op.SOLARIZE, 256 - level if self._increases else level
        return op.SOLARIZE_ADD, min(int(110 * strength), 128), 128

    def _draw_magnitude(self, rng: np.random.Generator) -> float:
        if self._std > _TIMM_LARGEST_STD:
            magnitude = self._magnitude * rng.random()
        else:
            magnitude = self._magnitude + self._std * rng.standard_normal()
        return min(max(magnitude, 0), self._cap)


def _warp(name: str, strength: float, shift: tuple[float, float], height: int, width: int, brush: Brush) -> Step:
    """One of ``_WARPS``. At a strength of 1, both libraries turn by 30 degrees and shear by 0.3 from the corner."""
    if name == "Rotate":
        return warp(brush, (width / 2, height / 2), clockwise=30 * strength)
    if name in ("ShearX", "ShearY"):
        return warp(brush, slopes=(0.3 * strength, 0) if name == "ShearX" else (0, 0.3 * strength))
    return warp(brush, shift=(shift[0], 0) if name == "TranslateX" else (0, shift[1]))


def _settings(config: str) -> dict[str, float]:
    """The numbers that timm's ``config`` names."""
    kind, *sections = str(config).split("-")
    matches = list(filter(None, map(_TIMM_SECTION.fullmatch, sections)))
    if kind != "rand" or len(matches) != len(sections):
        raise ValueError(
            "config must be 'rand' and any of m, n, p, mstd, mmax and inc, each with its number, as in "
            f"'rand-m7-n4-mstd0.5-inc1'; got {config!r}. timm's other policies and sets of operations are not supported"
        )
    return {match[1] or match[3]: float(match[2] or match[4]) for match in matches}
