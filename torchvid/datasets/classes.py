"""One numbering for the classes of several datasets."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.columns import UNLABELLED
from torchvid.datasets.table import Rows

if TYPE_CHECKING:
    import pyarrow as pa

_KEYED_NUMBER = re.compile(r".*/\d+")
_MAX_NUMBERED_CLASSES = 1_000_000


class _Labels(NamedTuple):
    numbers: NDArray[Any]
    counts: NDArray[Any] | None = None
    """How many of the numbers each row has, where labels are lists."""

    @property
    def are_flags(self) -> bool:
        """Whether the lists are one-hot or multi-hot. A list of class numbers would be sorted, with no repeat."""
        if self.counts is None or np.ptp(self.counts) or self.counts[0] < 2 or not np.isin(self.numbers, (0, 1)).all():
            return False
        return bool((np.diff(self.numbers.reshape(len(self.counts), -1)) <= 0).any())


def merge_labels(datasets: Mapping[Hashable, Rows]) -> "tuple[list[pa.Array], list[str]]":
    """Each dataset's new ``label`` column, or no columns if none has class numbers, and the classes."""
    found = {key: _labels_of(rows) for key, rows in datasets.items()}
    if flagged := [key for key, labels in found.items() if labels and labels.are_flags]:
        return [], _classes_of_flags(datasets, flagged)
    is_labelled = any(found[key] and rows and "label" in rows.fields for key, rows in datasets.items())
    has_lists = any(labels and labels.counts is not None for labels in found.values())
    classes: dict[str, int] = {}
    columns = []
    owners: dict[object, Hashable] = {}  # Parts of one dataset share its column of labels, and so its numbering.
    for key, labels in found.items():
        if labels is None and is_labelled:
            raise ValueError(f"the labels of dataset {key!r} are not class numbers, as others' are; rename that field")
        rows = datasets[key]
        owner = owners.setdefault(rows.stored("label")[0], key) if "label" in rows.fields else key
        names = _names_of(key, rows.classes, labels.numbers if labels else np.empty(0, np.int64))
        names = _kept_apart(names, owner, is_joined="dataset" in rows.fields)
        # Indexing with an unlabelled row's -1 finds the last entry, which keeps it unlabelled.
        renumbered = np.array([*(classes.setdefault(name, len(classes)) for name in names), UNLABELLED], np.int32)
        if labels and is_labelled:
            columns.append(_column(labels._replace(numbers=renumbered[labels.numbers]), has_lists))
    return columns, list(classes)


def _labels_of(rows: Rows) -> _Labels | None:
    """None if they are not whole numbers, or lists of them."""
    import pyarrow as pa

    if "label" not in rows.fields or not rows:
        return _Labels(np.full(len(rows), UNLABELLED))
    try:
        stored = rows.arrow("label")
        labels = pa.array(rows.column("label").tolist()) if stored is None else stored.combine_chunks()
    except (pa.ArrowException, OverflowError):
        return None
    is_list = pa.types.is_list(labels.type) or pa.types.is_large_list(labels.type)
    numbers = labels.flatten() if is_list else labels
    if not (pa.types.is_integer(numbers.type) or pa.types.is_null(numbers.type)):
        return None
    counts = labels.value_lengths().fill_null(0).to_numpy() if is_list else None
    return _Labels(numbers.cast(pa.int64()).fill_null(UNLABELLED).to_numpy(), counts)


def _names_of(key: Hashable, classes: list[str], numbers: NDArray[Any]) -> list[str]:
    count = len(classes) or min(numbers.max(initial=UNLABELLED) + 1, _MAX_NUMBERED_CLASSES)
    if (unknown := numbers[(numbers < UNLABELLED) | (numbers >= count)]).size:
        raise ValueError(f"dataset {key!r} has the label {unknown[0]}, which is none of its {count} classes")
    names = [str(name) for name in classes or range(count)]
    if twins := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"dataset {key!r} has two classes called {twins[0]!r}, which would become one; rename one")
    return names


def _kept_apart(names: list[str], key: Hashable, is_joined: bool) -> list[str]:
    """``names``, with ``key/`` before those that are mere numbers, or that an earlier concat has made of numbers."""
    are_numbers = all(map(str.isdecimal, names))
    return [f"{key}/{name}" if are_numbers or (is_joined and _KEYED_NUMBER.fullmatch(name)) else name for name in names]


def _classes_of_flags(datasets: Mapping[Hashable, Rows], flagged: list[Hashable]) -> list[str]:
    """Flags cannot be renumbered, so all datasets must have them, for the same classes."""
    first = datasets[flagged[0]]
    for key, rows in datasets.items():
        if rows and (key not in flagged or rows.classes != first.classes):
            raise ValueError(
                f"the labels of dataset {flagged[0]!r} are a 0 or a 1 for each class, but dataset {key!r} has other "
                "labels or classes; give each row a sorted list of class numbers, and make the flags in a .map"
            )
    return first.classes


def _column(labels: _Labels, as_lists: bool) -> "pa.Array":
    import pyarrow as pa

    numbers, counts = labels
    if not as_lists:
        return pa.array(numbers)
    if counts is None:
        counts = numbers != UNLABELLED
        numbers = numbers[counts]
    return pa.ListArray.from_arrays(pa.array(np.append(0, counts.cumsum()), pa.int32()), numbers)
