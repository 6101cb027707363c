"""Every picture of a video, in order and as the decoder gives it."""

from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from torchvid.engine import Video
from torchvid.engine.records import Orientation, PictureFormat
from torchvid.engine.runs import MAY_FAIL, NUMBER, SIZE, Run, Witness, colour_of, damage_error, open_decoder, plan


def all_pictures(video: Video, threads: int) -> Iterator[tuple[av.VideoFrame, PictureFormat, Orientation]]:
    """One picture for each frame of the table. Raises ``TableMismatch`` or a ``VideoError`` as a request would.

    A picture can be shown before the damaged one that it refers to, so an error voids the pictures before it.
    """
    for run in chain.from_iterable(plan(video, range(len(video.table)))):
        pictures, picture = pictures_of(video, run, threads), None
        for _, packet in run.wanted:
            if picture is None or picture.pts != packet:  # a sample without a picture repeats the one before
                picture = next((each for each in pictures if each.pts == packet), None)
            if picture is None:
                raise damage_error(video, packet, "the decoder gave no picture for it")
            yield picture, run.setup.format._replace(colour=colour_of(video, run, picture)), run.orientation
        deque(pictures, maxlen=0)  # a reference that an edit list hides may have yet to report its damage


def pictures_of(video: Video, run: Run, threads: int) -> Iterator[av.VideoFrame]:
    """All that a run gives, each with its packet's number as its pts."""
    may_fail = set(run.packets[run.packets[:, MAY_FAIL] != 0, NUMBER].tolist())
    # Threads report an error some packets late, and H.264's can give out a picture before they mark it as damaged.
    is_serial = may_fail or video.table.description.codec_name == "h264"
    decoder, witness = open_decoder(run, 1 if is_serial else threads), Witness(video, run)
    for number, packet in _packets(video, run):
        witness.examine(packet, number)
        try:
            pictures = decoder.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            if number in may_fail:
                continue
            raise damage_error(video, number, str(error.strerror)) from None
        for picture in pictures:
            if picture.is_corrupt and picture.pts is not None and picture.pts not in may_fail:
                raise damage_error(video, picture.pts, "the decoder had to conceal errors")
            yield picture


def _packets(video: Video, run: Run) -> Iterator[tuple[int, "av.Packet[Any] | None"]]:
    palettes = {setup.first_packet: setup.palette for setup in video.table.description.setups}
    filled = (row for row in run.packets.tolist() if row[SIZE])
    for position, (number, offset, size, *_) in enumerate(filled):
        data = (b"" if position else run.setup.headers) + run.payload[offset : offset + size]
        packet: av.Packet[Any] = av.Packet(len(data))  # a copy has the padding that decoders read into
        packet.update(data)
        packet.pts = number
        if palette := palettes.get(number) if position else run.setup.palette:
            side_data = PacketSideData(packet_sidedata_type_from_literal("palette"), len(palette))  # type: ignore[call-arg]
            side_data.update(palette)
            packet.set_sidedata(side_data)
        yield number, packet
    yield max(packet for _, packet in run.wanted), None
