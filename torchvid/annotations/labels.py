"""From labels as they are written to class numbers."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import numpy as np

from torchvid.annotations.files import AnnotationError, excerpt
from torchvid.datasets.columns import UNLABELLED

Blame: TypeAlias = Callable[[int, str], AnnotationError]
"""Makes the error for a problem with the row of this index."""
Separator: TypeAlias = str | Literal[False] | None
"""What stands between a row's labels; False if it has one; None if it has one unless it looks like several."""

_MAX_CLASSES = 1_000_000
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[+-]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# What spreadsheets, data frames and databases write for a value that is missing or could not be computed.
_NO_VALUE = re.compile(r"(?i:#?n/?a|<na>|-?nan|null|undefined|-?inf|#[a-z/0]+[!?]|-+|\?+)|None|NaT|\\N")
_LIST_MARK = re.compile(r"[;|]|,\S|^\[.*\]$")
# Folders for Kinetics' "skiing (not slalom)" and "massaging person's head" lack these marks, or have dashes for them.
_LOST_ON_FOLDERS = re.compile(r"\(.+\)|\w['\u2019]\w")


class NotClassesError(AnnotationError):
    """The labels may be readable as text, but it is not sure which classes they stand for."""


class _BadLabel(Exception):
    """Carries a label's text and what is wrong with it."""


class _Misspelling(_BadLabel):
    """Labels that are surely meant as classes. Keeping them as text would hide the mistake."""


class Labels:
    """Gathers the label of each row, then numbers them. Each distinct text is looked at once."""

    def __init__(self, texts: Sequence[str] = (), separator: Separator = False, *, allows_marks: bool = False) -> None:
        """``allows_marks`` is for a caller that has already refused the commas and bars that are not part of a name."""
        if not (separator is None or separator is False or (isinstance(separator, str) and separator)):
            raise TypeError(f"label_separator must be text such as ';', or False; got {separator!r}")
        self._separator = separator
        self._allows_marks = allows_marks
        self._codes: dict[str, int] = {}
        self._rows = array("i")
        self.extend(texts)

    def extend(self, texts: Sequence[str]) -> None:
        """Append the labels of more rows."""
        if not set(texts) <= self._codes.keys():
            for text in texts:
                self._codes.setdefault(text, len(self._codes))
        self._rows.extend(map(self._codes.__getitem__, texts))

    def texts(self) -> Iterable[str]:
        """Each row's label, as it was written."""
        return map(list(self._codes).__getitem__, self._rows)

    def number(self, classes: Sequence[str] | None, blame: Blame) -> tuple[dict[str, Any], list[str]]:
        """The ``label`` column, unless every label is empty, and the classes. It can be called only once."""
        if isinstance(classes, str | Mapping | set):
            raise TypeError(f"classes must be a list of names in the order of their labels; got {type(classes)}")
        names = [] if classes is None else [str(name) for name in classes]
        if len(set(names)) < len(names):
            raise ValueError(f"classes holds {next(name for name in names if names.count(name) > 1)!r} twice")
        if not any(self._codes):
            return {}, names
        cells = [_split(text, self._separator) if self._separator else [text] for text in self._codes]
        texts = list(dict.fromkeys(text for cell in cells for text in cell))
        try:
            if "" in texts:
                raise _BadLabel("", f"this row has no label but others do; add one, or {UNLABELLED} for none")
            if self._separator is None:
                self._refuse_several([text for text in texts if text not in names], names)
            numbers, names = (_look_up(texts, names), names) if names else _infer(texts)
        except _BadLabel as error:
            code = next(code for code, cell in enumerate(cells) if error.args[0] in cell)
            blamed = blame(self._rows.index(code), error.args[1])
            raise (blamed if isinstance(error, _Misspelling) else NotClassesError(*blamed.args)) from None
        rows = np.frombuffer(self._rows, np.intc)
        if not self._separator:
            table = np.array(numbers, np.intc)
            for part in np.array_split(rows, 64):  # In place and in pieces, to spare the memory of a second column.
                part[:] = table[part]
            return {"label": rows}, names
        import pyarrow as pa

        number_of = dict(zip(texts, numbers, strict=True))
        lists = [sorted({number_of[text] for text in cell} - {UNLABELLED}) for cell in cells]
        return {"label": pa.array(lists, pa.list_(pa.int32())).take(rows)}, names

    def _refuse_several(self, texts: list[str], classes: list[str]) -> None:
        # "3,0" is the number 3 in a file that writes every number so. Elsewhere it may be the labels 3 and 0.
        has_decimal_commas = all("," in text and _NUMBER.fullmatch(text) for text in texts)
        known, alone = set(map(_fold, classes)), set(classes or texts)
        for text in texts:
            if has_decimal_commas or _MAYBE_THOUSANDS.fullmatch(text) or _fold(text) in known:
                continue
            words, phrases = text.split(), text.split(", ")
            are_labels = len(words) > 1 and all(word in alone or _NUMBER.fullmatch(word) for word in words)
            has_label = len(phrases) > 1 and not alone.isdisjoint(phrases)
            has_mark = _LIST_MARK.search(text) and (not self._allows_marks or _NUMBER.fullmatch(text))
            if are_labels or has_label or has_mark:
                remedy = "pass label_separator= with what stands between them, or False if it is one name"
                raise _BadLabel(text, f"{excerpt(text)} looks like several labels; {remedy}")


def _split(cell: str, separator: str) -> list[str]:
    """The labels in a cell, which may be a list as Python or JSON writes it."""
    is_list = cell.startswith("[") and cell.endswith("]")
    parts = [part.strip() for part in (cell[1:-1] if is_list else cell).split(separator)]
    return [part.strip("'\"") if is_list else part for part in parts if part]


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


def _bare(name: str) -> str:
    return re.sub(r"[ ()'\u2019-]", "", _fold(name))


def is_same_class(name: str, other: str) -> bool:
    """Whether two names are spellings of one class."""
    return _class_finder([name])(other) is not None


def _class_finder(classes: list[str]) -> Callable[[str], int | None]:
    """Finds the class that a label names: exactly, or else the only one that is spelled like it."""
    spellings: list[tuple[Callable[[str], str], dict[str, int | None]]] = [(str, {}), (_fold, {}), (_bare, {})]
    for spell, numbers in spellings:
        for number, spelling in enumerate(map(spell, classes)):
            numbers[spelling] = None if spelling in numbers else number

    def find(text: str) -> int | None:
        for spell, numbers in spellings:
            number = numbers.get(spell(text))
            if number is not None and (spell is not _bare or _LOST_ON_FOLDERS.search(f"{text}\n{classes[number]}")):
                return number
        return None

    return find


def _look_up(texts: list[str], classes: list[str]) -> list[int]:
    find = _class_finder(classes)
    # Where classes are named by numbers, a number must not be taken for a position, unless it has a sign.
    by_position = all(_whole_number(name) in (None, number) for number, name in enumerate(classes))
    numbers = []
    for text in texts:
        number = find(text)
        if number is None and (by_position or text.startswith(("+", "-"))):
            number = _whole_number(text)
        if number is None or not UNLABELLED <= number < len(classes):
            problem = f"the label {excerpt(text)} is not one of the {len(classes)} classes"
            raise _BadLabel(text, f"{problem}; correct it, or add it to classes=")
        numbers.append(number)
    return numbers


def _infer(texts: list[str]) -> tuple[list[int], list[str]]:
    """Numbers stand for themselves; names are numbered in sorted order. A mixture is neither."""
    remedy = "correct it, or name the classes with classes="
    labelled = [text for text in texts if _whole_number(text) != UNLABELLED]
    for text in filter(_NO_VALUE.fullmatch, labelled):
        problem = f"the label {text!r} marks a missing value"
        raise _BadLabel(
            text, f"{problem}; write {UNLABELLED} for an unlabelled row, or if it is a class, pass classes="
        )
    names = [text for text in labelled if not _NUMBER.fullmatch(text)]
    if not names:
        return _keep_numbers(texts, remedy)
    if numbers := list(filter(_NUMBER.fullmatch, labelled)):
        odd, usual = sorted((names, numbers), key=len)
        problem = f"the label {excerpt(odd[0])} is unlike {excerpt(usual[0])}: one is a number and one a name"
        raise _BadLabel(odd[0], f"{problem}; {remedy}")
    spellings: dict[str, str] = {}
    for text in names:
        # macOS writes an accent as a character of its own, and web pages leave spaces that do not break.
        name = unicodedata.normalize("NFC", text).replace("\xa0", " ")
        if (other := spellings.setdefault(_fold(name), name)) != name:
            raise _Misspelling(text, f"the label {excerpt(name)} is also spelled {excerpt(other)}; {remedy}")
    classes = sorted(spellings.values())
    return _look_up(texts, classes), classes


def _keep_numbers(texts: list[str], remedy: str) -> tuple[list[int], list[str]]:
    numbers = []
    for text in texts:
        number = _whole_number(text)
        if number is None or not UNLABELLED <= number < _MAX_CLASSES:
            raise _BadLabel(text, f"the label {excerpt(text)} is not a class number; {remedy}")
        numbers.append(number)
    return numbers, [str(number) for number in range(max(numbers, default=UNLABELLED) + 1)]
