"""The same seeded random calls on torchvid and on TorchCodec. docs/migrating.md lists where they may differ."""

import dataclasses
import itertools
import random
from fractions import Fraction

import pytest
import torch
from videos import frame_numbers, remux, write_video

import torchvid as tv

N, CALLS = 70, 150
BT709 = "colorprim=bt709:transfer=bt709:colormatrix=bt709"
UNEVEN = list(itertools.accumulate(random.Random(0).choices([1, 1, 2, 5], k=N)))


def shifted(frames):
    """Moves a video along its clock. In MP4, frames moved before 0 are hidden by an edit list."""

    def make(path):
        def shift(packets):
            for packet in packets:
                ticks = int(Fraction(frames, 30) / packet.time_base)
                packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
            return packets

        return remux(write_video(path.with_stem("whole"), N), path, shift)

    return make


def encoded(**options):
    return lambda path: write_video(path, N, **options)


VIDEOS = {
    "plain.mp4": encoded(),
    "ntsc-tagged.mov": encoded(fps=Fraction(30000, 1001), params=f"{BT709}:sar=4/3"),
    "open-groups.mp4": encoded(gop=20, params="open-gop=1"),
    "plain.mkv": encoded(fps=25),
    "uneven.mp4": encoded(pts=UNEVEN, b_frames=0),
    "late.mp4": shifted(45),
    "edited.mp4": shifted(-5),
    "hevc.mp4": encoded(codec="libx265"),
    "vp9.webm": encoded(codec="libvpx-vp9", fps=20),
    "mpeg4.avi": encoded(codec="mpeg4", b_frames=0),
}
STILLS = {
    "turned.mp4": encoded(matrix=(0, 1, -1, 0)),
    "upside-down.mp4": encoded(matrix=(-1, 0, 0, -1)),
    "full-range.mp4": encoded(pixel_format="yuvj420p"),
    "444.mp4": encoded(pixel_format="yuv444p"),
    "deep.mp4": encoded(pixel_format="yuv420p10le"),
}


@pytest.fixture(scope="module")
def video(request, tmp_path_factory, torchcodec):
    return (VIDEOS | STILLS)[request.param](tmp_path_factory.mktemp("torchcodec") / request.param)


def on(names):
    return pytest.mark.parametrize("video", names, indirect=True)


def method_call(rng, metadata):
    """Times are never round, because TorchCodec does not forgive rounding."""
    count, begin, end = metadata.num_frames, metadata.begin_stream_seconds, metadata.end_stream_seconds

    def index():
        return rng.randint(-count - 3, count + 3)

    def time():
        return rng.uniform(begin - 0.15, end + 0.15)

    def some(draw):
        return rng.choice([list, torch.tensor])([draw() for _ in range(rng.randint(1, 5))])

    def span(start, stop):
        """TorchCodec lets a range run backwards by less than its step."""
        first, last, _ = slice(start, stop).indices(count)
        return start, stop, rng.choice([1, 1, 2, 9, 0, -1]) if first <= last else 1

    fps = rng.choice([None, None, rng.uniform(1, 50), -1.0])
    return rng.choice(
        [
            ("__getitem__", rng.choice([index(), index(), index(), [0], 1.0])),
            ("__getitem__", slice(*span(rng.choice([None, index()]), rng.choice([None, index()])))),
            ("get_frame_at", index()),
            ("get_frames_at", some(index)),
            ("get_frames_in_range", *span(index(), index())),
            ("get_frame_played_at", time()),
            ("get_frames_played_at", some(time)),
            ("get_frames_played_in_range", *rng.choice([sorted, sorted, list])([time(), time()]), fps),
            ("get_all_frames", fps),
        ]
    )


def sampler_call(rng, metadata):
    """No clip is longer than the video, which only torchvid pads when sampling by time."""
    kind = rng.choice(["random_indices", "regular_indices", "random_timestamps", "regular_timestamps"])
    options = {"num_frames_per_clip": rng.randint(1, 5), "policy": rng.choice(["repeat_last", "wrap", "error"])}
    if kind == "regular_timestamps":
        options["seconds_between_clip_starts"] = rng.uniform(0.3, 2)
    else:
        options["num_clips"] = rng.randint(1, 4)
    if kind.endswith("indices"):
        options["num_indices_between_frames"] = rng.randint(0, 20)
        bounds = [rng.randint(-metadata.num_frames, metadata.num_frames + 5) for _ in range(2)]
    else:
        options["seconds_between_frames"] = rng.uniform(-0.02, 0.4)
        bounds = [rng.uniform(metadata.begin_stream_seconds - 0.1, metadata.end_stream_seconds + 0.3) for _ in range(2)]
    named = zip(["sampling_range_start", "sampling_range_end"], sorted(bounds), strict=True)
    return f"clips_at_{kind}", options | {name: bound for name, bound in named if rng.random() < 0.5}


def outcome(function, *arguments, seed=0, **options):
    """The kind of error, or the result, and then the state in which torch's generator is left."""
    torch.manual_seed(seed)
    try:
        result = function(*arguments, **options)
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        result = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return result, torch.rand(()).item()


def assert_same_pixels(ours, theirs, levels=2.5):
    """TorchCodec repeats chroma samples and truncates, where torchvid interpolates and rounds."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if ours.numel():
        scale = 1 if ours.dtype == torch.uint8 else 255
        assert (ours.cpu().float() - theirs).abs().mean() * scale < levels


def assert_same(our_outcome, their_outcome):
    (ours, our_draw), (theirs, their_draw) = our_outcome, their_outcome
    assert our_draw == their_draw
    if isinstance(ours, type) or isinstance(theirs, type):
        assert ours is theirs
        return
    assert type(ours).__name__ == type(theirs).__name__
    assert frame_numbers(ours.data) == frame_numbers(theirs.data)
    assert_same_pixels(ours.data, theirs.data)
    if not isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours.pts_seconds, theirs.pts_seconds, rtol=0, atol=1e-9)
        torch.testing.assert_close(ours.duration_seconds, theirs.duration_seconds, rtol=0, atol=1e-9)


@on(VIDEOS)
def test_methods(video, device, torchcodec):
    ours, theirs = tv.VideoDecoder(video, device=device), torchcodec.decoders.VideoDecoder(video)
    rng, errors = random.Random(video.name), 0
    for _ in range(CALLS):
        method, *arguments = method_call(rng, theirs.metadata)
        print(method, arguments)
        expected = outcome(getattr(theirs, method), *arguments)
        assert_same(outcome(getattr(ours, method), *arguments), expected)
        errors += isinstance(expected[0], type)
    assert CALLS // 10 < errors < CALLS // 2


@on(VIDEOS)
def test_samplers(video, device, torchcodec):
    ours, theirs = tv.VideoDecoder(video, device=device), torchcodec.decoders.VideoDecoder(video)
    rng, errors = random.Random(video.name), 0
    for seed in range(CALLS // 2):
        name, options = sampler_call(rng, theirs.metadata)
        print(name, options)
        expected = outcome(getattr(torchcodec.samplers, name), theirs, seed=seed, **options)
        assert_same(outcome(getattr(tv.samplers, name), ours, seed=seed, **options), expected)
        errors += isinstance(expected[0], type)
    assert errors < CALLS // 4


@on(VIDEOS | STILLS)
def test_metadata(video, torchcodec):
    ours, theirs = tv.VideoDecoder(video), torchcodec.decoders.VideoDecoder(video)
    assert (len(ours), ours.stream_index, bool(ours.cpu_fallback)) == (len(theirs), theirs.stream_index, False)
    expected = dataclasses.asdict(theirs.metadata)
    expected["pixel_aspect_ratio"] = expected["pixel_aspect_ratio"] or 1
    expected["bit_rate"] = expected["bit_rate"] or None
    if video.name == "uneven.mp4":  # TorchCodec reports the base rate
        expected["average_fps_from_header"] = expected["average_fps"]
    if video.name == "edited.mp4":  # and the edit's length in whole milliseconds
        expected["duration_seconds_from_header"] = expected["duration_seconds"]
    assert {name: getattr(ours.metadata, name) for name in expected} == pytest.approx(expected)


@on(["plain.mp4", "ntsc-tagged.mov", *STILLS])
@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, "auto"])
def test_colour_rotation_order_and_dtype(video, order, dtype, torchcodec):
    options = {"dimension_order": order, "output_dtype": dtype}
    assert_same_pixels(
        tv.VideoDecoder(video, **options)[::30], torchcodec.decoders.VideoDecoder(video, **options)[::30]
    )


@on(["plain.mp4", "turned.mp4"])
def test_transforms(video, device, torchcodec):
    rng = random.Random(0)
    for seed in range(40):
        names = rng.choices(["Resize", "CenterCrop", "RandomCrop"], k=rng.randint(1, 2))
        chain = [getattr(torchcodec.transforms, name)((rng.randint(24, 70), rng.randint(24, 70))) for name in names]
        print([(name, transform.size) for name, transform in zip(names, chain, strict=True)])
        theirs, their_draw = outcome(torchcodec.decoders.VideoDecoder, video, transforms=chain, seed=seed)
        ours, our_draw = outcome(tv.VideoDecoder, video, transforms=chain, device=device, seed=seed)
        if isinstance(theirs, type):
            assert ours is ValueError
        else:
            assert our_draw == their_draw
            assert_same_pixels(ours[::30], theirs[::30])


@on(["plain.mp4"])
def test_construction_errors(video, tmp_path, torchcodec):
    (tmp_path / "text.mp4").write_text("no video here")
    with video.open() as text_mode:
        bad_sources = [tmp_path / "absent.mp4", tmp_path / "text.mp4", b"no video here", 3, text_mode]
        bad_options = [
            {"seek_mode": "fast"},
            {"dimension_order": "CHW"},
            {"output_dtype": torch.int32},
            {"stream_index": 1},
        ]
        for source, options in [*((source, {}) for source in bad_sources), *((video, bad) for bad in bad_options)]:
            expected, _ = outcome(torchcodec.decoders.VideoDecoder, source, **options)
            assert outcome(tv.VideoDecoder, source, **options)[0] is expected, (source, options)
