"""The matrices that follow from a picture's colour tags (ITU-T H.273)."""

import numpy as np
from numpy.typing import NDArray

from torchvid.index.formats import Colour

Matrix = NDArray[np.float64]

PQ_TRANSFER, HLG_TRANSFER = 16, 18

_BT601 = (0.299, 0.114)
_BT2020 = (0.2627, 0.0593)
_RED_AND_BLUE_WEIGHTS = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: _BT2020, 10: _BT2020}
_YCGCO = 8

_BT709_PRIMARIES = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_BT2020_PRIMARIES = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
_PRIMARIES = {1: _BT709_PRIMARIES, 12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))}
_D65 = (0.3127, 0.3290)


def samples_to_rgb(depth: int, is_rgb: bool, tags: Colour) -> Matrix:
    """The 3x4 matrix from a pixel's samples, scaled to 8 bits, and a constant 1, to RGB in 0..1."""
    peak = (2**depth - 1) / 2 ** (depth - 8)
    black, luma_range, chroma_range = (0, peak, peak) if tags.full_range else (16, 219, 224)
    if is_rgb:
        mixing = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]]) / luma_range  # the planes are G, B, R
        zero = np.array([black, black, black])
    else:
        mixing = _yuv_to_rgb(tags.matrix) / np.array([luma_range, chroma_range, chroma_range])
        zero = np.array([black, 128, 128])
    return np.column_stack([mixing, -mixing @ zero])


def _yuv_to_rgb(matrix: int) -> Matrix:
    if matrix == _YCGCO:
        return np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])
    red, blue = _RED_AND_BLUE_WEIGHTS.get(matrix, _BT601)
    luma = np.array([red, 1 - red - blue, blue])
    to_yuv = [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
    return np.asarray(np.linalg.inv(to_yuv), np.float64)


def to_display_primaries(primaries: int) -> Matrix:
    """The 3x3 matrix from an HDR picture's linear RGB to BT.709's. Untagged HDR is BT.2020."""
    source = _rgb_to_xyz(_PRIMARIES.get(primaries, _BT2020_PRIMARIES))
    return np.asarray(np.linalg.solve(_rgb_to_xyz(_BT709_PRIMARIES), source), np.float64)


def _rgb_to_xyz(primaries: tuple[tuple[float, float], ...]) -> Matrix:
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return np.asarray(xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3]), np.float64)
