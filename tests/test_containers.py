"""torchvid's own Matroska and AVI readers give the table that FFmpeg's demuxer leads to, or leave the file to it."""

import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import surgery
from kinds import AV1, HEVC, KINDS, VP8, VP9, copied, encode

import torchvid as tv
from torchvid.engine import Video
from torchvid.engine.native import cpu

SUFFIXES = (".mkv", ".webm", ".avi")
FOOTAGE = sorted(Path(folder).iterdir()) if (folder := os.environ.get("TORCHVID_FOOTAGE")) else []
ORDINARY = {
    *("h264.mkv", "hevc.mkv", "av1.mkv", "vp9.webm", "bt709.webm", "offset.mkv", "uneven.mkv", "new_size.mkv"),
    *("h264.avi", "mpeg4.avi", "packed.avi", "wrong_count.avi"),
}
UNUSUAL = {"preview.mkv", "matrix_5.mkv", "late.mkv", "vp9_yuva420p.webm", "mpeg2.mkv", "palette.avi", "skipped.avi"}
MPEG4 = {"codec": "mpeg4", "b_frames": 0}
TAGS = {"options": {"colorspace": "bt709", "color_primaries": "bt709", "color_trc": "bt709", "color_range": "pc"}}
WIDE = {"options": {"aspect": "3/2"}}
NTSC = {"fps": Fraction(30000, 1001)}
MORE = {
    **{f"mpeg4{suffix}": MPEG4 for suffix in (".avi", ".mkv")},
    **{f"vp8{suffix}": VP8 for suffix in (".avi", ".webm")},
    **{f"tagged_{n}.mkv": codec | TAGS for n, codec in enumerate(({}, HEVC, VP8, VP9, AV1, MPEG4))},
    **{f"wide_{n}{s}": codec | WIDE for n, codec in enumerate(({}, MPEG4, VP9)) for s in (".avi", ".mkv")},
    **{f"ntsc_{n}{s}": codec | NTSC for n, codec in enumerate(({}, MPEG4)) for s in (".avi", ".mkv")},
    **{f"fps_{fps}.webm": VP8 | {"fps": fps} for fps in (16, 24, 60)},  # 62.5, 41.7 and 16.7 ticks a frame
}


def contents(table):
    found = table.description._asdict() | table.packets._asdict() | vars(table.timeline)
    found |= {"durations": table.durations, "decoder": cpu.decoder_settings(table.handle, 0, 0, 1)}
    del found["is_demuxed"]
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in found.items()}


def is_listed_alike(path):
    listed = (video := Video(path)).table
    if listed.description.is_demuxed:
        return False
    video.rescan()
    assert video.table.description.is_demuxed
    assert contents(listed) == contents(video.table)
    return True


@pytest.mark.parametrize("name", [name for name in KINDS if name.endswith(SUFFIXES)])
def test_kinds(name, tmp_path):
    is_listed = is_listed_alike(KINDS[name].make(tmp_path / name))
    assert name not in (UNUSUAL if is_listed else ORDINARY)


@pytest.mark.parametrize("name", MORE)
def test_descriptions(name, tmp_path):
    assert is_listed_alike(encode(tmp_path / name, **MORE[name]))


@pytest.mark.parametrize(("fps", "frames", "is_listed"), [(25, 20, True), (10, 60, True), (30, 20, False)])
def test_unstated_rate(fps, frames, is_listed, tmp_path):
    path = encode(tmp_path / "a.webm", frames, fps=fps, **VP9)
    default_duration, void = b"\x23\xe3\x83\x84", b"\xec\x20\x00\x04"
    path.write_bytes(path.read_bytes().replace(default_duration, void, 1))
    assert is_listed_alike(path) == is_listed


@pytest.mark.parametrize("is_spliced", [False, True])
def test_mpeg4_b_pictures_are_ordered_without_decoding_unless_their_times_are_wrong(is_spliced, tmp_path):
    def splice(packets):
        return surgery.numbered([*packets[:7], surgery.with_data(packets[2], bytes(packets[2])), *packets[7:]])

    path = copied(splice if is_spliced else surgery.numbered, "avi", codec="mpeg4", b_frames=2)(tmp_path / "a.avi")
    video = Video(path)
    with av.open(str(path)) as container:
        assert video.table.description.is_irregular == is_spliced
        assert len(video.table) == len(list(container.decode(video=0)))


@pytest.mark.parametrize("path", [path for path in FOOTAGE if path.suffix in SUFFIXES], ids=lambda path: path.name)
def test_footage(path):
    if not is_listed_alike(path):
        pytest.skip("left to FFmpeg")


@pytest.mark.parametrize("name", ["vp9.webm", "mpeg4.avi"])
def test_only_a_whole_file_is_opened_without_the_demuxer(name, tmp_path, monkeypatch):
    data = KINDS[name].make(tmp_path / name).read_bytes()
    for size in range(1, len(data), 97):
        with suppress(tv.VideoError):
            assert Video(data[:size]).table.description.is_demuxed
    monkeypatch.delattr("av.open")
    assert len(Video(data).table) == 40


def write_with_sound(path, frames=40, padding=0):
    """MPEG-4 video, with zeros after each picture, as the second stream after uncompressed sound."""
    with av.open(str(encode(path.with_name("silent.avi"), frames, **MPEG4))) as silent, av.open(str(path), "w") as copy:
        sound = copy.add_stream("pcm_s16le", 6000, layout="mono")
        video = copy.add_stream_from_template(silent.streams.video[0])
        video.time_base, video.codec_context.framerate = Fraction(1, 30), 30
        for number, picture in enumerate(filter(bytes, silent.demux(video=0))):
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 200), np.int16), layout="mono")
            samples.sample_rate, samples.pts = 6000, 200 * number
            packet = surgery.with_data(picture, bytes(picture) + bytes(padding))
            packet.stream = video
            copy.mux([*sound.encode(samples), packet])
    return path


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_large_file(name, tmp_path):
    path = write_with_sound(tmp_path / name, padding=1 << 20)
    assert path.stat().st_size > 32 << 20
    assert is_listed_alike(path)


def test_unstated_rate_of_packets_too_large_for_ffmpeg_to_guess_it(tmp_path):
    def enlarge(packets):
        return [surgery.with_data(packets[0], bytes(packets[0]) + bytes(6_000_000)), *packets[1:]]

    path = copied(enlarge, "webm", num_frames=20, fps=25, **VP8)(tmp_path / "a.webm")
    default_duration, void = b"\x23\xe3\x83\x84", b"\xec\x20\x00\x04"
    path.write_bytes(path.read_bytes().replace(default_duration, void, 1))
    assert not is_listed_alike(path)


@pytest.mark.parametrize(("number", "is_listed"), [(0, False), (20, True)])
def test_reordered_packets_too_large_for_ffmpeg_to_find_the_start(number, is_listed, tmp_path):
    def enlarge(packets):
        filler = b"\x0c" + b"\xff" * 6_000_000 + b"\x80"
        packets[number] = surgery.with_data(packets[number], bytes(packets[number]) + len(filler).to_bytes(4) + filler)
        return packets

    assert is_listed_alike(copied(enlarge, "mkv")(tmp_path / "a.mkv")) == is_listed


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("padding", [0, 10_001])  # FFmpeg states a bit rate only where packets fill the file
def test_open_dml(parts, padding, tmp_path):
    def demuxed():
        with av.open(str(path)) as container:
            return [(bytes(packet), packet.dts, packet.is_keyframe) for packet in container.demux(video=0)]

    path = write_with_sound(tmp_path / "a.avi", padding=padding)
    packets = demuxed()
    assert is_listed_alike(surgery.to_open_dml(path, parts))
    assert demuxed() == packets


@pytest.mark.parametrize(
    ("name", "offset"),
    [(b"indx", 12), (b"indx", 32), (b"ix00", 36), (b"ix01", 10), (b"ix01", 12), (b"ix01", 20), (b"ix01", 32)],
    ids=["index count", "index place", "sound size", "field index", "entry count", "origin", "packet place"],
)
def test_open_dml_index_must_match_the_chunks(name, offset, tmp_path):
    path = surgery.to_open_dml(write_with_sound(tmp_path / "a.avi"))
    data = bytearray(path.read_bytes())
    data[data.rindex(name) + offset] ^= 1
    path.write_bytes(data)
    assert not is_listed_alike(path)


def test_open_dml_without_its_last_part(tmp_path):
    path = surgery.to_open_dml(write_with_sound(tmp_path / "a.avi"))
    path.write_bytes(path.read_bytes().rpartition(b"RIFF")[0])
    assert not is_listed_alike(path)
