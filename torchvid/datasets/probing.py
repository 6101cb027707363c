"""Finding the size, the length and the rate of every row's video."""

import math
import os
from collections import deque
from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from torchvid.batches.clip import Clip
from torchvid.datasets.cache import Cache
from torchvid.datasets.columns import grouped
from torchvid.datasets.metadata import NUMBERS, RowsMetadata
from torchvid.datasets.stamps import stamping
from torchvid.datasets.table import Rows, as_rows
from torchvid.decoders.metadata import metadata_of
from torchvid.engine import FrameTable, Job, Stats, start_opening
from torchvid.errors import VideoError
from torchvid.rows import Indexable, as_row
from torchvid.sources import ImageSequence, Source, TarMember
from torchvid.sources.kinds import Location
from torchvid.sources.parquet import ParquetCell

# While Python reads the results of one job, the engine works on the others, so a slow file holds up no thread.
_VIDEOS_PER_JOB, _JOBS_AT_ONCE = 64, 4


def probe_rows(rows: Indexable, cache: Location | None = None, *, key: str = "video") -> Rows:
    """The same rows with ``metadata``: their videos' sizes, lengths and rates, or why they cannot be opened.

    Args:
        rows: ``Rows``, or any other sequence of rows, which is then read into ``Rows``.
        cache: A local file that keeps the results, so that only new and changed videos are opened the next time.
            Ranks may share it.
        key: The field that holds the videos.

    Raises:
        StorageError: Storage did not answer. What was found until then is in the cache.
    """
    table = as_rows(rows)
    return table.with_metadata(key, _Probing(table, key).run(cache))


def metadata_of_rows(rows: Indexable, key: str = "video", cache: Location | None = None) -> RowsMetadata:
    """The metadata that ``rows`` have, or else what probing finds. It keeps no row of a map-style dataset."""
    return rows.metadata if isinstance(rows, Rows) and rows.probed_field == key else _Probing(rows, key).run(cache)


class _Probing:
    """The distinct videos of some rows, and what is known of each so far."""

    def __init__(self, rows: Indexable, key: str) -> None:
        self._rows, self._key = rows, key
        places = rows.column(key).tolist() if isinstance(rows, Rows) and rows else [None] * len(rows)
        for row in [row for row, place in enumerate(places) if type(place) is not str]:
            source = self._source_of(row)
            source = os.fsdecode(source) if isinstance(source, os.PathLike) else source
            # Bytes are not kept, since all of a dataset's may not fit in memory. The row's number stands for them.
            places[row] = source if isinstance(source, str | TarMember | ParquetCell | ImageSequence) else row
        self._places, self._video_of_row = grouped(places)
        count = len(self._places)
        self._found = {
            name: np.full(count, math.nan if kind is np.float64 else 0, kind) for name, kind in NUMBERS.items()
        }
        self._errors = np.full(count, "", object)
        self._is_found = np.zeros(count, bool)

    def run(self, cache: Location | None) -> RowsMetadata:
        if cache is None:
            self._probe_the_rest()
        else:
            self._probe_with(Cache(cache))
        of_videos = RowsMetadata(**self._found, error=self._errors)
        return of_videos if len(of_videos) == len(self._rows) else of_videos[self._video_of_row]

    def _probe_with(self, cache: Cache) -> None:
        # Stamps are taken first. A video that changes while it is probed then has an old stamp, and is probed again.
        with stamping(self._places) as stamps:
            entries = cache.look_up(stamps.names, self._lacking())
        self._is_found[entries.fill(self._found, stamps)] = True
        del entries
        if self._is_found.all():
            return
        with cache.turn():
            # Another rank may have added to the cache while this one waited for its turn.
            self._is_found[cache.look_up(stamps.names, self._lacking()).fill(self._found, stamps)] = True
            was_found = self._is_found.copy()
            try:
                self._probe_the_rest()
            finally:
                cache.add(self._found, stamps, self._is_found & ~was_found)

    def _lacking(self) -> NDArray[np.intp]:
        return np.flatnonzero(~self._is_found)

    def _probe_the_rest(self) -> None:
        wanted = self._lacking()
        bar = tqdm(total=len(wanted), desc="probing", unit="video", disable=None, leave=False)
        with bar, closing(self._openings(wanted)) as openings:
            for videos, opening in openings:
                self._take(videos, opening)
                bar.update(len(videos))

    def _openings(self, wanted: NDArray[np.intp]) -> Generator[tuple[NDArray[np.intp], Job], None, None]:
        started: deque[tuple[NDArray[np.intp], Job]] = deque()
        try:
            for first in range(0, len(wanted), _VIDEOS_PER_JOB):
                videos = wanted[first : first + _VIDEOS_PER_JOB]
                places = [self._places[video] for video in videos]
                sources = [self._source_of(place) if type(place) is int else place for place in places]
                started.append((videos, start_opening(sources, Stats())))
                if len(started) == _JOBS_AT_ONCE:
                    yield started.popleft()
            while started:
                yield started.popleft()
        finally:
            for _, opening in started:  # After an error, its traceback would keep these jobs alive and working.
                opening.cancel()

    def _take(self, videos: NDArray[np.intp], opening: Job) -> None:
        errors = opening.errors()
        opened = {part: _numbers_of(table) for part, table in enumerate(FrameTable.each_from(opening)) if table}
        good = videos[list(opened)]
        for name, values in self._found.items():
            values[good] = [numbers[name] for numbers in opened.values()]
        self._is_found[good] = True
        for part, error in errors.items():
            if not isinstance(error, VideoError):
                raise error
            self._errors[videos[part]] = f"{type(error).__name__}: {error.cause}"

    def _source_of(self, row: int) -> Source:
        fields = as_row(self._rows[row])
        if self._key not in fields:
            raise KeyError(f"Row {row} has no {self._key!r}, only {list(fields)}. Name the video's field with key=...")
        video = fields[self._key]
        source: Source = video.source if isinstance(video, Clip) else video
        return source


def _numbers_of(table: FrameTable) -> dict[str, Any]:
    """A value for every name in ``NUMBERS``. NumPy turns a fraction into a float, and None into NaN."""
    metadata = metadata_of(table)
    height, width, pixel_aspect = table.upright_shape
    return vars(metadata) | {"rotation": metadata.rotation or 0.0, "aspect_ratio": width * pixel_aspect / height}
