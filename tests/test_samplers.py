import pickle
import random
from collections import Counter
from fractions import Fraction

import av
import numpy as np
import pytest
import torch

from torchvid import FrameBatch, samplers
from torchvid.errors import SamplingError, VideoLimitError
from torchvid.samplers import RandomIndexClips, RandomTimeClips, RegularIndexClips, RegularTimeClips, UniformFrames
from torchvid.timeline import Timeline


def steady(count=100, fps=10, begin=0.0, gop=25):
    return Timeline(begin + np.arange(count) / fps, begin + count / fps, np.arange(0, count, gop))


def pick(sampler, timeline, seed=0):
    indices, is_pad = sampler(timeline, np.random.default_rng(seed))
    assert (indices.dtype, is_pad.dtype, indices.shape) == (np.int64, np.bool_, is_pad.shape)
    return indices.tolist(), is_pad.tolist()


def starts(sampler, timeline):
    return [clip[0] for clip in pick(sampler, timeline)[0]]


EVERY_KIND = [
    RandomIndexClips(4, 3),
    RandomIndexClips(4, 3, num_clips=2, policy="wrap", keyframes=True),
    RegularIndexClips(4, 3),
    RegularIndexClips(4, 3, num_clips=1),
    RandomTimeClips(4, 3),
    RandomTimeClips(4, 3, keyframes=True),
    RandomTimeClips(4, 3, num_clips=2, policy="wrap", keyframes=True),
    RegularTimeClips(4, 3),
    RegularTimeClips(4, 3, num_clips=3),
    UniformFrames(4),
    UniformFrames(4, jitter=True, keyframes=True),
]


@pytest.mark.parametrize("sampler", EVERY_KIND, ids=repr)
def test_any_timeline_gives_the_same_shape_and_real_frames(sampler):
    rng = np.random.default_rng(0)
    num_clips = getattr(sampler, "num_clips", None)
    for seed in range(100):
        count = rng.integers(1, 40)
        edges = rng.uniform(-5, 5) + np.cumsum(rng.choice([0, 0.001, 0.04, 0.04, 2], count + 1))
        timeline = Timeline(edges[:-1], edges[-1], np.flatnonzero(rng.random(count) < 0.1))
        indices, is_pad = pick(sampler, timeline, seed)
        assert np.shape(indices) == ((4,) if num_clips is None else (num_clips, 4))
        assert 0 <= np.min(indices) <= np.max(indices) < count
        assert pick(pickle.loads(pickle.dumps(sampler)), timeline, seed) == (indices, is_pad)


@pytest.mark.parametrize("sampler", [RandomIndexClips(4, 2, 6000), RandomTimeClips(4, 5, 6000)], ids=repr)
def test_random_starts_are_even_over_the_clips_that_fit(sampler):
    indices, is_pad = pick(sampler, steady(12, begin=3.3))
    counts = Counter(clip[0] for clip in indices)
    assert sorted(counts) == list(range(6))
    assert all(880 < count < 1120 for count in counts.values())
    assert (np.diff(indices) == 2).all()
    assert not np.any(is_pad)


def test_regular_clips_span_the_video_and_one_is_centred():
    assert starts(RegularIndexClips(2, 9, num_clips=5), steady()) == [0, 22, 45, 67, 90]
    assert starts(RegularTimeClips(2, 1 / 0.9, num_clips=5), steady(begin=2)) == [0, 22, 45, 67, 90]
    assert pick(RegularIndexClips(3, 5), steady(101))[0] == pick(RegularTimeClips(3, 2), steady(101))[0] == [45, 50, 55]
    assert pick(RegularIndexClips(3, 5, num_clips=1), steady(101))[0] == [[45, 50, 55]]


def test_every_starts_clips_while_they_fit():
    assert starts(RegularTimeClips(4, 2, every=3), steady()) == [0, 30, 60]
    assert starts(RegularTimeClips(4, 2, every=3), steady(3)) == [0]
    tiles, _ = pick(RegularTimeClips(15, 30, every=0.5, policy="error"), steady(300, 30))
    assert np.ravel(tiles).tolist() == list(range(300))
    assert starts(RegularTimeClips(2, 10, every=0.3, policy="error"), steady()) == list(range(0, 99, 3))


def test_time_samplers_take_the_frame_on_screen():
    uneven = Timeline(np.array([0.0, 0.1, 0.2, 1.6, 1.7]), 2.1, np.array([0]))
    assert pick(RegularTimeClips(5, 2, every=9), uneven) == ([[0, 2, 2, 2, 4]], [[False] * 5])
    assert pick(RegularTimeClips(2, 10, every=99), steady(30, 30000 / 1001))[0] == [[0, 2]]


@pytest.mark.parametrize("sampler", [RandomTimeClips(16, 30, 2000), RegularTimeClips(16, 30, every=16 / 30)], ids=repr)
@pytest.mark.parametrize("decimals", [3, 15])
def test_clips_at_the_native_rate_neither_repeat_nor_skip(sampler, decimals):
    edges = (np.arange(2, 303) / 30).round(decimals)
    indices, is_pad = pick(sampler, Timeline(edges[:-1], edges[-1], np.array([0])))
    assert (np.diff(indices) == 1).all()
    assert not np.any(is_pad)


@pytest.mark.parametrize(
    ("kind", "spacing"), [(RandomIndexClips, 2), (RegularIndexClips, 2), (RandomTimeClips, 5), (RegularTimeClips, 5)]
)
def test_policies_fill_the_clip_of_a_short_video(kind, spacing):
    is_pad = [False] * 3 + [True] * 4
    assert pick(kind(7, spacing), steady(6)) == ([0, 2, 4, 4, 4, 4, 4], is_pad)
    assert pick(kind(7, spacing, policy="wrap"), steady(6)) == ([0, 2, 4, 0, 2, 4, 0], is_pad)
    assert pick(kind(7, spacing, policy="error"), steady(13))[0] == [0, 2, 4, 6, 8, 10, 12]
    with pytest.raises(SamplingError, match=r"a clip of 7 frames .* runs past"):
        pick(kind(7, spacing, policy="error"), steady(12))


@pytest.mark.parametrize(
    "sampler", [RandomIndexClips(16, 2, 300, keyframes=True), RandomTimeClips(16, 5, 300, keyframes=True)], ids=repr
)
def test_keyframes_start_clips_that_still_fit(sampler):
    assert set(starts(sampler, steady())) == {0, 25, 50}
    assert set(starts(sampler, steady()[10:])) == {15, 40}
    assert set(starts(sampler, steady(gop=40)[10:45])) == set(range(5))


def test_uniform_frames_cover_the_video():
    assert pick(UniformFrames(4), steady()) == ([0, 33, 66, 99], [False] * 4)
    assert pick(UniformFrames(1), steady(101))[0] == [50]
    assert pick(UniformFrames(4), steady(2)) == ([0, 0, 1, 1], [False, True, False, True])
    assert pick(UniformFrames(4, keyframes=True), steady())[0] == [0, 25, 75, 75]


@pytest.mark.parametrize(("frames", "count"), [(1, 4), (30, 4), (149, 8), (150, 10), (170, 10), (1_000_000, 768)])
def test_uniform_frames_by_rate(frames, count):
    sampler = UniformFrames(fps=2, min_frames=3, max_frames=769, multiple_of=2)
    assert len(pick(sampler, steady(frames, 30, begin=3.3))[0]) == count


def test_a_high_rate_takes_each_frame_once():
    assert pick(UniformFrames(fps=1e300), steady(5))[0] == [0, 1, 2, 3, 4]


def test_jitter_reaches_every_frame_of_each_segment():
    draws = np.array([pick(UniformFrames(3, jitter=True), steady(10), seed)[0] for seed in range(100)])
    assert [set(segment) for segment in draws.T] == [{0, 1, 2}, {3, 4, 5}, {6, 7, 8, 9}]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: RandomIndexClips(0), ValueError, "num_frames must be at least 1, got 0"),
        (lambda: RandomIndexClips(8.0), TypeError, "num_frames must be an integer"),
        (lambda: RandomIndexClips(8, stride=-1), ValueError, "stride"),
        (lambda: RegularIndexClips(8, num_clips=0), ValueError, "num_clips"),
        (lambda: RegularIndexClips(8, policy="loop"), ValueError, "policy must be one of"),
        (lambda: RegularIndexClips(10**6, num_clips=10**6), ValueError, "over the limit"),
        (lambda: RandomTimeClips(8, fps=float("nan")), ValueError, "fps"),
        (lambda: RandomTimeClips(8, fps="2"), TypeError, "fps"),
        (lambda: RegularTimeClips(8, 2, every=0), ValueError, "every"),
        (lambda: RegularTimeClips(8, 2, num_clips=2, every=1), ValueError, "not both"),
        (lambda: UniformFrames(), ValueError, "exactly one"),
        (lambda: UniformFrames(8, fps=2), ValueError, "exactly one"),
        (lambda: UniformFrames(fps=2, min_frames=5, max_frames=7, multiple_of=4), ValueError, "no multiple of 4"),
        (lambda: UniformFrames(10**12), ValueError, "over the limit"),
        (lambda: pick(RegularTimeClips(8, 2, every=1e-12), steady()), VideoLimitError, "over the limit"),
    ],
)
def test_bad_arguments_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


class Chosen:
    """A decoder of empty pictures, which shows what a ``clips_at_*`` function asks of it."""

    def __init__(self, timeline):
        self.timeline = timeline

    def get_clips_at(self, indices, out=None):
        assert indices.dtype == np.int64
        pts = torch.from_numpy(self.timeline.pts[indices])
        data = torch.empty(*indices.shape, 3, 0, 0) if out is None else out
        return FrameBatch(data, pts, torch.zeros_like(pts), torch.from_numpy(indices))


def clips_at(kind, timeline=None, frames=1, **options):
    function = getattr(samplers, f"clips_at_{kind}")
    return function(Chosen(timeline or steady()), num_frames_per_clip=frames, **options).indices.tolist()


def test_functions_give_the_frames_that_torchcodec_is_known_to():
    spread = clips_at("regular_indices", frames=2, num_clips=5, num_indices_between_frames=9)
    assert spread == [[0, 9], [22, 31], [45, 54], [67, 76], [90, 99]]
    assert clips_at("regular_indices", num_clips=3, sampling_range_end=-1) == [[0], [49], [98]]
    torch.manual_seed(0)
    assert clips_at("random_indices", frames=2, num_clips=3) == [[98, 99], [18, 19], [56, 57]]
    torch.manual_seed(0)
    assert clips_at("random_timestamps", frames=2, num_clips=3) == [[96, 97], [70, 71], [45, 46]]
    options = {"seconds_between_clip_starts": 3, "seconds_between_frames": 0.5, "sampling_range_end": 99}
    assert clips_at("regular_timestamps", frames=4, policy="wrap", **options)[2:] == [[60, 65, 70, 75], [90, 95] * 2]


@pytest.mark.parametrize("kind", ["random_indices", "random_timestamps"])
def test_a_generator_replaces_the_global_one(kind):
    torch.manual_seed(5)
    expected = clips_at(kind, num_clips=9)
    state = torch.get_rng_state()
    assert clips_at(kind, num_clips=9, generator=torch.Generator().manual_seed(5)) == expected
    assert torch.equal(torch.get_rng_state(), state)


def test_out_reaches_the_decoder():
    out = torch.empty(1, 1, 3, 4, 4)
    assert samplers.clips_at_random_indices(Chosen(steady()), out=out).data is out
    assert samplers.clips_at_random_timestamps(Chosen(steady()), out=out).data is out


def test_timestamp_functions_forgive_rounding_and_pad_short_videos():
    tiles = clips_at("regular_timestamps", steady(300, 30), 16, seconds_between_clip_starts=16 / 30)
    assert np.ravel(tiles).tolist() == list(range(288))
    assert clips_at("random_timestamps", steady(3, begin=5), 5) == [[0, 1, 2, 2, 2]]
    wrapped = clips_at("regular_timestamps", steady(3), 5, seconds_between_clip_starts=1, policy="wrap")
    assert wrapped == [[0, 1, 2, 0, 1]]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("random_indices", {"frames": 0, "policy": "?", "num_clips": 0}, "num_frames_per_clip"),
        ("random_indices", {"policy": "?", "num_clips": 0}, "policy"),
        ("random_indices", {"num_clips": 0, "num_indices_between_frames": 0}, "num_clips"),
        ("random_indices", {"num_indices_between_frames": 0, "sampling_range_start": 100}, "num_indices_between"),
        ("random_indices", {"sampling_range_start": -101}, "one of the video's 100 frames"),
        ("random_indices", {"frames": 9, "sampling_range_start": 95}, "set sampling_range_end"),
        ("random_indices", {"num_clips": 10**12}, "over the limit"),
        ("regular_indices", {"sampling_range_end": -200}, "smaller than sampling_range_end"),
        ("regular_indices", {"frames": 101, "policy": "error"}, "runs past"),
        ("random_timestamps", {"seconds_between_frames": 0}, "seconds_between_frames"),
        ("random_timestamps", {"sampling_range_start": -1}, r"must be in \[0.0, 10.0\)"),
        ("random_timestamps", {"frames": 101, "policy": "error"}, "runs past"),
        ("regular_timestamps", {"seconds_between_clip_starts": 0}, "seconds_between_clip_starts"),
        ("regular_timestamps", {"seconds_between_clip_starts": 1e-12}, "over the limit"),
    ],
)
def test_functions_raise_value_errors_in_order(kind, options, message):
    with pytest.raises(ValueError, match=message):
        clips_at(kind, **options)


def random_call(rng):
    """A function and its arguments. Times are never round, as TorchCodec does not forgive rounding."""
    kind = rng.choice(["random_indices", "regular_indices", "random_timestamps", "regular_timestamps"])
    options = {"num_frames_per_clip": rng.randint(0, 8), "policy": rng.choice(["repeat_last", "wrap", "error"])}
    if kind == "regular_timestamps":
        options["seconds_between_clip_starts"] = rng.uniform(-0.1, 2)
    else:
        options["num_clips"] = rng.randint(0, 9)
    by_index = kind.endswith("indices")
    if by_index:
        options["num_indices_between_frames"] = rng.randint(0, 12)
    else:
        options["seconds_between_frames"] = rng.uniform(-0.01, 0.25)
    for bound in ("sampling_range_start", "sampling_range_end"):
        if rng.random() < 0.5:
            options[bound] = rng.randint(-60, 70) if by_index else rng.uniform(-0.2, 2.4)
    return f"clips_at_{kind}", options


def outcome(function, decoder, seed, options):
    torch.manual_seed(seed)
    try:
        result = function(decoder, **options).pts_seconds.tolist()
    except ValueError:
        result = "ValueError"
    return result, torch.rand(1).item()


def test_functions_agree_with_torchcodec(tmp_path, torchcodec):
    with av.open(tmp_path / "a.mp4", "w") as file:
        stream = file.add_stream("libx264", rate=Fraction(30000, 1001), width=64, height=48)
        for _ in range(60):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))))
        file.mux(stream.encode())
    theirs = torchcodec.decoders.VideoDecoder(tmp_path / "a.mp4")
    pts = theirs.get_frames_in_range(0, 60).pts_seconds.numpy()
    ours = Chosen(Timeline(pts, theirs.metadata.end_stream_seconds, np.array([0])))
    rng = random.Random(0)
    for seed in range(400):
        name, options = random_call(rng)
        expected = outcome(getattr(torchcodec.samplers, name), theirs, seed, options)
        assert outcome(getattr(samplers, name), ours, seed, options) == expected, (name, options)
