"""Ordering, sharding, epochs and randomness, with nothing decoded."""

import copy
import pickle
import threading
import tracemalloc
from pipes import describe, epochs, is_even, labels, rebuilt, requests, rows

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler, IterDataPipe
from torch.utils.data.datapipes.iter import Batcher, Filter, IterableWrapper, Mapper

import torchvid as tv
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import CenterCrop

pytestmark = pytest.mark.filterwarnings("ignore:Local function is not supported by pickle")

SAMPLER = RandomIndexClips(4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(count=st.integers(1, 40), world=st.integers(1, 6), size=st.integers(1, 7), drop_last=st.booleans())
def test_ranks_get_what_torchs_sampler_gives_them(count, world, size, drop_last):
    for rank in range(world):
        pipe = requests(count, size, drop_last, shuffle=False, rank=rank, world_size=world)
        sampler = DistributedSampler(range(count), world, rank, shuffle=False)
        expected = list(DataLoader(range(count), size, sampler=sampler, drop_last=drop_last, collate_fn=list))
        assert [[row["label"] for row in batch] for batch in pipe] == expected
        assert len(pipe) == len(expected)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(count=st.integers(1, 40), world=st.integers(1, 6), size=st.integers(1, 7))
def test_each_row_counts_once_and_draws_the_same_on_any_rank(count, world, size):
    shards = [describe(requests(count, size, rank=rank, world_size=world)) for rank in range(world)]
    assert len({tuple(map(len, shard)) for shard in shards}) == 1
    counted = [row for shard in shards for batch in shard for row in batch if row[1]]
    assert sorted(counted) == sorted(describe(requests(count, count))[0])


def test_each_pass_is_the_next_epoch_unless_one_is_named():
    first, second, third = epochs(3)
    assert first != second != third
    pipe = requests()
    iter(pipe)  # An iterator that is never used takes no epoch.
    assert describe(pipe) == first
    pipe.set_epoch(1)
    assert [describe(pipe), describe(pipe)] == [second, third]


def test_the_order_is_frozen():
    assert labels(requests(10, seed=3)) == [1, 5, 9, 0, 4, 7, 2, 8, 3, 6]


def test_seed_epoch_row_and_stage_each_change_the_draws():
    passes = epochs(2, shuffle=False) + epochs(2, shuffle=False, seed=1)
    seeds = [seed for each in passes for batch in each for row in batch for seed in row[2:]]
    assert len(set(seeds)) == len(seeds) == 4 * 22 * 2


def test_a_map_leaves_the_draws_alone():
    plain, mapped = tv.videos(rows(3)).sample_clips(SAMPLER), tv.videos(rows(3)).map(rebuilt).sample_clips(SAMPLER)
    assert [row["video"] for row in plain] == [row["video"] for row in mapped]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pipe: pickle.loads(pickle.dumps(pipe))])
def test_a_copy_counts_its_own_epochs(duplicate):
    pipe = requests()
    list(DataLoader(pipe, batch_size=None, num_workers=1))
    twin = duplicate(pipe)
    assert describe(twin) == describe(pipe) == epochs(2)[1]


def test_map_and_batch_are_torchs():
    ours = tv.videos(rows(7)).map(float, "label", "real").map(lambda row: row["real"]).batch(3, wrapper_class=tuple)
    theirs = IterableWrapper(rows(7)).map(float, "label", "real").map(lambda row: row["real"])
    assert list(ours) == list(theirs.batch(3, wrapper_class=tuple))
    assert isinstance(ours, Batcher)
    assert isinstance(ours.datapipe, Mapper)
    assert isinstance(tv.videos(["a.mp4"]), IterDataPipe)


def test_rebuilt_batches_keep_their_padding_marked():
    pipe = requests(3, rank=1, world_size=2).map(lambda batch: [dict(row) for row in batch])
    assert [row.ticket.valid for batch in pipe for row in batch] == [True, False]


def test_stages_leave_the_dataset_as_it_was():
    dataset = rows(3)
    list(tv.videos(dataset).map(float, "label").sample_clips(SAMPLER))
    assert repr(dataset) == repr(rows(3))


@pytest.mark.parametrize(
    "row",
    [
        {"video": "a.mp4", "start": 1, "end": 2},
        {"video": tv.Clip("a.mp4"), "start": 1, "end": 2},
        tv.Clip("a.mp4", start=1, end=2),
    ],
)
def test_the_window_reaches_the_clip(row):
    (clip,) = (each["video"] for each in tv.videos([row]).sample_clips(SAMPLER))
    assert (clip.source, clip.start, clip.end, clip.sampler) == ("a.mp4", 1, 2, SAMPLER)


def test_a_map_may_return_a_bare_source():
    pipe = tv.videos(range(3), rank=1, world_size=2).map(lambda row: f"{row['video']}.mp4").sample_clips(SAMPLER)
    assert [(row["video"].source, row.ticket.valid) for row in pipe] == [("1.mp4", True), ("0.mp4", False)]


def test_transforms_may_come_before_the_sampler():
    (row,) = tv.videos(["a.mp4"]).transform_clips(CenterCrop(4)).sample_clips(SAMPLER)
    assert row["video"].sampler is SAMPLER
    assert len(row["video"].stages) == 1


def test_dataloader_pickles_neither_the_dataset_nor_the_sampler():
    pipe = tv.videos([{"video": "a.mp4", "lock": threading.Lock()}]).sample_clips(lambda timeline, rng: [0])
    assert len(list(DataLoader(pipe, batch_size=None))) == 1


def test_ordering_takes_few_bytes_a_row():
    pipe = requests(dataset=ManyRows())
    tracemalloc.start()
    try:
        next(iter(pipe))
        next(iter(pipe))
        assert tracemalloc.get_traced_memory()[1] < 8 * len(ManyRows())
    finally:
        tracemalloc.stop()


class ManyRows:
    def __len__(self):
        return 10_000_000

    def __getitem__(self, row):
        return {"video": f"{row}.mp4", "label": row}


def test_rows_of_other_datapipes_are_numbered_on_arrival():
    pipe = IterableWrapper(rows(5)).filter(is_even).sample_clips(SAMPLER).batch(2)
    for epoch in range(2):
        assert [row["video"].seed for batch in pipe for row in batch] == [(0, epoch, row, 0) for row in range(3)]
    assert len(IterableWrapper(rows(5)).sample_clips(SAMPLER).batch(2)) == 3


FILTERED = [
    lambda pipe: pipe.filter(is_even),
    lambda pipe: pipe.filter(is_even).sample_clips(SAMPLER),
    lambda pipe: Filter(pipe, is_even).sample_clips(SAMPLER),
    lambda pipe: tv.Loader(Filter(pipe, is_even)),
]


@pytest.mark.parametrize("filtered", FILTERED)
def test_a_filter_after_videos_works_on_one_rank_without_a_length(filtered):
    pipe = filtered(tv.videos(rows(5)))
    assert [(row["label"], row.ticket.row) for row in pipe] == [(0, 0), (2, 2), (4, 4)]
    with pytest.raises(TypeError):
        len(pipe)


@pytest.mark.parametrize("filtered", [*FILTERED, lambda pipe: pipe.batch(2).shuffle()])
def test_a_filter_after_videos_is_refused_on_several_ranks(filtered):
    with pytest.raises(RuntimeError, match=r"before tv\.videos"):
        list(filtered(tv.videos(rows(5), rank=0, world_size=2)))


def test_set_epoch_reaches_past_a_filter():
    pipe = tv.videos(rows(5)).filter(is_even).sample_clips(SAMPLER)
    pipe.set_epoch(7)
    assert {row.ticket.epoch for row in pipe} == {7}


def test_a_peek_on_one_of_several_ranks_is_noticed():
    pipe = requests(rank=0, world_size=2)
    next(iter(pipe))
    with pytest.raises(RuntimeError, match="set_epoch"):
        list(pipe)
    pipe.set_epoch(0)
    assert describe(pipe) == epochs(1, rank=0, world_size=2)[0]


@pytest.mark.parametrize("order", [{}, {"shuffle": False, "rank": 0, "world_size": 2}])
def test_a_peek_is_harmless_when_ranks_cannot_disagree_on_the_order(order):
    pipe = requests(**order)
    next(iter(pipe))
    assert describe(pipe) == epochs(2, **order)[1]


def test_a_pass_is_finished_by_its_last_batch():
    pipe = requests(rank=0, world_size=2)
    batches = iter(pipe)
    for _ in range(len(pipe)):
        next(batches)
    assert describe(pipe) == epochs(2, rank=0, world_size=2)[1]


def test_torchruns_variables_count_before_the_process_group_exists(monkeypatch):
    pipe = requests()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert describe(pipe) == epochs(1, rank=1, world_size=3)[0]


def test_an_error_does_not_pass_for_the_end_of_the_epoch():
    items = iter(tv.videos(rows(3)).map(lambda row: 1 / row["label"]))
    with pytest.raises(ZeroDivisionError):
        next(items)
    with pytest.raises(RuntimeError, match="ended with an error"):
        next(items)


@pytest.mark.parametrize(
    ("mistake", "error", "remedy"),
    [
        (lambda: tv.videos("data/"), TypeError, "read_folder"),
        (lambda: tv.videos(iter(["a.mp4"])), TypeError, "list"),
        (lambda: tv.videos([]), ValueError, "no rows"),
        (lambda: tv.videos(["a.mp4"], seed=-1), ValueError, "seed"),
        (lambda: tv.videos(["a.mp4"], rank=1), ValueError, "world_size"),
        (lambda: tv.videos(["a.mp4"], rank=2, world_size=2), ValueError, "world_size"),
        (lambda: tv.videos(["a.mp4"]).sample_clips(16), TypeError, "RandomIndexClips"),
        (lambda: tv.videos(["a.mp4"]).sample_clips(RandomIndexClips), TypeError, "RandomIndexClips"),
        (lambda: tv.videos(["a.mp4"]).transform_clips(SAMPLER), TypeError, "cannot be applied while decoding"),
        (lambda: tv.videos(["a.mp4"]).batch(2).sample_clips(SAMPLER), TypeError, "The order is"),
        (lambda: list(tv.videos(["a.mp4"]).batch(2).batch(2).decode_clips()), TypeError, "batched twice"),
        (lambda: list(IterableWrapper(["a.mp4"]).batch(2).sample_clips(SAMPLER)), TypeError, "The order is"),
        (lambda: list(tv.videos([("a.mp4", 3)]).sample_clips(SAMPLER)), TypeError, "'label': 3"),
        (lambda: list(tv.videos([{"path": "a.mp4"}]).sample_clips(SAMPLER)), KeyError, "key="),
        (lambda: list(tv.videos(["a.mp4"]).sample_clips(SAMPLER).sample_clips(SAMPLER)), ValueError, "already"),
        (lambda: tv.Loader("train.txt"), TypeError, r"tv\.videos"),
    ],
)
def test_mistakes_say_what_to_do(mistake, error, remedy):
    with pytest.raises(error, match=remedy):
        mistake()
