"""Makes rows of Parquet and JSON Lines files. Their videos, labels and windows are found as in a CSV file."""

import json
import math
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from itertools import accumulate
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from torchvid.annotations.files import AnnotationError, error_at, is_video_name, root_of
from torchvid.annotations.headers import (
    LABEL_COLUMNS,
    VIDEO_COLUMNS,
    Header,
    find_label_column,
    find_video_column,
    fold,
    require_one_video_column,
)
from torchvid.annotations.labels import Labels, NotClassesError, Separator
from torchvid.annotations.patterns import Patterns, expand, reading
from torchvid.annotations.windows import ColumnChoice, Unit, Window, find_window, is_spelling_of
from torchvid.datasets import Rows
from torchvid.datasets.cells import Place
from torchvid.datasets.columns import UNLABELLED, Column, grouped
from torchvid.datasets.parts import ConstantColumn, JoinedColumn
from torchvid.sources import source_name
from torchvid.sources.kinds import Cell, Location

_RESERVED_FIELDS = ("video", "label", "start", "end")
# `Labels` reads text, so a list of labels is written out with this before each. One before the first too keeps
# ["[a]", "[b]"] from starting with a bracket, which would make it look like a list in Python's notation.
_BEFORE_EACH_LABEL = "\0"
# The text for a null label. It reads as the number -1, but cannot match a class that is named "-1" or "-1.0".
_NO_LABEL = "-01"
_ROWS_FOR_AN_EXAMPLE = 100


@dataclass
class TableFile:
    """One file's columns."""

    path: str
    length: int
    columns: dict[str, Column]
    videos_in: Callable[[str, Place, str | None], Column]
    """A column as videos, given its name, its place and the root. Raises if it holds something else."""
    lines: Sequence[int] | None = None
    """The line of each row, if the file is text."""
    embedded: list[str] = field(default_factory=list)
    """The columns that may hold whole videos."""
    declared: list[str] = field(default_factory=list)
    """The columns that the file itself calls videos."""
    classes: dict[str, list[str]] = field(default_factory=dict)
    """For the columns of class numbers whose names the file has."""

    def blame(self, row: int, problem: str) -> AnnotationError:
        """The error for a problem with the row of this index."""
        if self.lines is None:
            return error_at(self.path, None, f"row {row}: {problem}")
        return error_at(self.path, self.lines[row], problem)

    def place(self, name: str) -> Place:
        """How messages name the cells of a field."""
        return Place(source_name(self.path), self.lines, name)


class TableOptions(TypedDict, total=False):
    """The arguments of ``read_csv`` that ``read_parquet`` and ``read_jsonl`` take too. None is the default."""

    classes: Sequence[str] | None
    video_column: str | None
    label_column: ColumnChoice
    label_separator: Separator
    start_column: ColumnChoice
    end_column: ColumnChoice
    duration_column: ColumnChoice
    time_unit: Unit | None
    fps: float | str | None


def read_typed(
    reader: str, read_file: Callable[[str], TableFile], paths: Patterns, root: Location | None, options: TableOptions
) -> Rows:
    """The rows of all the files. ``reader`` is the name of the function that the user called."""
    if unknown := options.keys() - TableOptions.__annotations__:
        known = ", ".join(TableOptions.__annotations__)
        raise TypeError(f"{reader}() got an unexpected keyword argument {min(unknown)!r}; its options are {known}")
    if not (names := expand(paths)):
        raise AnnotationError(f"{reader} was given no files")
    if folder := next(filter(os.path.isdir, names), None):
        example = f"train-*.{reader.removeprefix('read_')}"
        raise error_at(folder, None, f"it is a folder; name the files in it with a pattern, such as {example}")
    with reading(read_file, names) as results:
        files = [file for file in results if file.length]  # Some writers leave empty shards.
    if not files:
        raise error_at(names[0], None, "it names no videos")
    table = _Table(files, reader)
    header, video_column, label_column = table.header, options.get("video_column"), options.get("label_column")
    video = header.names[header.require(video_column) if video_column else _find_videos(table)]
    bounds = options.get("start_column"), options.get("end_column"), options.get("duration_column")
    window = find_window(header, *bounds, options.get("time_unit"), options.get("fps"))
    fields: dict[str, Any] = {"video": table.videos(video, root)}
    used = {video, *(header.names[column] for column in window.replaced)}
    classes, separator = options.get("classes"), options.get("label_separator")
    label = find_label_column(header, label_column, separator)
    if label is not None and (name := header.names[label]) not in used:
        if label_column is None:
            table.refuse_rivals(name, [other for other in header.names if fold(other) in LABEL_COLUMNS])
        labels, classes = _number_labels(table, name, classes, separator)
        fields |= labels
        used.add(name)
    fields |= _bounds(table, window)
    for name in (name for name in header.names if name not in used):
        renamed = _name_for(name, table.examples[name], fields)
        if renamed in fields:
            raise error_at(header.path, None, f"two columns would both become the field {renamed!r}; rename one")
        fields[renamed] = table.columns[name]
    return Rows(fields, () if classes is None else classes)


class _Table:
    """Several files, end to end. A column that one of them lacks is null there."""

    def __init__(self, files: list[TableFile], reader: str) -> None:
        self.files = files
        self._starts = list(accumulate((file.length for file in files), initial=0))
        self.rows = range(self._starts[-1])
        names = list(dict.fromkeys(name for file in files for name in file.columns))
        self.columns = {name: self._joined([file.columns.get(name) for file in files]) for name in names}
        self.embedded = [name for name in names if any(name in file.embedded for file in files)]
        self.examples = {name: b"" if name in self.embedded else self._example(name) for name in names}
        first_row = [_as_text(self.examples[name]) for name in names]
        self.header = Header(files[0].path, 0, ",", names, first_row, reader)

    def blame(self, row: int, problem: str) -> AnnotationError:
        file = bisect_right(self._starts, row) - 1
        return self.files[file].blame(row - self._starts[file], problem)

    def values(self, name: str) -> NDArray[Any]:
        """Numbers in their own dtype, and anything else as objects. A null is NaN or None."""
        if name in self.embedded:
            raise error_at(self.header.path, None, f"the column {name!r} holds files, and cannot be a label or a time")
        return self.columns[name].values(self.rows)

    def videos(self, name: str, root: Location | None) -> Column:
        for file in self.files:
            if name not in file.columns:
                raise error_at(file.path, None, f"it has no column {name!r}, as other files have; read it by itself")
        parts = [file.videos_in(name, file.place("video"), root_of(file.path, root)) for file in self.files]
        return self._joined(parts)

    def refuse_rivals(self, name: str, rivals: list[str]) -> None:
        """Raise for a row that lacks ``name`` but has what may be another name for it. It would count as null."""
        for rival in (rival for rival in rivals if rival != name):
            if (rows := np.flatnonzero(_is_null(self.values(name)) & ~_is_null(self.values(rival)))).size:
                problem = f"this row has {rival!r} where others have {name!r}"
                raise self.blame(int(rows[0]), f"{problem}; use one name, or give the other a name of its own")

    def _joined(self, parts: Sequence[Column | None]) -> Column:
        columns = [part or ConstantColumn(None, file.length) for part, file in zip(parts, self.files, strict=True)]
        return columns[0] if len(columns) == 1 else JoinedColumn((part, range(len(part))) for part in columns)

    def _example(self, name: str) -> Any:
        values = map(self.columns[name].__getitem__, self.rows[:_ROWS_FOR_AN_EXAMPLE])
        return next((value for value in values if _as_text(value)), None)


def video_column_of(file: TableFile, reader: str) -> str:
    """The column in which ``read_typed`` finds this file's videos."""
    table = _Table([file], reader)
    return table.header.names[_find_videos(table)]


def _find_videos(table: _Table) -> int:
    """The column called ``video``, or else the one that the file marks as videos, or else the only one that fits."""
    header = table.header
    if header.has(["video"]):
        return find_video_column(header)
    candidates = [header.names.index(name) for name in table.files[0].declared]
    if not candidates:
        # Beside the videos themselves, a path may be only their name, or the bytes may be only a thumbnail.
        candidates = [header.names.index(name) for name in table.embedded]
        candidates += [find_video_column(header)] if header.has(VIDEO_COLUMNS) else []
    candidates = sorted({*candidates}) or [at for at, cell in enumerate(header.first_row) if is_video_name(cell)]
    require_one_video_column(header, candidates)
    if not candidates:
        remedy = f"call it 'video', or pass video_column= to {header.reader}"
        raise error_at(header.path, None, f"found no column of videos among {header.names}; {remedy}")
    return candidates[0]


def _number_labels(
    table: _Table, name: str, classes: Sequence[str] | None, separator: Separator
) -> tuple[dict[str, Any], list[str]]:
    """The ``label`` column, unless every label is null, and the classes."""
    declared = table.files[0].classes.get(name)
    for file in table.files:
        if name in file.columns and file.classes.get(name) != declared:
            problem = f"its classes differ from those of {source_name(table.files[0].path)}"
            raise error_at(file.path, None, f"{problem}; read them apart, and join them with tv.concat")
    classes = declared if classes is None else classes
    values = table.values(name)
    if values.dtype == object:
        kinds = set(map(type, values)) - {type(None)}
        if classes is None and kinds and all(issubclass(kind, dict | Cell) for kind in kinds):
            return {"label": table.columns[name]}, []  # A structure or a file, such as a mask, names no class.
        distinct, groups = grouped(_as_label(value, declared) for value in values)
    else:
        numbers, groups = np.unique(values, return_inverse=True)
        distinct = [_as_label(number, declared) for number in numbers.tolist()]
    if all(label is None for label in distinct):
        return {}, list(classes or ())

    def blame(group: int, problem: str) -> AnnotationError:
        return table.blame(int(np.argmax(groups == group)), problem)

    separator = False if declared else separator
    if any(isinstance(label, tuple) for label in distinct):
        if classes is None and all(type(item) is not str for items in values if type(items) is list for item in items):
            return {"label": table.columns[name]}, []  # These may be class numbers, a multi-hot target or token ids.
        separator = _BEFORE_EACH_LABEL
    texts = [_NO_LABEL if label is None else label for label in distinct]
    if separator == _BEFORE_EACH_LABEL:
        texts = [separator + (text if isinstance(text, str) else separator.join(text)) for text in texts]
    labels = Labels(list(map(str, texts)), separator)
    try:
        numbered, names = labels.number(classes, blame)
    except NotClassesError as error:
        raise NotClassesError(f"{error}; {table.header.reader}(label_column=False) keeps labels as they are") from None
    return {key: column.take(groups) for key, column in numbered.items()}, names


def _as_label(value: Any, declared: list[str] | None) -> str | tuple[str, ...] | None:
    """A label as a CSV file would have it, or several. None if it is null."""
    if isinstance(value, list):
        return tuple(str(label) for item in value if (label := _as_label(item, declared)) is not None)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if declared and isinstance(value, int | float) and 0 <= value < len(declared) and value == int(value):
        return declared[int(value)]
    if declared and value == UNLABELLED:
        return _NO_LABEL
    return _as_text(value)


def _bounds(table: _Table, window: Window) -> dict[str, NDArray[np.float64]]:
    """``start`` and ``end``, or those of them that rows get."""
    names = table.header.names
    cells: dict[int, Any] = {}
    for role, (column, unit) in window.measures.items():
        if is_spelling_of(role, names[column]):
            table.refuse_rivals(names[column], [name for name in names if is_spelling_of(role, name)])
        values = table.values(names[column])
        if values.dtype.kind == "m" or isinstance(table.examples[names[column]], timedelta):
            if unit == "frames":
                raise error_at(table.header.path, None, f"{names[column]!r} holds durations, not frames; rename it")
            values = values.astype("m8[ns]") / np.timedelta64(1, unit)
        is_numeric = values.dtype.kind in "iuf" or set(map(type, values)) <= {int, float, Decimal, type(None)}
        try:
            cells[column] = values.astype(np.float64) if is_numeric else list(map(_as_text, values))
        except OverflowError:
            raise error_at(table.header.path, None, f"{names[column]!r} holds a number that is no time") from None
    if window.fps_column is not None:
        cells[window.fps_column] = list(map(_as_text, table.values(names[window.fps_column]).tolist()))
    return dict(zip(window.fields, window.seconds(table.rows, cells, table.blame), strict=True))


def _name_for(name: str, example: Any, fields: Mapping[str, Any]) -> str:
    """The field for a column that torchvid does not interpret: its own name, with a suffix if that name is reserved."""
    if name not in _RESERVED_FIELDS or (name == "label" and name not in fields and not isinstance(example, str)):
        return name
    return f"{name}_text" if isinstance(example, str) else f"{name}_value"


def _as_text(value: Any) -> str:
    """What a CSV file would have in the cell."""
    if value is None or isinstance(value, Cell) or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    return json.dumps(value, default=str) if isinstance(value, dict) else str(value).strip()


def _is_null(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.array([not _as_text(value) for value in values]) if values.dtype == object else np.isnan(values)
