"""An open video: its reader, its frame table, and the check that the two agree."""

from typing import Self

import numpy as np

from torchvid.index import bitstream
from torchvid.index.bitstream import (
    DAMAGED,
    DIGEST_SHIFT,
    ENTRY,
    HIDDEN,
    IRREGULAR,
    NEW_FORMAT,
    OWN_HEADERS,
    Inspection,
)
from torchvid.index.cache import TableCache
from torchvid.index.mp4 import read_mp4_table
from torchvid.index.scan import scan_table
from torchvid.index.stores import ContiguousPackets, gather
from torchvid.index.table import FrameTable, Indices
from torchvid.sources import Source, open_source

_EARLIER_ENTRIES_CHECKED = 64
_PARAMETER_SETS_SIZE = 384  # enough for those at the head of a packet, and too little for x264's version message

_tables = TableCache()


class TableMismatch(Exception):
    """The packets are not what the container claimed. Call ``Video.rescan`` and ask again."""


class Video:
    """A context manager. ``table`` is cached for as long as the source stays the same."""

    table: FrameTable

    def __init__(self, source: Source, stream_index: int | None = None) -> None:
        self.reader = open_source(source)
        self.name = self.reader.name
        self._stream_index = stream_index
        self._key = self.reader.identity and (self.reader.identity, stream_index)
        try:
            if (table := _tables.get(self._key)) is not None:
                self.table = table
            else:
                self._adopt(read_mp4_table(self.reader, stream_index) or scan_table(self.reader, stream_index))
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

    def read_packets(self, table: FrameTable, numbers: Indices, headers: bytes, track_headers: bool) -> Inspection:
        """Read and inspect some packets of ``table``."""
        data, spans = table.store.read(self.reader, numbers)
        stream = table.stream
        inspection = bitstream.inspect_packets(
            stream.codec, stream.length_size, headers, data, spans, track_headers=track_headers
        )
        if table.corrupt_packets is not None:
            inspection.flags[np.isin(numbers, table.corrupt_packets)] |= DAMAGED
        return inspection

    def confirm(self, table: FrameTable, numbers: Indices, inspection: Inspection, starts: list[int]) -> None:
        """Raise ``TableMismatch`` unless the packets bear out the table. Decoding will start anew at ``starts``."""
        if not table.is_claimed:
            return
        flags, order, ranks = inspection.flags, inspection.order, table.ranks[numbers]
        is_misplaced = (order[1:] > order[:-1]) != (ranks[1:] > ranks[:-1])
        found = int(np.bitwise_or.reduce(flags))
        if found & DAMAGED:
            is_misplaced &= (flags[1:] | flags[:-1]) & DAMAGED == 0
        for start in starts:
            is_misplaced[start - 1 : start] = False
            if not self._is_entry(table, int(numbers[start]), int(flags[start])):
                raise TableMismatch
        if found & (HIDDEN | IRREGULAR | NEW_FORMAT) or np.count_nonzero(is_misplaced):
            raise TableMismatch

    def _is_entry(self, table: FrameTable, packet: int, flags: int) -> bool:
        """Whether decoding can start at the packet with the table's one setup. Damage is for the planner to report."""
        if not flags & (ENTRY | DAMAGED) or flags >> DIGEST_SHIFT not in (0, table.setups[0].digest):
            return False
        return bool(flags & OWN_HEADERS) or not self._follows_new_parameter_sets(table, packet)

    def _follows_new_parameter_sets(self, table: FrameTable, entry: int) -> bool:
        """Whether an earlier keyframe replaced the container's parameter sets.

        MP4 forbids relying on that, but joined files do. Looking costs a read for each keyframe, so it is bounded.
        """
        if entry == 0 or not table.stream.codec.has_parameter_sets or self.reader.is_remote:
            return False
        earlier = table.entries[: table.entries.searchsorted(entry)][-_EARLIER_ENTRIES_CHECKED:].tolist()
        unseen = [packet for packet in earlier if packet not in table.plain_entries]
        if not unseen:
            return False
        assert isinstance(table.store, ContiguousPackets)
        heads = [(offset, min(size, _PARAMETER_SETS_SIZE)) for offset, size in table.store.spans[unseen].tolist()]
        spans = bitstream.back_to_back(np.array([size for _, size in heads]))
        stream, headers = table.stream, table.setups[0].headers
        inspection = bitstream.inspect_packets(
            stream.codec, stream.length_size, headers, gather(self.reader, heads), spans, track_headers=True
        )
        if inspection.snapshots[-1] != headers:
            return True
        table.plain_entries.update(unseen)
        return False
