"""Which packets of a surveyed stream show pictures, and in what order: from the bitstream, or else by decoding."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import av
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from torchvid.errors import DamagedVideoError
from torchvid.index.bitstream import DAMAGED, DIGEST_SHIFT, ENTRY, HIDDEN, IRREGULAR, Codec
from torchvid.index.survey import Survey
from torchvid.index.table import Indices

# The pictures that are shown before an entry come within this many packets of it.
_LEADING_PACKETS = 32


class Ordering(NamedTuple):
    shown: Indices
    """The packets that give pictures, in showing order."""
    entries: Indices
    is_irregular: bool = False
    doubtful: Sequence[range] = ()
    """Stretches of ``shown`` whose pictures cannot be given."""


class Outcome(NamedTuple):
    """What a decoder gave: a picture, or an error in place of one."""

    packet: int
    is_keyframe: bool = False
    failed: bool = False


Trial = Callable[[int], list[Outcome]]
"""Decodes that many of the stream's first packets."""


def find_order(name: str, survey: Survey, codec: Codec, is_intra_only: bool, trial: Trial) -> Ordering:
    """Decode no more than it takes to be sure."""
    count = len(survey.flags)
    if is_intra_only:
        return Ordering(np.arange(count), np.arange(count))
    return _order_from_bitstream(survey, trial) or _order_from_outcomes(name, survey, codec, trial(count))


def try_decoding(decoder: av.VideoCodecContext, packets: Iterable["av.Packet[av.VideoStream]"]) -> list[Outcome]:
    """Decode packets, each numbered in its pts, and see what comes out."""
    outcomes: list[Outcome] = []
    for packet in chain(packets, [None]):
        try:
            outcomes += (
                Outcome(frame.pts, bool(frame.key_frame) and frame.pict_type == PictureType.I)
                for frame in decoder.decode(packet)
                if frame.pts is not None
            )
        except av.FFmpegError:
            if packet is not None and packet.pts is not None:
                outcomes.append(Outcome(packet.pts, failed=True))
    return outcomes


def _order_from_bitstream(survey: Survey, trial: Trial) -> Ordering | None:
    """None unless every packet from the first entry on is sure to give the picture that its headers announce."""
    flags = survey.flags
    is_entry = flags & ENTRY != 0
    is_entry[0] |= bool(flags[0] & DAMAGED) and survey.is_key[0]
    entries = is_entry.nonzero()[0]
    if not len(entries) or (flags[entries[0] :] & IRREGULAR).any():
        return None
    pictures = (flags[entries[0] :] & HIDDEN == 0).nonzero()[0] + entries[0]
    shown = _sort_pictures(survey, pictures) if len(pictures) else None
    if shown is not None and (entries[0] > 0 or shown[0] != pictures[0]):
        shown = _after_lead_in(shown, int(pictures[0]), trial)
    return None if shown is None else Ordering(shown, entries)


def _sort_pictures(survey: Survey, pictures: Indices) -> Indices | None:
    flags, order, ticks = survey.flags[pictures], survey.order[pictures], survey.ticks[pictures]
    is_intact = flags & DAMAGED == 0
    if (np.diff(order[is_intact]) > 0).all():
        return pictures
    if len(np.unique(flags[flags & ENTRY != 0] >> DIGEST_SHIFT)) > 1:
        return None  # FFmpeg may drop the picture that waits when the format changes
    # Order counts start afresh where an edit or a second recording takes an entry back in time.
    is_splice = (flags & ENTRY != 0) & (ticks <= np.append(np.nan, ticks[:-1]))
    pieces = is_splice.cumsum()
    positions = np.lexsort((order, pieces))
    if not is_intact.all():  # a damaged packet has lost its order count, so only its timestamp can keep its place
        by_time = np.lexsort((ticks, pieces))
        agree = np.array_equal(by_time[is_intact[by_time]], positions[is_intact[positions]])
        return pictures[by_time] if agree and not np.isnan(ticks).any() else None
    piece_starts = pieces.searchsorted(pieces)
    leads_a_splice = (pieces > 0) & (order < order[piece_starts]) & ~survey.is_cut[pictures]
    is_repeated = (np.diff(order[positions]) == 0) & (np.diff(pieces) == 0)
    return None if leads_a_splice.any() or is_repeated.any() else pictures[positions]


def _after_lead_in(shown: Indices, first: int, trial: Trial) -> Indices | None:
    """The pictures from ``first`` on, if decoding shows none before it, as in a stream that was cut or joined late."""
    stop = first + _LEADING_PACKETS
    rest = shown[(shown == first).argmax() :]
    decoded = [outcome.packet for outcome in trial(stop) if not outcome.failed]
    return rest if decoded == rest[rest < stop].tolist() else None


def _order_from_outcomes(name: str, survey: Survey, codec: Codec, outcomes: list[Outcome]) -> Ordering:
    """A packet that fails keeps a place, unless it is before the first keyframe or gave a picture too."""
    flags = survey.flags
    decoded = {outcome.packet for outcome in outcomes if not outcome.failed}
    if not decoded:
        raise DamagedVideoError(name, "none of its pictures can be decoded")
    start = 0 if survey.is_key[0] and not survey.is_cut[0] else min(decoded)
    outcomes = [o for o in outcomes if not o.failed or (o.packet >= start and o.packet not in decoded)]
    shown, is_keyframe, failed = np.array(outcomes, np.int64).T
    is_entry = np.zeros(len(flags), np.bool_)
    is_entry[shown] = (is_keyframe | codec.has_parameter_sets) & ~failed
    is_entry &= survey.is_key if codec is Codec.OTHER else flags & ENTRY != 0
    doubtful = _doubtful_stretches(shown, is_entry, shown[(failed != 0) & ~survey.is_cut[shown]])
    # Pictures are told apart by their packets, so a packet's second picture is out of reach.
    doubtful += (range(n + 1, n + 2) for n in (np.diff(shown) == 0).nonzero()[0].tolist())
    is_entry[0] = True
    is_irregular = bool((flags & IRREGULAR).any() or not flags[0] & ENTRY)
    return Ordering(shown.copy(), is_entry.nonzero()[0], is_irregular, doubtful)


def _doubtful_stretches(shown: Indices, is_entry: NDArray[np.bool_], failures: Indices) -> list[range]:
    """From each failure to the next entry. A failure comes out at once, ahead of pictures that are held back."""
    places = np.full(len(is_entry) + 1, len(shown))
    places[shown] = np.arange(len(shown))
    entries = np.append(is_entry.nonzero()[0], len(is_entry))
    next_entries, firsts = np.unique(entries[entries.searchsorted(failures)], return_index=True)
    return list(map(range, places[failures[firsts]].tolist(), places[next_entries].tolist()))
