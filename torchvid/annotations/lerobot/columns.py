"""The fields of a frame's row. A pipeline makes thousands of rows a second, so a lookup takes about a microsecond."""

from bisect import bisect_right
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from torchvid.annotations.lerobot.recording import Camera
from torchvid.batches.clip import Clip
from torchvid.datasets.cells import UnstoredColumn
from torchvid.datasets.columns import Column, Positions, as_array, encoded

if TYPE_CHECKING:
    import pyarrow as pa

_DTYPES = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}
"""LeRobot makes its tensors of Python's numbers, so the stored width is lost."""


class Neighbours:
    """The frames that lie ``steps`` away from a frame, within its episode."""

    def __init__(self, starts: list[int], steps: list[int]) -> None:
        self.starts, self.steps = starts, steps
        self._array, self._least, self._most = np.array(steps), min(steps), max(steps)
        self._no_padding = np.zeros(len(steps), np.bool_)

    def positions(self, position: int) -> NDArray[np.int64]:
        """The episode's first or last frame stands in for one beyond it."""
        wanted: NDArray[np.int64] = self._array + position
        bounds = self._bounds_if_crossed(position)
        return wanted if bounds is None else np.minimum(np.maximum(wanted, bounds[0]), bounds[1])

    def is_pad(self, position: int) -> NDArray[np.bool_]:
        """Which of them are stand-ins."""
        if self._bounds_if_crossed(position) is None:
            return self._no_padding.copy()
        return np.asarray(self.positions(position) != self._array + position)

    def _bounds_if_crossed(self, position: int) -> tuple[int, int] | None:
        following = bisect_right(self.starts, position)
        first, last = self.starts[following - 1], self.starts[following] - 1
        return None if first <= position + self._least and position + self._most <= last else (first, last)


class NumbersColumn(Column):
    """A number or an array for each frame."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._values, self._dtype = values, np.dtype(_DTYPES[values.dtype.kind])
        self._is_plain = values.ndim == 1 and values.dtype.kind != "f"  # Python's own floats would collate as float64.

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: int) -> Any:
        if self._is_plain:
            return self._values.item(position)
        return self._values[position].astype(self._dtype)  # A copy, which the caller may change.

    def values(self, positions: Positions) -> NDArray[Any]:
        return self._values.take(as_array(positions), 0).astype(self._dtype, copy=False)

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        import pyarrow as pa

        values = self.values(positions)
        array = pa.array(values.ravel())
        for length in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, length)
        return pa.chunked_array([array])


class _StackedColumn(UnstoredColumn):
    """An array for each frame, with an entry for each of its neighbours."""

    def __init__(self, neighbours: Neighbours) -> None:
        self._neighbours = neighbours

    def __len__(self) -> int:
        return self._neighbours.starts[-1]

    def values(self, positions: Positions) -> NDArray[Any]:
        example = self[0]
        return np.array([self[position] for position in positions], example.dtype).reshape(-1, *example.shape)


class NeighboursColumn(_StackedColumn):
    """A feature of each frame's neighbours."""

    def __init__(self, neighbours: Neighbours, own: NumbersColumn) -> None:
        super().__init__(neighbours)
        self._own = own

    def __getitem__(self, position: int) -> NDArray[Any]:
        return self._own.values(self._neighbours.positions(int(position)))


class PaddingColumn(_StackedColumn):
    """Which of each frame's neighbours lie beyond its episode."""

    def __getitem__(self, position: int) -> NDArray[np.bool_]:
        return self._neighbours.is_pad(int(position))


class TaskColumn(UnstoredColumn):
    """The text of each frame's task."""

    def __init__(self, indices: NDArray[Any], tasks: dict[int, str]) -> None:
        self._indices, self._tasks = indices, tasks

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, position: int) -> str:
        return self._tasks[self._indices.item(position)]


class CameraColumn(Column):
    """A clip of each frame, or of the frames ``steps`` away from it."""

    def __init__(self, camera: Camera, starts: list[int], steps: list[int] | None, tolerance: float) -> None:
        self._takes, self._timestamps, self._starts, self._steps = camera.takes, camera.timestamps, starts, steps
        # LeRobot leaves out the time axis of a video's only frame, and keeps that of an image's.
        is_squeezed = camera.is_video and steps is not None and len(steps) == 1
        self._model = Clip(None, times=0.0, tolerance=tolerance, lookup=camera.lookup, is_squeezed=is_squeezed)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: int) -> Clip:
        position, timestamp = int(position), self._timestamps.item
        following = bisect_right(self._starts, position)
        source, _, start, end, shift = self._takes[following - 1]
        if self._steps is None:
            return self._model.at(source, timestamp(position) + shift, start, end)
        # A time outside the window takes the nearest frame within it, and is marked as padding.
        first, stop, before, after = self._starts[following - 1], self._starts[following], -1.0, end - start + 1
        frames = [position + step for step in self._steps]
        times = [before if frame < first else after if frame >= stop else timestamp(frame) + shift for frame in frames]
        return self._model.at(source, tuple(times), start, end)

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        import pyarrow as pa

        names = pa.chunked_array([encoded([take.name for take in self._takes])]).cast("large_binary")
        return names.take(np.searchsorted(self._starts, as_array(positions), "right") - 1)
