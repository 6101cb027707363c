"""The contract that every kind of storage meets, and the parts of it that they share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Self, TypeAlias

from torchvid.errors import TruncatedVideoError
from torchvid.sources.waiting import in_threads

Range: TypeAlias = tuple[int, int]
"""An offset and a size, in bytes."""

# Reading through a gap this small costs less than one more request.
_MAX_GAP = 32 << 10
# Bounds the memory that a merged read holds, and lets a long remote read use several connections.
_MAX_SPAN = 4 << 20
_CONCURRENT_REQUESTS = 8
# Small ranges cost latency and little bandwidth, so more of them are requested at once, up to about this many bytes.
_BYTES_IN_FLIGHT = 1 << 20


class Reader(ABC):
    """An open source. Reads name their own offset, so threads and forked processes may share a reader."""

    name: str
    """What messages call the source."""
    size: int
    """The length in bytes when it was opened."""
    identity: Hashable | None = None
    """A cache key that changes when the content does, or None if nothing about the source may be cached."""
    version: Hashable | None = None
    """A file's time of writing, or what its storage calls this content. It is the same on every machine."""
    is_remote: bool = False
    """Whether each read costs a round trip."""
    max_requests = _CONCURRENT_REQUESTS
    """How many small ranges a remote reader fetches at a time."""
    memory: memoryview | None = None
    """All of the bytes, if they lie together in memory."""
    descriptor = -1
    """A descriptor that the reader owns and from which the same bytes can be read directly, or -1."""
    _closed = False

    def read(self, offset: int, size: int) -> bytes:
        """``size`` bytes from ``offset``, or fewer at the end of the file."""
        self._check(offset, size)
        size = min(size, self.size - offset)
        return self._fetch(offset, size) if size > 0 else b""

    def read_ranges(self, ranges: Sequence[Range]) -> Iterator[memoryview]:
        """The bytes of each range. Nearby ones share a read. One beyond the end raises ``TruncatedVideoError``."""
        spans, parts = _merge(ranges)
        for offset, size in spans:
            self._check(offset, size)
            if offset + size > self.size:
                raise TruncatedVideoError(self.name, f"{offset + size} bytes are needed but it has only {self.size}")
        fetched = zip((memoryview(data) for data in self._fetch_all(spans)), parts, strict=True)
        return (data[start : start + size] for data, own in fetched for start, size in own)

    def close(self) -> None:
        """Release what the reader holds. A file object that the user gave stays open."""
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def _fetch(self, offset: int, size: int) -> bytes:
        """Exactly these bytes. They lie within the file, and there is at least one."""

    def _fetch_all(self, spans: list[Range]) -> Iterable[bytes]:
        if not self.is_remote or len(spans) < 2:
            return (self.read(*span) for span in spans)
        fitting = _BYTES_IN_FLIGHT * len(spans) // max(sum(size for _, size in spans), 1)
        count = min(self.max_requests, max(fitting, _CONCURRENT_REQUESTS))
        with in_threads(lambda span: self.read(*span), spans, count, "torchvid-read") as pieces:
            return list(pieces)

    def _check(self, offset: int, size: int) -> None:
        if self._closed:
            raise ValueError(f"{self.name}: the reader is closed")
        if offset < 0 or size < 0:
            raise ValueError(f"{self.name}: cannot read {size} bytes at offset {offset}")


def _merge(ranges: Sequence[Range]) -> tuple[list[Range], list[list[Range]]]:
    """Spans that cover runs of nearby ranges, and for each span its ranges, relative to its start."""
    spans: list[Range] = []
    parts: list[list[Range]] = []
    start = end = 0
    for offset, size in ranges:
        if spans and size >= 0 and start <= offset <= end + _MAX_GAP and offset + size - start <= _MAX_SPAN:
            end = max(end, offset + size)
            spans[-1] = (start, end - start)
            parts[-1].append((offset - start, size))
        else:
            start, end = offset, offset + size
            spans.append((offset, size))
            parts.append([(0, size)])
    return spans, parts
