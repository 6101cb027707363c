"""Every picture of a video, in order and as the decoder gives it."""

from collections import deque
from collections.abc import Iterator

import av

from torchvid.index import PictureFormat, Video
from torchvid.index.bitstream import Codec
from torchvid.index.ffmpeg import make_packet, open_decoder
from torchvid.kernel.records import HISTOGRAMS
from torchvid.planner import Planner, Wanted
from torchvid.runs import MAY_FAIL, NUMBER, Run
from torchvid.stats import Stats


def all_pictures(video: Video, threads: int) -> Iterator[tuple[av.VideoFrame, PictureFormat]]:
    """One picture for each frame of the table. Raises ``TableMismatch`` or a ``VideoError`` as a request would.

    A picture can be shown before the damaged one that it refers to, so an error voids the pictures before it.
    """
    frames = range(len(video.table))
    # Nothing is written anywhere, so a frame's index stands in for its address.
    for run in Planner(video, Stats()).plan(Wanted(frames, [0] * len(frames), frames, [HISTOGRAMS])):
        pictures = _decode(run, threads)
        for packet, _, _ in sorted(run.writes, key=lambda write: write[-1]):
            if (picture := next((each for each in pictures if each.pts == packet), None)) is None:
                raise run.table.damage_error(run.name, packet, "the decoder gave no picture for it")
            yield picture, run.setup.format
        deque(pictures, maxlen=0)  # a reference that an edit list hides may have yet to report its damage


def _decode(run: Run, threads: int) -> Iterator[av.VideoFrame]:
    may_fail = set(run.packets[run.packets[:, MAY_FAIL] != 0, NUMBER].tolist())
    # Threads report an error some packets late, and H.264's can give out a picture before they mark it as damaged.
    is_serial = may_fail or run.table.stream.codec is Codec.H264
    decoder = open_decoder(run.table.stream, *run.setup.format[:2], 1 if is_serial else threads)
    for number, packet in _packets(run):
        try:
            pictures = decoder.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            if number in may_fail:
                continue
            raise run.table.damage_error(run.name, number, str(error.strerror)) from None
        for picture in pictures:
            if picture.is_corrupt and picture.pts is not None and picture.pts not in may_fail:
                raise run.table.damage_error(run.name, picture.pts, "the decoder had to conceal errors")
            yield picture


def _packets(run: Run) -> Iterator[tuple[int, "av.Packet[av.VideoStream] | None"]]:
    filled = (row for row in run.packets.tolist() if row[2])
    for position, (number, offset, size, *_) in enumerate(filled):
        packet = make_packet(run.payload[offset : offset + size], number, None if position else run.setup)
        setup = run.table.setup_at(number)
        if position and setup.first_packet == number and setup.palette is not None:
            packet.set_sidedata(setup.palette)
        yield number, packet
    yield run.writes[-1][0], None
