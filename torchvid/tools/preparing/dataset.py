"""``prepare``: which videos to encode, which to keep, and what to tell the user."""

import os
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from torchvid.annotations import AnnotationError
from torchvid.annotations.dataset import read_with_warnings
from torchvid.arguments import whole
from torchvid.drafts import remove_drafts
from torchvid.errors import printable
from torchvid.sources import source_name
from torchvid.sources.kinds import Location, is_url
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.names import canonical
from torchvid.tools.preparing.one_video import Done, Preparer, fitting_warnings, parse_outcome
from torchvid.tools.preparing.recipe import BEST_QUALITY, DEFAULT_SHORT_SIDE, Recipe
from torchvid.tools.preparing.record import digest
from torchvid.tools.preparing.stale_outputs import remove_stale_outputs
from torchvid.tools.preparing.survey import Survey, survey_of
from torchvid.tools.reports import BadVideo, Spread, lost_class_warnings
from torchvid.tools.sharing import Work, share_work


@dataclass(frozen=True)
class PrepareReport:
    """What one call of ``prepare`` did."""

    written: int
    """How many videos were encoded."""
    up_to_date: int
    """How many were left as an earlier run had written them."""
    bad: list[BadVideo]
    """The videos that could not be prepared."""
    source_bytes: int
    """The size of the originals of the videos that were written or up to date."""
    target_bytes: int
    """The size of those videos in the target."""
    annotations: list[str]
    """The annotation files that were written, without the side files of single videos."""
    warnings: list[str]
    """Annotation files and rows that were not copied, classes that have no video left, and the like."""
    quality: Spread | None = None
    """The CRFs of the videos that were written or up to date."""
    psnr: Spread | None = None
    """Of the videos that were written: dB over RGB, on eight frames of each, against the resized original."""
    removed: list[str] = field(default_factory=list)
    """Earlier outputs of sources that have moved, and are now prepared under their new names."""
    ranks: int = 1
    """How many processes shared the work. Each of them gets the whole report."""
    is_lead: bool = True
    """True in just one of them: the one that wrote the lists, and whose command prints the report."""


def prepare(
    source: Location,
    target: str | os.PathLike[str],
    *,
    root: Location | None = None,
    short_side: int = DEFAULT_SHORT_SIDE,
    quality: int | None = None,
    shard: tuple[int, int] | None = None,
    num_threads: int | None = None,
) -> PrepareReport:
    """Re-encode a dataset as MP4s that load several times faster, keeping every frame, its time and the sound.

    Each file appears whole or not at all, and a second call redoes only those whose source or settings have changed.
    Bad videos are reported and do not stop the rest. A full disk does, with an ``OSError``. Ranks of torchrun or
    SLURM that make the same call share the work. A rank that calls alone does all of it.

    Args:
        source: A folder, a list, a CSV, Parquet or JSON Lines file of paths, or one video.
        target: A local folder, which gets the videos under the same relative names, and the annotation files.
        root: Where a list's relative paths start. By default, its own folder.
        short_side: The most pixels on the shorter side. No video is enlarged.
        quality: The encoder's CRF, from 1 to 51. Lower is closer to the original, and larger. By default it is
            13, or for each file as much more as it takes to at most double the size.
        shard: ``(i, n)`` takes only every n-th video from the i-th, counted from 0, whatever the rank.
        num_threads: How many threads encode. By default, one for each core.
    """
    recipe, crew = Recipe(short_side, BEST_QUALITY if quality is None else quality), Crew(num_threads)
    share, folder = _share(*shard or (0, 1)), _target_folder(os.fspath(source), os.fspath(target))
    survey, is_whole = survey_of(os.fspath(source), root), share.step == 1
    preparer = Preparer(recipe, quality is None, crew, survey.origins)
    jobs = list(survey.names.items())[share]

    def run(job: tuple[str, str]) -> Done | BadVideo:
        location, name = job
        return preparer.run(location, survey.sources[location], folder / name)

    def finish(done: Mapping[str, Done]) -> list[list[str]]:
        """Returns the annotation files written, the videos removed and the warnings, as JSON can carry them."""
        if not work.may_have_rivals:
            # A shard leaves the drafts of annotation files alone, since another shard may be writing them just now.
            names = [name for _, name in jobs] + (list(survey.copies.names.values()) if is_whole else [])
            remove_drafts(folder / name for name in names)
        warnings = [*survey.copies.warnings, *(fitting_warnings(done) if quality is None else ())]
        removed, orphans = remove_stale_outputs(survey, folder, done, crew)
        if survey.is_folder and is_whole:
            warnings += _folder_warnings(survey, folder, done, orphans)
        written, list_warnings = _write_annotations(survey, folder, done, is_whole)
        return [written, removed, warnings + list_warnings]

    call = digest((canonical(os.fspath(source)), short_side, quality, jobs))
    with share_work(crew, folder, call) if shard is None else nullcontext(Work(crew)) as work:
        work.once(lambda: survey.require_nothing_is_lost(folder))
        outcomes = work.map(run, jobs, "prepare", parse_outcome)
        done = {video: each for (video, _), each in zip(jobs, outcomes, strict=True) if isinstance(each, Done)}
        return _report(outcomes, work.once(lambda: finish(done)), work)


def _folder_warnings(survey: Survey, target: Path, done: Mapping[str, Done], orphans: list[str]) -> list[str]:
    """Where the classes of the target's folders differ from the source's."""
    is_kept = (canonical(video) in done for video in survey.rows.column("video"))
    warnings = lost_class_warnings(str(target), survey.rows, is_kept, is_folder=True)
    if orphans:
        problem = f"{len(orphans)} of the prepared videos, such as {orphans[0]}, have no source in the folder"
        warnings.insert(0, f"{problem}; they stay in their classes until you delete them")
    return warnings


def _write_annotations(
    survey: Survey, target: Path, done: Mapping[str, Done], is_whole: bool
) -> tuple[list[str], list[str]]:
    """Returns the paths that were written, without those of side files, and warnings."""
    # All shards must write the same lists, and none knows the others' bad videos.
    kept = {video: survey.names[video] for video in done} if is_whole else survey.names
    written, warnings = [], []
    for listing in survey.copies.lists:
        if any(video in done for video in listing.videos):
            listing.write(target, kept)
            written.append(str(target / listing.name))
            with suppress(AnnotationError):  # Labels that cannot be read have no numbering to lose.
                rows = read_with_warnings(listing.path, None)[0] if survey.is_folder else survey.rows
                warnings += lost_class_warnings(written[-1], rows, (video in kept for video in listing.videos))
        elif is_whole:
            warnings.append(f"not copied: {source_name(listing.path)}: none of its videos was prepared")
    for file in survey.copies.files:
        if not file.side_of:
            file.write(target)
            written.append(str(target / file.name))
        elif any(video in done for video in file.side_of):
            file.write(target)
    return written, warnings


def _share(index: int, count: int) -> slice:
    if not 0 <= whole("shard", index) < whole("shard", count):
        raise ValueError(f"shard must be I of N with 0 <= I < N, got {index} of {count}")
    return slice(index, None, count)


def _target_folder(source: str, target: str) -> Path:
    if is_url(target):
        raise ValueError(f"the target must be a local folder, got {source_name(target)}; upload it afterwards")
    if Path(target).resolve().is_relative_to(Path(source).resolve()):
        raise ValueError(printable(f"the target {target} lies within the source {source}; choose a folder outside it"))
    return Path(target)


def _report(outcomes: list[Done | BadVideo], finish: list[list[str]], work: Work) -> PrepareReport:
    done = [outcome for outcome in outcomes if isinstance(outcome, Done)]
    psnrs = [each.psnr for each in done if each.psnr is not None]
    annotations, removed, warnings = finish
    return PrepareReport(
        written=len(psnrs),
        up_to_date=len(done) - len(psnrs),
        bad=[outcome for outcome in outcomes if isinstance(outcome, BadVideo)],
        source_bytes=sum(each.source_bytes for each in done),
        target_bytes=sum(each.target_bytes for each in done),
        annotations=annotations,
        warnings=warnings,
        quality=Spread.of(each.quality for each in done) if done else None,
        psnr=Spread.of(psnrs) if psnrs else None,
        removed=removed,
        ranks=work.ranks,
        is_lead=work.is_lead,
    )
