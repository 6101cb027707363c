"""A row for each sliding window of each video. It stores one number for a video, however many windows that has."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from torchvid.batches.clip import Clip
from torchvid.datasets.columns import Column, Positions, as_array, picked
from torchvid.datasets.probing import metadata_of_rows
from torchvid.datasets.table import Rows, as_rows
from torchvid.engine import FrameTable, Stats, start_opening
from torchvid.limits import MAX_WINDOWS
from torchvid.rows import Indexable
from torchvid.samplers.windows import SlidingWindow, Windowing
from torchvid.sources import source_key

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_PER_OPENING = 256


def windows(
    rows: Indexable,
    num_frames: int,
    stride: int = 1,
    hop: int | None = None,
    fps: float | None = None,
    *,
    key: str = "video",
) -> Rows:
    """A row for each window of each video, with the video's fields, ``source_row`` and ``window``.

    The last window of a video is padded, so that no frame is left out. Unless they are shuffled, a pipeline decodes
    what windows share only once.

    Args:
        rows: ``Rows``, or any other sequence of rows. They are probed if nobody has. Windows keep to a row's ``start``
            and ``end``.
        num_frames: The frames in a window.
        stride: The distance between them.
        hop: The distance from one window's first frame to the next's. By default ``num_frames * stride``.
        fps: With it, all three count frames at this rate, whatever the video's own.
        key: The field that holds the videos.
    """
    windowing, table = Windowing(num_frames, stride, hop, fps), as_rows(rows)
    if not table:
        raise ValueError("tv.windows got no rows. Check the path or pattern that they came from.")
    if taken := {"source_row", "window"} & set(table.fields):
        raise ValueError(f"tv.windows adds the field {min(taken)!r}, which these rows have already; rename theirs")
    counts = windowing.counts(*_lengths(table, key))
    if (total := counts.sum()) > MAX_WINDOWS:
        raise ValueError(f"these videos have {total:,.0f} windows, over the limit of {MAX_WINDOWS:,}; raise hop")
    firsts = np.concatenate([[0], counts.astype(np.int64).cumsum()])
    columns: dict[str, Column] = {name: _OfVideo(firsts, *table.stored(name)) for name in table.fields}
    columns[key] = _Clips(firsts, *table.stored(key), windowing, _has_bounds(table))
    result = Rows(columns | {"source_row": _SourceRows(firsts), "window": _Numbers(firsts)}, table.classes)
    result.windowing = repr(windowing)
    return result


def _lengths(rows: Rows, key: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The frames and the seconds that each row has between its start and its end."""
    if key not in rows.fields:
        raise KeyError(f"These rows have no {key!r}, only {rows.fields}. Name the video's field with key=...")
    may_have_bounds = _has_bounds(rows) or rows.arrow(key) is None  # A column of objects may hold clips with bounds.
    bounded = {
        number: clip
        for number, clip in enumerate(_whole_clip(row, key) for row in (rows if may_have_bounds else ()))
        if clip.start or clip.end not in (None, math.inf)
    }
    metadata = metadata_of_rows(rows, key)
    frames, seconds = metadata.num_frames.copy(), metadata.duration_seconds.copy()
    # Frames need not be evenly spaced, so only a video's own timestamps say how many lie between two times.
    numbers = [number for number in bounded if metadata.error[number] == ""]
    for first in range(0, len(numbers), _ROWS_PER_OPENING):
        clips = {number: bounded[number] for number in numbers[first : first + _ROWS_PER_OPENING]}
        sources = {source_key(clip.source): clip.source for clip in clips.values()}
        (opening := start_opening(list(sources.values()), Stats())).finish()
        tables = dict(zip(sources, FrameTable.each_from(opening), strict=True))
        for number, clip in clips.items():
            table = tables[source_key(clip.source)]
            assert table is not None
            inside = table.timeline.window(clip.start, clip.end)
            frames[number], seconds[number] = len(inside), table.timeline[inside].duration if inside else 0
    return frames, seconds


def _has_bounds(rows: Rows) -> bool:
    return "start" in rows.fields or "end" in rows.fields


def _whole_clip(row: dict[str, Any], key: str) -> Clip:
    clip = row[key] if isinstance(row[key], Clip) else Clip(row[key])
    if not (clip.indices is clip.times is clip.sampler is None):
        raise ValueError(f"{clip!r} has already chosen its frames, so it cannot be cut into windows")
    return clip.within(row)


class _PerWindow(Column):
    """``firsts`` holds the position of each video's first window, and then their total."""

    def __init__(self, firsts: NDArray[np.int64]) -> None:
        self._firsts = firsts

    def __len__(self) -> int:
        return self._firsts.item(-1)

    def _video_of(self, position: int) -> int:
        return int(self._firsts.searchsorted(position, "right")) - 1

    def _videos_of(self, positions: Positions) -> NDArray[np.int64]:
        return self._firsts.searchsorted(as_array(positions), "right") - 1


class _SourceRows(_PerWindow):
    def __getitem__(self, position: int) -> int:
        return self._video_of(position)

    def values(self, positions: Positions) -> NDArray[np.int64]:
        return self._videos_of(positions)

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        import pyarrow as pa

        return pa.chunked_array([self.values(positions)])


class _Numbers(_SourceRows):
    """Each window's place among those of its video."""

    def __getitem__(self, position: int) -> int:
        return int(position) - self._firsts.item(self._video_of(position))

    def values(self, positions: Positions) -> NDArray[np.int64]:
        return as_array(positions) - self._firsts[self._videos_of(positions)]


class _OfVideo(_PerWindow):
    """A field of the videos' own rows."""

    def __init__(self, firsts: NDArray[np.int64], column: Column, positions: Positions) -> None:
        super().__init__(firsts)
        self._column, self._positions = column, positions

    def __getitem__(self, position: int) -> Any:
        return self._column[self._positions[self._video_of(position)]]

    def values(self, positions: Positions) -> NDArray[Any]:
        return self._column.values(picked(self._positions, self._videos_of(positions)))

    def arrow(self, positions: Positions) -> "pa.ChunkedArray | None":
        return self._column.arrow(picked(self._positions, self._videos_of(positions)))


class _Clips(_OfVideo):
    def __init__(
        self, firsts: NDArray[np.int64], column: Column, positions: Positions, windowing: Windowing, has_bounds: bool
    ) -> None:
        super().__init__(firsts, column, positions)
        self._windowing, self._has_bounds = windowing, has_bounds
        # A column may make a new object at each lookup, and only windows of the very same source share pictures.
        self._latest: tuple[int, Clip] | None = None

    def __getitem__(self, position: int) -> Clip:
        video, latest = self._video_of(position), self._latest
        if latest is None or latest[0] != video:
            value = super().__getitem__(position)
            clip = value if isinstance(value, Clip) else Clip(value)
            # A clip that has a seed skips the step that gives it one and its row's bounds. Most need neither.
            latest = self._latest = video, clip if clip.transforms or self._has_bounds else clip.with_seed(())
        clip = latest[1]
        return clip.with_sampler(SlidingWindow(self._windowing, int(position) - self._firsts.item(video)), clip.seed)

    def values(self, positions: Positions) -> NDArray[Any]:
        return Column.values(self, positions)
