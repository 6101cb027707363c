"""Which columns bound a row's clip and in what unit, and their values in seconds."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from torchvid.annotations.files import AnnotationError, error_at, excerpt
from torchvid.annotations.headers import Header, fold, is_number
from torchvid.annotations.labels import Blame
from torchvid.arguments import positive_real

Unit: TypeAlias = Literal["s", "ms", "frames"]
ColumnChoice: TypeAlias = str | Literal[False] | None
"""A column's name, False for no column, or None to go by the usual names."""

_UNITS: dict[Unit, str] = {
    "s": "s|secs?|seconds",
    "ms": "ms|msecs?|millis|milliseconds",
    "frames": "frames?(?:index|idx|id|number|no)?",
}
_ROLES = {"start": "start|begin", "end": "end|stop", "duration": "duration|dur"}
_SPELLINGS = {
    role: re.compile(
        rf"(?:(frames?)|t|time|timestamp|clip|segment)?(?:{words})(?:time|timestamp)?(?:in)?({'|'.join(_UNITS.values())})?"
    )
    for role, words in _ROLES.items()
}
_LENGTHS = {"duration", "length", "frames"}  # These count only if no column is more like an end.
# A column with one of these words in its name may be a bound, but is never taken for one.
_HINTS = {
    "start": {"start", "begin", "from", "first", "onset", "offset"},
    "end": {"end", "stop", "to", "last", "finish", "offset", *_LENGTHS},
}
# Editing tools' names. As words within a name, as in "size in bytes", they mean nothing.
_EDITING_MARKS = {"in": "start", "inpoint": "start", "out": "end", "outpoint": "end"}
_NOT_IN_THE_VIDEO = {"date", "year", "x", "y"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class UnclearWindowError(AnnotationError):
    """Some columns may bound the clips, but the header does not say which or in what unit."""


class Measure(NamedTuple):
    """A column of starts, ends or durations."""

    column: int
    unit: Unit


@dataclass(frozen=True)
class Window:
    """How a file states its rows' ``start`` and ``end``."""

    header: Header
    measures: dict[str, Measure]
    """By role: ``start``, and ``end`` or ``duration``. Any may be absent."""
    fps: float | None = None
    fps_column: int | None = None

    @property
    def fields(self) -> list[str]:
        """Those of ``start`` and ``end`` that rows get."""
        return ["start" if role == "start" else "end" for role in self.measures]

    @property
    def replaced(self) -> dict[int, str]:
        """The columns that are those fields already, in seconds. The rest also stay text, under their own names."""
        return {column: role for role, (column, unit) in self.measures.items() if unit == "s" and role != "duration"}

    def seconds(self, lines: Sequence[int], columns: Any, blame: Blame) -> list[NDArray[np.float64]]:
        """The values of ``fields`` for some rows. ``blame`` takes one of ``lines``.

        ``columns[n]`` is the text of each row's cell or, for a bound, an array of numbers in which NaN is null.
        """
        values = {}
        for role, (column, unit) in self.measures.items():
            numbers = self._numbers(column, unit, lines, columns[column], blame)
            numbers[np.isnan(numbers)] = 0.0 if role == "start" else math.inf
            rate = self._rates(lines, columns, blame) if unit == "frames" else 1000 if unit == "ms" else 1
            values[role] = numbers / rate
        if "duration" in values:
            values["duration"] += values.get("start", 0.0)
        return list(values.values())

    def _rates(self, lines: Sequence[int], columns: Any, blame: Blame) -> NDArray[np.float64]:
        if self.fps_column is None:
            return np.array(self.fps)
        rates = [_rate(cell) for cell in columns[self.fps_column]]
        for line, rate, cell in zip(lines, rates, columns[self.fps_column], strict=True):
            if not 0 < rate < math.inf:
                raise blame(line, f"the frame rate is {excerpt(cell)}; write it as 25, 29.97 or 30000/1001")
        return np.array(rates)

    def _numbers(
        self, column: int, unit: Unit, lines: Sequence[int], cells: Sequence[str] | NDArray[np.float64], blame: Blame
    ) -> NDArray[np.float64]:
        if isinstance(cells, np.ndarray):
            for row in np.flatnonzero(cells < 0).tolist():
                self._number(column, unit, lines[row], str(cells[row]), blame)  # Raises.
            return cells.copy()
        pairs = zip(lines, cells, strict=True)
        return np.array([self._number(column, unit, line, cell, blame) if cell else math.nan for line, cell in pairs])

    def _number(self, column: int, unit: Unit, line: int, cell: str, blame: Blame) -> float:
        name = self.header.names[column]
        # Seconds often have three decimals, after a point or, where semicolons separate the cells, after a comma.
        may_group = unit != "s" or ("," in cell and self.header.delimiter != ";")
        if may_group and (match := _MAYBE_THOUSANDS.fullmatch(cell)):
            problem = f"the {match[1]!r} in {name} {cell!r} is ambiguous"
            raise blame(line, f"{problem}; write thousands without it, and decimals as in 1.5")
        try:
            number = float(cell.replace(",", "."))
        except ValueError:
            number = math.nan
            if unit == "s" and (clock := _CLOCK.fullmatch(cell)):
                number = int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
        if not number >= 0:
            form = "seconds (75.5) or a clock time (1:15.5)" if unit == "s" else f"a number of {unit}"
            remedy = f"write {form}, or rename the column if it is no time in the video"
            raise blame(line, f"{name} is {excerpt(cell)}; {remedy}")
        return number


def find_window(
    header: Header,
    start: ColumnChoice = None,
    end: ColumnChoice = None,
    duration: ColumnChoice = None,
    time_unit: Unit | None = None,
    fps: float | str | None = None,
) -> Window:
    """The window that the header states, given ``read_csv``'s arguments. Raises if it may state another."""
    if time_unit not in (None, *get_args(Unit)):
        raise ValueError(f"time_unit must be 's', 'ms' or 'frames'; got {time_unit!r}")
    if end and duration:
        raise ValueError("pass end_column or duration_column, not both")
    columns = {"start": _choose(header, "start", start), "end": None if duration else _choose(header, "end", end)}
    # A duration without a start is the length of the whole video. With one it may be too, but then it cuts nothing.
    if duration or (columns["start"] is not None and columns["end"] is None and end is None):
        columns["duration"] = _choose(header, "duration", duration)
    chosen = {role: column for role, column in columns.items() if column is not None}
    _refuse_hints(header, chosen, {"start": start is None, "end": end is None and duration is None})
    units = {role: _unit_of(header.names[column]) or time_unit for role, column in chosen.items()}
    names = " and ".join(repr(header.names[column]) for column in chosen.values())
    if None in units.values() and not {None, "s"}.issuperset(units.values()):
        remedy = f"put it in both names, as in start_ms and end_ms, or pass time_unit= to {header.reader}"
        raise _unclear(header, f"only one of {names} states its unit", remedy)
    measures = {role: Measure(column, units[role] or "s") for role, column in chosen.items()}
    if ("frames" in units.values()) != (fps is not None):
        if fps is not None:
            raise ValueError("fps= is for windows in frames; name their columns, and pass time_unit='frames'")
        remedy = "convert them to seconds, or pass fps= with the videos' rate or the name of a column that has it"
        raise _unclear(header, f"frames are counted in {names}, at an unknown rate", remedy)
    if isinstance(fps, str):
        return Window(header, measures, fps_column=header.require(fps))
    return Window(header, measures, None if fps is None else positive_real("fps", fps))


def is_spelling_of(role: str, name: str) -> bool:
    """Whether ``name`` is one of the usual names for a ``start``, an ``end`` or a ``duration``."""
    return _SPELLINGS[role].fullmatch(fold(name)) is not None


def _choose(header: Header, role: str, choice: ColumnChoice) -> int | None:
    if choice is not None:
        return header.require(choice) if choice else None
    if role != "duration" and (column := header.find([role])) is not None:
        return column
    fitting = [column for column, name in enumerate(header.names) if is_spelling_of(role, name)]
    for unit in _UNITS:  # A file that gives a bound in two units means the same by both, so take the simplest.
        columns = [column for column in fitting if (_unit_of(header.names[column]) or "s") == unit]
        if len(columns) > 1:
            names = ", ".join(repr(header.names[column]) for column in columns)
            remedy = f"rename all but one, or pass {role}_column= to {header.reader}"
            raise _unclear(header, f"the columns {names} could each be the {role}", remedy)
        if columns:
            return columns[0]
    return None


def _refuse_hints(header: Header, chosen: dict[str, int], is_open: dict[str, bool]) -> None:
    """Raise for a pair such as ``action_start`` and ``action_end``, which would be ignored in silence."""
    sides = {"start" if role == "start" else "end": column for role, column in chosen.items()}
    hints = {}
    columns = [{*_words(name), _EDITING_MARKS.get(fold(name), "")} for name in header.names[: len(header.first_row)]]
    for column, words in sorted(enumerate(columns), key=lambda pair: not pair[1].isdisjoint(_LENGTHS)):
        cell = header.first_row[column]
        if (cell and not is_number(cell)) or words & _NOT_IN_THE_VIDEO:
            continue
        for side in ("start", "end"):
            if is_open[side] and side not in sides and column not in sides.values() and words & _HINTS[side]:
                sides[side] = hints[side] = column
    if hints and len(sides) == 2:
        problem = f"{' and '.join(repr(header.names[column]) for column in sides.values())} may bound the clips"
        arguments = " and ".join(f"{side}_column=" for side in hints) + " (or duration_column=)" * ("end" in hints)
        raise _unclear(header, problem, f"if so, call them 'start' and 'end', or pass {arguments} to {header.reader}")


def _unclear(header: Header, problem: str, remedy: str) -> UnclearWindowError:
    otherwise = f"to ignore a column, rename it, or pass start_column=False or end_column=False to {header.reader}"
    return UnclearWindowError(*error_at(header.path, header.line, f"{problem}; {remedy}; {otherwise}").args)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _unit_of(name: str) -> Unit | None:
    """The unit that a column's name states."""
    match = next(filter(None, (spelling.fullmatch(fold(name)) for spelling in _SPELLINGS.values())), None)
    words = [match[2] or match[1] or ""] if match else _words(name)
    return next((unit for unit, form in _UNITS.items() if any(re.fullmatch(form, word) for word in words)), None)


def _rate(cell: str) -> float:
    """NaN for what is no number or fraction."""
    numerator, _, denominator = cell.replace(",", ".").partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return math.nan
