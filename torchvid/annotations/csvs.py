"""CSV files with a header."""

from collections.abc import Sequence
from typing import TextIO

from torchvid.annotations.builder import TableBuilder
from torchvid.annotations.files import error_at, open_text
from torchvid.annotations.headers import (
    VIDEO_COLUMNS,
    find_header,
    find_label_column,
    find_video_column,
)
from torchvid.annotations.labels import Labels, Separator
from torchvid.annotations.records import scan_csv
from torchvid.annotations.windows import ColumnChoice, Unit, Window, find_window
from torchvid.datasets import Rows
from torchvid.sources.kinds import Location


def read_csv(
    path: Location,
    root: Location | None = None,
    *,
    classes: Sequence[str] | None = None,
    video_column: str | None = None,
    label_column: ColumnChoice = None,
    label_separator: Separator = None,
    start_column: ColumnChoice = None,
    end_column: ColumnChoice = None,
    duration_column: ColumnChoice = None,
    time_unit: Unit | None = None,
    fps: float | str | None = None,
    skip_lines: int = 0,
    quoted: bool | None = None,
) -> Rows:
    """Rows from a CSV file with a header. ``start`` and ``end`` become seconds; other columns stay text.

    Args:
        path: The file, as UTF-8 text. Commas, semicolons, tabs or bars separate its cells.
        root: Where relative paths start. By default, the folder of the file.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
        video_column: The column of paths. By default ``video``, ``path``, ``file``, ``url`` or the like.
        label_column: The column of labels. By default ``label`` or ``class``, if there is one. False keeps
            those as text, as a regression's values need.
        label_separator: What stands between the labels of a row, whose ``label`` is then a list. False says that
            each cell is one label, even if it looks like several.
        start_column: The column of the times at which rows start. By default ``start``, ``start_time``,
            ``Start (ms)``, ``start_frame`` or the like. False keeps those as text.
        end_column: The same for their ends.
        duration_column: The same for their lengths, in place of the ends. By default it counts only beside a start.
        time_unit: ``"s"``, ``"ms"`` or ``"frames"``, for those of the three whose names state none.
        fps: The rate at which frames are counted, or the column that has it. Frame 0 is the first, and the frame at
            the end is left out.
        skip_lines: How many lines at the top to ignore.
        quoted: True trusts every quote, and False takes quotes for ordinary characters. By default, a quoted cell
            that takes in what look like other rows is an error.
    """
    candidates = [video_column] if video_column else VIDEO_COLUMNS
    with open_text(path) as text:
        header = find_header(path, text, candidates, skip_lines)
        if header is None:
            remedy = "name the column of paths with video_column=, or use read_list if there is no header"
            raise error_at(path, None, f"found no header with a column {' or '.join(candidates)}; {remedy}")
        video = header.require(video_column) if video_column else find_video_column(header)
        window = find_window(header, start_column, end_column, duration_column, time_unit, fps)
        renamed = {**window.replaced, video: "video"}
        if (label := find_label_column(header, label_column, label_separator)) is not None:
            renamed.setdefault(label, "label")
        table = read_table(text, window, renamed, video, Labels(separator=label_separator), quoted)
    return table.finish(root, classes)


def read_table(
    text: TextIO, window: Window, renamed: dict[int, str], key: int, labels: Labels, quoted: bool | None = None
) -> TableBuilder:
    """Every named column, under its own name or the one that ``renamed`` gives it. The column ``key`` names videos."""
    fields = {
        column: renamed.get(column, f"{name}_text" if name in ("video", "label", "start", "end") else name)
        for column, name in enumerate(window.header.names)
        if name
    }
    table = TableBuilder(window, fields, labels)
    for records in scan_csv(text, window.header, key, quoted):
        table.add(records.first_lines, records.columns)
    return table
