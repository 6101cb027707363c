"""A bad file raises a VideoError that names it and the cause, and gives nothing but right frames."""

import os
import random
import signal
import struct
import threading
import time
from contextlib import suppress
from itertools import product

import av
import numpy as np
import pytest
import surgery
from kinds import AV1, FRAMES, HEVC, MPEG2, MPEG4, VP8, VP9, encode
from sequential import readable_frames
from servers import http_server
from videos import frame_numbers, remux, write_video

import torchvid as tv
from torchvid import limits

FAST_START = {"container_options": {"movflags": "faststart"}}
MJPEG = {"codec": "mjpeg", "pixel_format": "yuvj420p"}
STBL = "moov/trak/mdia/minf/stbl"


@pytest.fixture(autouse=True)
def silence(capfd):
    yield
    assert capfd.readouterr().err == ""


def assert_refused(path, error, cause):
    for attempt in lambda: tv.VideoDecoder(path)[:], lambda: tv.decode([path]):
        with pytest.raises(error, match=cause) as caught:
            attempt()
        assert str(path) in str(caught.value)


def overwrite(path, offset, patch):
    data = path.read_bytes()
    path.write_bytes(data[:offset] + patch + data[offset + len(patch) :])


def reports_damage(path):
    with av.open(str(path)) as container:
        context = container.streams.video[0].codec_context
        context.thread_count = 1
        context.options = {"err_detect": "explode"} if context.name in ("hevc", "mjpeg") else {}
        try:
            return any(frame.is_corrupt for frame in container.decode(video=0))
        except av.FFmpegError:
            return True


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html><title>403 Forbidden</title></html>", "not a video"),
        (bytes(50_000), "not a video"),
        (random.Random(0).randbytes(50_000), "not a video"),
        (b"\0", "not a video"),
    ],
    ids=["empty", "web page", "zeros", "noise", "one byte"],
)
def test_not_a_video(tmp_path, content, cause):
    (tmp_path / "a.mp4").write_bytes(content)
    assert_refused(tmp_path / "a.mp4", tv.NotAVideoError, cause)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_no_video_stream(tmp_path, suffix):
    with av.open(str(path := tmp_path / f"a.{suffix}"), "w") as container:
        stream = container.add_stream("aac", 16000, layout="mono")
        noise = av.AudioFrame.from_ndarray(np.random.default_rng(0).random((1, 16000), np.float32), "fltp", "mono")
        noise.sample_rate, noise.pts = 16000, 0
        container.mux(stream.encode(noise) + stream.encode(None))
    assert_refused(path, tv.NoVideoStreamError, "no video stream")


def test_unknown_codec(tmp_path):
    path = surgery.replace_bytes(encode(tmp_path / "a.mkv", 3), b"V_MPEG4/ISO/AVC", b"V_FUTURE/CODEC1")
    assert_refused(path, tv.NotAVideoError, "no decoder")


def test_missing_file(tmp_path):
    assert_refused(tmp_path / "a.mp4", tv.MissingVideoError, "No such file")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_file_that_changes_during_a_run(tmp_path, name):
    path = encode(tmp_path / name)
    decoder = tv.VideoDecoder(path)
    path.write_bytes(encode(tmp_path / f"other_{name}", 50, first=100).read_bytes())
    with pytest.raises(tv.ChangedVideoError, match=name):
        decoder[20]
    assert frame_numbers(tv.decode([tv.Clip(path, indices=[20, 49])])["video"]) == [[120, 149]]
    decoder = tv.VideoDecoder(path)
    path.unlink()
    assert frame_numbers(decoder[20]) == 120
    assert_refused(path, tv.MissingVideoError, "No such file")


@pytest.mark.parametrize("lost", [600, 3000])
def test_mp4_cut_before_the_end_of_its_index(tmp_path, lost):
    path = encode(tmp_path / "a.mp4")
    path.write_bytes(path.read_bytes()[:-lost])
    assert_refused(path, tv.TruncatedVideoError, "download it again")


@pytest.mark.parametrize("settings", [{}, HEVC, VP9, AV1], ids=["h264", "hevc", "vp9", "av1"])
def test_truncated_mp4_keeps_its_intact_frames(tmp_path, device, settings):
    path = encode(tmp_path / "a.mp4", **settings, **FAST_START)
    frames, spans = tv.VideoDecoder(path, device=device)[:], surgery.packet_spans(path)
    path.write_bytes(path.read_bytes()[: spans[22][0] + spans[22][1] // 2])
    assert readable_frames(path, frames, device) == set(range(min(frame for _, _, frame in spans[22:])))
    assert_refused(path, tv.TruncatedVideoError, "cut short")


def test_partial_last_packet_is_called_a_truncation(tmp_path):
    path = encode(tmp_path / "a.avi", **MPEG4)
    offset, size, _ = surgery.packet_spans(path)[22]
    path.write_bytes(path.read_bytes()[: offset + size - 1])
    assert_refused(path, tv.TruncatedVideoError, "cut short")


DAMAGEABLE = {
    "h264.mp4": {},
    "h264.mkv": {},
    "h264.avi": {},
    "hevc.mp4": HEVC,
    "hevc.mkv": HEVC,
    "vp8.webm": VP8,
    "vp9.webm": VP9,
    "av1.mp4": AV1,
    "mpeg4.avi": MPEG4,
    "mpeg2.mkv": MPEG2,
    "wmv2.avi": {"codec": "wmv2", "options": {"g": "16", "qmax": "4"}},
    "mjpeg.avi": MJPEG,
}


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "hevc.mp4"])
def test_zeroed_block_spoils_only_what_depends_on_it(tmp_path, device, name):
    path = encode(tmp_path / name, **DAMAGEABLE[name])
    frames, (offset, size, frame) = tv.VideoDecoder(path, device=device)[:], surgery.packet_spans(path)[21]
    overwrite(path, offset + size // 3, bytes(size // 3))
    assert readable_frames(path, frames, device) == {*range(21), *range(32, FRAMES)}
    assert_refused(path, tv.DamagedVideoError, f"frame {frame} is damaged")


# The first packet of H.264 in AVI holds the only description of the stream.
@pytest.mark.parametrize(("name", "packet"), sorted({*product(DAMAGEABLE, [0, 16, 17, 19])} - {("h264.avi", 0)}))
def test_wiped_packet_keeps_its_index(tmp_path, name, packet):
    path = encode(tmp_path / name, **DAMAGEABLE[name])
    frames, spans = tv.VideoDecoder(path)[:], surgery.packet_spans(path)
    overwrite(path, spans[packet][0], bytes(spans[packet][1]))
    assert len(tv.VideoDecoder(path)) == FRAMES
    readable = readable_frames(path, frames)
    assert len(readable) < FRAMES
    assert readable >= {*range(10 if packet else 0), *range(35, FRAMES)}


@pytest.mark.parametrize("name", DAMAGEABLE)
@pytest.mark.parametrize("threads", [1, 4])
def test_damage_that_ffmpeg_reports_is_never_returned(tmp_path, name, threads):
    path = encode(tmp_path / name, **DAMAGEABLE[name])
    frames, data, spans = tv.VideoDecoder(path)[:], path.read_bytes(), surgery.packet_spans(path)
    generator, reported = random.Random(0), 0
    for offset, size, _ in [span for span in spans[1:30] if span[1] > 30] * 20:
        path.write_bytes(data)
        start = generator.randrange(size // 2)
        overwrite(path, offset + start, generator.randbytes(size - start))
        if reports_damage(path):
            readable_frames(path, frames, num_ffmpeg_threads=threads)
            with pytest.raises(tv.DamagedVideoError):
                tv.decode([path], num_threads=threads)
            if (reported := reported + 1) == 4:
                break
    assert reported


def test_threads_do_not_outrun_the_report_of_damage(tmp_path):
    path = encode(tmp_path / "a.mp4", gop=FRAMES, height=288, width=320)
    data, spans, generator = path.read_bytes(), surgery.packet_spans(path), random.Random(0)
    for offset, size, _ in generator.choices([span for span in spans if span[1] > 30], k=40):
        path.write_bytes(data)
        start = generator.randrange(10, size)
        overwrite(path, offset + start, generator.randbytes(size - start))
        if reports_damage(path):
            with pytest.raises(tv.DamagedVideoError):
                tv.decode([path], num_threads=generator.choice([2, 4, 16]))


def test_second_picture_of_a_packet_keeps_its_index(tmp_path):
    def merge(packets):
        pair = [bytes(packet) for packet in packets[5:7]]
        index = b"\xc9" + b"".join(len(data).to_bytes(2, "little") for data in pair) + b"\xc9"
        return [*packets[:5], surgery.with_data(packets[5], b"".join(pair) + index), *packets[7:]]

    original = encode(tmp_path / "a.webm", **VP9, options={"auto-alt-ref": "0"})
    path = remux(original, tmp_path / "b.ivf", merge)
    assert readable_frames(path, tv.VideoDecoder(original)[:]) == set(range(FRAMES)) - {6}


SCRIPTS = {
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
    "concat": "ffconcat version 1.0\nfile '{}'\n",
    "dash": '<?xml version="1.0"?><MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period>'
    '<AdaptationSet mimeType="video/mp4"><Representation id="1"><BaseURL>{}</BaseURL></Representation>'
    "</AdaptationSet></Period></MPD>",
}


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("suffix", ["mp4", "m3u8"])
def test_playlists_and_scripts_open_nothing(tmp_path, monkeypatch, script, suffix):
    monkeypatch.chdir(tmp_path)
    segment, path = encode(tmp_path / "b.ts"), tmp_path / f"a.{suffix}"
    os.mkfifo("witness.ts")  # opening it would block until the test times out
    with http_server() as server:
        for target in "witness.ts", f"file:{tmp_path}/witness.ts", "b.ts", server.add("b.ts", segment.read_bytes()):
            path.write_text(SCRIPTS[script].format(target))
            assert_refused(path, tv.NotAVideoError, "not a video")
        assert server.paths_seen == []


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
@pytest.mark.parametrize("side", [8400, 16000])
def test_huge_pictures_are_refused(tmp_path, name, side):
    path = surgery.declare_size(encode(tmp_path / "small.h264", 3, b_frames=0), side)
    path = remux(path, tmp_path / name, surgery.numbered)
    assert_refused(path, tv.VideoLimitError, f"{side}x{side}")


@pytest.mark.parametrize(("side", "error"), [(9000, tv.VideoLimitError), (60000, tv.VideoError)])
def test_huge_pictures_of_other_codecs_are_refused(tmp_path, side, error):
    path = encode(tmp_path / "a.gif", 2, codec="gif", pixel_format="rgb8")
    overwrite(path, 6, struct.pack("<HH", side, side))
    assert_refused(path, error, "limit")


def test_8k_is_within_the_limits(tmp_path):
    path = write_video(
        tmp_path / "a.mp4", images=[np.zeros((4320, 8192, 3), np.uint8)], options={"preset": "ultrafast"}
    )
    assert tv.VideoDecoder(path)[0].shape == (3, 4320, 8192)
    assert limits.MAX_VIDEO_FRAMES > 10 * 3600 * 240


@pytest.mark.parametrize("settings", [{}, MPEG4], ids=["h264", "mpeg4"])
def test_index_that_claims_billions_of_frames(tmp_path, settings):
    path = encode(tmp_path / "a.mp4", 3, **settings)
    surgery.edit_box(path, f"{STBL}/stsz", lambda _: struct.pack(">III", 0, 1, 2 * 10**9))
    assert_refused(path, tv.VideoLimitError, "10,000,000 frames")


def test_stream_with_too_many_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VIDEO_FRAMES", FRAMES - 1)
    assert_refused(encode(tmp_path / "a.mkv"), tv.VideoLimitError, f"over {FRAMES - 1} frames")


def test_file_cut_short_in_packets_that_an_edit_list_hides(tmp_path):
    path = write_video(tmp_path / "a.mp4", 60, b_frames=0, **FAST_START)
    overwrite(path, path.read_bytes().index(b"elst") + 12, (1000).to_bytes(4))  # show only the first second
    path.write_bytes(path.read_bytes()[:-10])
    assert frame_numbers(tv.VideoDecoder(path)[:]) == list(range(30))
    assert "cut short after its frames" in str(tv.check(path))


def test_index_that_points_at_the_same_bytes_again_and_again(tmp_path):
    path, count = encode(tmp_path / "a.mp4", b_frames=0), 50_000
    offset, size, _ = surgery.packet_spans(path)[0]
    tables = {
        "stsz": (0, count, size, *[100_000] * (count - 1)),
        "stco": (count, *[offset] * count),
        "stsc": (1, 1, 1, 1),
        "stts": (1, count, 1),
    }
    for name, fields in tables.items():
        surgery.edit_box(path, f"{STBL}/{name}", lambda _, f=fields: struct.pack(f">4x{len(f)}I", *f))
    surgery.edit_box(path, "moov/trak/edts", bytes, b"free")
    with pytest.raises(tv.VideoLimitError, match="times the bytes"):
        tv.VideoDecoder(path)[-1]


def test_too_much_output_is_refused_before_it_is_allocated(tmp_path):
    path = encode(tmp_path / "a.mp4", 3)
    indices = np.zeros(1_000_000, np.int64)
    with pytest.raises(tv.VideoLimitError, match=r"a\.mp4"):
        tv.VideoDecoder(path).get_frames_at(indices)
    with pytest.raises(tv.VideoLimitError, match=r"a\.mp4"):
        tv.decode([tv.Clip(path, indices=indices)])


def test_ctrl_c_while_a_file_is_scanned_is_not_its_end(tmp_path):
    path = encode(tmp_path / "a.mkv")

    class Interrupting:
        def __init__(self, file):
            self.file, self.seek, self.reads = file, file.seek, 0

        def read(self, size):
            self.reads += 1
            if self.reads == 2:  # the first looks for an MP4 header, and the second is FFmpeg's
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.2)
            return self.file.read(size)

    with path.open("rb") as file, pytest.raises(KeyboardInterrupt):
        tv.VideoDecoder(Interrupting(file))


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "vp8.webm", "vp9.webm", "av1.mp4"])
def test_damage_that_goes_unnoticed_shows_nothing_of_an_earlier_video(tmp_path, name):
    path = encode(tmp_path / name, **DAMAGEABLE[name])
    data, spans, generator = path.read_bytes(), surgery.packet_spans(path), random.Random(0)

    def outcome(source):
        with suppress(tv.VideoError):
            return tv.decode([tv.Clip(source, range(16, 32))], num_threads=1)["video"].numpy().tobytes()

    for offset, size, _ in generator.choices(spans[16:20], k=300):
        mutant = bytearray(data)
        mutant[offset + generator.randrange(min(size, 40))] ^= 1 << generator.randrange(8)
        tv.empty_cache()
        first = outcome(mutant)
        tv.empty_cache()
        assert outcome(data)
        assert outcome(mutant) == first


def test_of_several_damaged_places_the_first_is_reported(tmp_path, device):
    path = write_video(tmp_path / "a.mp4", 800, gop=100, b_frames=0)
    spans = surgery.packet_spans(path)
    for offset, size, _ in spans[95::100]:
        overwrite(path, offset + size // 3, bytes(size // 3))
    for _ in range(30):
        with pytest.raises(tv.DamagedVideoError, match="frame 95 is"):
            tv.decode([path], device=device)
