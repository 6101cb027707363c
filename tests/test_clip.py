import dataclasses
import pickle

import numpy as np
import pytest
import torch

from torchvid import Clip
from torchvid.batches.clip import resolve
from torchvid.errors import SamplingError, VideoLimitError
from torchvid.samplers import RandomIndexClips, RegularIndexClips, RegularTimeClips, Selection
from torchvid.timeline import Timeline
from torchvid.transforms import CenterCrop, FitPixels, RandomCrop, Resize, ThreeCrop

VIDEO = Timeline(1.4 + np.arange(100) / 10, 11.4, np.arange(0, 100, 25))


def settle(clip, timeline=VIDEO):
    request = resolve(clip, "a.mp4", timeline, 90, 160, 1.0)
    assert (request.indices.dtype, request.is_pad.dtype) == (np.int64, np.bool_)
    assert request.indices.shape == request.is_pad.shape == (len(request.framings), request.indices.shape[1])
    return request


def frames(**fields):
    return settle(Clip("a.mp4", **fields)).indices.tolist()


def test_a_bare_clip_is_every_frame_of_its_window():
    request = settle(Clip("a.mp4"))
    assert request.indices.tolist() == [list(range(100))]
    assert not request.is_pad.any()
    assert not request.has_views
    assert request.framings[0][0].size == (90, 160)
    assert frames(start=0.3, end=0.7) == [[3, 4, 5, 6]]


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda values: np.array(values, np.int8)])
def test_indices_count_within_the_window(form):
    assert frames(indices=form([3, 0, 0, -1]), start=2, end=9.5) == [[23, 20, 20, 94]]


def test_two_dimensions_give_views():
    for clip in (Clip("a.mp4", indices=[range(2), range(5, 7)]), Clip("a.mp4", times=[[0, 0.1], [0.5, 0.6]])):
        assert settle(clip).indices.tolist() == [[0, 1], [5, 6]]
        assert settle(clip).has_views
    assert settle(Clip("a.mp4", indices=[[0, 1]])).has_views


def test_times_take_the_nearest_frame_and_are_clamped_to_the_window():
    request = settle(Clip("a.mp4", times=[-0.1, -1e-7, 0.14, 0.16, 0.97, 1.0, 50], start=2, end=3))
    assert request.indices.tolist() == [[20, 20, 21, 22, 29, 29, 29]]
    assert request.is_pad.tolist() == [[True, False, False, False, False, True, True]]
    assert settle(Clip("a.mp4", times=[-0.1, 0, 9.9, 10], end=99)).is_pad.tolist() == [[True, False, False, True]]


def test_float32_times_find_their_frames_late_in_a_long_file():
    video = Timeline(np.arange(1_000_000) / 30, 1_000_000 / 30, np.arange(0, 1_000_000, 2))
    times = torch.arange(-2, 202, dtype=torch.float32) / 30
    request = settle(Clip("a.mp4", times=times, start=987_653 / 30, end=987_853 / 30, tolerance=1e-4), video)
    assert (request.indices[0] - 987_653).tolist() == [0, 0, *range(200), 199, 199]
    assert np.flatnonzero(request.is_pad).tolist() == [0, 1, 202, 203]
    assert frames(times=[0.1, 0.7], start=0.3, tolerance=0) == [[4, 10]]


def test_a_sampler_sees_only_the_window():
    def keyframes(timeline, rng):
        return timeline.keyframes

    assert frames(sampler=keyframes, start=2, end=7.5) == [[25, 50]]
    request = settle(Clip("a.mp4", start=2, end=2.3, sampler=RandomIndexClips(3, stride=2)))
    assert (request.indices.tolist(), request.is_pad.tolist()) == ([[20, 22, 22]], [[False, False, True]])


def test_every_part_of_a_seed_counts():
    def draw(timeline, rng):
        return rng.integers(100, size=8)

    seeds = [(), (0,), (0, 0), (1, 0), (0, 1), (1, 11), (11, 1), (-1,), (2**80,)]
    assert len({str(frames(sampler=draw, seed=seed)) for seed in seeds}) == len(seeds)
    assert frames(sampler=draw, seed=(np.int64(1), 2)) == frames(sampler=draw, seed=(1, 2))


def test_transforms_draw_once_for_each_clip_and_its_crops_share_the_draw():
    clip = Clip("a.mp4").with_sampler(RegularIndexClips(2, num_clips=5), (0,))
    request = settle(clip.with_transforms([ThreeCrop(90)], (1,)).with_transforms([RandomCrop(9)], (2,)))
    corners = np.array([[view.box[:2] for view in crops] for crops in request.framings])
    assert (corners - corners[:, :1] == [[0, 0], [0, 35], [0, 70]]).all()
    assert len(np.unique(corners[:, 0], axis=0)) == 5
    assert settle(Clip("a.mp4").with_transforms([ThreeCrop(90)], ())).has_views


def test_stages_fold_in_order_each_with_its_own_seed():
    def box(first, second):
        clip = Clip("a.mp4").with_transforms([Resize(900)], (first,)).with_transforms([RandomCrop(100)], (second,))
        return settle(clip).framings[0][0].box

    assert box(0, 0)[2:] == (10, 10)
    assert box(0, 0) == box(1, 0) != box(0, 1)


def test_a_total_budget_is_shared_by_the_frames_of_one_clip():
    clip = Clip("a.mp4", indices=[range(4)] * 3).with_transforms([FitPixels(total_pixels=90 * 160)], ())
    assert settle(clip).framings[0][0].size == (45, 80)


def test_a_clip_shows_no_secret_of_its_url():
    assert repr(Clip("https://me:SECRET@example.org/a.mp4?sig=SECRET")) == "Clip('https://example.org/a.mp4')"


def test_a_clip_is_an_immutable_value():
    indices = np.arange(3)
    clip = Clip(b"secret" * 99, indices=indices)
    indices[0] = 9
    cropped = clip.with_transforms([CenterCrop(9)], (0,))
    assert clip == Clip(b"secret" * 99, indices=range(3)) != cropped
    assert {pickle.loads(pickle.dumps(cropped))} == {dataclasses.replace(cropped)}
    assert repr(clip) == "Clip(<594 bytes>, indices=(0, 1, 2))"
    assert len(repr(Clip("a.mp4", times=range(9999)))) < 99
    with pytest.raises(dataclasses.FrozenInstanceError):
        clip.start = 1


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"start": 10}, SamplingError, "no frame starts between start=10.0 and end=None.* lasts 10 s"),
        ({"start": 3, "end": 2}, SamplingError, "no frame starts"),
        ({"indices": [0, 100]}, SamplingError, "index 100 is out of range: there are 100 frames"),
        ({"indices": [-11], "end": 1}, SamplingError, "index -11 is out of range: there are 10 frames"),
        ({"times": [0, 0.52, 99], "tolerance": 0.01}, SamplingError, "time 0.52 s .* 0.02 s away"),
        ({"times": [5], "start": 8, "end": 20, "tolerance": 0.01}, SamplingError, "time 5 s .* 3.1 s away"),
        ({"sampler": RandomIndexClips(101, policy="error")}, SamplingError, "runs past the video's 100 frames"),
        ({"transforms": [CenterCrop(91)]}, SamplingError, "does not fit"),
        ({"sampler": RegularTimeClips(1, 1, every=1e-9)}, VideoLimitError, "over the limit"),
    ],
)
def test_what_the_video_cannot_give_is_an_error_that_names_it(fields, error, message):
    with pytest.raises(error, match=f"^a.mp4: .*{message}") as raised:
        frames(**fields)
    assert raised.value.source == "a.mp4"


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"indices": [0.5]}, TypeError, "indices must be a sequence of 64-bit integers"),
        ({"indices": [True]}, TypeError, "integers"),
        ({"indices": [2**70]}, TypeError, "integers"),
        ({"indices": []}, ValueError, "not be empty"),
        ({"indices": [[[3]]]}, ValueError, "must have shape"),
        ({"indices": [[0], [0, 1]]}, ValueError, "same length"),
        ({"indices": range(10**12)}, ValueError, "over the limit"),
        ({"indices": [range(10**6)] * 10**3}, ValueError, "over the limit"),
        ({"indices": torch.zeros(1, dtype=torch.int32).expand(10**12)}, ValueError, "over the limit"),
        ({"times": ["1"]}, TypeError, "times must be a sequence of numbers"),
        ({"times": [float("nan")]}, ValueError, "finite"),
        ({"times": [0], "indices": [0]}, ValueError, "only one of"),
        ({"times": [0], "tolerance": -1}, ValueError, "tolerance"),
        ({"indices": [0], "tolerance": 1}, ValueError, "tolerance goes with times"),
        ({"start": float("nan")}, ValueError, "start"),
        ({"end": "3"}, TypeError, "end"),
    ],
)
def test_a_bad_request_is_refused_at_once(fields, error, message):
    with pytest.raises(error, match=message):
        Clip("a.mp4", **fields)


def test_frames_are_chosen_only_once():
    with pytest.raises(ValueError, match="already chosen its frames"):
        Clip("a.mp4", indices=[0]).with_sampler(RandomIndexClips(1), ())


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (None, TypeError, "a sampler's result must be a sequence of 64-bit integers, got None"),
        (np.linspace(0, 9, 4), TypeError, "integers"),
        ([], ValueError, "not be empty"),
        ([[[0]]], ValueError, "must have shape"),
        ([0, 100], ValueError, "chose frame 100, but must keep to 0..99"),
        ([-1], ValueError, "chose frame -1"),
        (Selection([0, 1], [False]), ValueError, "is_pad of shape"),
    ],
)
def test_a_bad_sampler_is_not_blamed_on_the_video(result, error, message):
    with pytest.raises(error, match=message):
        frames(sampler=lambda timeline, rng: result)
