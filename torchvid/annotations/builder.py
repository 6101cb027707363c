"""Turns the cells of a list or a CSV file into typed columns, a block of rows at a time."""

from array import array
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice

from torchvid.annotations.files import AnnotationError, error_at, root_of
from torchvid.annotations.labels import Labels, NotClassesError
from torchvid.annotations.windows import Window
from torchvid.datasets import Rows
from torchvid.datasets.columns import PathColumn, TextColumn
from torchvid.sources.kinds import Location


class TableBuilder:
    """Gathers a file's cells, and makes ``Rows`` of them.

    Args:
        window: Which columns give ``start`` and ``end``.
        fields: The field that each column becomes. ``video`` holds paths, ``label`` is numbered, and others stay text.
        labels: Gathers the labels.
    """

    def __init__(self, window: Window, fields: dict[int, str], labels: Labels) -> None:
        self._path = window.header.path
        names = list(fields.values())
        if repeated := [field for field in names if names.count(field) > 1]:
            raise error_at(self._path, None, f"two columns would both become the field {repeated[0]!r}; rename one")
        self.labels = labels
        self.texts = {field: TextColumn() for field in names if field not in ("label", *window.fields)}
        self._times = {field: array("d") for field in window.fields}
        self._window = window
        self._fields = fields
        self._lines: list[Sequence[int]] = []  # For each block; mostly ranges, which take no room.

    def __len__(self) -> int:
        return sum(map(len, self._lines))

    def add(self, lines: Sequence[int], columns: Sequence[Sequence[str]]) -> None:
        """Append the rows that start on ``lines``. ``columns`` holds their cells."""
        self._lines.append(lines if isinstance(lines, range) else array("q", lines))
        for column, field in self._fields.items():
            cells = columns[column]
            if field == "video" and "" in cells:
                raise error_at(
                    self._path, lines[cells.index("")], "this row names no video; add one, or remove the row"
                )
            if field == "label":
                self.labels.extend(cells)
            elif field in self.texts:
                self.texts[field].extend(cells)
        bounds = self._window.seconds(lines, columns, partial(error_at, self._path))
        for times, seconds in zip(self._times.values(), bounds, strict=True):
            times.frombytes(seconds.tobytes())

    def blame(self, row: int, problem: str) -> AnnotationError:
        """The error for a problem with the row of this index."""
        return error_at(self._path, next(islice(chain.from_iterable(self._lines), row, None)), problem)

    def finish(self, root: Location | None, classes: Sequence[str] | None) -> Rows:
        """All the rows that were added, given the reader's ``root`` and ``classes``."""
        if not self._lines:
            raise error_at(self._path, None, "it names no videos")
        videos = PathColumn(self.texts["video"], root_of(self._path, root))
        try:
            labels, names = self.labels.number(classes, self.blame)
        except NotClassesError as error:
            remedy = "read_csv(label_column=False) and read_list(columns=['score']) keep labels as text"
            raise NotClassesError(f"{error}; {remedy}") from None
        others = {field: column for field, column in self.texts.items() if field != "video"}
        return Rows({"video": videos, **labels, **self._times, **others}, names)
