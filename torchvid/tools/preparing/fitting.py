"""Chooses each file's quality, so that a small, tightly compressed source at most doubles."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from torchvid.engine import Video
from torchvid.engine.sequences import stored_size
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.recipe import Recipe
from torchvid.tools.preparing.transcode import transcode

WORST_QUALITY = 45
"""Beyond this CRF, pictures are ruined and files hardly shrink."""

_MAX_GROWTH = 2
_FREE_BYTES = 8 << 10  # in a file this small, the headers count for more than the pictures
_STEPS_TO_HALVE = 6.5  # of the CRF; footage takes 5.5 to 9


def size_allowed(source_bytes: int) -> int:
    """The most bytes that a source's prepared file should have."""
    return max(_MAX_GROWTH * source_bytes, _FREE_BYTES)


def transcode_to_fit(
    video: Video, path: Path, recipe: Recipe, crew: Crew, comment: Callable[[Recipe], str] = lambda _: ""
) -> Recipe:
    """As ``transcode``, again at a lower quality for as long as the file is too large. Returns the last recipe."""
    allowed = size_allowed(stored_size(video))
    while True:
        transcode(video, path, recipe, crew, comment(recipe))
        excess = path.stat().st_size / allowed
        if excess <= 1 or recipe.quality >= WORST_QUALITY:
            return recipe
        steps = math.ceil(_STEPS_TO_HALVE * math.log2(excess))
        recipe = replace(recipe, quality=min(recipe.quality + steps, WORST_QUALITY))
