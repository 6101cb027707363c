"""The Parquet file in which ``probe_rows`` keeps what it has found. docs/rows.md gives the format.

It holds only videos that opened. An error may be an outage in disguise, such as a proxy's page in place of the file,
so the videos that failed are tried again each time.
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid.datasets.metadata import NUMBERS
from torchvid.datasets.stamps import UNKNOWN, Stamps
from torchvid.drafts import whole_file
from torchvid.errors import printable
from torchvid.sources import source_name
from torchvid.sources.kinds import Location, is_url

if TYPE_CHECKING:
    import pyarrow as pa

VERSION = 1
"""Raise it when the columns change, or when a video that has not changed would get other values."""

_VERSION_KEY = b"torchvid.probe_rows"
_log = logging.getLogger("torchvid")


class Entries(NamedTuple):
    """What a cache holds of some videos, whether or not they have changed since."""

    table: "pa.Table"
    videos: NDArray[np.intp]
    """For each entry, its video's position among the stamps."""

    def fill(self, found: dict[str, NDArray[Any]], stamps: Stamps) -> NDArray[np.intp]:
        """Copy into ``found`` what is known of the videos that have not changed, and say which those are."""
        is_current = self.table["size"].to_numpy() == stamps.sizes[self.videos]
        is_current &= self.table["version"].to_numpy() == stamps.versions[self.videos]
        videos: NDArray[np.intp] = self.videos[is_current]
        for name, values in found.items():
            values[videos] = self.table[name].to_numpy()[is_current]
        return videos


class Cache:
    """Any number of processes may use one file at once, each for videos of its own or for the same ones."""

    def __init__(self, path: Location) -> None:
        if is_url(os.fspath(path)):
            raise ValueError(f"cache must be a local path, but {source_name(path)} is a URL")
        self._path = Path(os.path.realpath(path))  # Writing would otherwise replace a link to the cache.
        self._name = printable(source_name(path))
        self._lock: int | None = None

    def look_up(self, names: "pa.Array", wanted: NDArray[np.intp]) -> Entries:
        """The entries for those of ``names`` whose positions are ``wanted``, which ascend."""
        import pyarrow.compute as pc

        table = self._read() or _schema().empty_table()
        # `index_in` builds a hash table of its second argument, so a few names cost little in a large cache.
        places = pc.index_in(table["video"], names if len(wanted) == len(names) else names.take(wanted))
        table = table.drop_columns("video")
        return Entries(table.filter(places.is_valid()) if places.null_count else table, wanted[places.drop_null()])

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The first process to come probes, and the others wait for it before they enter.

        The lock only saves work. Where there is none to be had, every process probes, and the file is still whole.
        """
        path = self._path.with_name(f".{self._path.name}.lock")
        with ExitStack() as stack:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(path.open("ab")).fileno()
                stack.callback(_remove, path)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    fcntl.flock(lock, fcntl.LOCK_UN)  # The ranks that waited may all probe what is left at once.
                stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # Closing is not enough if a fork has copied it.
                self._lock = lock
            try:
                yield
            finally:
                self._lock = None

    def add(self, found: dict[str, NDArray[Any]], stamps: Stamps, is_new: NDArray[np.bool_]) -> None:
        """Store the entries that ``is_new`` marks, beside those of other videos. Call this within ``turn``."""
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        columns = {"video": stamps.names, "size": stamps.sizes, "version": stamps.versions, **found}
        table = pa.table(columns, _schema()).filter(is_new & (stamps.sizes != UNKNOWN))
        if not len(table):
            return
        if self._lock is not None:
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        if (earlier := self._read()) is not None:
            table = pa.concat_tables([earlier.filter(pc.invert(pc.is_in(earlier["video"], table["video"]))), table])
        try:
            with whole_file(self._path) as draft, draft.open("wb") as file:
                pq.write_table(table, file, write_page_checksum=True)
        except OSError as error:
            _log.warning("%s cannot be written (%s), so these videos will be probed again", self._name, error.strerror)

    def _read(self) -> "pa.Table | None":
        """None if there is nothing to use. Raises for a file that may not be a cache, so that it is not replaced."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            source = pa.OSFile(os.fsencode(self._path))
        except FileNotFoundError:
            return None
        version = None
        with source, suppress(pa.ArrowException, OSError, UnicodeError):
            if source.size() == 0:
                return None
            file = pq.ParquetFile(source, page_checksum_verification=True)
            version = (file.metadata.metadata or {}).get(_VERSION_KEY)
            if version == b"%d" % VERSION and (table := file.read()).schema == _schema():
                return table
        if version is None:
            raise ValueError(
                f"{self._name} is not a cache of probe_rows, or is too damaged to tell. "
                "Delete it, or pass another path as cache=."
            )
        _log.info("%s is damaged or from another version of torchvid, and will be rebuilt", self._name)
        return None


def _schema() -> "pa.Schema":
    import pyarrow as pa

    stamp = [("video", pa.large_binary()), ("size", pa.int64()), ("version", pa.int64())]
    numbers = [(name, pa.from_numpy_dtype(dtype)) for name, dtype in NUMBERS.items()]
    return pa.schema(stamp + numbers, {_VERSION_KEY: str(VERSION)})


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
