"""Turns wanted frames into runs that decode the fewest pictures that can produce them."""

import time
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid.index import FrameTable, Video
from torchvid.index.bitstream import CLOSED_ENTRY, DAMAGED, DROPPABLE, Codec, Inspection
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
        packets = self._describe(numbers, inspection, table.first_rank_from(cursor.entry))
        self._check_damage(packets, inspection, is_kept & (numbers < group.stop))
        # No later request would check a packet that this one's decoder had taken.
        is_kept &= ~np.logical_or.accumulate((inspection.flags & DAMAGED != 0) & (numbers >= group.stop))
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
        writes, entries = np.array([packets, wanted.views, wanted.addresses]).T.take(order, 0), entries[order]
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
        bounds = list(accumulate(map(len, stretches), initial=0))
        inspection = self._read(numbers, setup.headers, bounds[:-1])
        is_droppable = inspection.flags & DROPPABLE != 0
        is_kept, first_ranks = self._select(groups, bounds, is_droppable)
        packets = self._describe(numbers, inspection, first_ranks)
        self._check_damage(packets, inspection, is_kept)
        shared = self._video.name, table, setup, inspection.payload
        views = pack_views(table, setup.format, wanted.placements)
        for first, stop in pairwise(self._cuts(bounds, inspection.flags)):
            part = slice(bounds[first], bounds[stop])
            kept = is_kept[part]
            writes = np.concatenate([group.writes for group in groups[first:stop]])
            run = Run(*shared, packets[part][kept], is_droppable[part][kept], views, writes)
            run.threads = max(1, min(threads, len(run.packets) // _PACKETS_PER_THREAD))
            yield run

    def _select(
        self, groups: list[_Group], bounds: list[int], is_droppable: NDArray[np.bool_]
    ) -> tuple[NDArray[np.bool_], Indices]:
        """For each packet read: whether it must be decoded, and the first rank that decodes from its entry."""
        is_kept, first_ranks = ~is_droppable, np.empty(bounds[-1], np.int64)
        for group, (start, stop) in zip(groups, pairwise(bounds), strict=True):
            is_kept[group.writes[:, PACKET] + (start - group.first)] = True
            is_kept[start + group.stop - group.first : stop] = False
            is_kept[start] = True
            first_ranks[start:stop] = self._table.first_rank_from(group.first)
        return is_kept, first_ranks

    def _cuts(self, bounds: list[int], flags: Indices) -> list[int]:
        """The groups that need a new decoder. After a gap, H.264 and HEVC can carry on only at a closed entry."""
        count = len(bounds) - 1
        is_fussy = count > 1 and self._table.stream.codec.has_parameter_sets
        return [0, *(n for n in range(1, count) if is_fussy and not flags[bounds[n]] & CLOSED_ENTRY), count]

    def _read(self, numbers: Indices, headers: bytes, starts: list[int], track_headers: bool = False) -> Inspection:
        began = time.perf_counter()
        inspection = self._video.read_packets(self._table, numbers, headers, track_headers)
        self._video.confirm(self._table, numbers, inspection, starts)
        self._stats.add("read_seconds", time.perf_counter() - began)
        self._stats.add("bytes_read", len(inspection.payload))
        return inspection

    def _describe(self, numbers: Indices, inspection: Inspection, first_ranks: Indices | int) -> Indices:
        ranks = self._table.ranks[numbers]
        packets = np.empty((len(numbers), 5), np.int64)
        packets[:, NUMBER] = numbers
        packets[:, OFFSET : SIZE + 1] = inspection.spans
        packets[:, IS_SHOWN] = is_shown = ranks != NO_PICTURE
        is_leading = ranks < first_ranks
        # A hidden picture is a reference like any other, unless FFmpeg hides it for its lack of references.
        is_hidden_by_design = not self._table.stream.codec.has_parameter_sets and not self._table.is_irregular
        packets[:, MAY_FAIL] = is_leading & is_shown if is_hidden_by_design else is_leading | ~is_shown
        return packets

    def _check_damage(self, packets: Indices, inspection: Inspection, is_needed: NDArray[np.bool_]) -> None:
        if np.count_nonzero(inspection.flags & DAMAGED):
            damaged = packets[(inspection.flags & DAMAGED != 0) & is_needed & (packets[:, MAY_FAIL] == 0), NUMBER]
            if len(damaged):
                raise self._table.damage_error(self._video.name, int(damaged[0]), "it is malformed")


def _stop_after(table: FrameTable, packet: int) -> int:
    """One past the last packet of a picture. The second of two fields may have a packet to itself."""
    # Not so in MPEG-4, where FFmpeg would give the picture the number of a placeholder that follows it.
    may_be_half = table.is_irregular and table.stream.codec is not Codec.MPEG4 and packet + 1 < len(table.ranks)
    return packet + 2 if may_be_half and table.ranks[packet + 1] == NO_PICTURE else packet + 1
