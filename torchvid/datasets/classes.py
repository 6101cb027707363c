"""One numbering for the classes of several datasets."""

import re
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.columns import UNLABELLED
from torchvid.datasets.table import Rows

if TYPE_CHECKING:
    import pyarrow as pa

_NUMBERED = re.compile(r"(.*/)?\d+")  # An earlier concat has put its dataset's key in front.
_MAX_NUMBERED_CLASSES = 1_000_000


class _Labels(NamedTuple):
    numbers: NDArray[Any]
    counts: NDArray[Any] | None = None
    """How many of the numbers each row has, where labels are lists."""


def merge_labels(datasets: Mapping[Hashable, Rows]) -> "tuple[list[pa.Array], list[str]]":
    """Each dataset's new ``label`` column, or no columns if none has class numbers, and the classes."""
    found = {key: _labels_of(rows) for key, rows in datasets.items()}
    is_labelled = any(found[key] and "label" in rows.fields for key, rows in datasets.items())
    has_lists = any(labels and labels.counts is not None for labels in found.values())
    classes: dict[str, int] = {}
    columns = []
    for key, labels in found.items():
        if labels is None and is_labelled:
            raise ValueError(f"the labels of dataset {key!r} are not class numbers, as others' are; rename that field")
        names = _names_of(key, datasets[key].classes, labels.numbers if labels else np.empty(0, np.int64))
        # The last entry is the one that an index of -1 finds.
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
    return [f"{key}/{name}" for name in names] if all(map(_NUMBERED.fullmatch, names)) else names


def _column(labels: _Labels, as_lists: bool) -> "pa.Array":
    import pyarrow as pa

    numbers, counts = labels
    if not as_lists:
        return pa.array(numbers)
    if counts is None:
        counts = numbers != UNLABELLED
        numbers = numbers[counts]
    return pa.ListArray.from_arrays(pa.array(np.append(0, counts.cumsum()), pa.int32()), numbers)
