import pickle

import numpy as np
import pytest

from torchvid.timeline import Timeline


def steady(count, fps=30, begin=0.0, gop=10):
    return Timeline(begin + np.arange(count) / fps, begin + count / fps, np.arange(0, count, gop))


UNEVEN = Timeline(np.array([1.0, 1.1, 1.1, 1.5, 3.0]), 3.5, np.array([0, 3]))


def test_fps_is_frames_over_duration():
    assert steady(300, begin=7).fps == pytest.approx(30)
    assert UNEVEN.fps == 2
    assert Timeline(np.zeros(1), 0.0, np.zeros(1, np.int64)).fps == 0


def test_playing_at_takes_the_last_frame_that_has_started():
    frames = UNEVEN.playing_at([[0.0, 1.0, 1.09], [1.1, 2.99, 9.0]])
    assert frames.tolist() == [[0, 0, 0], [2, 3, 4]]
    assert frames.dtype == UNEVEN.playing_at(1.5).dtype == np.int64


@pytest.mark.parametrize("fps", [10, 30, 30000 / 1001, 240])
@pytest.mark.parametrize("begin", [0, -0.5, 95443.7, 1.7e9])
def test_playing_at_forgives_float64_rounding_only(fps, begin):
    timeline, frames = steady(5000, fps, begin), np.arange(16, 5000)
    times = (begin + 16 / fps) + (frames - 16) * (1 / fps)
    assert (timeline.playing_at(times) == frames).all()
    assert (timeline.playing_at(times - 1e-5) == frames - 1).all()


def test_nearest_agrees_with_a_search_of_every_frame():
    rng = np.random.default_rng(0)
    timeline = Timeline(np.sort(rng.uniform(2, 9, 200)), 9.5, np.array([0]))
    times = rng.uniform(0, 11, 1000)
    assert (timeline.nearest(times) == np.abs(timeline.pts - times[:, None]).argmin(axis=1)).all()
    assert steady(10, 10).nearest([0.05, 0.15, 0.35]).tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("start", "end", "frames"),
    [
        (None, None, [0, 1, 2, 3, 4]),
        (0.1, 2.0, [1, 2, 3]),
        (0.1004, None, [1, 2, 3, 4]),
        (0.102, None, [3, 4]),
        (-5, 0.1, [0]),
        (-np.inf, np.inf, [0, 1, 2, 3, 4]),
        (0.6, 1.9, []),
        (2.0, 0.5, []),
        (2.4, None, []),
        (np.inf, None, []),
    ],
)
def test_window_holds_the_frames_that_start_in_it(start, end, frames):
    assert list(UNEVEN.window(start, end)) == frames


@pytest.mark.parametrize("blur", [float, np.float32, lambda seconds: round(seconds, 3)])
def test_window_forgives_imprecise_bounds(blur):
    timeline = steady(1_000_000, begin=1.4)
    for first in np.random.default_rng(0).integers(999_000, size=200):
        assert timeline.window(blur(first / 30), blur((first + 77) / 30)) == range(first, first + 77)


def test_window_forgives_a_millisecond_time_base():
    timeline = Timeline((np.arange(2, 302) / 30).round(3), 10.067, np.array([0]))
    for first in range(290):
        assert timeline.window(first / 30, (first + 7) / 30) == range(first, first + 7)


def test_window_keeps_close_frames_apart():
    burst = Timeline(np.array([0.0, 1.0, 1.0005, 1.001, 2.0]), 3.0, np.array([0]))
    assert burst.window(1.0005, 1.001) == range(2, 3)
    assert burst.window(1.0003) == range(2, 5)


def test_a_slice_is_a_timeline_on_the_same_clock():
    whole = steady(100, 10)
    part = whole[15:41]
    assert (len(part), part.begin, part.end, part.keyframes.tolist()) == (26, 1.5, 4.1, [5, 15, 25])
    assert np.shares_memory(part.pts, whole.pts)
    assert part[range(6, 20)].keyframes.tolist() == [9]
    assert (whole[-5:].end, whole[-5:].keyframes.tolist()) == (10, [])
    assert pickle.loads(pickle.dumps(whole[15:41])).keyframes.tolist() == [5, 15, 25]


@pytest.mark.parametrize(("key", "error"), [(slice(3, 3), ValueError), (slice(0, 4, 2), ValueError), (1, TypeError)])
def test_a_slice_needs_consecutive_frames(key, error):
    with pytest.raises(error, match="Timeline"):
        UNEVEN[key]
