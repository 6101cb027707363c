"""The pixel operations that the kernel knows. They mirror csrc/kernel/program.h.

A program runs on the finished frame, as 8-bit RGB. Normalising and the dtype follow, and erasures come last.
Python draws one for each clip and view, so its steps are plain tuples of a code and the parameters named here.
"""

from collections.abc import Sequence
from typing import TypeAlias

Step: TypeAlias = tuple[float, ...]
Program: TypeAlias = Sequence[Step]

MAX_STEPS = 64
MAX_KERNEL_SIZE = 127

BRIGHTNESS = 0
"""A factor."""
CONTRAST = 1
"""A factor. The mean is each frame's own, as are the statistics of ``AUTOCONTRAST`` and ``EQUALIZE``."""
SATURATION = 2
"""A factor."""
HUE = 3
"""A shift, in turns."""
SHARPNESS = 4
"""A factor."""
GRAYSCALE = 5
INVERT = 6
POSTERIZE = 7
"""The bits to keep."""
SOLARIZE = 8
"""The level from which to invert."""
SOLARIZE_ADD = 9
"""An amount, and the level below which to add it."""
AUTOCONTRAST = 10
EQUALIZE = 11
BLUR = 12
"""The kernel's width and height, which are odd, and the sigmas across and down."""
WARP = 13
"""Six numbers ``a`` to ``f``, a way of sampling, and the fill's red, green and blue.

The point ``(x, y)`` is read from ``(ax + by + c, dx + ey + f)``, in pixels from the frame's top left corner.
"""
PILLOW_BRIGHTNESS = 14
"""A factor. This and the next three round as Pillow does, which timm uses."""
PILLOW_CONTRAST = 15
PILLOW_SATURATION = 16
PILLOW_SHARPNESS = 17
ERASE = 18
"""Top, left, height and width, and the red, green and blue as output values."""
ERASE_WITH_NOISE = 19
"""Top, left, height and width, and a seed of 32 bits."""

NEAREST = 0
BILINEAR = 1
"""torchvision's with a fill: it blends with black at the picture's edge, and then again with the fill."""
BILINEAR_UNFILLED = 2
"""torchvision's with ``fill=None``: it blends with black once."""
PILLOW_BILINEAR = 3
"""Pillow's, which timm uses, cut to the fill at the picture's edge."""
PILLOW_BICUBIC = 4
