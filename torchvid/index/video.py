"""An open video: its reader, its frame table, and the check that the two agree."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from torchvid import native
from torchvid.index.bitstream import DIGEST_SHIFT, OWN_HEADERS
from torchvid.index.cache import TableCache
from torchvid.index.listing import read_listed_table
from torchvid.index.mp4 import read_mp4_table
from torchvid.index.scan import scan_table
from torchvid.index.stores import ContiguousPackets
from torchvid.index.table import FrameTable, Indices
from torchvid.sources import Source, open_source

_MAX_PRELOAD = 2 << 20  # one read of a file this small costs less than several of its parts
_MAX_ENTRIES_CHECKED = 256
_HEAD_SIZE = 384  # enough for the parameter sets at the head of a packet, and too little for x264's version message

_tables = TableCache()


class TableMismatch(Exception):
    """The packets are not what the container claimed. Call ``Video.rescan`` and ask again."""


class Stretch(NamedTuple):
    """Packets from ``first`` that a decoder which started at ``entry`` takes next."""

    entry: int
    first: int
    stop: int
    """One past the last that the wanted frames need."""
    lookahead_stop: int


class Selection(NamedTuple):
    """The packets that are left once the needless ones are dropped, as csrc/parse/selection.h explains them."""

    payload: memoryview
    packets: Indices
    starts: list[int]
    start_flags: list[int]
    headers: bytes


class Video:
    """A context manager. ``table`` is cached for as long as the source stays the same.

    ``briefly`` says that it is opened for one request, which may then hold a small file in memory.
    """

    table: FrameTable

    def __init__(self, source: Source, stream_index: int | None = None, briefly: bool = False) -> None:
        self.reader = open_source(source)
        self.name = self.reader.name
        self._stream_index = stream_index
        self._key = self.reader.identity and (self.reader.identity, stream_index)
        try:
            if (table := _tables.get(self._key)) is not None:
                self.table = table
            else:
                if briefly and self.reader.size <= _MAX_PRELOAD and not self.reader.is_remote:
                    self.reader.preload()
                table = read_mp4_table(self.reader, stream_index) or read_listed_table(self.reader, stream_index)
                self._adopt(table or scan_table(self.reader, stream_index))
        except BaseException:
            self.reader.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reader.close()

    def rescan(self) -> None:
        """Replace a table that was the container's word by one learnt from the packets."""
        self._adopt(scan_table(self.reader, self._stream_index))

    def _adopt(self, table: FrameTable) -> None:
        self.table = table
        if self._key:
            _tables.put(self._key, table)

    def select(
        self, table: FrameTable, stretches: Sequence[Stretch], wanted: list[int], headers: bytes, carries_on: bool
    ) -> Selection:
        """Read the stretches, check them against ``table``, and keep what the ``wanted`` packets need."""
        stream = table.stream
        ranges = [range(first, min(stop, table.intact_packets)) for _, first, _, stop in stretches]
        chunks = table.store.read(self.reader, ranges)
        parts = [
            (entry, table.first_rank_from(entry), first, stop, *chunk)
            for (entry, first, stop, _), chunk in zip(stretches, chunks, strict=True)
        ]
        # A hidden picture is a reference like any other, unless FFmpeg hides it for its lack of references.
        hidden_may_fail = table.is_irregular or stream.codec.has_parameter_sets
        corrupt = b"" if table.corrupt_packets is None else table.corrupt_packets
        rules = table.ranks, corrupt, table.is_claimed, hidden_may_fail, carries_on
        payload, packets, starts, start_flags, contradicts, damaged, headers = native.cpu.select(
            stream.codec, stream.length_size, headers, parts, wanted, *rules
        )
        starts_of = zip(stretches, start_flags, strict=True)
        entries = {entry: flags for (entry, first, _, _), flags in starts_of if first == entry}
        if contradicts or (table.is_claimed and self._needs_other_setup(table, entries)):
            raise TableMismatch
        if damaged is not None:
            raise table.damage_error(self.name, damaged, "it is malformed")
        return Selection(
            memoryview(payload), np.frombuffer(packets, np.int64).reshape(-1, 6), starts, start_flags, headers
        )

    def _needs_other_setup(self, table: FrameTable, flags_by_entry: dict[int, int]) -> bool:
        if any(flags >> DIGEST_SHIFT not in (0, table.setups[0].digest) for flags in flags_by_entry.values()):
            return True
        last_bare = max((entry for entry, flags in flags_by_entry.items() if not flags & OWN_HEADERS), default=0)
        return self._follows_new_parameter_sets(table, last_bare)

    def _follows_new_parameter_sets(self, table: FrameTable, entry: int) -> bool:
        """Whether an earlier keyframe replaced the container's parameter sets.

        MP4 forbids relying on that, but joined files do. Looking costs a read for each keyframe, so it is bounded.
        """
        if entry == 0 or not table.stream.codec.has_parameter_sets or self.reader.is_remote:
            return False
        if len(table.entries) > _MAX_ENTRIES_CHECKED:
            return False
        assert isinstance(table.store, ContiguousPackets)
        spans, stream, headers = table.store.spans, table.stream, table.setups[0].headers
        for packet in table.entries[: bisect_left(table.entries.data, entry)].tolist():
            if packet in table.plain_entries:
                continue
            head = self.reader.read(spans.item(packet, 0), min(spans.item(packet, 1), _HEAD_SIZE))
            whole = np.array([0, len(head)])
            if native.cpu.inspect(stream.codec, stream.length_size, headers, 0, head, whole)[2][-1] != headers:
                return True
            table.plain_entries.add(packet)
        return False
