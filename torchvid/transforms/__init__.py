"""Transforms never see pixels. Any chain folds into one resampling, and a short program that native code then runs."""

from torchvid.transforms.chain import RandomApply, adopt, fold
from torchvid.transforms.colours import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from torchvid.transforms.crops import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomResizedCrop, ThreeCrop
from torchvid.transforms.erasing import RandomErasing
from torchvid.transforms.framing import Box, Framing, Transform
from torchvid.transforms.rand_augment import RandAugment
from torchvid.transforms.resizes import FitPixels, Letterbox, RandomShortestSize, Resize, ResizeToCover
from torchvid.transforms.warps import RandomAffine, RandomRotation

__all__ = [
    "Box",
    "CenterCrop",
    "ColorJitter",
    "FitPixels",
    "Framing",
    "GaussianBlur",
    "Letterbox",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "Resize",
    "ResizeToCover",
    "ThreeCrop",
    "Transform",
    "adopt",
    "fold",
]
