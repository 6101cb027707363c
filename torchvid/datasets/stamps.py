"""Stamps say which file a source is and which version of it, without reading it and without a URL's secrets."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from torchvid.datasets.columns import encoded
from torchvid.engine.native import cpu
from torchvid.errors import VideoError
from torchvid.sources import ImageSequence, TarMember, open_source, source_name
from torchvid.sources.frame_files import frame_location
from torchvid.sources.kinds import is_url
from torchvid.sources.parquet import ParquetCell
from torchvid.sources.waiting import in_threads

if TYPE_CHECKING:
    import pyarrow as pa

UNKNOWN = -1
_THREADS = 32  # They hide the latency of a network's storage.
_FILES_PER_TASK, _URLS_PER_TASK = 2048, 4


class Stamps(NamedTuple):
    """An entry for each source."""

    names: "pa.Array"
    sizes: NDArray[np.int64]
    """``UNKNOWN`` for what is missing, is in memory, or lies in storage that tells no versions apart."""
    versions: NDArray[np.int64]
    """A local file's time of writing, or a digest of what its storage says. A tar's members have the tar's."""


@contextmanager
def stamping(sources: list[Any]) -> Iterator[Stamps]:
    """The stamps of paths, URLs, tar members and Parquet cells. Anything else is ``UNKNOWN``.

    The names are there at once. Storage is asked while the block runs, and its answers are in when the block has ended.
    """
    others = [at for at, source in enumerate(sources) if type(source) is not str or "://" in source]
    names, paths = (list(sources), list(sources)) if others else (sources, sources)
    urls: dict[str, list[int]] = {}
    for position in others:
        names[position], location = _name_and_location(sources[position])
        paths[position] = "" if is_url(location) else location
        if is_url(location):
            urls.setdefault(location, []).append(position)
    found = np.empty((len(paths), 2), np.int64)
    with _asking(_stamp_files, paths, _FILES_PER_TASK) as of_files:
        yield Stamps(encoded(names).cast("large_binary"), found[:, 0], found[:, 1])
        found[:] = of_files()
    with _asking(_stamp_urls, list(urls), _URLS_PER_TASK) as of_urls:
        for positions, stamp in zip(urls.values(), of_urls(), strict=True):
            found[positions] = stamp


def _name_and_location(source: object) -> tuple[str, str]:
    if isinstance(source, TarMember):
        name, location = _name_and_location(source.archive)
        return f"{name}\0{source.offset}+{source.size}", location  # No path holds a NUL.
    if isinstance(source, ParquetCell):
        name, location = _name_and_location(source.chunk.file)
        return f"{name}\0{source.chunk.place[0]}#{source.row}", location
    # A sequence's metadata follows from its arguments and its first file, unless its folder has to be listed.
    if isinstance(source, ImageSequence) and (source.numbering or source.paths):
        first_name = source.numbering.name_of(0) if source.numbering else ""
        name, location = _name_and_location(frame_location(source, 0, first_name))
        return f"{name}\0{source!r}", location
    if not isinstance(source, str | os.PathLike):
        return "", ""
    location = os.fsdecode(source)
    if not is_url(location):
        return location, location
    # A query may be a signature, which must not be stored, or may be all that tells two videos apart.
    query = location.partition("?")[2]
    return source_name(location) + (f"?{_digest(query):x}" if query else ""), location


def _stamp_files(paths: Sequence[str]) -> NDArray[np.int64]:
    return np.frombuffer(cpu.stamp_files(paths), np.int64).reshape(-1, 2)


def _stamp_urls(urls: Sequence[str]) -> NDArray[np.int64]:
    stamps = np.full((len(urls), 2), UNKNOWN)
    for position, url in enumerate(urls):
        with suppress(VideoError), open_source(url) as reader:
            if isinstance(reader.identity, tuple):
                stamps[position] = reader.size, _digest(reader.identity[-1])
    return stamps


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(value).encode()).digest()[:8]) >> 1


@contextmanager
def _asking(
    stamp: Callable[[Sequence[str]], NDArray[np.int64]], locations: Sequence[str], step: int
) -> Iterator[Callable[[], NDArray[np.int64]]]:
    """Starts to stamp ``locations``, and gives a function that waits for the stamps."""
    parts = [slice(first, first + step) for first in range(0, len(locations), step)]

    def collect() -> NDArray[np.int64]:
        stamps = np.empty((len(locations), 2), np.int64)
        with tqdm(total=len(stamps), desc="looking for changes", unit="video", disable=None, leave=False) as bar:
            for part, answer in zip(parts, answers, strict=True):
                stamps[part] = answer
                bar.update(len(answer))
        return stamps

    with in_threads(lambda part: stamp(locations[part]), parts, _THREADS, "torchvid-stamp") as answers:
        yield collect
