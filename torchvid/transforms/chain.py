"""Chains of transforms: what may be in one, and what it comes to."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from torchvid.transforms.colours import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from torchvid.transforms.crops import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomResizedCrop
from torchvid.transforms.erasing import RandomErasing
from torchvid.transforms.framing import Canvas, Effect, Framing, PixelTransform, Transform
from torchvid.transforms.operations import Step
from torchvid.transforms.options import probability
from torchvid.transforms.order import check_order
from torchvid.transforms.rand_augment import RandAugment
from torchvid.transforms.resizes import RandomShortestSize, Resize
from torchvid.transforms.warps import RandomAffine, RandomRotation


@dataclass(init=False, unsafe_hash=True)
class RandomApply(Transform):
    """Apply all of some transforms, or else none of them.

    Args:
        transforms: Any but ``ThreeCrop``, in the order in which they apply.
        p: The probability of applying them.
    """

    transforms: tuple[Transform, ...]
    p: float

    def __init__(self, transforms: Iterable[object], p: float = 0.5) -> None:
        if not isinstance(transforms, Iterable):
            raise TypeError(f"RandomApply takes a list of transforms, got {transforms!r}; put it in brackets")
        self.transforms, self.p = tuple(map(adopt, transforms)), probability(p)
        if not self.transforms:
            raise ValueError("RandomApply needs at least one transform")
        self._parts = tuple(part for transform in self.transforms for part in transform.parts())
        if any(part.effect is Effect.SPLITS for part in self._parts):
            raise ValueError("every clip must have as many views as the others, so move ThreeCrop out of RandomApply")
        check_order(self._parts)
        self._only_paints = all(isinstance(part, PixelTransform) for part in self._parts)

    def parts(self) -> Sequence[Transform]:
        return self._parts

    def apply(self, canvas: Canvas, rng: np.random.Generator) -> None:
        if self._only_paints:
            canvas.paint(self.draw, rng)
        elif rng.random() < self.p:
            for transform in self.transforms:
                transform.apply(canvas, rng)

    def draw(self, height: int, width: int, rng: np.random.Generator) -> Sequence[Step]:
        """The steps for one view, if this holds only pixel transforms. Each of ``ThreeCrop``'s views draws apart."""
        if rng.random() >= self.p:
            return ()
        painters = cast("Sequence[PixelTransform | RandomApply]", self.transforms)
        return [step for painter in painters for step in painter.draw(height, width, rng)]


_TWINS: dict[str, type[Transform]] = {
    twin.__name__: twin
    for twin in (
        *(Resize, CenterCrop, RandomCrop, RandomResizedCrop, RandomShortestSize, RandomHorizontalFlip),
        *(ColorJitter, RandomGrayscale, RandomSolarize, GaussianBlur, RandomRotation, RandomAffine),
        *(RandAugment, RandomErasing, RandomApply),
    )
}
_INSTEAD = {
    "Normalize": "pass mean= and std= where the clips are decoded",
    "ToDtype": "pass dtype= where the clips are decoded",
    "ToTensor": "pass dtype= where the clips are decoded",
    "RandAugment": "for timm's, use RandAugment.from_timm(config)",
}


def adopt(transform: object) -> Transform:
    """``transform`` itself if it is torchvid's, or the twin of one from torchvision or TorchCodec."""
    if isinstance(transform, Transform):
        return transform
    kind = type(transform)
    # By name, so that neither library is imported. A user's subclass may do anything, so it does not count.
    if kind.__module__.partition(".")[0] in ("torchvision", "torchcodec") and kind.__name__ in _TWINS:
        twin = _TWINS[kind.__name__]
        names = [name for name in inspect.signature(twin).parameters if hasattr(transform, name)]
        return twin(**{name: getattr(transform, name) for name in names})
    if isinstance(transform, type):
        raise TypeError(f"expected a transform, got the class {transform.__name__}; call it to make one")
    if isinstance(transform, list | tuple) or kind.__name__ == "Compose":
        raise TypeError(f"expected a transform, got a {kind.__name__}; pass the transforms in it one by one")
    remedy = _INSTEAD.get(kind.__name__) or (
        f"use {', '.join(_TWINS)}, ThreeCrop, FitPixels, ResizeToCover or Letterbox, "
        "and apply anything else to the decoded batch"
    )
    raise TypeError(f"{kind.__module__}.{kind.__qualname__} cannot be applied while decoding; {remedy}")


def fold(
    transforms: Iterable[Transform],
    height: int,
    width: int,
    pixel_aspect: float,
    num_frames: int,
    rng: np.random.Generator,
) -> list[Framing]:
    """What a chain makes of a clip: one framing, or three with ``ThreeCrop``.

    A crop that does not fit raises ``SamplingError``.

    Args:
        transforms: torchvid's own, in the order in which they apply.
        height: The picture's, after the file's rotation.
        width: The picture's, after the file's rotation.
        pixel_aspect: A pixel's width over its height, after the file's rotation.
        num_frames: The frames in the clip, which share the ``total_pixels`` of ``FitPixels``.
        rng: Makes the random draws.
    """
    canvas, chain = Canvas(height, width, pixel_aspect, num_frames), tuple(transforms)
    check_order(chain)
    for transform in chain:
        transform.apply(canvas, rng)
    return canvas.framings()
