"""``prepare``: which videos to encode, which to keep, and what to tell the user."""

import os
from collections.abc import Container, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torchvid.annotations import AnnotationError
from torchvid.annotations.dataset import Kind, is_embedded, kind_of, read_with_warnings
from torchvid.annotations.files import folder_of
from torchvid.annotations.folders import find_files
from torchvid.arguments import whole
from torchvid.datasets import Rows
from torchvid.drafts import remove_drafts
from torchvid.errors import printable
from torchvid.sources import ImageSequence, Source, source_name
from torchvid.sources.kinds import Location, is_url
from torchvid.tools.faults import BadVideo
from torchvid.tools.lost_classes import lost_class_warnings
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.leftovers import Output, remove_leftovers
from torchvid.tools.preparing.lists import Copies, copies_of_folder, copies_of_list
from torchvid.tools.preparing.names import canonical, output_names
from torchvid.tools.preparing.one_video import Done, Preparer, fitting_warnings, parse_outcome
from torchvid.tools.preparing.owners import Owner
from torchvid.tools.preparing.recipe import BEST_QUALITY, DEFAULT_SHORT_SIDE, Recipe
from torchvid.tools.preparing.record import digest
from torchvid.tools.spread import Spread
from torchvid.tools.team import Alone, gather


@dataclass(frozen=True)
class PrepareReport:
    """What one call of ``prepare`` did."""

    written: int
    up_to_date: int
    bad: list[BadVideo]
    source_bytes: int
    """Of the videos that were written or up to date, like ``target_bytes``."""
    target_bytes: int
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


class _Survey(NamedTuple):
    kind: Kind
    rows: Rows
    base: str
    """Where its relative paths start."""
    names: dict[str, str]
    """Each video's name in the target."""
    copies: Copies
    sources: dict[str, Source]
    """What to open for each location: itself, or the frames in that folder."""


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
        num_threads: By default, one for each core.
    """
    recipe, crew = Recipe(short_side, BEST_QUALITY if quality is None else quality), Crew(num_threads)
    share, folder = _share(*shard or (0, 1)), _target_folder(os.fspath(source), os.fspath(target))
    survey = _survey(os.fspath(source), root)
    owner = Owner(survey.base, survey.names, survey.sources, folder, crew)
    preparer = Preparer(recipe, quality is None, crew, owner.origins)
    jobs = list(survey.names.items())[share]
    job = digest((canonical(os.fspath(source)), short_side, quality, jobs))
    with gather(crew, folder, job) if shard is None else nullcontext(Alone(crew)) as team:
        list_stamps = team.once(lambda: _check_nothing_is_lost(survey, owner))

        def run(job: tuple[str, str]) -> Done | BadVideo:
            return preparer.run(job[0], survey.sources[job[0]], folder / job[1])

        outcomes = team.map(run, jobs, "prepare", parse_outcome)
        done = {video: each for (video, _), each in zip(jobs, outcomes, strict=True) if isinstance(each, Done)}

        def finish() -> list[list[str]]:
            for listing, stamp in zip(survey.copies.lists, list_stamps, strict=True):
                if listing.stamp(folder) != stamp:  # Another dataset may have been prepared at the same time.
                    listing.check(owner, survey.names)
            if not team.may_have_rivals:
                # Another shard may be writing the same list just now.
                lists = [copy.name for copy in survey.copies.lists + survey.copies.files if share.step == 1]
                remove_drafts(folder / name for name in [*(name for _, name in jobs), *lists])
            if quality is None:
                survey.copies.warnings.extend(fitting_warnings(done))
            return _finish(survey, owner, done, is_whole=share.step == 1)

        return _report(outcomes, team.once(finish), team)


def _check_nothing_is_lost(survey: _Survey, owner: Owner) -> list[int]:
    """Returns the stamps of the lists that it has found to be replaceable."""
    names, copies, folder = survey.names, survey.copies, owner.target
    annotations = {copy.path: copy.name for copy in copies.lists + copies.files}
    real = set(map(os.path.realpath, [*names, *annotations]))
    for output in (folder / name for name in [*names.values(), *annotations.values()]):
        if os.path.realpath(output) in real:
            raise ValueError(
                printable(f"{output} is one of the originals, and would be replaced; choose another target")
            )
    stamps = [listing.stamp(folder) for listing in copies.lists]
    for listing in copies.lists:
        listing.check(owner, names)
    for file in copies.files:
        file.check_replaceable(folder, names)
    return stamps


def _finish(survey: _Survey, owner: Owner, done: Mapping[str, Done], is_whole: bool) -> list[list[str]]:
    """Once the videos are done. Returns the annotation files written, the videos removed, and the warnings."""
    kind, rows, _, names, copies, _ = survey
    folder, is_folder = owner.target, kind is Kind.FOLDER
    # Before the list is replaced, which alone knows the videos that it had.
    outputs = {names[video]: Output(each.origin, each.sha256) for video, each in done.items()}
    removed, orphans = remove_leftovers(owner, _strays(survey, folder), outputs, is_folder)
    # All shards must write the same list, and none knows the others' bad videos.
    kept = {video: names[video] for video in done} if is_whole else names
    if is_folder and is_whole and orphans:
        problem = f"{len(orphans)} of the prepared videos, such as {orphans[0]}, have no source in the folder"
        copies.warnings.append(f"{problem}; they stay in their classes until you delete them")
    if is_folder:
        is_kept = (canonical(row["video"]) in kept for row in rows)
        copies.warnings.extend(lost_class_warnings(str(folder), rows, is_kept, is_folder=True))
    written = _write_copies(copies, folder, done, kept, is_whole, rows if kind is Kind.LIST else None)
    return [written, removed, copies.warnings]


def _strays(survey: _Survey, folder: Path) -> list[str]:
    """The names of the target's videos that may once have been this dataset's, and are not now."""
    if survey.kind is Kind.FOLDER:
        found = [name for name in find_files(folder) if name.lower().endswith(".mp4")] if folder.is_dir() else []
    else:
        found = [name for listing in survey.copies.lists for name in listing.earlier_videos(folder)]
    strays = sorted(set(found).difference(survey.names.values()))
    # The source may lie within the target, and may itself hold prepared videos.
    return [name for name in strays if os.path.abspath(folder / name) not in survey.names]


def _write_copies(
    copies: Copies,
    folder: Path,
    done: Container[str],
    kept: Mapping[str, str],
    is_whole: bool,
    rows: Rows | None,
) -> list[str]:
    """Adds to the warnings of ``copies``. ``rows`` are those of the one list, if it is the source."""
    written = []
    for listing in copies.lists:
        if any(video in done for video in listing.videos):
            listing.write(folder, kept)
            written.append(str(folder / listing.name))
            with suppress(AnnotationError):  # Labels that cannot be read have no numbering to lose.
                original = rows or read_with_warnings(listing.path, None)[0]
                is_kept = (video in kept for video in listing.videos)
                copies.warnings.extend(lost_class_warnings(written[-1], original, is_kept))
        elif is_whole:
            copies.warnings.append(f"not copied: {source_name(listing.path)}: none of its videos was prepared")
    for file in copies.files:
        if not file.owners:
            file.write(folder)
            written.append(str(folder / file.name))
        elif any(video in done for video in file.owners):
            file.write(folder)
    return written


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


def _survey(source: str, root: Location | None) -> _Survey:
    kind = kind_of(source)
    if kind is Kind.TARS:
        raise ValueError(
            f"{source_name(source)}: prepare writes plain files and would lose the labels; unpack it first"
        )
    if kind is Kind.LEROBOT:
        remedy = "to re-encode its videos alone, give their folder"
        raise ValueError(f"{source_name(source)}: prepare does not write LeRobot datasets; {remedy}")
    if kind is Kind.TABLES:
        raise ValueError(f"{source_name(source)}: prepare copies one list with the videos; run it on each file in turn")
    rows = read_with_warnings(source, root)[0]
    if any(map(is_embedded, given := rows.column("video"))):
        remedy = "write the videos out as files, and prepare a table of their paths"
        raise ValueError(f"{source_name(source)}: prepare does not rewrite the videos within a table; {remedy}")
    for null in (video for video in given if not video):
        raise ValueError(printable(f"{null.name}: the video is null; check --write-list makes a copy without it"))
    base = source if kind is Kind.FOLDER else os.fspath(root or folder_of(source))
    videos, sources = [], dict[str, Source]()
    for video in given:
        is_sequence = isinstance(video, ImageSequence)
        videos.append(location := canonical(video.folder if is_sequence else video))
        if sources.setdefault(location, video if is_sequence else location) != video and is_sequence:
            raise ValueError(f"{source_name(source)}: {video.name} is listed in two ways; give it one name and count")
    names = output_names(videos, base)
    if kind is Kind.FOLDER:
        return _Survey(kind, rows, base, names, copies_of_folder(source, root, names), sources)
    copies = copies_of_list(source, videos) if kind is Kind.LIST else Copies([], [], [])
    return _Survey(kind, rows, base, names, copies, sources)


def _report(outcomes: list[Done | BadVideo], finish: list[list[str]], team: Alone) -> PrepareReport:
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
        ranks=team.ranks,
        is_lead=team.is_lead,
    )
