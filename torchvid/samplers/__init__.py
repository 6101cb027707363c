"""Samplers choose which frames of a video make a clip. They see its timeline and never its pixels."""

from torchvid.samplers.clips import RandomIndexClips, RandomTimeClips, RegularIndexClips, RegularTimeClips
from torchvid.samplers.one_video import (
    clips_at_random_indices,
    clips_at_random_timestamps,
    clips_at_regular_indices,
    clips_at_regular_timestamps,
)
from torchvid.samplers.selection import Policy, Sampler, Selection
from torchvid.samplers.uniform import UniformFrames

__all__ = [
    "Policy",
    "RandomIndexClips",
    "RandomTimeClips",
    "RegularIndexClips",
    "RegularTimeClips",
    "Sampler",
    "Selection",
    "UniformFrames",
    "clips_at_random_indices",
    "clips_at_random_timestamps",
    "clips_at_regular_indices",
    "clips_at_regular_timestamps",
]
