"""Chains of transforms: what may be in one, and what it comes to."""

import inspect
from collections.abc import Iterable

import numpy as np

from torchvid.transforms.crops import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomResizedCrop
from torchvid.transforms.framing import Canvas, Framing, Transform
from torchvid.transforms.resizes import RandomShortestSize, Resize

_TWINS: dict[str, type[Transform]] = {
    twin.__name__: twin
    for twin in (Resize, CenterCrop, RandomCrop, RandomResizedCrop, RandomShortestSize, RandomHorizontalFlip)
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
    raise TypeError(
        f"{kind.__module__}.{kind.__qualname__} cannot be applied while decoding, which only crops, resizes and "
        f"flips; use {', '.join(_TWINS)}, ThreeCrop, FitPixels, ResizeToCover or Letterbox, "
        "and apply anything else to the decoded batch"
    )


def fold(
    transforms: Iterable[Transform],
    height: int,
    width: int,
    pixel_aspect: float,
    num_frames: int,
    rng: np.random.Generator,
) -> list[Framing]:
    """What a chain makes of a clip of ``num_frames`` pictures: one framing, or three with ``ThreeCrop``.

    ``height``, ``width`` and ``pixel_aspect`` (a pixel's width over its height) are those after rotation.
    A crop that does not fit raises ``SamplingError``.
    """
    canvas = Canvas(height, width, pixel_aspect, num_frames)
    for transform in transforms:
        transform.apply(canvas, rng)
    return canvas.framings()
