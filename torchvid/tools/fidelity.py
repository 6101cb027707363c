"""How close a prepared video is to its original."""

import math
from typing import NamedTuple

import numpy as np
import torch

from torchvid.decoders import VideoDecoder
from torchvid.sources import Source
from torchvid.transforms import Resize

_LUMA = torch.tensor([0.299, 0.587, 0.114])
_ROUNDING_ERROR = 1 / 12  # mean square, which keeps the ratio finite


class Fidelity(NamedTuple):
    """Peak signal-to-noise ratios, in dB."""

    rgb: float
    luma: float


def fidelity(original: Source, prepared: Source, device: str = "cpu", num_frames: int = 64) -> Fidelity:
    """Compare some frames from all over ``prepared`` with those that ``Resize`` makes of ``original``."""
    copy = VideoDecoder(prepared, device=device)
    resized = VideoDecoder(original, device=device, transforms=[Resize((copy.metadata.height, copy.metadata.width))])
    # A regular step could fall on the keyframes, which are the best pictures.
    frames = np.sort(np.random.default_rng(0).choice(len(copy), min(len(copy), num_frames), replace=False))
    errors = copy.get_frames_at(frames).data.float() - resized.get_frames_at(frames).data
    return Fidelity(_psnr(errors), _psnr(torch.einsum("nchw,c->nhw", errors, _LUMA.to(errors.device))))


def _psnr(errors: torch.Tensor) -> float:
    return 10 * math.log10(255**2 / max(float(errors.square().mean()), _ROUNDING_ERROR))
