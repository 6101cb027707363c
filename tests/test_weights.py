"""``weights`` and ``num_samples``."""

import itertools
import json
from collections import Counter
from pipes import describe, epochs, labels, requests, rows

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from videos import write_video

import torchvid as tv
from torchvid.samplers import RandomIndexClips

WEIGHTS = st.lists(st.sampled_from([0, 0.1, 0.5, 1, 1, 3, 7.3]), min_size=1, max_size=20).filter(any)
LAYOUTS = st.tuples(st.integers(1, 4), st.integers(1, 5))


def counted(batches):
    return [row for batch in describe(batches) for row in batch if row[1]]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(weights=WEIGHTS, num_samples=st.integers(1, 60), shuffle=st.booleans())
def test_each_row_comes_its_expected_number_of_times_rounded_and_each_repeat_draws_anew(weights, num_samples, shuffle):
    pipe = requests(len(weights), weights=weights, num_samples=num_samples, shuffle=shuffle)
    seen = counted(pipe)
    counts = np.bincount([label for label, *_ in seen], minlength=len(weights))
    assert (np.abs(counts - np.multiply(weights, num_samples) / sum(weights)) < 1 - 1e-9).all()
    assert len({seed for row in seen for seed in row[2:]}) == 2 * len(seen) == 2 * num_samples
    assert len(pipe) == -(-num_samples // 4)


def test_rounding_is_fair_over_the_epochs():
    weights = np.array([1, 2, 3, 0, 10, 0.5, 0.5])
    pipe = tv.videos(rows(7), weights=weights, num_samples=5).batch(5)
    counts = np.bincount([label for _ in range(1000) for label in labels(pipe)]) / 1000
    assert counts == pytest.approx(5 * weights / weights.sum(), abs=0.05)


def test_a_part_of_the_rows_follows_no_pattern_of_their_order():
    assert 200 < sum(label % 2 for label in labels(requests(1000, num_samples=500, shuffle=False))) < 300


def test_datasets_get_their_shares_exactly_and_each_rank_sees_that_mixture():
    joined = tv.concat({"large": rows(3000), "small": rows(70)})
    weights = joined.weights("dataset", {"large": 1, "small": 3})
    for shuffle, tolerance in (True, 40), (False, 1):
        pipes = [tv.videos(joined, shuffle, 0, rank, 4, weights=weights, num_samples=2000) for rank in range(4)]
        small = [sum(row["dataset"] == "small" for row in pipe) for pipe in pipes]
        assert sum(small) == 1500
        assert small == pytest.approx([375] * 4, abs=tolerance)


def test_twice_the_rows_is_repeated_augmentation_that_keeps_the_first_draws():
    once, twice = counted(requests()), counted(requests(num_samples=44))
    assert set(Counter(label for label, *_ in twice).values()) == {2}
    assert set(once) < set(twice)
    assert epochs(2, num_samples=22) == epochs(2, weights=torch.ones(22, dtype=torch.bfloat16)) == epochs(2)


def test_the_weighted_order_is_frozen():
    assert labels(requests(5, seed=3, weights=[1, 2, 0, 4, 2], num_samples=12)) == [1, 0, 1, 3, 3, 1, 4, 3, 4, 3, 4, 3]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    weights=WEIGHTS, num_samples=st.integers(1, 60), stops=st.lists(st.tuples(LAYOUTS, st.integers(0, 4))), last=LAYOUTS
)
def test_resuming_again_and_again_on_any_ranks_gives_each_sample_once(weights, num_samples, stops, last):
    mixture = {"count": len(weights), "weights": weights, "num_samples": num_samples}
    seen, state = [], None
    for (world_size, batch_size), steps in [*stops[:3], (last, None)]:
        states = []
        for rank in range(world_size):
            loader = tv.Loader(requests(batch_size=batch_size, rank=rank, world_size=world_size, **mixture))
            if state:
                loader.load_state_dict(state)
            loader.set_epoch(0)
            seen += counted(itertools.islice(loader, steps))
            states.append(json.loads(json.dumps(loader.state_dict())))
        state = states[0]
        assert states == [state] * world_size
    assert sorted(seen) == sorted(counted(requests(**mixture)))


def test_workers_change_nothing():
    mixture = {"weights": range(22), "num_samples": 50, "rank": 1, "world_size": 2}
    loader = DataLoader(requests(**mixture), batch_size=None, num_workers=2)
    assert [describe(loader), describe(loader)] == epochs(2, **mixture)


@pytest.mark.parametrize(
    ("other", "problem"),
    [({}, "length"), ({"weights": range(22), "num_samples": 31}, "length"), ({"num_samples": 30}, "other weights")],
)
def test_a_state_needs_its_own_mixture(other, problem):
    state = tv.Loader(requests(weights=range(22), num_samples=30)).state_dict()
    tv.Loader(requests(weights=np.arange(22) * 4.0, num_samples=30)).load_state_dict(state)
    with pytest.raises(ValueError, match=problem):
        tv.Loader(requests(**other)).load_state_dict(state)


def test_replacements_follow_the_weights(tmp_path):
    video = write_video(tmp_path / "a.mp4", 4)
    pipe = tv.videos([tmp_path / "gone.mp4", video, video, video], weights=[1e9, 0, 9, 1], num_samples=90)
    (batch,) = pipe.sample_clips(RandomIndexClips(1)).batch(90).decode_clips(on_error="replace")
    counts = Counter(batch["row"].tolist())
    assert counts.keys() == {2, 3} and counts[2] > 70


def test_a_dataset_may_grow_unless_it_has_weights():
    dataset = rows(3)
    plain, weighted = tv.videos(dataset), tv.videos(dataset, weights=[1, 2, 3])
    dataset += rows(2)
    assert len(list(plain)) == 5
    with pytest.raises(RuntimeError, match="had 3 rows"):
        list(weighted)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"weights": [1, 2]}, ValueError, "each of the 3 rows"),
        ({"weights": [[1, 2, 3]]}, ValueError, r"shape \(1, 3\)"),
        ({"weights": [1, -1, 1]}, ValueError, "row 1 is -1"),
        ({"weights": [1, 1, float("nan")]}, ValueError, "row 2 is nan"),
        ({"weights": [float("inf"), 1, 1]}, ValueError, "row 0 is inf"),
        ({"weights": [0, 0, 0]}, ValueError, "all 0"),
        ({"weights": {"a": 1}}, TypeError, r"rows\.weights"),
        ({"weights": "label"}, TypeError, r"rows\.weights"),
        ({"num_samples": 0}, ValueError, "at least 1"),
        ({"num_samples": 4.5}, TypeError, "integer"),
        ({"num_samples": 10**12}, ValueError, "limit"),
    ],
)
def test_bad_weights_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        tv.videos(rows(3), **arguments)
