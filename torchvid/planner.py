"""Turns wanted frames into runs that decode the fewest pictures that can produce them."""

import time
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

from torchvid.index import Video
from torchvid.index.bitstream import CLOSED_ENTRY
from torchvid.index.table import Setup
from torchvid.index.video import Selection, Stretch
from torchvid.kernel import Placement, pack_views
from torchvid.runs import Cursor, Run, Write
from torchvid.stats import Stats

# Short groups of pictures are joined into runs of up to this many packets, since each run has a fixed cost.
_MAX_JOINED_PACKETS = 96
_MIN_JOINED_PACKETS = 4
# A read has a fixed cost too, so the packets of several short runs are fetched from a local file together.
_MAX_PACKETS_PER_READ = 192
_BYTES_PER_READ = 3 << 19  # if they are of the file's average size
# Reordering that a container hides shows within a few packets of a picture that it affects.
_REORDERING_WITNESSES = 4
# FFmpeg holds a picture back for at most 16 later ones, and for one more for each thread.
_CURSOR_LOOKAHEAD = 40
_MAX_THREADS = 16
_PACKETS_PER_THREAD = 5


class Wanted(NamedTuple):
    """For each frame to be written: its index, its entry in ``placements``, and its address."""

    frames: Sequence[int]
    views: Sequence[int]
    addresses: Sequence[int]
    placements: Sequence[Placement]


class _Group(NamedTuple):
    """The writes that share an entry, and the end of the packets that they need."""

    entry: int
    stop: int
    setup: Setup
    writes: list[Write]

    @property
    def packet_count(self) -> int:
        return self.stop - self.entry


class Planner:
    """Plans requests for one video. ``cores`` is how many a request has to itself."""

    def __init__(self, video: Video, stats: Stats, cores: int = 1) -> None:
        self._video, self._table, self._stats, self._cores = video, video.table, stats, cores

    def plan(self, wanted: Wanted, min_runs: int = 1) -> Iterator[Run]:
        """Independent runs. They are read as they are asked for, so the first can be decoding meanwhile."""
        groups = self._group(wanted)
        share = sum(group.packet_count for group in groups) // max(min_runs, self._cores)
        per_run = min(max(share, _MIN_JOINED_PACKETS), _MAX_JOINED_PACKETS)
        reader = self._video.reader
        affordable = 0 if reader.is_remote else _BYTES_PER_READ * len(self._table.ranks) // reader.size
        per_read = max(per_run, min(affordable, _MAX_PACKETS_PER_READ))
        reads = [self._bundle(together, per_run) for together in self._bundle(groups, per_read)]
        # Runs differ in length, so a few more threads than cores end sooner.
        threads = min(-(-3 * self._cores // (2 * sum(map(len, reads)))), self._cores, _MAX_THREADS)
        views, last_setup = b"", None
        for bundles in reads:
            if (setup := bundles[0][0].setup) is not last_setup:
                views, last_setup = pack_views(self._table, setup.format, wanted.placements), setup
            yield from self._runs(bundles, views, threads)

    def plan_onward(self, wanted: Wanted, cursor: Cursor) -> Run:
        """One run that carries on from ``cursor``, for frames of its entry that are later than any it has given."""
        (group,) = self._group(wanted)
        stretch = Stretch(cursor.entry, cursor.next_packet, group.stop, group.stop + _CURSOR_LOOKAHEAD)
        selection = self._select([stretch], group.writes, cursor.headers, carries_on=True)
        cursor.headers = selection.headers
        name, table, setup = self._video.name, self._table, group.setup
        views, threads = pack_views(table, setup.format, wanted.placements), min(self._cores, _MAX_THREADS)
        return Run(name, table, setup, selection.payload, selection.packets, views, group.writes, threads, cursor)

    def _group(self, wanted: Wanted) -> list[_Group]:
        table = self._table
        for fault in table.faults:
            if any(frame in fault.frames for frame in wanted.frames):
                raise fault.error(self._video.name, fault.cause)
        packets = list(map(table.packet_of_frame.item, wanted.frames))
        writes = zip(packets, wanted.views, wanted.addresses, strict=True)
        groups = []
        for entry, members in groupby(sorted(zip(table.entries_for(packets), writes, strict=True)), itemgetter(0)):
            own = [write for _, write in members]
            groups.append(_Group(entry, table.stop_after(own[-1][0]), table.setup_at(entry), own))
        return groups

    def _bundle(self, groups: list[_Group], room: int) -> list[list[_Group]]:
        """Neighbouring groups that one decoder could take in turn, with up to ``room`` packets among them."""
        room = 0 if self._table.is_irregular else room
        bundles, size = [groups[:1]], groups[0].packet_count
        for previous, group in pairwise(groups):
            size += group.packet_count
            if size > room or group.setup is not previous.setup or group.entry < previous.stop:
                bundles.append([])
                size = group.packet_count
            bundles[-1].append(group)
        return bundles

    def _runs(self, bundles: list[list[_Group]], views: bytes, threads: int) -> Iterator[Run]:
        """Reads the bundles at once. Each becomes a run, or several if its groups do not all start afresh."""
        table, groups = self._table, list(chain(*bundles))
        setup, witnesses = groups[0].setup, _REORDERING_WITNESSES * table.may_hide_reordering
        stretches = [Stretch(entry, entry, stop, stop + witnesses) for entry, stop, _, _ in groups]
        selection = self._select(stretches, _writes_of(groups), setup.headers, carries_on=False)
        cuts = {0, *accumulate(map(len, bundles))}
        # After a gap, H.264 and HEVC can start again only at a closed entry, or in a new decoder.
        if table.stream.codec.has_parameter_sets:
            cuts.update(n for n, flags in enumerate(selection.start_flags) if not flags & CLOSED_ENTRY)
        positions = [*selection.starts, len(selection.packets)]
        for first, stop in pairwise(sorted(cuts)):
            packets, writes = selection.packets[positions[first] : positions[stop]], _writes_of(groups[first:stop])
            useful_threads = max(1, min(threads, len(packets) // _PACKETS_PER_THREAD))
            yield Run(self._video.name, table, setup, selection.payload, packets, views, writes, useful_threads)

    def _select(self, stretches: list[Stretch], writes: list[Write], headers: bytes, carries_on: bool) -> Selection:
        began = time.perf_counter()
        wanted = [packet for packet, _, _ in writes]
        selection = self._video.select(self._table, stretches, wanted, headers, carries_on)
        self._stats.add("read_seconds", time.perf_counter() - began)
        self._stats.add("bytes_read", len(selection.payload))
        return selection


def _writes_of(groups: list[_Group]) -> list[Write]:
    return groups[0].writes if len(groups) == 1 else [write for group in groups for write in group.writes]
