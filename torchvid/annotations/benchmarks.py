"""The annotation formats of Kinetics, UCF101 and Something-Something V2."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torchvid.annotations.builder import TableBuilder
from torchvid.annotations.csvs import read_table
from torchvid.annotations.files import error_at, folder_of, is_animation, is_video_name, open_text, read_json
from torchvid.annotations.folders import find_videos
from torchvid.annotations.headers import Header, find_header
from torchvid.annotations.labels import Labels, is_same_class
from torchvid.annotations.lines import scan_list, unquote
from torchvid.annotations.videos import VideoFilter
from torchvid.annotations.windows import Window
from torchvid.datasets import Rows
from torchvid.datasets.columns import UNLABELLED, PathColumn, TextColumn, resolve
from torchvid.sources import source_name
from torchvid.sources.browsing import escape_under
from torchvid.sources.chains import join, split_chain
from torchvid.sources.kinds import Location

UCF101_CLASSES = "classInd.txt"
_KINETICS_COLUMNS = ("youtube_id", "time_start", "time_end")
_log = logging.getLogger("torchvid")


def read_kinetics(
    path: Location,
    root: Location,
    *,
    classes: Sequence[str] | None = None,
    name: str = "{youtube_id}_{time_start:06d}_{time_end:06d}",
    skip_missing: bool = False,
    is_video: VideoFilter = None,
) -> Rows:
    """Rows from a Kinetics CSV file. The videos are taken to be cut already, so rows have no ``start`` or ``end``.

    Args:
        path: A file with the columns ``youtube_id``, ``time_start``, ``time_end`` and perhaps ``label``.
        root: A folder that holds the videos, at any depth and with any video extension.
        classes: The names of the classes, in order. By default the file's labels, sorted.
        name: How the videos are named, without the extension: a format string of those three columns.
        skip_missing: Leave out the rows that have no video, instead of raising.
        is_video: Says which files to look among, given their paths from ``root``. A row that two files fit is an error.
    """
    with open_text(path) as text:
        header = find_header(path, text, _KINETICS_COLUMNS)
        if header is None or not all(header.has([column]) for column in _KINETICS_COLUMNS):
            raise error_at(path, None, f"found no header with the columns {', '.join(_KINETICS_COLUMNS)}")
        renamed = {header.require(field): field for field in ("label", *_KINETICS_COLUMNS) if header.has([field])}
        table = read_table(text, Window(header, {}), renamed, header.require("youtube_id"), Labels())
    files = _files_by_stem(root, is_video)
    labels = list(table.labels.texts()) or [""] * len(table)
    stems = [_kinetics_stem(table, row, name) for row in range(len(table))]
    videos = [_only_file(table, row, files[stem], labels[row]) for row, stem in enumerate(stems)]
    if missing := videos.count(""):
        row = videos.index("")
        problem = f"{source_name(root)} lacks {missing} of {len(stems)} videos, such as {stems[row]}"
        if not skip_missing or missing == len(stems):
            raise table.blame(row, f"{problem}; check root= and name=, or pass skip_missing=True")
        _log.warning("%s: %s", source_name(path), problem)
        if classes is not None and any(labels):  # A class with no videos has no folder, and may not be among these.
            table.labels = Labels([label if videos[row] else str(UNLABELLED) for row, label in enumerate(labels)])
    table.texts["video"] = TextColumn(escape_under(root, videos))
    rows = table.finish(root, classes)
    return rows[[row for row, video in enumerate(videos) if video]] if missing else rows


def _files_by_stem(root: Location, is_video: VideoFilter) -> dict[str, list[str]]:
    """Only video extensions are cut off, so ``a.mp4.mkv`` is ``a`` and the unfinished ``a.f137.mp4`` is not."""
    files = defaultdict(list)
    for video in find_videos(root, is_video or (lambda name: is_video_name(name) and not is_animation(name))):
        stem = os.path.splitext(os.path.basename(video))[0]
        while is_video_name(stem):
            stem = os.path.splitext(stem)[0]
        files[stem].append(video)
    return files


def _only_file(table: TableBuilder, row: int, files: list[str], label: str) -> str:
    """Empty if there is none. A clip that is filed under two classes is taken from its row's."""
    if len(files) > 1:
        files = [file for file in files if is_same_class(os.path.basename(os.path.dirname(file)), label)] or files
    if len(files) > 1:
        problem = f"{files[0]} and {files[1]} could each be this row's video"
        raise table.blame(row, f"{problem}; remove one, or say which files count with is_video=")
    return files[0] if files else ""


def _kinetics_stem(table: TableBuilder, row: int, name: str) -> str:
    youtube_id, start, end = (table.texts[column][row] for column in _KINETICS_COLUMNS)
    if not youtube_id:
        raise table.blame(row, "this row has no youtube_id; add one, or remove the row")
    try:
        time_start, time_end = int(float(start)), int(float(end))
    except (ValueError, OverflowError):
        raise table.blame(row, f"the times {start!r} and {end!r} must be seconds") from None
    return name.format(youtube_id=youtube_id, time_start=time_start, time_end=time_end)


def read_ucf101(path: Location, root: Location, *, classes: Sequence[str] | None = None) -> Rows:
    """Rows from a UCF101 split. Labels come from the folder names and count from 0.

    Args:
        path: A list such as ``trainlist01.txt`` or ``testlist01.txt``.
        root: The folder that holds the class folders.
        classes: The names of the classes, in order. By default, those of ``classInd.txt`` beside the list.
    """
    table = TableBuilder(Window(Header(path, 0, " ", []), {}), {0: "video", 1: "label"}, Labels())
    with open_text(path) as text:
        for lines, paths, _ in scan_list(path, text):
            videos = list(map(unquote, paths))
            table.add(lines, [videos, [os.path.basename(os.path.dirname(resolve("", video))) for video in videos]])
    return table.finish(root, _ucf101_classes(path) if classes is None else classes)


def _ucf101_classes(split: Location) -> list[str]:
    path = join(folder_of(split), UCF101_CLASSES)
    names: list[str] = []
    try:
        with open_text(path) as text:
            for line, cells in enumerate(map(str.split, text), 1):
                if cells and (len(cells) != 2 or cells[0] != str(len(names) + 1)):
                    raise error_at(path, line, f"expected {len(names) + 1} and a name but got {' '.join(cells)!r}")
                names += cells[1:]
    except FileNotFoundError:
        raise error_at(split, None, "there is no classInd.txt beside it; put it there, or pass classes=") from None
    if not names:
        raise error_at(path, None, "it names no classes; fetch it again, or pass classes=")
    return names


def read_ssv2(
    path: Location, root: Location, *, classes: Sequence[str] | None = None, extension: str = ".webm"
) -> Rows:
    """Rows from a Something-Something V2 split, with its ``id`` and, outside the test split, its ``caption``.

    Args:
        path: A file such as ``train.json``, ``validation.json`` or ``test.json``.
        root: The folder that holds the videos.
        classes: The names of the classes, in order. By default, those of ``labels.json`` beside the split.
        extension: What follows the id in a video's name.
    """
    entries = read_json(path)
    if not (isinstance(entries, list) and entries and all(isinstance(e, dict) and "id" in e for e in entries)):
        raise error_at(path, None, "expected a list of objects that each have an 'id'")
    ids = [str(entry["id"]) for entry in entries]
    templates = [_without_brackets(entry.get("template") or "") for entry in entries]
    labels, names = Labels(templates).number(
        _ssv2_classes(path) if classes is None and any(templates) else classes,
        lambda row, problem: error_at(path, None, f"id {ids[row]}: {problem}"),
    )
    videos = PathColumn(TextColumn(name + extension for name in ids), os.fspath(root))
    columns: dict[str, Any] = {"video": videos, **labels, "id": TextColumn(ids)}
    if labels:
        columns["caption"] = TextColumn(str(entry.get("label", "")) for entry in entries)
    return Rows(columns, names)


def _ssv2_classes(split: Location) -> list[str]:
    # An earlier release names its files something-something-v2-train.json and so on.
    prefix, dash, _ = os.path.basename(split_chain(os.fspath(split))[1]).rpartition("-")
    for name in (f"{prefix}{dash}labels.json", "labels.json"):
        path = join(folder_of(split), name)
        try:
            numbers = read_json(path)
        except FileNotFoundError:
            continue
        names = {str(number): name for name, number in numbers.items()} if isinstance(numbers, dict) else {}
        if not names or set(names) != set(map(str, range(len(numbers)))):
            raise error_at(path, None, "expected an object that gives each class a number, counting from 0")
        return [_without_brackets(names[str(number)]) for number in range(len(names))]
    raise error_at(split, None, "there is no labels.json beside it; put it there, or pass classes=")


def _without_brackets(template: str) -> str:
    return template.replace("[", "").replace("]", "")
