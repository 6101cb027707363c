"""Turns the cells of a list or a CSV file into typed columns, a block of rows at a time."""

import math
import os
import re
from array import array
from collections.abc import Sequence

from torchvid.annotations.files import AnnotationError, error_at, folder_of
from torchvid.annotations.labels import Labels, NotClassesError
from torchvid.annotations.table import Annotations, Column, PathColumn, TextColumn
from torchvid.sources.kinds import Location

_OPEN_BOUNDS = {"start": 0.0, "end": math.inf}
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class TableBuilder:
    """``video``, ``label``, ``start`` and ``end`` have their meanings; every other field stays text."""

    def __init__(self, path: Location, fields: Sequence[str], decimal_comma: bool = False) -> None:
        if repeated := [field for field in fields if fields.count(field) > 1]:
            raise error_at(path, None, f"two columns would both become the field {repeated[0]!r}; rename one")
        self.labels = Labels()
        self.texts = {field: TextColumn() for field in fields if field != "label" and field not in _OPEN_BOUNDS}
        self._times = {field: array("d") for field in fields if field in _OPEN_BOUNDS}
        self._path = path
        self._fields = fields
        self._decimal_comma = decimal_comma
        self._lines = array("q")

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, lines: Sequence[int], columns: Sequence[Sequence[str]]) -> None:
        """Append the rows that start on ``lines``. ``columns`` holds their cells, in the order of the fields."""
        self._lines.extend(lines)
        for field, cells in zip(self._fields, columns, strict=True):
            if field == "label":
                self.labels.extend(cells)
            elif field in self._times:
                self._times[field].extend(self._seconds(field, *pair) for pair in zip(cells, lines, strict=True))
            elif field == "video" and "" in cells:
                raise error_at(self._path, lines[cells.index("")], "this row names no video")
            else:
                self.texts[field].extend(cells)

    def blame(self, row: int, problem: str) -> AnnotationError:
        """The error for a problem with the row of this index."""
        return error_at(self._path, self._lines[row], problem)

    def finish(
        self, root: Location | None, classes: Sequence[str] | None, positions: Sequence[int] | None = None
    ) -> Annotations:
        """The rows at ``positions``, or all of them."""
        if not self._lines:
            raise error_at(self._path, None, "it names no videos")
        videos = PathColumn(self.texts["video"], folder_of(self._path) if root is None else os.fspath(root))
        try:
            labels, names = self.labels.number(classes, self.blame)
        except NotClassesError as error:
            remedy = "read_csv(label_column=False) and read_list(columns=['score']) keep labels as text"
            raise NotClassesError(f"{error}; {remedy}") from None
        others = {field: column for field, column in self.texts.items() if field != "video"}
        columns: dict[str, Column] = {"video": videos, **labels, **self._times, **others}
        return Annotations(columns, range(len(self)) if positions is None else positions, names)

    def _seconds(self, field: str, text: str, line: int) -> float:
        if not text:
            return _OPEN_BOUNDS[field]
        if "," in text and not self._decimal_comma and _MAYBE_THOUSANDS.fullmatch(text):
            raise error_at(self._path, line, f"the comma in {field} {text!r} is ambiguous; use a decimal point")
        try:
            seconds = float(text.replace(",", "."))
        except ValueError:
            seconds = math.nan
            if clock := _CLOCK.fullmatch(text):
                seconds = int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        if not seconds >= 0:
            remedy = "write seconds (75.5) or a clock time (1:15.5), or rename the column if it is no time in the video"
            raise error_at(self._path, line, f"{field} is {text!r}; {remedy}")
        return seconds
