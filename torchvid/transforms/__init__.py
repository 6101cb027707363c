"""Transforms choose a box, an output size and a flip. They never see pixels: any chain folds into one resampling."""

from torchvid.transforms.chain import adopt, fold
from torchvid.transforms.crops import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, ThreeCrop
from torchvid.transforms.framing import Box, Framing, Transform
from torchvid.transforms.resizes import FitPixels, Letterbox, RandomShortestSize, Resize, ResizeToCover

__all__ = [
    "Box",
    "CenterCrop",
    "FitPixels",
    "Framing",
    "Letterbox",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomShortestSize",
    "Resize",
    "ResizeToCover",
    "ThreeCrop",
    "Transform",
    "adopt",
    "fold",
]
