"""Brings one output up to date."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from torchvid.drafts import whole_file
from torchvid.engine import Video
from torchvid.engine.sequences import open_bytes_of
from torchvid.errors import VideoError
from torchvid.sources import Reader, Source, source_name
from torchvid.tools.fidelity import fidelity
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.fitting import WORST_QUALITY, size_allowed, transcode_to_fit
from torchvid.tools.preparing.recipe import BEST_QUALITY, Recipe
from torchvid.tools.preparing.record import Record, content_hash, digest, read_record
from torchvid.tools.preparing.transcode import transcode
from torchvid.tools.reports import BadVideo, require_whole

_COMPARED_FRAMES = 8
_POOR_PSNR = 30


class Done(NamedTuple):
    """An output that is up to date."""

    source_bytes: int
    target_bytes: int
    origin: str
    """This, ``sha256`` and ``quality`` are those of its record."""
    sha256: str
    quality: int
    psnr: float | None = None
    """Measured only when it is written."""


def parse_outcome(fields: list[Any]) -> Done | BadVideo:
    """Rebuilds what ``Preparer.run`` returned in another rank."""
    return Done(*fields) if len(fields) == len(Done._fields) else BadVideo(*fields)


def fitting_warnings(done: Mapping[str, Done]) -> Iterator[str]:
    """For the videos just written, by source, whose chosen quality is poor or did not make them small enough."""
    written = {video: each for video, each in done.items() if each.psnr is not None}
    if large := [video for video, each in written.items() if each.target_bytes > size_allowed(each.source_bytes)]:
        example = source_name(large[0])
        yield f"{len(large)} of the videos, such as {example}, more than doubled even at CRF {WORST_QUALITY}"
    lowered = {video: each.psnr for video, each in written.items() if each.psnr and each.quality > BEST_QUALITY}
    if poor := [video for video, psnr in lowered.items() if psnr < _POOR_PSNR]:
        problem = f"{len(poor)} of the videos, such as {source_name(poor[0])}, fell below {_POOR_PSNR} dB to stay small"
        yield f"{problem}; give a quality to let them grow instead"


@dataclass(frozen=True)
class Preparer:
    """What all the videos of one call have in common."""

    recipe: Recipe
    fits: bool
    """Whether to lower the recipe's quality where a file would more than double."""
    crew: Crew
    origins: set[str]
    """Of all the dataset's videos. Only what was made from one of them may be replaced."""

    def run(self, location: str, source: Source, output: Path) -> Done | BadVideo:
        """Write ``output``, unless it is up to date. ``source`` is ``location``, or the frames in that folder."""
        try:
            with open_bytes_of(source) as reader:
                old = read_record(output)
                new = self._record(location, reader, old)
                is_current = self._is_current(reader.name, output, old, new)
            if old and is_current:
                if old.is_fitted is None:  # Release 0.1.0 wrote it, and may have missed that the source lacks data.
                    require_whole(Video(source))
                return Done(reader.size, output.stat().st_size, old.origin, old.sha256, old.recipe["quality"])
            quality, psnr = self._write(source, output, new)
            return Done(reader.size, output.stat().st_size, new.origin, new.sha256, quality, psnr)
        except VideoError as error:
            return BadVideo.of(error)

    def _write(self, source: Source, output: Path, record: Record) -> tuple[int, float]:
        def comment(recipe: Recipe) -> str:
            return replace(record, recipe=asdict(recipe)).as_comment()

        video, recipe = Video(source), self.recipe
        with whole_file(output) as draft:
            if self.fits:
                recipe = transcode_to_fit(video, draft, recipe, self.crew, comment)
            else:
                transcode(video, draft, recipe, self.crew, comment(recipe))
            psnr = fidelity(source, draft, num_frames=_COMPARED_FRAMES).rgb
            self.crew.checkpoint()
        return recipe.quality, psnr

    def _record(self, location: str, reader: Reader, old: Record | None) -> Record:
        stamp = digest((location, reader.identity))
        sha256 = old.sha256 if old and reader.identity and old.stamp == stamp else content_hash(reader)
        return Record(digest(location), stamp, sha256, asdict(self.recipe), self.fits)

    def _is_current(self, name: str, output: Path, old: Record | None, new: Record) -> bool:
        if not os.path.lexists(output):
            return False
        if old is None:
            raise VideoError(name, f"{output} is in the way, and this release of torchvid did not write it; move it")
        if old.sha256 != new.sha256 and old.origin not in self.origins:
            raise VideoError(name, f"{output} was prepared from another video; delete it, or choose another target")
        faults = Video(output).table.description.faults
        return old.sha256 == new.sha256 and old.follows(self.recipe, self.fits) and not faults
