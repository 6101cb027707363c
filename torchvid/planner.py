"""Turns wanted frames into runs that decode the fewest pictures that can produce them."""

import time
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid.errors import DamagedVideoError
from torchvid.index import FrameTable, Video
from torchvid.index.bitstream import CLOSED_ENTRY, DAMAGED, DROPPABLE, Inspection
from torchvid.index.table import NO_PICTURE, Indices, Setup
from torchvid.kernel import Placement, pack_views
from torchvid.runs import IS_SHOWN, MAY_FAIL, NUMBER, OFFSET, PACKET, SIZE, Cursor, Run
from torchvid.stats import Stats

# Short groups of pictures are joined into runs of up to this many packets, since each run has a fixed cost.
_MAX_JOINED_PACKETS = 96
_MIN_JOINED_PACKETS = 4
# Reordering that a container hides shows within a few packets of a picture that it affects.
_REORDERING_WITNESSES = 4
# FFmpeg holds a picture back for at most 16 later ones, and for one more for each thread.
_CURSOR_LOOKAHEAD = 40
_MAX_THREADS = 16
_PACKETS_PER_THREAD = 5


class Wanted(NamedTuple):
    """For each frame to be written: its index, its entry in ``placements``, and its address."""

    frames: Indices
    views: Indices
    addresses: Indices
    placements: Sequence[Placement]


class _Group(NamedTuple):
    """The writes that share an entry, and the packets from there to the last that they need."""

    first: int
    stop: int
    writes: Indices


class Planner:
    """Plans requests for one video. ``cores`` is how many a request has to itself."""

    def __init__(self, video: Video, stats: Stats, cores: int = 1) -> None:
        self._video, self._table, self._stats, self._cores = video, video.table, stats, cores

    def plan(self, wanted: Wanted) -> Iterator[Run]:
        """Independent runs. Each is read as it is asked for, so the first can be decoding meanwhile."""
        bundles = self._bundle(self._group(wanted))
        # Runs differ in length, so a few more threads than cores end sooner.
        threads = min(-(-3 * self._cores // (2 * len(bundles))), self._cores, _MAX_THREADS)
        for setup, groups in bundles:
            yield from self._runs(setup, groups, wanted, threads)

    def plan_onward(self, wanted: Wanted, cursor: Cursor) -> Run:
        """One run that carries on from ``cursor``, for frames of its entry that are later than any it has given."""
        table = self._table
        (group,) = self._group(wanted)
        setup = table.setup_at(cursor.entry)
        stop = min(group.stop + _CURSOR_LOOKAHEAD, table.intact_packets)
        numbers = np.arange(cursor.next_packet, max(stop, cursor.next_packet))
        starts = [0] if cursor.decoder is None else []
        inspection = self._read(numbers, cursor.headers, starts, track_headers=True)
        cursor.headers = inspection.snapshots[-1]
        is_droppable = inspection.flags & DROPPABLE != 0
        is_later = table.ranks[numbers] > table.ranks[group.writes[:, PACKET]].max()
        is_kept = ~is_droppable | is_later | np.isin(numbers, group.writes[:, PACKET])
        packets = self._describe(numbers, inspection, table.ranks[cursor.entry])
        self._check_damage(packets, inspection, is_kept & (numbers < group.stop))
        views, threads = pack_views(table, setup.format, wanted.placements), min(self._cores, _MAX_THREADS)
        run = self._video.name, table, setup, inspection.payload, packets[is_kept], is_droppable[is_kept], views
        return Run(*run, group.writes, threads, cursor)

    def _group(self, wanted: Wanted) -> list[_Group]:
        table = self._table
        for fault in table.faults:
            if ((wanted.frames >= fault.frames.start) & (wanted.frames < fault.frames.stop)).any():
                raise fault.error(self._video.name, fault.cause)
        packets = table.packet_of_frame[wanted.frames]
        entries = table.entries_for(packets)
        order = np.lexsort((packets, entries))
        writes, entries = np.column_stack([packets, wanted.views, wanted.addresses])[order], entries[order]
        cuts = [0, *((entries[1:] != entries[:-1]).nonzero()[0] + 1).tolist(), len(writes)]
        return [
            _Group(int(entries[start]), _stop_after(table, int(writes[stop - 1, PACKET])), writes[start:stop])
            for start, stop in pairwise(cuts)
        ]

    def _bundle(self, groups: list[_Group]) -> list[tuple[Setup, list[_Group]]]:
        """Groups that are read together and, where each starts afresh, decoded together."""
        total = sum(group.stop - group.first for group in groups)
        room = (
            0 if self._table.is_irregular else min(max(total // self._cores, _MIN_JOINED_PACKETS), _MAX_JOINED_PACKETS)
        )
        bundles: list[tuple[Setup, list[_Group]]] = []
        size = previous_stop = 0
        for group in groups:
            setup = self._table.setup_at(group.first)
            size += group.stop - group.first
            if not bundles or size > room or setup is not bundles[-1][0] or group.first < previous_stop:
                bundles.append((setup, []))
                size = group.stop - group.first
            bundles[-1][1].append(group)
            previous_stop = group.stop
        return bundles

    def _runs(self, setup: Setup, groups: list[_Group], wanted: Wanted, threads: int) -> Iterator[Run]:
        table = self._table
        extra = _REORDERING_WITNESSES * table.may_hide_reordering
        stretches = [np.arange(group.first, min(group.stop + extra, table.intact_packets)) for group in groups]
        numbers = np.concatenate(stretches)
        *starts, total = accumulate(map(len, stretches), initial=0)
        inspection = self._read(numbers, setup.headers, starts)
        is_droppable = inspection.flags & DROPPABLE != 0
        is_kept = ~is_droppable
        entry_ranks = np.empty(total, np.int64)
        for group, start in zip(groups, starts, strict=True):
            is_kept[group.writes[:, PACKET] + (start - group.first)] = True
            is_kept[start + group.stop - group.first : start + group.stop - group.first + extra] = False
            is_kept[start] = True
            entry_ranks[start:] = table.ranks[group.first]
        packets = self._describe(numbers, inspection, entry_ranks)
        self._check_damage(packets, inspection, is_kept)
        views = pack_views(table, setup.format, wanted.placements)
        # After a gap, H.264 and HEVC can start again only at a closed entry, or in a new decoder.
        is_fussy = table.stream.codec.has_parameter_sets
        cuts = [
            n for n, start in enumerate(starts) if n == 0 or (is_fussy and not inspection.flags[start] & CLOSED_ENTRY)
        ]
        for first, stop in pairwise([*cuts, len(groups)]):
            part = slice(starts[first], starts[stop] if stop < len(groups) else total)
            kept = is_kept[part]
            writes = np.concatenate([group.writes for group in groups[first:stop]])
            run = Run(
                self._video.name,
                table,
                setup,
                inspection.payload,
                packets[part][kept],
                is_droppable[part][kept],
                views,
                writes,
            )
            run.threads = max(1, min(threads, len(run.packets) // _PACKETS_PER_THREAD))
            yield run

    def _read(self, numbers: Indices, headers: bytes, starts: list[int], track_headers: bool = False) -> Inspection:
        began = time.perf_counter()
        inspection = self._video.read_packets(self._table, numbers, headers, track_headers)
        self._video.confirm(self._table, numbers, inspection, starts)
        self._stats.add("read_seconds", time.perf_counter() - began)
        self._stats.add("bytes_read", len(inspection.payload))
        return inspection

    def _describe(self, numbers: Indices, inspection: Inspection, entry_ranks: Indices) -> Indices:
        ranks = self._table.ranks[numbers]
        packets = np.empty((len(numbers), 5), np.int64)
        packets[:, NUMBER] = numbers
        packets[:, OFFSET : SIZE + 1] = inspection.spans
        packets[:, IS_SHOWN] = is_shown = ranks != NO_PICTURE
        is_leading = ranks < entry_ranks
        # A hidden picture is a reference like any other, unless FFmpeg hides it for its lack of references.
        is_hidden_by_design = not self._table.stream.codec.has_parameter_sets and not self._table.is_irregular
        packets[:, MAY_FAIL] = is_leading & is_shown if is_hidden_by_design else is_leading | ~is_shown
        return packets

    def _check_damage(self, packets: Indices, inspection: Inspection, is_needed: NDArray[np.bool_]) -> None:
        if np.count_nonzero(inspection.flags & DAMAGED):
            damaged = packets[(inspection.flags & DAMAGED != 0) & is_needed & (packets[:, MAY_FAIL] == 0), NUMBER]
            if len(damaged):
                raise DamagedVideoError(
                    self._video.name, self._table.describe_damage(int(damaged[0]), "it is malformed")
                )


def _stop_after(table: FrameTable, packet: int) -> int:
    """One past the last packet of a picture. The second of two fields may have a packet to itself."""
    has_second_half = table.is_irregular and packet + 1 < len(table.ranks) and table.ranks[packet + 1] == NO_PICTURE
    return packet + 2 if has_second_half else packet + 1
