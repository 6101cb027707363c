"""Finds the packets of a demuxed stream that lack data.

FFmpeg's demuxers skip what they cannot read, often without a word. csrc/parse/audit.h walks the container's framing
and reports each break in it as a seam. This module matches the seams to packets.
"""

from enum import IntEnum
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from torchvid.engine.demuxer import BlockFile
from torchvid.engine.native import cpu
from torchvid.limits import MAX_VIDEO_FRAMES

NO_TIME = -(1 << 63)

_WINDOW = 1 << 18
_CHUNK_HEADER = 8  # AVI's index points at it, and FFmpeg's packets after it
_JITTER = 0.6  # of a step: what makes a time late, and not merely rounded
_LONGEST_LOSS_SECONDS = 10  # as in FFmpeg's program, a longer jump at a join is the start of another recording
_SLIP = 3  # packets between a seam and the jump that it causes, where one unit of the container holds several


class _Kind(IntEnum):
    """Of a seam. It mirrors csrc/parse/audit.h, which explains them."""

    LOSS = 0
    DOUBT = 1
    CUT = 2
    SHORT = 3


class Shortfall(NamedTuple):
    """Mirrors csrc/index/survey.h."""

    lacks_start: bool
    lacks_end: bool
    is_short: bool
    stated_end: float | None


class Losses:
    """Follows a pass of the demuxer, so that the file is read only once."""

    def __init__(self, stream: av.VideoStream, file: BlockFile) -> None:
        self._stream, self._file = stream, file
        self._container = stream.container.format.name
        self._audit = cpu.begin_audit(self._container, file.size, stream.id)
        self._audited = 0 if self._audit else file.size
        self._seams: list[tuple[int, int]] = []
        self._indexed = len(stream.index_entries)  # the demuxer adds guesses of its own as it goes
        # An AVI that was written to a pipe states 2**30 frames.
        self._stated_frames = stream.frames if stream.frames <= MAX_VIDEO_FRAMES else 0

    def reach(self, position: int) -> None:
        """Audit the file up to ``position``, which the demuxer has reached, while those bytes are still cached."""
        while self._audited < min(position, self._file.size):
            assert self._audit
            self._audited = cpu.audit(self._audit, self._file.peek(self._audited, _WINDOW))

    def stumble(self, position: int) -> None:
        """Note that the demuxer has failed after the packet at ``position``."""
        self._seams.append((position + 1, _Kind.DOUBT))

    def locate(
        self, positions: NDArray[np.int64], times: NDArray[np.int64], is_marked: NDArray[np.bool_]
    ) -> tuple[NDArray[np.bool_], Shortfall]:
        """Whether data is missing in or after each packet, and what the file lacks at its ends.

        ``times`` are decoding times, and ``is_marked`` says which packets FFmpeg has called corrupt.
        """
        self.reach(self._file.size)
        seams = self._seams + (cpu.seams(self._audit) if self._audit else [])
        # A broadcast may be joined anywhere. FFmpeg's marks in it fall beside the incomplete packet, and on joins too.
        is_broadcast = self._container in ("mpeg", "mpegts")
        is_lossy = np.zeros_like(is_marked) if is_broadcast else is_marked.copy()
        lacks_start, stated_end = False, self._stated_end()
        has_jump = self._jumps(times, stated_end) if seams else is_lossy
        # A doubtful seam is a loss only if the times jump near it. A stray jump is one with no seam near it.
        is_stray, doubts = has_jump[:-1].copy(), []
        for offset, kind in seams:
            stop = int(positions.searchsorted(offset))
            # Of several packets that start in one unit, any may reach into a gap, but only the last to the file's end.
            first = stop and (
                stop - 1 if offset == self._file.size else int(positions.searchsorted(positions[stop - 1]))
            )
            is_last, near = stop == len(positions), slice(first, min(stop + _SLIP, len(positions) - 1))
            is_stray[near] = False
            if kind == _Kind.LOSS or (kind == _Kind.DOUBT and is_last and has_jump[-1]):
                is_lossy[first:stop], lacks_start = True, lacks_start or not (stop or is_broadcast)
            elif kind == _Kind.DOUBT and not is_last and has_jump[near].any():
                doubts.append(slice(first, stop))
        if len(doubts) > is_stray.sum():  # Otherwise the rate varies, and a jump is no sign of a loss.
            for packets in doubts:
                is_lossy[packets] = True
        kinds = {kind for _, kind in seams}
        if self._container == "apng" and _Kind.CUT not in kinds and len(positions) < _apng_frames(self._stream):
            is_lossy[is_lossy.argmax() :] = True  # No times say where frames are missing, so later indices are unknown.
        lacks_end = bool(is_lossy[-1]) or _Kind.CUT in kinds
        return is_lossy, Shortfall(lacks_start, lacks_end, lacks_end or _Kind.SHORT in kinds, stated_end)

    def true_times(
        self,
        positions: NDArray[np.int64],
        times: NDArray[np.int64],
        durations: NDArray[np.int64],
        is_lossy: NDArray[np.bool_],
        shortfall: Shortfall,
    ) -> NDArray[np.int64]:
        """``times``, corrected where the demuxer has counted on as if nothing were lost. ``locate`` gives the rest."""
        if self._container == "avi" and (is_lossy[:-1].any() or shortfall.lacks_start):
            first_loss = 0 if shortfall.lacks_start else int(is_lossy.argmax()) + 1
            return self._avi_times(positions, times, len(times) if shortfall.lacks_end else first_loss)
        if self._container == "ogg":  # Only the first packet after a loss is wrong, so the second gives its time.
            resumed = np.flatnonzero(is_lossy[:-2] & (times[2:] != NO_TIME)) + 1
            times = times.copy()
            times[resumed] = times[resumed + 1] - durations[resumed]
        return times

    def _avi_times(self, positions: NDArray[np.int64], times: NDArray[np.int64], first_loss: int) -> NDArray[np.int64]:
        """AVI's demuxer only counts the packets that it finds, while the file's index also lists the lost ones.

        Without a usable index, the packets from ``first_loss`` on are moved to end where the header says.
        """
        entries = self._stream.index_entries
        listed = np.array([(entries[n].pos, entries[n].timestamp) for n in range(self._indexed)], np.int64)
        offsets, stated = listed.reshape(-1, 2).T
        is_listed = np.isin(positions - _CHUNK_HEADER, offsets)
        if is_listed[-1] and is_listed.mean() > 0.5 and (np.diff(offsets) >= 0).all():
            shifts = (stated[offsets.searchsorted(positions - _CHUNK_HEADER) * is_listed] - times) * is_listed
        else:
            shifts = (np.arange(len(times)) >= first_loss) * max(self._stated_frames - 1 - int(times[-1]), 0)
        return np.asarray(times + np.maximum.accumulate(shifts))

    def _jumps(self, times: NDArray[np.int64], stated_end: float | None) -> NDArray[np.bool_]:
        """Whether the time after each packet comes much later than usual."""
        known, has_jump = np.flatnonzero(times != NO_TIME), np.zeros(len(times), bool)
        if len(known) > 1 and self._stream.time_base:
            seconds = times[known] * float(self._stream.time_base)
            steps = np.diff(seconds) / np.diff(known)
            usual = float(np.median(steps))
            excess = np.diff(seconds) - usual * np.diff(known)
            has_jump[known[:-1]] = (excess > _JITTER * usual) & (excess < _LONGEST_LOSS_SECONDS)
            reordering = self._stream.codec_context.reorder_depth
            has_jump[-1] = (stated_end or 0) - seconds[-1] > (1 + reordering + _JITTER) * usual
        return has_jump

    def _stated_end(self) -> float | None:
        """When the header says that the video ends, on its own clock."""
        stream, container = self._stream, self._stream.container
        assert isinstance(container, av.container.InputContainer)
        if container.duration_estimation_method != "stream" or not stream.time_base:
            return None
        if self._container == "avi":  # FFmpeg shortens the duration of a file that is cut
            return float(self._stated_frames * stream.time_base)
        if stream.duration:
            return float(((stream.start_time or 0) + stream.duration) * stream.time_base)
        return container.duration and container.duration / av.time_base


def _apng_frames(stream: av.VideoStream) -> int:
    """How many its header states. One that was written to a pipe states billions, which counts as none."""
    stated = int.from_bytes((stream.codec_context.extradata or b"").partition(b"acTL")[2][:4])
    return stated if stated <= MAX_VIDEO_FRAMES else 0
