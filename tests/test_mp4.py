"""The table that torchvid reads from an MP4's index is the one that FFmpeg's demuxer gives packet by packet."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import surgery
from kinds import FRAMES, HEVC, KINDS, OPEN_H264, OPEN_HEVC, TICKS, among_other_streams, edited, encode
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.engine import Video


def widen_offsets(path):
    def widen(body):
        return body[:8] + np.frombuffer(body[8:], ">u4").astype(">u8").tobytes()

    return surgery.edit_box(path, "moov/trak/mdia/minf/stbl/stco", widen, b"co64")


def widen_edit(path):
    return surgery.edit_box(
        path, "moov/trak/edts/elst", lambda _: struct.pack(">B3xIQqI", 1, 1, 900, 6 * TICKS, 1 << 16)
    )


def widen_data_box(path):
    """The muxer leaves eight free bytes before the box for this."""
    size = int.from_bytes(path.read_bytes().partition(b"free")[2][:4])
    return surgery.replace_bytes(
        path, b"(?s)\0\0\0\x08free....mdat", lambda _: struct.pack(">I4sQ", 1, b"mdat", size + 8)
    )


NAMES = ["h264", "open_hevc", "vp9", "av1", "one_frame", "offset", "uneven", "negative_ctts", "trimmed", "preview"]
ORDINARY = {name: KINDS[f"{name}.mp4"].make for name in [*NAMES, "cut", "cover"]} | {
    "co64": edited(widen_offsets),
    "64-bit edit": edited(widen_edit),
    "64-bit box": edited(widen_data_box),
    "pause": edited(surgery.set_edits, (-1, 500), (2 * TICKS, 2000)),
    "edit between frames": edited(surgery.set_edits, (5 * TICKS + 100, 515)),
    "no edit list": edited(surgery.edit_box, "moov/trak/edts", bytes, b"free"),
    "index first": lambda path: encode(path, container_options={"movflags": "faststart"}),
    "ntsc": lambda path: encode(path, fps=Fraction(30000, 1001)),
    "quicktime": lambda path: encode(path.with_suffix(".mov")),
}


def check_against_demuxer(path, stream_index=None):
    table = Video(path, stream_index).table
    assert table.description.is_claimed
    with av.open(str(path)) as container:
        stream = container.streams.best("video") if stream_index is None else container.streams[stream_index]
        packets = [packet for packet in container.demux(stream) if packet.size]
        assert table.description.claims.stream_index == stream.index
        shown = sorted((packet for packet in packets if not packet.is_discard), key=lambda packet: packet.pts)
        spans = table.packets.spans.reshape(-1, 2)[table.packets.packet_of_frame]
        assert spans.tolist() == [[packet.pos, packet.size] for packet in shown]
        assert table.timeline.pts.tolist() == [float(packet.pts * packet.time_base) for packet in shown]
        assert table.timeline.keyframes.tolist() == [n for n, packet in enumerate(shown) if packet.is_keyframe]
        context = stream.codec_context
        assert table.description.setups[0].format[:3] == (context.width, context.height, context.pix_fmt)


@pytest.mark.parametrize("name", ORDINARY)
def test_table_matches_the_demuxer(tmp_path, name):
    path = ORDINARY[name](tmp_path / "a.mp4")
    check_against_demuxer(path)
    tv.decode([path])
    assert Video(path).table.description.is_claimed  # the packets bore it out


@pytest.mark.parametrize("settings", [{}, OPEN_H264, HEVC, OPEN_HEVC], ids=["h264", "open h264", "hevc", "open hevc"])
def test_true_index_is_never_taken_for_a_wrong_one(tmp_path, settings):
    """A mismatch costs a pass over the whole file. Order counts wrap several times in groups this long."""
    path = write_video(tmp_path / "a.mp4", 300, **settings | {"gop": 140})
    decoder = tv.VideoDecoder(path)
    for step in 1, 2, 3, 7:
        assert [frame_numbers(decoder[index]) for index in range(0, 300, step)] == list(range(0, 300, step))
    assert Video(path).table.description.is_claimed


def test_each_track_can_be_chosen(tmp_path):
    path = among_other_streams(tmp_path / "a.mp4", "preview")
    for stream_index, first in (1, 500), (2, 0):
        check_against_demuxer(path, stream_index)
        assert frame_numbers(tv.VideoDecoder(path, stream_index=stream_index)[:]) == list(range(first, first + FRAMES))
    with pytest.raises(ValueError, match=r"stream_index=0 .* \[1, 2\]"):
        tv.VideoDecoder(path, stream_index=0)


@pytest.mark.parametrize("name", ["fragments.mp4", "two_edits.mp4", "mpeg4.mp4", "interlaced.mp4", "h264.mkv"])
def test_other_files_are_left_to_the_demuxer(tmp_path, name):
    assert not Video(KINDS[name].make(tmp_path / name)).table.description.is_claimed


def test_opening_reads_no_packets(tmp_path):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size=-1):
            data = super().read(size)
            self.count += len(data)
            return data

    file = Counting(encode(tmp_path / "a.mp4", options={"crf": "1"}).read_bytes())
    assert len(tv.VideoDecoder(file)) == FRAMES
    assert 0 < file.count < len(file.getvalue()) / 2
