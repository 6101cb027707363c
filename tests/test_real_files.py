"""Frame i is the i-th picture of a sequential decode, in every kind of file and however it is asked for."""

import os
import random
import shutil
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from kinds import AV1, KINDS, OPEN_H264, OPEN_HEVC, TICKS, VP9, encode
from sequential import check_access, check_pixels
from surgery import set_edits
from videos import frame_numbers

import torchvid as tv
from torchvid.engine import Video, jobs

FOOTAGE = sorted(Path(folder).iterdir()) if (folder := os.environ.get("TORCHVID_FOOTAGE")) else []


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    return cache(lambda name: KINDS[name].make(folder / name))


def check_times(decoder, times):
    """Timestamps that are in order are kept as they are."""
    pts = decoder.timeline.pts
    assert (np.diff(pts) >= 0).all()
    assert decoder.timeline.end > pts[-1]
    if None not in times and times == sorted(times):
        np.testing.assert_allclose(pts, times, atol=1e-9)


@pytest.mark.parametrize("name", KINDS)
def test_frames_are_those_of_a_sequential_decode(make, name, device, capfd):
    path, kind = make(name), KINDS[name]
    capfd.readouterr()
    decoder = tv.VideoDecoder(path, device=device, hdr="keep")
    frames, times = check_pixels(path, decoder, colours=kind.colours)
    if kind.numbers is not None:
        assert frame_numbers(frames) == list(kind.numbers)
    if path.suffix != ".avi":  # where FFmpeg's times are guesses
        check_times(decoder, times)
    if kind.is_steady:
        np.testing.assert_allclose(np.diff(decoder.timeline.pts), 1 / 30, atol=1.1e-3)
    check_access(path, frames, device)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", [name for name in KINDS if name.endswith(".mp4") and KINDS[name].numbers])
def test_first_request_is_right_whichever_frame_it_is_for(make, name, device):
    """An MP4's table is believed until packets contradict it, and bytes leave no better table in the cache."""
    data, numbers = make(name).read_bytes(), KINDS[name].numbers
    frames = tv.VideoDecoder(make(name), device=device)[:]
    for index in range(len(numbers) - 1, -1, -3):
        assert torch.equal(tv.VideoDecoder(data, device=device)[index], frames[index]), index
    assert frame_numbers(tv.decode([tv.Clip(data, indices=[len(numbers) - 1])], device=device)["video"]) == [
        [numbers[-1]]
    ]


def test_a_late_request_does_not_vouch_for_parameter_sets_that_changed_and_changed_back(make, device):
    decoder = tv.VideoDecoder(make("headers_back.mp4").read_bytes(), device=device)
    assert [frame_numbers(decoder[index]) for index in (39, 15)] == [39, 15]


@pytest.mark.parametrize("suffix", ["webm", "mp4"])
@pytest.mark.parametrize("settings", [VP9, AV1], ids=["vp9", "av1"])
def test_a_matrix_that_only_the_container_states_is_used(tmp_path, device, settings, suffix):
    source, path = encode(tmp_path / "a.mkv", 4, **settings), tmp_path / f"b.{suffix}"
    with av.open(str(source)) as original, av.open(str(path), "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0], opaque=True)
        tags = stream.codec_context
        tags.colorspace = tags.color_primaries = tags.color_trc = 1  # BT.709; the MP4 muxer writes all three or none
        for packet in original.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    check_pixels(path, tv.VideoDecoder(path, device=device), colours=4 * [("bt709", False)])


@pytest.mark.parametrize("settings", [OPEN_HEVC, OPEN_H264, VP9], ids=["hevc", "h264", "vp9"])
def test_edits_show_frames_of_the_unedited_file(tmp_path, device, settings):
    """FFmpeg's own decode is no guide here: at an edit in open HEVC groups it fails, and loses frames."""
    path, delay = encode(tmp_path / "a.mp4", **settings), 0 if settings is VP9 else 2
    frames = tv.VideoDecoder(path.read_bytes(), device=device)[:].cpu()[[*range(3, 9), *range(20, 35), *range(12, 18)]]
    set_edits(path, *(((first + delay) * TICKS, duration) for first, duration in ((3, 200), (20, 500), (12, 200))))
    assert len(tv.VideoDecoder(path)) == len(frames)
    check_access(path, frames, device)


@pytest.mark.parametrize("name", ["late.ts", "late_hevc.ts", "at_cra.mkv", "mpeg2.mpg", "late_mpeg2.ts", "h264.avi"])
def test_opening_decodes_at_most_the_start(make, name, monkeypatch):
    monkeypatch.setattr(jobs, "_LEADING_PACKETS", 8)
    table = Video(make(name).read_bytes()).table
    assert len(table) > 20 > table.description.packets_decoded


def test_nothing_carries_over_from_one_file_to_the_next(make, device, tmp_path):
    names = ["h264.mp4", "padded.mp4", "cropped.mp4", "bt709.mp4", "full_range.mp4", "h264_yuv420p10le.mp4"]
    names += ["hevc.mp4", "hdr10.mp4", "cropped_hevc.mp4", "vp9.webm", "odd.webm", "av1.mp4", "av1_10.mp4"]
    expected = {name: check_pixels(make(name), tv.VideoDecoder(make(name), hdr="keep"))[0][9] for name in names}
    damaged = Path(shutil.copy(make("h264.mp4"), tmp_path))
    damaged.write_bytes(damaged.read_bytes()[:1200] + bytes(300) + damaged.read_bytes()[1500:])
    for name in random.Random(0).choices(names, k=60):
        with pytest.raises(tv.DamagedVideoError):
            tv.decode([tv.Clip(damaged, indices=[3])], device=device)
        frame = tv.decode([tv.Clip(make(name), indices=[9])], device=device, hdr="keep")["video"][0, 0]
        assert (frame.cpu().int() - expected[name]).abs().max() <= (device == "cuda"), name


@pytest.mark.parametrize("path", [path for path in FOOTAGE if path.suffix != ".md"], ids=lambda path: path.name)
def test_footage(path, device):
    """Every file in the folder that TORCHVID_FOOTAGE names."""
    decoder = tv.VideoDecoder(path, device=device, hdr="keep")
    step = len(decoder) // 12 + 1
    frames, times = check_pixels(path, decoder, step)
    if path.suffix != ".avi":
        check_times(decoder, times)
    check_access(path, frames, device, step)
    for index, frame in enumerate(decoder):
        assert index % step or torch.equal(frame.cpu(), frames[index // step]), index
