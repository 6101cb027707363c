"""Reduces a decoder's transforms to the one framing that all its frames get."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchvid.batches.lookups import check_alignment
from torchvid.engine import Video
from torchvid.errors import SamplingError, VideoLimitError, printable
from torchvid.transforms import Framing, adopt, fold


class _TorchDraws(np.random.Generator):
    """Draws from torch's generator, so that ``torch.manual_seed`` gives the crop that it gives in TorchCodec."""

    def integers(self, low: Any, high: Any = None, *_: Any, **__: Any) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return int(torch.randint(low, high, (), device="cpu"))

    def random(self, size: Any = None, *_: Any, **__: Any) -> Any:
        return torch.rand(size or (), dtype=torch.float64, device="cpu").numpy()[()]

    def standard_normal(self, size: Any = None, *_: Any, **__: Any) -> Any:
        return torch.randn(size or (), dtype=torch.float64, device="cpu").numpy()[()]


# The transforms call only the methods above, so its state is never used.
_TORCH_DRAWS = _TorchDraws(np.random.PCG64(0))


def choose_framing(video: Video, transforms: Sequence[object], has_lookup: bool) -> Framing:
    """Random transforms draw here, once. With a lookup table, those that move pixels are refused."""
    if not isinstance(transforms, Sequence):
        raise TypeError(f"transforms must be a list of transforms, got a {type(transforms).__name__}")
    table, chain = video.table, [adopt(transform) for transform in transforms]
    if has_lookup:
        check_alignment(chain)
    try:
        framing, *others = fold(chain, *table.upright_shape, len(table), _TORCH_DRAWS)
    except SamplingError as error:
        raise ValueError(printable(f"{video.name}: {error.cause or error.source}")) from None
    except VideoLimitError as error:
        raise VideoLimitError(video.name, error.cause or error.source) from None
    if others:
        raise ValueError("a VideoDecoder gives one view of each frame; for ThreeCrop, use a pipeline or tv.decode")
    return framing
