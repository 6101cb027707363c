"""What ``prepare`` makes of one video: its frames, times, colour, orientation and sound."""

import re
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from kinds import KINDS
from videos import decode_sequentially, draw, frame_numbers, remux, write_video

import torchvid as tv
from torchvid.engine import Video
from torchvid.tools.pictures import all_pictures
from torchvid.transforms import Resize


def prepared(path, **options):
    target = path.parent / "prepared"
    report = tv.prepare(path, target, **options)
    assert (report.written, report.bad) == (1, [])
    output = target / f"{path.stem}.mp4"
    assert Video(output).table.description.is_claimed
    return output


def psnr(first, second):
    return 10 * np.log10(255**2 / (first.float() - second.float()).square().mean().item())


def shown_times(path):
    return [float(frame.pts * frame.time_base) for frame in decode_sequentially(path)]


def run_ffmpeg(ffmpeg, *arguments):
    subprocess.run([ffmpeg, "-v", "error", *map(str, arguments)], check=True)
    return arguments[-1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.avi", {}),
        ("a.ts", {"codec": "mpeg2video"}),
        ("a.h264", {}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.mkv", {"codec": "libx265", "params": "open-gop=1"}),
        ("a.mov", {"params": "open-gop=1", "fps": Fraction(30000, 1001)}),
        ("late.mp4", {"pts": range(1234, 1284)}),
        ("uneven.mp4", {"pts": np.cumsum(np.random.default_rng(0).integers(1, 90, 50)).tolist(), "fps": 1000}),
    ],
)
def test_keeps_every_frame_and_its_time(tmp_path, name, options):
    source = write_video(tmp_path / name, 50, **options)
    output = prepared(source)
    before, after = tv.VideoDecoder(source), tv.VideoDecoder(output)
    assert frame_numbers(after[:]) == list(range(50))
    assert psnr(before[:], after[:]) > 36
    assert after.timeline.pts == pytest.approx(before.timeline.pts, abs=1e-9)
    assert after.timeline.end == pytest.approx(before.timeline.end, abs=1e-9)
    assert shown_times(output) == pytest.approx(before.timeline.pts, abs=1e-9)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("length", [1, 2, 3, 18, 33, 34, 35])
def test_any_length_will_do(tmp_path, length, codec):
    params = "transfer=smpte2084" if codec == "libx265" else ""
    output = prepared(write_video(tmp_path / "a.mp4", length, codec=codec, params=params))
    assert shown_times(output) == pytest.approx(np.arange(length) / 30)
    assert tv.probe(output).duration_seconds == pytest.approx(length / 30)


def restamped(tmp_path, time_of, **options):
    def edit(packets):
        for number, packet in enumerate(packets):
            packet.time_base, packet.pts, packet.dts = Fraction(1, 1000), time_of(number), time_of(number)
        return packets

    return remux(write_video(tmp_path / "plain.mkv", 20, b_frames=0), tmp_path / "a.mkv", edit, options)


def test_equal_times_are_parted_by_a_tick(tmp_path):
    output = prepared(restamped(tmp_path, lambda number: number // 2 * 80))
    assert frame_numbers(tv.VideoDecoder(output)[:]) == list(range(20))
    assert shown_times(output) == pytest.approx(np.arange(20) // 2 * 0.08, abs=1.001e-4)


def test_times_before_zero_move_up_instead_of_hiding_frames(tmp_path):
    source = restamped(tmp_path, lambda number: 40 * number, output_ts_offset="-0.2", avoid_negative_ts="disabled")
    before = tv.VideoDecoder(source).timeline
    assert before.begin < 0
    assert shown_times(prepared(source)) == pytest.approx(before.pts - before.begin, abs=1e-4)


def test_a_pause_does_not_lower_the_stated_rate(tmp_path):
    output = prepared(write_video(tmp_path / "a.mp4", 20, pts=[*range(10), *range(100, 110)]))
    with av.open(str(output)) as container:
        assert container.streams.video[0].guessed_rate == 30


def test_a_random_clip_needs_few_pictures(tmp_path, device):
    output = prepared(write_video(tmp_path / "a.mp4", 130, gop=150, b_frames=0))
    pictures = []
    for start in range(0, 66, 5):
        decoder = tv.VideoDecoder(output, device=device, engine="nvdec" if device == "cuda" else "cpu")
        assert frame_numbers(decoder[start : start + 64 : 4]) == list(range(start, start + 64, 4))
        assert not decoder.cpu_fallback
        pictures.append(decoder.stats["cpu_pictures"] + decoder.stats["nvdec_pictures"])
    assert device == "cuda" or np.mean(pictures) < 24  # a lone request repeats its references on every idle engine


def test_the_index_comes_first(tmp_path):
    data = prepared(write_video(tmp_path / "a.mp4", 5)).read_bytes()
    assert re.findall(b"ftyp|moov|mdat", data)[:3] == [b"ftyp", b"moov", b"mdat"]


@pytest.mark.parametrize(
    ("size", "short_side", "expected"),
    [
        ((180, 320), 64, (64, 114)),
        ((320, 180), 65, (114, 64)),
        ((64, 96), 256, (64, 96)),
        ((63, 95), 256, (62, 94)),
        ((1, 41), 256, (2, 40)),
    ],
)
def test_sizes_are_even_and_not_enlarged(tmp_path, size, short_side, expected):
    source = write_video(tmp_path / "a.mkv", 3, height=size[0], width=size[1], codec="ffv1", pixel_format="yuv444p")
    (frame, *_) = decode_sequentially(prepared(source, short_side=short_side))
    assert (frame.height, frame.width, frame.format.name) == (*expected, "yuv420p")


def test_quality_trades_size_for_fidelity(tmp_path):
    source = write_video(tmp_path / "a.mp4", 20, height=256, width=384)
    resized = tv.VideoDecoder(source, transforms=[Resize(128)])[:]
    fine = prepared(source, short_side=128).read_bytes()
    coarse = prepared(source, short_side=128, quality=35).read_bytes()
    assert len(coarse) < len(fine) / 2
    assert psnr(tv.VideoDecoder(coarse)[:], resized) < 38 < 40 < psnr(tv.VideoDecoder(fine)[:], resized)


def test_a_file_that_cannot_stay_small_and_good_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (32, 100, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    fast_pan = [noise[:, 3 * n : 3 * n + 192] for n in range(40)]
    source = write_video(tmp_path / "a.mp4", images=fast_pan, gop=250, options={"crf": "30"})
    large, poor = tv.prepare(source, tmp_path / "out").warnings
    assert f"{source}, more than doubled" in large
    assert f"{source}, fell below 30 dB" in poor


def test_a_tight_file_at_most_doubles_unless_a_quality_is_given(tmp_path):
    source = write_video(tmp_path / "a.mp4", 40, height=128, width=192, gop=250, options={"crf": "30"})
    fitted = tv.prepare(source, tmp_path / "out")
    assert 1.4 < fitted.target_bytes / fitted.source_bytes <= 2
    assert fitted.quality.min > 13
    measured = psnr(tv.VideoDecoder(source)[:], tv.VideoDecoder(tmp_path / "out/a.mp4")[:])
    assert fitted.psnr.median == pytest.approx(measured, abs=1)
    for quality in (None, int(fitted.quality.min)):
        again = tv.prepare(source, tmp_path / "out", quality=quality)
        assert (again.written, again.quality, again.psnr) == (0, fitted.quality, None)
    given = tv.prepare(source, tmp_path / "out", quality=13)
    assert given.target_bytes > 3 * given.source_bytes
    assert b"crf=13.0" in (tmp_path / "out/a.mp4").read_bytes()
    assert given.psnr.median > fitted.psnr.median
    assert tv.prepare(source, tmp_path / "out").target_bytes == fitted.target_bytes


def test_a_file_with_room_keeps_the_best_quality(tmp_path):
    report = tv.prepare(write_video(tmp_path / "a.mkv", 20, codec="ffv1"), tmp_path / "out")
    assert (report.quality.max, report.warnings) == (13, [])


def test_every_keyframe_has_its_parameter_sets(tmp_path):
    def unit_types(data):
        while data:
            yield data[4] & 31
            data = data[4 + int.from_bytes(data[:4]) :]

    with av.open(str(prepared(write_video(tmp_path / "a.mp4", 70)))) as container:
        keyframes = [set(unit_types(bytes(packet))) for packet in container.demux() if packet.is_keyframe]
    assert [types >= {5, 7, 8} for types in keyframes] == [True] * 3


@pytest.mark.parametrize(
    "matrix", [matrix for a in (1, -1) for b in (1, -1) for matrix in ((a, 0, 0, b), (0, a, b, 0))], ids=str
)
def test_keeps_rotation_and_mirroring(tmp_path, matrix):
    source = write_video(tmp_path / "a.mp4", 3, first=5, matrix=matrix)
    output = prepared(source)
    assert decode_sequentially(output)[0].rotation == decode_sequentially(source)[0].rotation
    assert psnr(tv.VideoDecoder(source)[:], tv.VideoDecoder(output)[:]) > 36


def test_keeps_the_pixel_aspect(tmp_path):
    output = prepared(write_video(tmp_path / "a.h264", 3, params="sar=4/3"), short_side=32)
    with av.open(str(output)) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


@pytest.mark.parametrize("short_side", [128, 64])
@pytest.mark.parametrize(
    ("codec", "pixel_format", "params", "result"),
    [
        ("libx264", "yuv420p", "colormatrix=bt709:colorprim=bt709:transfer=bt709", "h264"),
        ("libx264", "yuv420p", "fullrange=on:colormatrix=smpte170m", "h264"),
        ("libx264", "yuv420p", "colormatrix=YCgCo:chromaloc=2", "h264"),
        ("libx264", "yuv444p", "", "h264"),
        ("libx264", "yuv422p10le", "", "h264"),
        ("libx265", "yuv420p10le", "colormatrix=bt2020nc:colorprim=bt2020:transfer=smpte2084", "hevc"),
        ("libx265", "yuv420p10le", "colormatrix=bt2020nc:colorprim=bt2020:transfer=arib-std-b67", "hevc"),
        ("mjpeg", "yuvj422p", "", "h264"),
        ("ffv1", "gray", "", "h264"),
        ("png", "rgb24", "", "h264"),
        ("png", "rgba", "", "h264"),
    ],
)
def test_keeps_the_colour(tmp_path, codec, pixel_format, params, result, short_side):
    flat = [np.full((128, 192, 3), colour, np.uint8) for colour in ((200, 40, 60), (30, 180, 90), (20, 20, 20))]
    smooth = [draw(0, 128, 192) // 2 + 60]
    options = {"codec": codec, "pixel_format": pixel_format, "params": params}
    source = write_video(tmp_path / ("a.avi" if codec == "png" else "a.mkv"), images=flat + smooth, **options)
    before = tv.VideoDecoder(source, hdr="keep", transforms=[Resize(short_side)])
    after = tv.VideoDecoder(prepared(source, short_side=short_side), hdr="keep")
    assert (before[:3].float() - after[:3]).mean((2, 3)).abs().max() <= 2
    assert psnr(before[:], after[:]) > 40
    assert after.metadata.codec == result
    assert ("10" in after.metadata.pixel_format) == (result == "hevc")
    tags = ["color_primaries", "color_transfer_characteristic"] + ["color_space", "color_range"] * (codec != "png")
    assert [getattr(after.metadata, tag) for tag in tags] == [getattr(before.metadata, tag) for tag in tags]


def test_a_change_of_size_and_colour_midway_is_evened_out(tmp_path):
    first = write_video(tmp_path / "1.h264", 10, params="colormatrix=bt709")
    second = write_video(tmp_path / "2.h264", 10, first=10, height=128, width=192, params="fullrange=on")
    (source := tmp_path / "a.h264").write_bytes(first.read_bytes() + second.read_bytes())
    after = tv.VideoDecoder(prepared(source))[:]
    assert frame_numbers(after) == list(range(20))
    assert (after.float() - tv.VideoDecoder(source)[:]).mean((2, 3)).abs().max() < 2


def heard(path, track=0):
    """A track's codec, and its samples on the file's clock, as 8 kHz mono."""
    with av.open(str(path)) as container:
        stream, resampler = container.streams.audio[track], av.AudioResampler("flt", "mono", 8000)
        frames = [mono for frame in container.decode(stream) for mono in resampler.resample(frame)]
        samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        return stream.codec_context.codec.canonical_name, frames[0].time, torch.from_numpy(samples)


def beep_time(path, track=0):
    _, start, samples = heard(path, track)
    return start + (samples.abs() > samples.abs().max() / 2).nonzero()[0].item() / 8000


BEEP = ("-f", "lavfi", "-i", "aevalsrc='if(between(t,1,1.5),0.5*sin(4000*t),0)':d=2")


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("a.mp4", "-c:a aac", "aac"),
        ("late.mp4", "-c:a aac -output_ts_offset 5", "aac"),
        ("a.ts", "-c:a aac", "aac"),
        ("a.ts", "-c:a ac3 -ac 6", "ac3"),
        ("a.mkv", "-c:a flac", "flac"),
        ("a.mkv", "-c:a libopus", "opus"),
        ("a.avi", "-c:a libmp3lame", "mp3"),
        ("a.ts", "-c:a mp2", "aac"),
        ("a.mkv", "-c:a libvorbis -ac 2", "aac"),
        ("a.avi", "-c:a pcm_u8 -ar 11127", "aac"),
        ("a.mov", "-c:a pcm_s24le -ac 6 -ar 192000", "aac"),
        ("a.mkv", "-c:a pcm_s16le -ac 3", "aac"),
        ("a.mkv", "-c:a pcm_s16le -ac 7", "aac"),
        ("a.asf", "-c:a wmav2", "aac"),
    ],
)
def test_keeps_the_sound_in_step(tmp_path, ffmpeg, name, arguments, result):
    silent = write_video(tmp_path / "silent.mp4", 60, b_frames=0)
    source = run_ffmpeg(ffmpeg, "-i", silent, *BEEP, "-c:v", "mpeg4", *arguments.split(), tmp_path / name)
    output = prepared(source)
    assert heard(output)[0] == result
    assert beep_time(output) == pytest.approx(beep_time(source), abs=0.003)
    assert len(heard(output)[2]) == pytest.approx(len(heard(source)[2]), abs=2048)
    assert shown_times(output) == pytest.approx(tv.VideoDecoder(source).timeline.pts)


def test_keeps_every_track_and_copies_its_bytes(tmp_path, ffmpeg):
    def packets(path):
        with av.open(str(path)) as container:
            languages = [stream.language for stream in container.streams.audio]
            return languages, [bytes(packet) for packet in container.demux(audio=1)]

    tracks = "-map 0 -map 1 -map 1 -c:v copy -c:a:0 pcm_s16le -c:a:1 aac -metadata:s:a language=fin"
    source = run_ffmpeg(ffmpeg, "-i", write_video(tmp_path / "silent.mp4"), *BEEP, *tracks.split(), tmp_path / "a.mkv")
    output = prepared(source)
    assert packets(output) == packets(source)
    assert beep_time(output, 0) == pytest.approx(beep_time(source, 0), abs=0.003)


@pytest.mark.parametrize(("codec", "second_rate"), [("aac", 44100), ("mp2", 44100), ("mp2", 32000)])
def test_sound_carries_on_where_times_restart(tmp_path, ffmpeg, codec, second_rate):
    inputs = "-i", write_video(tmp_path / "silent.mp4"), *BEEP, "-c:v", "copy", "-c:a", codec
    parts = [
        run_ffmpeg(ffmpeg, *inputs, "-ar", rate, tmp_path / f"{n}.ts") for n, rate in enumerate((44100, second_rate))
    ]
    (source := tmp_path / "a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    with av.open(str(prepared(source))) as container:
        durations = [float(stream.duration * stream.time_base) for stream in container.streams]
    assert durations == pytest.approx([4, 4], abs=0.15)


@pytest.mark.parametrize("name", [name for name in KINDS if name.startswith("palette")])
def test_pictures_follow_the_palette(tmp_path, name):
    path = KINDS[name].make(tmp_path / name)
    ours = [picture.to_ndarray(format="rgb24") for picture, *_ in all_pictures(Video(path), threads=2)]
    assert np.array_equal(ours, [picture.to_ndarray(format="rgb24") for picture in decode_sequentially(path)])
