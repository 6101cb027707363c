"""Which packets of a surveyed stream show pictures, and in what order: from the bitstream, or else by decoding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from torchvid.errors import DamagedVideoError
from torchvid.index.bitstream import DAMAGED, ENTRY, HIDDEN, IRREGULAR, OPEN_ENTRY, Codec
from torchvid.index.survey import Survey
from torchvid.index.table import Indices


class Ordering(NamedTuple):
    shown: Indices
    """The packets that give pictures, in showing order."""
    entries: Indices
    doubtful: Sequence[range] = ()
    """Stretches of ``shown`` in which damage leaves the order unknown."""


def order_from_bitstream(survey: Survey, is_intra_only: bool) -> Ordering | None:
    """None unless every packet is sure to give exactly the picture that its headers announce."""
    flags = survey.flags
    if is_intra_only:
        return Ordering(np.arange(len(flags)), np.arange(len(flags)))
    is_damaged = flags & DAMAGED != 0
    is_entry = flags & ENTRY != 0
    is_entry[0] |= is_damaged[0] and survey.is_key[0]
    if not is_entry[0] or (flags & IRREGULAR).any():
        return None
    pictures = (flags & HIDDEN == 0).nonzero()[0]
    order, ticks, is_intact = survey.order[pictures], survey.ticks[pictures], ~is_damaged[pictures]
    has_times = not np.isnan(ticks).any()
    reorders = bool((np.diff(order[is_intact]) < 0).any())
    times_agree = has_times and (np.diff(ticks[is_intact][order[is_intact].argsort(kind="stable")]) >= 0).all()
    if not is_intact.all():
        # A damaged packet has lost its order count, so only its timestamp can keep its place.
        if reorders and not times_agree:
            return None
        order = ticks.argsort(kind="stable").argsort() if reorders else pictures
    elif not times_agree and reorders and _has_splice(flags, ticks):
        return None
    shown = pictures[order.argsort(kind="stable")]
    if not len(shown) or shown[0] != pictures[0] or len(np.unique(order)) < len(order):
        return None
    return Ordering(shown, is_entry.nonzero()[0])


def _has_splice(flags: Indices, ticks: NDArray[np.float64]) -> bool:
    """Whether times jump about in a stream with open groups, where a splice upsets the order counts too."""
    return bool((flags & OPEN_ENTRY).any() and (np.diff(ticks) < 0).any())


def order_by_decoding(
    name: str,
    survey: Survey,
    codec: Codec,
    decoder: av.VideoCodecContext,
    packets: Iterator["av.Packet[av.VideoStream]"],
) -> Ordering:
    """Decode every packet, each numbered in its pts, and see what comes out."""
    shown: dict[int, bool] = {}  # from each packet that gave a picture to whether that was a keyframe
    failures: list[int] = []  # positions in `shown`
    for packet in _then_none(packets):
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            # Before the first picture this is only a stream that was joined late.
            if packet is not None and packet.pts is not None and shown:
                failures.append(len(shown))
                shown[packet.pts] = False
            continue
        for frame in frames:
            if frame.pts is not None:
                shown.setdefault(frame.pts, bool(frame.key_frame) and frame.pict_type == PictureType.I)
    if not shown:
        raise DamagedVideoError(name, "none of its pictures can be decoded")
    numbers, is_keyframe = np.array(list(shown)), np.array(list(shown.values()))
    is_entry = np.zeros(len(survey.flags), np.bool_)
    is_entry[numbers] = is_keyframe | codec.has_parameter_sets
    is_entry &= survey.is_key if codec is Codec.OTHER else survey.flags & ENTRY != 0
    restarts = np.append(is_entry[numbers].nonzero()[0], len(numbers))
    doubtful = [range(start, restarts[restarts.searchsorted(start, "right")]) for start in failures]
    is_entry[0] = True
    return Ordering(numbers, is_entry.nonzero()[0], doubtful)


def _then_none(packets: Iterator["av.Packet[av.VideoStream]"]) -> Iterator["av.Packet[av.VideoStream] | None"]:
    yield from packets
    yield None
