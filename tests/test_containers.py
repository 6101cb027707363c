"""torchvid's own Matroska and AVI readers give the table that FFmpeg's demuxer leads to, or leave the file to it."""

import os
from contextlib import closing
from dataclasses import fields
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import surgery
from kinds import AV1, HEVC, KINDS, VP8, VP9, copied, encode

from torchvid.index import Video
from torchvid.index.listing import read_listed_table
from torchvid.index.scan import scan_table
from torchvid.sources import open_source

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
    found = {field.name: getattr(table, field.name) for field in fields(table)}
    timeline, store = found.pop("timeline"), found.pop("store")
    found |= {"pts": timeline.pts, "end": timeline.end, "keyframes": timeline.keyframes, **vars(store)}
    if table.stream.codec.has_parameter_sets:  # decoders are given the setups' headers, and never this
        found["stream"] = table.stream._replace(extradata=None)
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in found.items()}


def is_listed_alike(path):
    with closing(open_source(path)) as reader:
        if (table := read_listed_table(reader, None)) is not None:
            assert contents(table) == contents(scan_table(reader, None))
        return table is not None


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
    with Video(path) as video, av.open(str(path)) as container:
        assert video.table.is_irregular == is_spliced
        assert len(video.table) == len(list(container.decode(video=0)))


@pytest.mark.parametrize("path", [path for path in FOOTAGE if path.suffix in SUFFIXES], ids=lambda path: path.name)
def test_footage(path):
    if not is_listed_alike(path):
        pytest.skip("left to FFmpeg")


@pytest.mark.parametrize("name", ["vp9.webm", "mpeg4.avi"])
def test_only_a_whole_file_is_opened_without_the_demuxer(name, tmp_path, monkeypatch):
    data = KINDS[name].make(tmp_path / name).read_bytes()
    for size in range(1, len(data), 97):
        assert read_listed_table(open_source(data[:size]), None) is None
    monkeypatch.delattr("av.open")
    with Video(data) as video:
        assert len(video.table) == 40
