"""Which orders of transforms can be honoured.

A frame is resampled once, with its flip. Then come its border, the pixel transforms, normalising and erasing. A flip
can be moved past any of these, but nothing else can change places without changing the result.
"""

from collections.abc import Iterable, Sequence

from torchvid.transforms.framing import Effect, PixelTransform, Transform
from torchvid.transforms.operations import MAX_STEPS


def check_order(transforms: Iterable[Transform]) -> None:
    """Raise ``ValueError`` unless all of one clip's transforms can be applied in this order, whatever is drawn."""
    latest: dict[Effect, Transform] = {}
    steps = 0
    for transform in transforms:
        for part in transform.parts():
            if latest and (problem := _conflict(part, latest)):
                raise ValueError(problem)
            if part.effect is not Effect.RESHAPES and part.effect is not Effect.FLIPS:
                latest[part.effect] = part
                steps += part.max_steps if isinstance(part, PixelTransform) else 0
    if steps > MAX_STEPS:
        raise ValueError(f"these transforms may change a clip's pixels {steps} times; keep to {MAX_STEPS} or fewer")


def with_last_resize(chain: Sequence[Transform], resize: Transform) -> tuple[Transform, ...]:
    """``chain`` with ``resize`` as late as it can come: before the pixel transforms, or else at the end."""
    painters = (n for n, each in enumerate(chain) if any(isinstance(part, PixelTransform) for part in each.parts()))
    place = next(painters, len(chain))
    if any(_reshapes(part) for each in chain[place:] for part in each.parts()):
        raise ValueError(
            f"{_name(resize)} must come after the crops and before the pixel transforms, but one RandomApply holds "
            "both; give each kind a RandomApply of its own"
        )
    return *chain[:place], resize, *chain[place:]


def _conflict(part: Transform, latest: dict[Effect, Transform]) -> str | None:
    """Why ``part`` cannot follow the latest transforms of each effect."""
    if part.effect is Effect.PAINTS and (eraser := latest.get(Effect.ERASES)):
        return (
            f"{_name(part)} cannot follow {_name(eraser)}, which overwrites the frame after it is normalised; "
            f"move {_name(eraser)} to the end"
        )
    if not _reshapes(part):
        return None
    if painter := latest.get(Effect.PAINTS) or latest.get(Effect.ERASES):
        return (
            f"{_name(part)} cannot follow {_name(painter)}, which works on frames of the final size; "
            f"move {_name(painter)} after the last crop or resize"
        )
    if Effect.PADS in latest:
        return (
            f"{_name(part)} cannot follow Letterbox, since its border is painted after the picture is resampled; "
            "move the crops and resizes before it, and give Letterbox the size that you want in the end"
        )
    if part.effect is Effect.SPLITS and Effect.SPLITS in latest:
        return "a clip's transforms may hold only one ThreeCrop"
    return None


def _reshapes(part: Transform) -> bool:
    return part.effect in (Effect.RESHAPES, Effect.SPLITS, Effect.PADS)


def _name(transform: Transform) -> str:
    return type(transform).__name__
