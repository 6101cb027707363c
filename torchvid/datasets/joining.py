"""Several datasets as one."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from torchvid.datasets.classes import merge_labels
from torchvid.datasets.columns import ABSENT, as_column
from torchvid.datasets.metadata import RowsMetadata
from torchvid.datasets.parts import ConstantColumn, JoinedColumn, Part
from torchvid.datasets.table import Rows, as_rows
from torchvid.rows import Indexable

_DATASET = re.compile(r"(inner_)*dataset")


def concat(datasets: Mapping[Any, Indexable] | Iterable[Indexable]) -> Rows:
    """The rows of a list or a dict of datasets, one after another, with their position or key in the field ``dataset``.

    Classes with the same name become one, and the first dataset keeps its labels. Classes that are only numbers stay
    apart, as ``"key/0"`` and so on. A field that a dataset lacks is None, but for ``label`` (-1), ``start`` (0) and
    ``end`` (infinity). A field that was already called ``dataset`` becomes ``inner_dataset``.

    Args:
        datasets: Each is ``Rows``, a table, or any other sequence of rows or sources, which is then read once.
    """
    if isinstance(datasets, Rows | str):
        raise TypeError("concat takes a list or a dict of datasets, as in tv.concat([train, extra])")
    named = datasets.items() if isinstance(datasets, Mapping) else enumerate(datasets)
    parts = {key: as_rows(dataset) for key, dataset in named}
    if not parts:
        raise ValueError("concat got no datasets")
    tables = [_fields_of(key, rows) for key, rows in parts.items()]
    labels, classes = merge_labels(parts)
    if labels:
        for table, column in zip(tables, labels, strict=True):
            table["label"] = as_column(column), range(len(column))
    fields = sorted(dict.fromkeys(field for table in tables for field in table), key=lambda field: field == "dataset")
    columns = {
        field: JoinedColumn(
            table.get(field) or _constant(ABSENT.get(field), len(rows))
            for table, rows in zip(tables, parts.values(), strict=True)
        )
        for field in fields
    }
    joined = Rows(columns, classes)
    joined.windowing = ", ".join(rows.windowing for rows in parts.values() if rows.windowing) or None
    probed, *others = {rows.probed_field for rows in parts.values()}
    if probed is not None and not others:
        return joined.with_metadata(probed, RowsMetadata.joined([rows.metadata for rows in parts.values()]))
    return joined


def _fields_of(key: Hashable, rows: Rows) -> dict[str, Part]:
    table = {f"inner_{name}" if _DATASET.fullmatch(str(name)) else name: rows.stored(name) for name in rows.fields}
    return table | {"dataset": _constant(key, len(rows))}


def _constant(value: object, length: int) -> Part:
    return ConstantColumn(value, length), range(length)
