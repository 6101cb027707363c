"""From labels as they are written to class numbers."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from torchvid.annotations.files import AnnotationError

Blame: TypeAlias = Callable[[int, str], AnnotationError]
"""Makes the error for a problem with the row of this index."""

UNLABELLED = -1
_MAX_CLASSES = 1_000_000
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[+-]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NO_VALUE = ("na", "n/a", "#n/a", "nan", "null", "none")


class NotClassesError(AnnotationError):
    """The labels may be readable as data, but some are missing or are numbers that no class has."""


class Labels:
    """Gathers the label of each row, then numbers them. Each distinct text is looked at once."""

    def __init__(self, texts: Sequence[str] = ()) -> None:
        self.codes: dict[str, int] = {}
        self._rows = array("q")
        self.extend(texts)

    def extend(self, texts: Sequence[str]) -> None:
        """Append the labels of more rows."""
        for text in dict.fromkeys(texts):
            self.codes.setdefault(text, len(self.codes))
        self._rows.extend(map(self.codes.__getitem__, texts))

    def first_row(self, text: str) -> int:
        """The index of the first row with this label."""
        return self._rows.index(self.codes[text])

    def number(self, classes: Sequence[str] | None, blame: Blame) -> tuple[dict[str, "array[int]"], list[str]]:
        """The ``label`` column, unless every label is empty, and the classes."""
        if isinstance(classes, str | Mapping | set):
            raise TypeError(f"classes must be a list of names in the order of their labels; got {type(classes)}")
        names = [] if classes is None else [str(name) for name in classes]
        if len(set(names)) < len(names):
            raise ValueError(f"classes holds {next(name for name in names if names.count(name) > 1)!r} twice")
        if not any(self.codes):
            return {}, names
        try:
            if "" in self.codes:
                raise _NotClass("", f"this row has no label but others do; add one, or {UNLABELLED} for none")
            numbers, names = (_look_up(list(self.codes), names), names) if names else _infer(list(self.codes))
        except _BadLabel as error:
            blamed = blame(self.first_row(error.args[0]), error.args[1])
            raise (NotClassesError(*blamed.args) if isinstance(error, _NotClass) else blamed) from None
        column = np.array(numbers, np.intc)[np.frombuffer(self._rows, np.int64)]
        return {"label": array("i", column.tobytes())}, names


class _BadLabel(Exception):
    """Carries a label's text and what is wrong with it."""


class _NotClass(_BadLabel):
    """Becomes a ``NotClassesError``."""


def label_texts(classes: list[str]) -> list[str]:
    """How to write each class's number so that it reads the same with these ``classes=`` and with none."""
    for prefix in ("", "+"):
        texts = [f"{prefix}{number}" for number in range(len(classes))]
        with suppress(_BadLabel):
            if _look_up(texts, classes) == list(range(len(classes))):
                return texts
    return [f"+0{number}" for number in range(len(classes))]  # Some class is named like "+1".


def _whole_number(text: str) -> int | None:
    """Spreadsheets and data frames write 12 as 12.0, 12,00 or 1.2E+01 too."""
    if not _NUMBER.fullmatch(text) or _MAYBE_THOUSANDS.fullmatch(text):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None


def _fold(name: str) -> str:
    """Datasets spell one class as "Ice skating" in a file and "ice_skating" on a folder."""
    return " ".join(unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split()).rstrip(".\0")


def _look_up(texts: list[str], classes: list[str]) -> list[int]:
    exact = {name: number for number, name in enumerate(classes)}
    folded = {_fold(name): number for name, number in exact.items()}
    if len(folded) < len(exact):
        folded = {}
    # Where classes are named by numbers, a number must not be taken for a position, unless it has a sign.
    by_position = all(_whole_number(name) in (None, number) for name, number in exact.items())
    numbers = []
    for text in texts:
        number = exact.get(text, folded.get(_fold(text)))
        if number is None and (by_position or text.startswith(("+", "-"))):
            number = _whole_number(text)
        if number is None or not UNLABELLED <= number < len(classes):
            raise _BadLabel(text, f"the label {text!r} is not one of the {len(classes)} classes; add it to classes=")
        numbers.append(number)
    return numbers


def _infer(texts: list[str]) -> tuple[list[int], list[str]]:
    """Numbers stand for themselves; names are numbered in sorted order."""
    remedy = "correct it, or name the classes with classes="
    labelled = [text for text in texts if _whole_number(text) != UNLABELLED]
    names = [text for text in labelled if not _NUMBER.fullmatch(text)]
    if len(names) <= len(labelled) / 2:
        numbers = []
        for text in texts:
            number = _whole_number(text)
            if number is None or not UNLABELLED <= number < _MAX_CLASSES:
                kind = _NotClass if _NUMBER.fullmatch(text) or text.lower() in _NO_VALUE else _BadLabel
                raise kind(text, f"the label {text!r} is not a class number; {remedy}")
            numbers.append(number)
        return numbers, [str(number) for number in range(max(numbers) + 1)]
    spellings: dict[str, str] = {}
    for text in labelled:
        name = unicodedata.normalize("NFC", text)  # macOS writes an accent as a character of its own.
        if (other := spellings.setdefault(_fold(name), name)) != name:
            raise _BadLabel(text, f"the label {name!r} is also spelled {other!r}; {remedy}")
    classes = sorted(spellings.values())
    return _look_up(texts, classes), classes
