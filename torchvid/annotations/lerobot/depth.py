"""The tables that turn the codes of a one-channel camera into the values that LeRobot gives."""

import io
import math
from typing import Any

import torch

from torchvid.annotations.files import error_at
from torchvid.batches.lookups import Lookup
from torchvid.sources import Source, open_source

_CODES = 1 << 12  # of a depth video
_ENCODING = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}  # in metres, unless a dataset says
_MOST_MILLIMETRES = 65535


def is_depth(feature: dict[str, Any]) -> bool:
    """Whether ``info.json`` calls a camera a depth map, in any of the places where releases have put that."""
    info, older = feature.get("info") or {}, feature.get("video_info") or {}
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map") or older.get("video.is_depth_map"))


def depth_of_video(feature: dict[str, Any]) -> Lookup:
    """Codes are evenly spaced in depth, or in the logarithm of a shifted depth.

    The arithmetic is torch's, in float32, because millimetres are rounded and any other would move some by one.
    """
    info = feature.get("info") or {}
    stated = {name: info.get(f"video.{name}") for name in _ENCODING}
    near, far, shift, is_logarithmic = (_ENCODING[name] if value is None else value for name, value in stated.items())
    low, high = (math.log(near + shift), math.log(far + shift)) if is_logarithmic else (near, far)
    spaced = torch.arange(_CODES, dtype=torch.float32, device="cpu") * ((high - low) / (_CODES - 1)) + low
    metres = (spaced.exp() - shift if is_logarithmic else spaced).clamp(near, far)
    return Lookup.of(metres if info.get("depth_unit") == "m" else (metres * 1000).round().clamp(0, _MOST_MILLIMETRES))


def has_one_channel(feature: dict[str, Any]) -> bool:
    """Whether its shape says so. Datasets put the channels first or last."""
    shape = feature.get("shape") or ()
    return len(shape) == 2 or 1 in (*shape[:1], *shape[-1:])


def values_of_images(key: str, first_image: Source) -> Lookup | None:
    """16-bit images keep their numbers, and 8-bit grey ones are scaled to 0..1. None for colour."""
    from PIL import Image, UnidentifiedImageError

    with open_source(first_image) as reader:
        try:
            mode = Image.open(io.BytesIO(reader.read(0, reader.size))).mode
        except UnidentifiedImageError:
            raise error_at(first_image, None, "it is not an image") from None
    if mode in ("F", "I"):
        problem = f"the images of {key!r} hold 32-bit numbers, which torchvid does not decode"
        raise error_at(first_image, None, f"{problem}; name the other cameras with cameras=")
    if mode.startswith("I;16"):
        return Lookup.of(torch.arange(1 << 16, dtype=torch.float32, device="cpu"))
    return Lookup.of(torch.arange(256, device="cpu") / 255) if mode == "L" else None
