"""``check``: finds a dataset's bad videos, and sums up the good ones."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from torchvid.annotations import AnnotationError
from torchvid.annotations.copying import copy_annotations, require_same_format
from torchvid.annotations.dataset import UNREAD_FIELDS, Kind, is_embedded, kind_of, read_with_warnings
from torchvid.annotations.labels import label_texts
from torchvid.annotations.lerobot import Recording
from torchvid.annotations.lines import list_line
from torchvid.batches.clip import resolve
from torchvid.datasets import Rows
from torchvid.decoders import AudioDecoder
from torchvid.decoders.metadata import metadata_of
from torchvid.drafts import whole_file
from torchvid.engine import Video
from torchvid.engine.runs import plan
from torchvid.engine.sequences import stored_size
from torchvid.errors import MissingVideoError, NoAudioStreamError, SamplingError, VideoError
from torchvid.sources import ImageSequence, Source
from torchvid.sources.kinds import Location, is_url
from torchvid.tools.parallel import Crew
from torchvid.tools.pictures import all_pictures
from torchvid.tools.preparing.names import canonical
from torchvid.tools.preparing.record import digest
from torchvid.tools.reports import BadVideo, Spread, lost_class_warnings, require_whole
from torchvid.tools.sharing import share_work

_SAMPLES_AT_ONCE = 1 << 20
_WHY_NO_LIST = {
    Kind.TARS: "a list cannot name the members of tar files; filter the rows by the report's bad_rows",
    Kind.TABLES: "the list is a copy of one file; check the files one at a time, or use the report's bad_rows",
    Kind.LEROBOT: "a LeRobot dataset has no list; filter its rows by the report's bad_rows, or with episodes=",
}


@dataclass(frozen=True)
class CheckReport:
    """What one call of ``check`` found. The totals describe the videos that can be read, each counted once."""

    rows: int
    """How many rows the dataset has."""
    videos: int
    """How many different videos they name."""
    bad: list[BadVideo]
    """An entry for each video that cannot be used, and for each row whose window holds no frame."""
    bad_rows: list[int]
    """Positions in the dataset: the rows of bad videos, and those whose window holds no frame.

    In a LeRobot dataset they are those of ``read_lerobot``, and take in whole episodes.
    """
    warnings: list[str]
    """What was not checked, what may be misread, and classes that the written list lacks."""
    total_bytes: int
    """The size of the videos in storage."""
    total_seconds: float
    """Their length."""
    codecs: dict[str, int]
    """How many videos have each codec, the commonest first."""
    sizes: dict[str, int]
    """How many have each size, such as ``"320x240"``, the commonest first."""
    spreads: dict[str, Spread]
    """Of ``frames``, ``seconds``, ``fps`` and ``keyframe_spacing``. Empty if no video can be read."""
    ranks: int = 1
    """How many processes shared the work. Each of them gets the whole report."""
    is_lead: bool = True
    """True in just one of them: the one that wrote the list, and whose command prints the report."""
    videos_with_audio: int = 0
    """How many of the videos list a sound track."""


_Job: TypeAlias = tuple[Source, list[int]]
"""A video, and the positions of its rows."""


class _Facts(NamedTuple):
    codec: str
    size: str
    bytes: int
    frames: int
    seconds: float
    fps: float
    keyframe_spacing: int
    has_audio: bool


class _Finding(NamedTuple):
    facts: _Facts | None
    faults: list[tuple[BadVideo, list[int]]]
    """Each with the rows that it spoils."""

    @classmethod
    def parse(cls, fields: list[Any]) -> "_Finding":
        facts, faults = fields
        return cls(facts and _Facts(*facts), [(BadVideo(*bad), positions) for bad, positions in faults])


def check(
    data: Location,
    *,
    root: Location | None = None,
    deep: bool = False,
    write_list: str | os.PathLike[str] | None = None,
    num_threads: int | None = None,
) -> CheckReport:
    """Find the videos that are missing, unreadable or cut short, and the rows whose window holds no frame.

    Ranks of torchrun or SLURM that make the same call share the work. A rank that calls alone does all of it.

    Args:
        data: A folder, a list, a CSV file, Parquet or JSON Lines files, tar shards, a LeRobot dataset or one video.
        root: Where a list's relative paths start. By default, its own folder.
        deep: Also decode every frame and all sound, which finds damage within them.
        write_list: A new file for the good rows: a copy of the list or table, or a list of the folder.
        num_threads: How many videos are checked at once. By default, one for each core.
    """
    crew, kind = Crew(num_threads), kind_of(os.fspath(data))
    if write_list is not None and kind in _WHY_NO_LIST:
        raise ValueError(_WHY_NO_LIST[kind])
    if write_list is not None and os.path.lexists(write_list):
        raise FileExistsError(f"{os.fspath(write_list)} exists; choose a new name for the list")
    recording = Recording(data) if kind is Kind.LEROBOT else None
    rows, warnings = (recording.takes(), []) if recording else read_with_warnings(data, root)
    fault_of = partial(_timestamp_fault, recording, rows) if recording else partial(_window_fault, rows)
    rows_of_video = defaultdict(list)
    for position, video in enumerate(rows.column("video")):
        rows_of_video[video].append(position)
    jobs, examine = list(rows_of_video.items()), partial(_examine, fault_of, deep, crew)
    if write_list is not None:
        _require_listable(data, kind, jobs, examine, Path(write_list))
    call = digest((canonical(os.fspath(data)), deep, write_list and os.path.abspath(write_list), jobs))
    with share_work(crew, _meeting_place(), call) as work:
        findings = work.map(examine, jobs, "check", _Finding.parse)
        if kind is Kind.LIST:
            warnings += _list_warnings(rows, findings)
        report = _report(len(rows), findings, warnings, work.ranks)
        if recording:
            frames = {frame for row in report.bad_rows for frame in recording.frames_of(row)}
            report = replace(report, rows=recording.frames.starts[-1], bad_rows=sorted(frames))
        bad_rows = set(report.bad_rows)
        warnings += work.once(lambda: [] if write_list is None else _write_list(data, kind, rows, bad_rows, write_list))
        return replace(report, is_lead=work.is_lead)


def _meeting_place() -> Path:
    """The folder in which ranks meet. A cluster's nodes share the home folder, and the dataset may be read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torchvid")


def _require_listable(
    data: Location, kind: Kind, jobs: list[_Job], examine: Callable[[_Job], _Finding], path: Path
) -> None:
    """Raise now, and not after hours of decoding, if the good rows cannot be written to ``path``."""
    if any(is_embedded(video) for video, _ in jobs):
        raise ValueError("a list cannot name videos within a Parquet file; filter the rows by the report's bad_rows")
    if kind is Kind.VIDEO and isinstance(jobs[0][0], ImageSequence):
        raise ValueError("this folder is the frames of one video, so there is no list to write")
    if kind is Kind.LIST:
        require_same_format(data, path)
        return
    for job in jobs:
        try:
            _line(str(job[0]), None, path.parent)
        except AnnotationError:
            if not examine(job).faults:  # A bad video is left out, so its name does no harm.
                raise


def _list_warnings(rows: Rows, findings: list[_Finding]) -> list[str]:
    warnings = []
    # No window is guessed: some lists put the label before it and some after, and they count in seconds or in frames.
    if UNREAD_FIELDS in rows[0]:
        warnings.append(
            "the fields after the paths have no names, so no window was checked; "
            "save the list as a CSV file with a header such as path,label,start,end"
        )
    if all(finding.facts is None and finding.faults[0][0].error == MissingVideoError.__name__ for finding in findings):
        warnings.append(
            "no path leads to a file; check the root, or if other columns come before the paths, "
            "save the list as a CSV file with a header"
        )
    return warnings


def _window_fault(rows: Rows, video: Video, position: int) -> str | None:
    start, end, timeline = rows[position].get("start"), rows[position].get("end"), video.table.timeline
    if timeline.window(start, end):
        return None
    return f"row {position} asks for start={start}, end={end}, but it lasts {timeline.duration:.3f} s"


def _timestamp_fault(recording: Recording, rows: Rows, video: Video, position: int) -> str | None:
    try:
        resolve(recording.clip_of(position), video.name, video.table.timeline, *video.table.upright_shape)
    except SamplingError as error:
        return f"in episode {rows[position]['episode_index']}, {error.cause}"
    return None


def _examine(fault_of: Callable[[Video, int], str | None], deep: bool, crew: Crew, job: _Job) -> _Finding:
    source, positions = job
    try:
        video = Video(source)
        if deep:
            video.with_true_table(lambda: _decode_all(video, crew))
        elif isinstance(source, ImageSequence):  # Each file is its own container, and may be missing or cut short.
            for _ in plan(video, range(len(video.table))):
                crew.checkpoint()
        require_whole(video)
        size = stored_size(video)
        if deep and video.table.description.claims.has_audio:
            _decode_sound(source, crew)
    except VideoError as error:
        return _Finding(None, [(BadVideo.of(error), positions)])
    about, faults = metadata_of(video.table), []
    for position in positions:
        if cause := fault_of(video, position):
            faults.append((BadVideo.of(SamplingError(video.name, cause)), [position]))
    numbers = about.num_frames, about.duration_seconds, about.average_fps, about.max_keyframe_spacing, about.has_audio
    return _Finding(_Facts(about.codec, f"{about.width}x{about.height}", size, *numbers), faults)


def _decode_all(video: Video, crew: Crew) -> None:
    for _ in all_pictures(video, crew.cores_per_task):
        crew.checkpoint()


def _decode_sound(source: Source, crew: Crew) -> None:
    with suppress(NoAudioStreamError):  # The track is listed, but has no packets.
        decoder = AudioDecoder(source)
        about = decoder.metadata
        for first in range(0, about.num_samples, _SAMPLES_AT_ONCE):
            start = about.begin_stream_seconds + first / about.sample_rate
            decoder.get_samples_played_in_range(start, start + _SAMPLES_AT_ONCE / about.sample_rate)
            crew.checkpoint()


def _report(rows: int, findings: list[_Finding], warnings: list[str], ranks: int) -> CheckReport:
    facts = [finding.facts for finding in findings if finding.facts]
    faults = [fault for finding in findings for fault in finding.faults]
    quantities = ("frames", "seconds", "fps", "keyframe_spacing") if facts else ()
    return CheckReport(
        rows=rows,
        videos=len(findings),
        bad=[bad for bad, _ in faults],
        bad_rows=sorted(position for _, positions in faults for position in positions),
        warnings=warnings,
        total_bytes=sum(each.bytes for each in facts),
        total_seconds=sum(each.seconds for each in facts),
        codecs=dict(Counter(each.codec for each in facts).most_common()),
        sizes=dict(Counter(each.size for each in facts).most_common()),
        spreads={name: Spread.of(getattr(each, name) for each in facts) for name in quantities},
        ranks=ranks,
        videos_with_audio=sum(each.has_audio for each in facts),
    )


def _write_list(data: Location, kind: Kind, rows: Rows, bad_rows: Container[int], path: Location) -> list[str]:
    """Write the good rows to ``path``. Returns a warning if that loses a class."""
    with whole_file(Path(path)) as draft:
        if kind is Kind.LIST:
            copy_annotations(data, draft, lambda row, video: None if row in bad_rows else video)
            return lost_class_warnings(os.fspath(path), rows, (row not in bad_rows for row in range(len(rows))))
        good = (row for position, row in enumerate(rows) if position not in bad_rows)
        texts = label_texts(rows.classes)
        lines = (_line(row["video"], texts[row["label"]] if texts else None, draft.parent) for row in good)
        draft.write_text("".join(lines), "utf-8")
        return []


def _line(video: str, label: str | None, folder: Path) -> str:
    """The path starts at the list's folder, which is where ``read_list`` looks."""
    if not is_url(video):
        video = os.path.relpath(Path(video).parent.resolve() / Path(video).name, folder.resolve())
    return list_line(video, label)
