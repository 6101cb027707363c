"""The annotation formats of Kinetics, UCF101 and Something-Something V2."""

import json
import logging
import os
from array import array
from collections.abc import Sequence
from typing import Any

from torchvid.annotations.builder import TableBuilder
from torchvid.annotations.csvs import find_header, read_table
from torchvid.annotations.files import error_at, folder_of, open_text, resolve
from torchvid.annotations.folders import escaped, find_videos
from torchvid.annotations.labels import Labels
from torchvid.annotations.lines import scan_list, unquote
from torchvid.annotations.table import Annotations, Column, PathColumn, TextColumn
from torchvid.sources import source_name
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
) -> Annotations:
    """Rows from a Kinetics CSV file. The videos are taken to be cut already, so rows have no ``start`` or ``end``.

    Args:
        path: A file with the columns ``youtube_id``, ``time_start``, ``time_end`` and perhaps ``label``.
        root: A folder that holds the videos, at any depth and with any video extension.
        classes: The names of the classes, in order. By default the file's labels, sorted.
        name: How the videos are named, without the extension.
        skip_missing: Leave out the rows that have no video, instead of raising.
    """
    with open_text(path) as text:
        header = find_header(text, _KINETICS_COLUMNS)
        if header is None or any(header.find([column]) is None for column in _KINETICS_COLUMNS):
            raise error_at(path, None, f"found no header with the columns {', '.join(_KINETICS_COLUMNS)}")
        renamed = {header.find([field]): field for field in ("label", *_KINETICS_COLUMNS)}
        table = read_table(path, text, header, renamed, key="youtube_id")
    videos = {os.path.basename(video).partition(".")[0]: video for video in find_videos(root)}
    stems = [_kinetics_stem(table, row, name) for row in range(len(table))]
    present = array("q", (row for row, stem in enumerate(stems) if stem in videos))
    if len(present) < len(stems):
        row = next(row for row, stem in enumerate(stems) if stem not in videos)
        problem = f"{source_name(root)} lacks {len(stems) - len(present)} of {len(stems)} videos, such as {stems[row]}"
        if not (skip_missing and present):
            raise table.blame(row, f"{problem}; check root= and name=, or pass skip_missing=True")
        _log.warning("%s: %s", source_name(path), problem)
    table.texts["video"] = TextColumn(escaped(root, [videos.get(stem, "") for stem in stems]))
    return table.finish(root, classes, present)


def _kinetics_stem(table: TableBuilder, row: int, name: str) -> str:
    youtube_id, start, end = (table.texts[column][row] for column in _KINETICS_COLUMNS)
    try:
        time_start, time_end = int(float(start)), int(float(end))
    except (ValueError, OverflowError):
        raise table.blame(row, f"the times {start!r} and {end!r} must be seconds") from None
    return name.format(youtube_id=youtube_id, time_start=time_start, time_end=time_end)


def read_ucf101(path: Location, root: Location, *, classes: Sequence[str] | None = None) -> Annotations:
    """Rows from a UCF101 split. Labels come from the folder names and count from 0.

    Args:
        path: A list such as ``trainlist01.txt`` or ``testlist01.txt``.
        root: The folder that holds the class folders.
        classes: The names of the classes, in order. By default, those of ``classInd.txt`` beside the list.
    """
    table = TableBuilder(path, ["video", "label"])
    with open_text(path) as text:
        for lines, matches in scan_list(path, text):
            videos = [unquote(match[1]) for match in matches]
            table.add(lines, [videos, [os.path.basename(os.path.dirname(resolve("", video))) for video in videos]])
    return table.finish(root, _ucf101_classes(path) if classes is None else classes)


def _ucf101_classes(split: Location) -> list[str]:
    path = os.path.join(folder_of(split), UCF101_CLASSES)
    names: list[str] = []
    try:
        with open_text(path) as text:
            for line, cells in enumerate(map(str.split, text), 1):
                if cells and (len(cells) != 2 or cells[0] != str(len(names) + 1)):
                    raise error_at(path, line, f"expected {len(names) + 1} and a name but got {' '.join(cells)!r}")
                names += cells[1:]
    except FileNotFoundError:
        raise error_at(split, None, "there is no classInd.txt beside it; put it there, or pass classes=") from None
    return names


def read_ssv2(
    path: Location, root: Location, *, classes: Sequence[str] | None = None, extension: str = ".webm"
) -> Annotations:
    """Rows from a Something-Something V2 split, with its ``id`` and, outside the test split, its ``caption``.

    Args:
        path: A file such as ``train.json``, ``validation.json`` or ``test.json``.
        root: The folder that holds the videos.
        classes: The names of the classes, in order. By default, those of ``labels.json`` beside the split.
        extension: What follows the id in a video's name.
    """
    entries = _read_json(path)
    if not (isinstance(entries, list) and entries and all(isinstance(e, dict) and "id" in e for e in entries)):
        raise error_at(path, None, "expected a list of objects that each have an 'id'")
    ids = [str(entry["id"]) for entry in entries]
    templates = [_without_brackets(entry.get("template") or "") for entry in entries]
    labels, names = Labels(templates).number(
        _ssv2_classes(path) if classes is None and any(templates) else classes,
        lambda row, problem: error_at(path, None, f"id {ids[row]}: {problem}"),
    )
    videos = PathColumn(TextColumn(name + extension for name in ids), os.fspath(root))
    columns: dict[str, Column] = {"video": videos, **labels, "id": TextColumn(ids)}
    if labels:
        columns["caption"] = TextColumn(str(entry.get("label", "")) for entry in entries)
    return Annotations(columns, range(len(ids)), names)


def _ssv2_classes(split: Location) -> list[str]:
    # An earlier release names its files something-something-v2-train.json and so on.
    prefix, dash, _ = os.path.basename(split).rpartition("-")
    for name in (f"{prefix}{dash}labels.json", "labels.json"):
        path = os.path.join(folder_of(split), name)
        try:
            numbers = _read_json(path)
        except FileNotFoundError:
            continue
        names = {str(number): name for name, number in numbers.items()} if isinstance(numbers, dict) else {}
        if not names or set(names) != set(map(str, range(len(numbers)))):
            raise error_at(path, None, "expected an object that gives each class a number, counting from 0")
        return [_without_brackets(names[str(number)]) for number in range(len(names))]
    raise error_at(split, None, "there is no labels.json beside it; put it there, or pass classes=")


def _without_brackets(template: str) -> str:
    return template.replace("[", "").replace("]", "")


def _read_json(path: Location) -> Any:
    with open_text(path) as text:
        try:
            return json.load(text)
        except json.JSONDecodeError as error:
            raise error_at(path, error.lineno, f"this is not JSON ({error.msg})") from None
