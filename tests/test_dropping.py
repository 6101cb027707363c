"""In HEVC and AV1, only the pictures that wanted frames refer to are decoded, and the frames stay exact."""

import random
import subprocess
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest
import surgery
import torch
from kinds import only_first_keyframe
from test_engines import decode_samples, samples_of
from videos import decode_sequentially, made_by_ffmpeg, remux, write_video

import torchvid as tv
from torchvid.engine import Video, runs
from torchvid.engine.runs import IS_SHOWN, NUMBER, OFFSET, SIZE

FRAMES = 50
HEIGHT, WIDTH = 144, 160
LIBAOM = "libaom-av1 -cpu-used 8 -aom-params"


def x265(params, **settings):
    return {"codec": "libx265", "params": params, **settings}


def svt(params="", **settings):
    return {"codec": "libsvtav1", "options": {"svtav1-params": f"lp=1{params}"}, **settings}


class Stream(NamedTuple):
    settings: dict | str
    """Those of write_video, or the ffmpeg program's encoder and its options."""
    most_pictures: int
    """What `frame` may cost when it is asked for alone."""
    frame: int = 48


# x265 gives deep hierarchies timestamps that no container takes.
STREAMS = {
    "hevc_3_layers.mp4": Stream(x265("temporal-layers=3"), 13),
    "hevc_3_layers_open.mkv": Stream(x265("temporal-layers=3:open-gop=1:weightb=1", gop=20), 3),
    "hevc_4_layers.hevc": Stream(x265("temporal-layers=4", b_frames=7, pixel_format="yuv420p10le"), 7),
    "hevc_5_layers.hevc": Stream(x265("temporal-layers=5:rc-lookahead=20:ref=4:log2-max-poc-lsb=4", b_frames=15), 4),
    "hevc_open.mp4": Stream(x265("open-gop=1", b_frames=7, gop=20), 2),
    "hevc_open_headers.ts": Stream(x265("open-gop=1:repeat-headers=1:ref=5", b_frames=7, gop=20), 2),
    "hevc_leading.mp4": Stream(x265("radl=2:min-keyint=20", gop=20), 4),
    "av1.mp4": Stream(svt(), 4),
    "av1_delimiters.ivf": Stream(svt(gop=20), 4),
    "av1_grain.mkv": Stream(svt(":film-grain=8", pixel_format="yuv420p10le"), 4),
    "av1_low_delay.mp4": Stream(svt(":pred-struct=1"), 13),
    "av1_overlays.mp4": Stream(svt(":hierarchical-levels=3:enable-overlays=1"), 8),
    "av1_open.mp4": Stream(svt(":irefresh-type=1:keyint=32"), 4),
    "av1_switches.mp4": Stream(svt(":sframe-dist=16"), 10),
    "av1_superres.mp4": Stream(svt(":superres-mode=2"), 4),
    "av1_old_svt.mkv": Stream("libsvtav1 -preset 12", 4),
    "av1_rav1e.mkv": Stream("librav1e -speed 10", 13),
    "av1_aom.mkv": Stream(f"{LIBAOM} sb-size=64:tile-columns=1:num-tile-groups=2", 8, frame=16),
}
AV1_STREAMS = [name for name in STREAMS if name.startswith("av1")]


@pytest.fixture(scope="module")
def made():
    return {}


@pytest.fixture
def path(name, made, request, tmp_path_factory):
    if name not in made:
        settings, target = STREAMS[name].settings, tmp_path_factory.mktemp("dropping") / name
        if isinstance(settings, str):
            source = f"-f lavfi -i testsrc2={WIDTH}x{HEIGHT} -frames:v {FRAMES} -threads 1"
            made[name] = made_by_ffmpeg(request, target, f"{source} -c:v {settings}")
        else:
            made[name] = write_video(target, FRAMES, **{"height": HEIGHT, "width": WIDTH, "gop": 64} | settings)
    return made[name]


def requests():
    generator = random.Random(0)
    yield from (range(first, FRAMES, 4) for first in (1, 2, 4))
    yield from (generator.sample(range(FRAMES), count) for count in (2, 3, 6))
    yield from ([frame] for frame in range(3, FRAMES, 7))


@pytest.mark.parametrize("name", STREAMS)
def test_frames_equal_a_sequential_decode(path, name, device):
    truth = np.stack([samples_of(frame) for frame in decode_sequentially(path)])
    for frames in [*requests(), [STREAMS[name].frame]]:
        samples, stats = decode_samples(path, np.array(frames), device)
        assert np.array_equal(samples, truth[frames]), frames
        assert all("does not decode av1" in reason for reason in stats["fallbacks"])
    assert 0 < stats["nvdec_pictures"] + stats["cpu_pictures"] <= STREAMS[name].most_pictures


@pytest.mark.parametrize("name", ["hevc_4_layers.hevc", "hevc_open.mp4", "av1.mp4", "av1_delimiters.ivf"])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_decoder_that_carries_on_keeps_what_later_frames_need(path, device, threads):
    truth, generator = tv.VideoDecoder(path, device=device)[:], random.Random(0)
    for frames in range(0, FRAMES, 4), range(1, FRAMES, 7), sorted(generator.sample(range(FRAMES), 15)):
        decoder = tv.VideoDecoder(path, device=device, num_ffmpeg_threads=threads)
        assert torch.equal(torch.stack([decoder[frame] for frame in frames]), truth[list(frames)])
        assert all("does not decode av1" in reason for reason in decoder.stats["fallbacks"])


def temporal_units(run):
    """The packets as NVDEC gets them, where hidden frames join the next shown one, each after a delimiter."""
    unit = run.setup.headers
    for packet in run.packets:
        unit += run.payload[packet[OFFSET] : packet[OFFSET] + packet[SIZE]]
        if packet[IS_SHOWN]:
            yield packet[NUMBER], b"\x12\0" + unit
            unit = b""


@pytest.mark.parametrize("name", AV1_STREAMS)
def test_the_reference_decoder_takes_what_remains_of_av1(path, ffmpeg):
    """dav1d forgives more than libaom does. Runs are split as they are among NVDEC's engines."""
    truth, video = decode_sequentially(path), Video(path)
    planned = [run for frames in requests() for read in runs.plan(video, list(frames), parts=3) for run in read]
    numbers, units = zip(*(unit for run in planned for unit in temporal_units(run)), strict=True)
    options = "-v error -xerror -f obu -c:v libaom-av1 -i - -vsync passthrough -f rawvideo -"
    result = subprocess.run([ffmpeg, *options.split()], input=b"".join(units), capture_output=True, check=True)
    pictures = [truth[number].to_ndarray().tobytes() for number in numbers]
    assert (result.stderr, result.stdout == b"".join(pictures)) == (b"", True)


def test_av1_with_frame_ids_loses_nothing(tmp_path, ffmpeg):
    options = f"-f lavfi -i testsrc2=64x64 -frames:v 20 -c:v {LIBAOM} error-resilient=1"
    subprocess.run([ffmpeg, "-v", "error", *options.split(), tmp_path / "a.mkv"], check=True)
    ((run,),) = runs.plan(Video(tmp_path / "a.mkv"), [16])
    assert run.packets[:, NUMBER].tolist() == list(range(17))
    assert run.packets[:, IS_SHOWN].all()


@pytest.mark.parametrize("name", ["hevc_3_layers.mp4", "av1.mp4"])
def test_a_damaged_picture_raises_when_it_is_needed(path):
    """The noise starts among a packet's headers, which say what refers to what. Some of it is beyond noticing."""

    def frames_or_none(source, wanted):
        with suppress(tv.DamagedVideoError):
            return tv.VideoDecoder(source, num_ffmpeg_threads=1).get_frames_at(wanted).data
        return None

    truth, data, generator = tv.VideoDecoder(path)[:], path.read_bytes(), random.Random(0)
    outcomes = []
    for offset, size, frame in surgery.packet_spans(path)[1:]:
        start = offset + generator.randrange(min(size, 12))
        damaged = data[:start] + generator.randbytes(offset + size - start) + data[offset + size :]
        if frames_or_none(damaged, [frame]) is None:
            assert len(tv.VideoDecoder(damaged)) == FRAMES
            for wanted in [48], [frame // 4 * 4, 47]:
                outcomes.append((frames := frames_or_none(damaged, wanted)) is None)
                assert frames is None or torch.equal(frames, truth[wanted]), (frame, wanted)
    assert len(outcomes) > FRAMES and 0 < sum(outcomes) < len(outcomes)


@pytest.mark.parametrize("name", ["hevc_3_layers.mp4", "av1.mp4"])
def test_a_keyframe_that_the_index_omits_still_ends_what_came_before(name, tmp_path, device):
    settings = STREAMS[name].settings | {"height": HEIGHT, "width": WIDTH, "gop": 16}
    path = remux(write_video(tmp_path / "a.mp4", FRAMES, **settings), tmp_path / "b.mp4", only_first_keyframe)
    samples, stats = decode_samples(path, np.array([37]), device)
    assert np.array_equal(samples[0], samples_of(decode_sequentially(path)[37]))
    assert stats["nvdec_pictures"] + stats["cpu_pictures"] <= 9
