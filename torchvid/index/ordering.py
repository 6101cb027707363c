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
_LONGEST_REORDERING = 16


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
    is_entry[0] |= bool(flags[0] & DAMAGED) and survey.is_key[0]  # a lost keyframe, and not a late start
    entries = is_entry.nonzero()[0]
    if not len(entries) or (flags[entries[0] :] & IRREGULAR).any():
        return None
    pictures = (flags[entries[0] :] & HIDDEN == 0).nonzero()[0] + entries[0]
    if not len(pictures):
        return None
    is_spoilt = _spoilt(flags & DAMAGED != 0, is_entry)[pictures]
    if (shown := _sort_by_count(survey, pictures, is_spoilt)) is None:
        return None
    if not is_spoilt[0] and (entries[0] > 0 or shown[0] != pictures[0]):
        shown = _after_lead_in(shown, int(pictures[0]), trial)
    return None if shown is None else _with_spoilt(survey, shown, pictures[is_spoilt], entries)


def _with_spoilt(survey: Survey, shown: Indices, spoilt: Indices, entries: Indices) -> Ordering:
    """Damage upsets the order counts, so only timestamps can keep the spoilt pictures in their places."""
    if not len(spoilt):
        return Ordering(shown, entries)
    if (by_time := _sort_by_time(survey, shown, spoilt)) is not None:
        return Ordering(by_time, entries)
    shown, doubtful = _set_aside(shown, spoilt)
    return Ordering(shown, entries, doubtful=doubtful)


def _spoilt(is_damaged: NDArray[np.bool_], is_entry: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The packets from each damaged one up to the next sound entry."""
    return is_damaged[np.maximum.accumulate(np.where(is_damaged | is_entry, np.arange(len(is_entry)), 0))]


def _splices(survey: Survey, pictures: Indices) -> NDArray[np.bool_]:
    """The entries that an edit or a second recording takes back in time."""
    ticks = survey.ticks[pictures]
    is_splice: NDArray[np.bool_] = (survey.flags[pictures] & ENTRY != 0) & (ticks <= np.append(np.nan, ticks[:-1]))
    return is_splice


def _sort_by_count(survey: Survey, pictures: Indices, is_spoilt: NDArray[np.bool_]) -> Indices | None:
    """The sound pictures in the order of their counts, which start afresh at a splice and after damage."""
    follows_damage = np.append(False, is_spoilt[:-1])[~is_spoilt]
    pictures = pictures[~is_spoilt]
    flags, order = survey.flags[pictures], survey.order[pictures]
    if (np.diff(order) > 0).all():
        return pictures
    if len(np.unique(flags[flags & ENTRY != 0] >> DIGEST_SHIFT)) > 1:
        return None  # FFmpeg may drop the picture that waits when the format changes
    is_splice = _splices(survey, pictures)
    pieces = (is_splice | follows_damage).cumsum()
    starts, positions = pieces.searchsorted(pieces), np.lexsort((order, pieces))
    leads_a_splice = is_splice[starts] & (order < order[starts]) & ~survey.is_cut[pictures]
    is_repeated = (np.diff(order[positions]) == 0) & (np.diff(pieces) == 0)
    return None if leads_a_splice.any() or is_repeated.any() else pictures[positions]


def _sort_by_time(survey: Survey, shown: Indices, spoilt: Indices) -> Indices | None:
    """All the pictures, if timestamps put the sound ones in the order of ``shown``."""
    pictures = np.union1d(shown, spoilt)
    ticks = survey.ticks[pictures]
    by_time: Indices = pictures[np.lexsort((ticks, _splices(survey, pictures).cumsum()))]
    agree = np.array_equal(by_time[np.isin(by_time, shown)], shown)
    return by_time if agree and not np.isnan(ticks).any() else None


def _after_lead_in(shown: Indices, first: int, trial: Trial) -> Indices | None:
    """The pictures from ``first`` on, if decoding shows none before it, as in a stream that was cut or joined late."""
    stop = first + _LEADING_PACKETS
    rest = shown[(shown == first).argmax() :]
    decoded = [outcome.packet for outcome in trial(stop) if not outcome.failed]
    return rest if decoded == rest[rest < stop].tolist() else None


def _set_aside(shown: Indices, spoilt: Indices) -> tuple[Indices, list[range]]:
    """Give each spoilt packet a place, whose true order is unknown. So is that of the pictures held back before it."""
    held_back = min(int(np.abs(shown.argsort() - np.arange(len(shown))).max(initial=0)), _LONGEST_REORDERING)
    places = np.sort(shown).searchsorted(spoilt)
    starts, counts = np.unique(places, return_counts=True)
    stops = starts + counts.cumsum()
    doubtful = map(range, np.maximum(stops - counts - held_back, 0).tolist(), stops.tolist())
    return np.insert(shown, places, spoilt), list(doubtful)


def _order_from_outcomes(name: str, survey: Survey, codec: Codec, outcomes: list[Outcome]) -> Ordering:
    flags = survey.flags
    packets, is_keyframe, failed = np.array(outcomes, np.int64).reshape(-1, 3).T
    shown, is_keyframe = packets[failed == 0], is_keyframe[failed == 0]
    if not len(shown):
        raise DamagedVideoError(name, "none of its pictures can be decoded")
    is_entry, is_damaged = np.zeros((2, len(flags)), np.bool_)
    is_entry[shown] = is_keyframe | codec.has_parameter_sets
    is_entry &= survey.is_key if codec is Codec.OTHER else flags & ENTRY != 0
    # Failures before the first picture are only a late start, unless they begin with a keyframe.
    begin = 0 if failed[0] and packets[0] == 0 and survey.is_key[0] else failed.argmin()
    is_damaged[packets[begin:][failed[begin:] != 0]] = True
    is_damaged[shown.min() :] |= flags[shown.min() :] & DAMAGED != 0
    is_spoilt = _spoilt(is_damaged & (flags & HIDDEN == 0) & ~survey.is_cut, is_entry)
    shown, doubtful = _set_aside(shown[~is_spoilt[shown]], (is_spoilt & (flags & HIDDEN == 0)).nonzero()[0])
    # Pictures are told apart by their packets, so a packet's second picture is out of reach.
    doubtful += (range(n + 1, n + 2) for n in (np.diff(shown) == 0).nonzero()[0].tolist())
    is_entry[0] = True
    return Ordering(shown, is_entry.nonzero()[0], bool((flags & IRREGULAR).any() or not flags[0] & ENTRY), doubtful)
