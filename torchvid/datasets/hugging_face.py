"""Hugging Face's ``datasets.Dataset`` as columns, so that its videos are read in place and not decoded by it."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from torchvid.datasets.cells import Place, UnstoredColumn, source_of
from torchvid.datasets.columns import ABSENT, Column
from torchvid.datasets.in_memory import column_of_arrow, is_instance


def is_usable_as_it_is(dataset: Any) -> bool:
    """Whether it is a Hugging Face dataset whose own rows will do, since they have no video to decode and no null."""
    if not is_instance(dataset, "datasets", "Dataset"):
        return False
    names = [name for name in ("video", *ABSENT) if name in dataset.column_names]
    has_nulls = any(dataset.data.column(name).null_count for name in names)
    has_videos = any(_videos_in(dataset.features)) or isinstance(dataset.features.get("video"), Mapping)
    return not has_nulls and not has_videos and dataset.format["type"] in (None, "torch", "numpy")


def columns_of_dataset(dataset: Any) -> tuple[dict[str, Column], list[str]] | None:
    """A Hugging Face dataset's columns and classes. None for anything else, and for one that has a transform."""
    if not is_instance(dataset, "datasets", "Dataset") or dataset.format["type"] == "custom":
        return None
    # `select`, `shuffle` and `filter` leave the table as it is, and keep the order of the rows in this private table.
    # The public ways to apply it copy every video.
    order = dataset._indices
    positions = range(len(dataset)) if order is None else order.column(0).to_numpy().astype(np.int64)
    form, columns = dataset.format, {}
    for name, feature in dataset.features.items():
        is_chosen = form["columns"] is None or name in form["columns"]
        if not is_chosen and not form["output_all_columns"]:
            continue
        is_formatted = is_chosen and form["type"] in ("torch", "numpy")
        is_video = name == "video" or any(_videos_in(feature))
        # A single number needs no formatting by `datasets`, since a batch makes a tensor of it anyway.
        is_scalar = is_instance(feature, "datasets", "Value") or is_instance(feature, "datasets", "ClassLabel")
        if is_video or is_scalar or (name == "label" and not is_formatted):
            columns[name] = column_of_arrow(dataset.data, name, positions)
        else:
            alone = dataset.select_columns([name])
            columns[name] = _DatasetColumn(alone if is_formatted else alone.with_format(None), name)
    label = dataset.features.get("label")
    return columns, list(getattr(getattr(label, "feature", label), "names", ()))


def without_decoding(dataset: Any) -> Any:
    """``dataset`` itself, unless it is Hugging Face's and would decode videos when a row is looked up."""
    has_videos = is_instance(dataset, "datasets", "Dataset") and any(_videos_in(dataset.features))
    return _UndecodedDataset(dataset) if has_videos else dataset


def _videos_in(feature: Any) -> Iterator[Any]:
    """The ``Video`` features at any depth of lists and dicts."""
    if is_instance(feature, "datasets", "Video"):
        yield feature
    elif isinstance(feature, Mapping | list):
        for inner in feature.values() if isinstance(feature, Mapping) else feature:
            yield from _videos_in(inner)
    elif hasattr(feature, "feature"):
        yield from _videos_in(feature.feature)


class _DatasetColumn(UnstoredColumn):
    """A column that ``datasets`` formats or decodes at each lookup, such as token ids or images."""

    def __init__(self, dataset: Any, name: str) -> None:
        self._dataset, self._name = dataset, name

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, position: int) -> Any:
        return self._dataset[int(position)][self._name]


class _UndecodedDataset:
    """A dataset with a transform of its own, which then sees each video as ``{"bytes", "path"}``."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = copy.deepcopy(dataset)  # The copy shares the table, and has features of its own.
        for feature in _videos_in(self._dataset.info.features):
            feature.decode = False
        self._fields = {name for name, feature in dataset.features.items() if any(_videos_in(feature))} | {"video"}

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = dict(self._dataset[int(index)])
        for field in row.keys() & self._fields:
            row[field] = source_of(row[field], Place("the table", field=field), index)
        return row
