"""The Parquet files in ``data``, which have a row for each frame, gathered into one array for each feature."""

import threading
from collections import defaultdict
from collections.abc import Container
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from torchvid.annotations.files import error_at
from torchvid.annotations.lerobot.meta import Episode, Meta
from torchvid.annotations.parquet import batches_of
from torchvid.annotations.patterns import reading
from torchvid.datasets.columns import Column, as_column

if TYPE_CHECKING:
    import pyarrow as pa

_NEEDED = ("episode_index", "timestamp", "task_index")


class Frames:
    """The features of some episodes, end to end, but for the cameras'."""

    def __init__(self, meta: Meta, episodes: list[Episode]) -> None:
        self.starts = list(accumulate((episode.length for episode in episodes), initial=0))
        """The position of each episode's first frame, and then the number of frames."""
        self.numbers: dict[str, NDArray[Any]] = {}
        """The features that are numbers or arrays of them."""
        self.others: dict[str, Column] = {}
        self.origins: dict[int, tuple[str, int]] = {}
        """The file and the row in it at which each episode starts, by its position among the episodes."""
        _Gathering(self, meta, episodes).run()


class _Gathering:
    """Copies the files into their places a few thousand rows at a time, so that no feature is held twice."""

    def __init__(self, frames: Frames, meta: Meta, episodes: list[Episode]) -> None:
        self._frames, self._meta, self._episodes = frames, meta, episodes
        self._positions = {episode.number: position for position, episode in enumerate(episodes)}
        self._found = [0] * len(episodes)
        self._pieces: dict[str, dict[int, pa.Array]] = defaultdict(dict)
        self._first: tuple[str, dict[str, object]] | None = None  # a file, and the form of each of its columns
        self._lock = threading.Lock()

    def run(self) -> None:
        import pyarrow as pa

        files = list(map(self._meta.path, dict.fromkeys(episode.data for episode in self._episodes)))
        with reading(self._read, files) as done:
            list(done)
        for episode, found in zip(self._episodes, self._found, strict=True):
            if found != episode.length:
                problem = f"it has {found} frames of episode {episode.number}, which is listed with {episode.length}"
                raise error_at(self._meta.path(episode.data), None, problem)
        for name, pieces in self._pieces.items():
            tables = [pa.table({name: pieces[start]}) for start in sorted(pieces)]
            try:
                self._frames.others[name] = as_column(pa.concat_tables(tables, promote_options="permissive")[name])
            except pa.ArrowException as error:
                raise error_at(self._meta.root, None, f"its files differ in the type of {name!r} ({error})") from None

    def _read(self, path: str) -> None:
        row, cameras = 0, self._meta.cameras
        for batch in batches_of(path, lambda name: name not in cameras and not name.startswith("__index_level_")):
            columns = {name: _unpacked(path, name, each) for name, each in zip(batch.schema.names, batch, strict=True)}
            with self._lock:
                self._check(path, columns)
                numbers = columns["episode_index"].ravel()
                for first, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(batch)]):
                    if (position := self._positions.get(numbers.item(first))) is not None:
                        self._frames.origins.setdefault(position, (path, row + first))
                        self._store(position, columns, first, stop)
            row += len(batch)

    def _check(self, path: str, columns: dict[str, Any]) -> None:
        """The first file sets the form of each feature, and the others must keep to it."""
        forms: dict[str, object] = {
            name: (values.dtype.kind == "f", values.shape[1:]) if isinstance(values, np.ndarray) else None
            for name, values in columns.items()
        }
        if self._first is None:
            _require_numbers(path, [name for name in forms if forms[name] and columns[name][0].size == 1])
            self._first, count = (path, forms), self._frames.starts[-1]
            for name in filter(forms.get, forms):
                self._frames.numbers[name] = np.empty((count, *columns[name].shape[1:]), columns[name].dtype)
        first_path, expected = self._first
        if forms != expected:
            name = next(name for name in {**forms, **expected} if forms.get(name, 0) != expected.get(name, 0))
            other = "earlier rows" if path == first_path else first_path.rpartition("/")[2].partition("?")[0]
            raise error_at(path, None, f"it differs from {other} in the presence, the type or the shape of {name!r}")

    def _store(self, position: int, columns: dict[str, Any], first: int, stop: int) -> None:
        start = self._frames.starts[position] + self._found[position]
        self._found[position] += stop - first
        if self._found[position] > self._episodes[position].length:  # `run` reports it, once all are counted.
            return
        for name, values in columns.items():
            if (whole := self._frames.numbers.get(name)) is None:
                self._pieces[name][start] = values[first:stop]
                continue
            if whole.dtype != values.dtype:
                whole = self._frames.numbers[name] = whole.astype(np.result_type(whole, values), copy=False)
            whole[start : start + stop - first] = values[first:stop]


def _require_numbers(path: str, single_numbers: Container[str]) -> None:
    for name in _NEEDED:
        if name not in single_numbers:
            raise error_at(path, None, f"it has no column {name!r} with a number for each frame")


def _unpacked(path: str, name: str, column: "pa.Array") -> Any:
    """Numbers, or lists of them at any depth, as an array with an axis for each depth. Anything else as it is."""
    import pyarrow as pa

    # Hugging Face's arrays are an extension type, in a process that has imported `datasets`.
    values, shape, is_regular = getattr(column, "storage", column), [len(column)], True
    while isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        is_regular &= not values.null_count
        if isinstance(values, pa.FixedSizeListArray):
            shape.append(values.type.list_size)
        else:
            lengths = np.diff(np.from_dlpack(values.offsets))
            shape.append(int(lengths.max(initial=0)))
            is_regular &= bool((lengths == shape[-1]).all())
        values = values.flatten()
    if not (pa.types.is_floating(kind := values.type) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return column
    if values.null_count or not is_regular:
        raise error_at(path, None, f"the column {name!r} has nulls, or lists of several lengths")
    if pa.types.is_boolean(kind):
        return np.from_dlpack(values.cast(pa.uint8())).view(np.bool_).reshape(shape)
    return _narrowed(np.from_dlpack(values)).reshape(shape)  # `to_numpy` would import pandas, which takes 50 MB.


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """In no more bytes than it takes to give LeRobot's float32 or int64."""
    if values.itemsize < 8:
        return values
    if values.dtype.kind == "f":
        return values.astype(np.float32)
    reach = np.abs(values, dtype=np.float64).max(initial=0)
    return values.astype(np.int16 if reach < 1 << 15 else np.int32 if reach < 1 << 31 else np.int64)
