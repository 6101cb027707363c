"""Saving and resuming, with nothing decoded."""

import io
import itertools
import json
from pathlib import Path
from pipes import describe, epochs, is_even, labels, requests, rows

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe

import torchvid as tv
from torchvid.sources import TarMember


def state_after(steps, epoch=1, **arguments):
    loader = tv.Loader(requests(**arguments))
    loader.set_epoch(epoch)
    list(itertools.islice(loader, steps))
    return json.loads(json.dumps(loader.state_dict()))


def resumed(state, **arguments):
    loader = tv.Loader(requests(**arguments))
    loader.load_state_dict(state)
    return loader


def test_it_is_a_dataset_with_a_length():
    loader = tv.Loader(requests())
    assert isinstance(loader, IterableDataset)
    assert not isinstance(loader, IterDataPipe)
    assert (len(loader), loader.stats) == (6, {})
    assert [describe(loader), describe(loader)] == epochs(2)


@pytest.mark.parametrize("steps", range(6))
def test_resuming_continues_the_unbroken_run(steps):
    _, second, third = epochs(3)
    state = state_after(steps)
    loader = resumed(state)
    assert loader.state_dict() == state
    assert [describe(loader), describe(loader)] == [second[steps:], third]


@pytest.mark.parametrize("drop_last", [False, True])
def test_a_state_from_the_last_batch_starts_the_next_epoch(drop_last):
    state = state_after(5 if drop_last else 6, drop_last=drop_last)
    loader = resumed(state, drop_last=drop_last)
    assert loader.state_dict() == state
    assert describe(loader) == epochs(3, drop_last=drop_last)[2]


@pytest.mark.parametrize(("steps", "epoch", "skipped"), [(2, 1, 2), (2, 2, 0), (6, 1, 6), (6, 2, 0)])
def test_set_epoch_keeps_the_offset_only_of_the_loaded_epoch(steps, epoch, skipped):
    loader = resumed(state_after(steps))
    loader.set_epoch(epoch)
    assert describe(loader) == epochs(3)[epoch][skipped:]
    loader.set_epoch(1)
    assert describe(loader) == epochs(2)[1]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(worlds=st.tuples(st.integers(1, 3), st.integers(1, 5)), sizes=st.tuples(st.integers(1, 3), st.integers(1, 7)))
def test_resuming_on_other_ranks_and_batches_counts_each_row_once(worlds, sizes):
    seen, states = [], []
    for rank in range(worlds[0]):
        loader = tv.Loader(requests(23, sizes[0], rank=rank, world_size=worlds[0]))
        seen += labels(itertools.islice(loader, 2))
        states.append(loader.state_dict())
    assert all(state == states[0] for state in states)
    for rank in range(worlds[1]):
        seen += labels(resumed(states[0], count=23, batch_size=sizes[1], rank=rank, world_size=worlds[1]))
    assert sorted(seen) == list(range(23))


@pytest.mark.filterwarnings("ignore:Local function is not supported by pickle")
def test_skipped_rows_are_not_computed():
    computed = []
    loader = tv.Loader(tv.videos(rows(22)).map(lambda row: computed.append(row["label"])).batch(4))
    loader.load_state_dict(state_after(4, shuffle=False))
    list(loader)
    assert computed == list(range(16, 22))


def test_the_saved_seed_wins():
    loader = resumed(state_after(2, seed=5), seed=6)
    assert [describe(loader), describe(loader)] == [epochs(2, seed=5)[1][2:], epochs(3, seed=5)[2]]


def test_a_version_1_state_still_loads():
    state = {
        "version": 1,
        "seed": 3,
        "epoch": 2,
        "offset": 4,
        "size": 10,
        "fingerprint": "973941b5d8d5a1f7",
        "shuffle": True,
    }
    assert labels(resumed(state, count=10)) == [0, 3, 4, 9, 5, 6]


def test_the_dataset_may_move():
    assert len(list(resumed(state_after(2), dataset=rows(22, root="s3://bucket/elsewhere")))) == 4
    shards = [[TarMember(f"{root}/0.tar", 512 * row, 9, f"{row}.mp4") for row in range(3)] for root in ("a", "b/c")]
    here, there = (tv.Loader(tv.videos(members)).state_dict() for members in shards)
    assert here == there


@pytest.mark.parametrize(
    "dataset",
    [
        rows(23),
        rows(22)[::-1],
        [*rows(22)[:9], {"video": "data/0/other.mp4", "label": 9}, *rows(22)[10:]],
        [{**row, "label": 0} for row in rows(22)],
    ],
)
def test_another_datasets_state_is_refused(dataset):
    with pytest.raises(ValueError, match="another dataset"):
        resumed(state_after(2), dataset=dataset)


@pytest.mark.parametrize(
    "make",
    [
        lambda root, n: {"top": tv.Clip(f"{root}/top/{n}.mp4"), "side": tv.Clip(f"{root}/side/0.mp4")},
        lambda root, n: {"top": tv.Clip(f"{root}/all.mp4", start=n, end=n + 1)},
        lambda root, n: {"path": f"{root}/{n}.mp4"},
    ],
)
def test_datasets_are_told_apart_by_videos_under_any_key(make):
    def loader(root, first):
        return tv.Loader(tv.videos([make(root, first + n) for n in range(8)]))

    state = loader("here", 0).state_dict()
    loader("moved/there", 0).load_state_dict(state)
    with pytest.raises(ValueError, match="another dataset"):
        loader("here", 1).load_state_dict(state)


def fingerprint(dataset):
    return tv.Loader(tv.videos(dataset)).state_dict()["fingerprint"]


SOURCES = {
    "text": lambda n: f"data/{n}.mp4",
    "path": lambda n: Path(f"data/{n}.mp4"),
    "URL": lambda n: f"https://example.org/{n}.mp4?signature={np.random.random()}",
    "member": lambda n: TarMember("0.tar", 0, 9, f"{n}.mp4"),
    "bytes": lambda n: b"%9d" % n,
    "array": lambda n: np.frombuffer(b"%9d" % n, np.uint8),
    "tensor": lambda n: torch.tensor(list(b"%9d" % n), dtype=torch.uint8),
    "file": lambda n: io.BytesIO(b"%9d" % n),
    "frames": lambda n: tv.Clip("a.mp4", [n]),
}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("container", [list, lambda videos: tv.Rows({"video": videos})], ids=["list", "Rows"])
def test_one_changed_row_of_many_changes_the_fingerprint(kind, container):
    videos, source = list(map(SOURCES[kind], range(2100))), SOURCES[kind]
    before = fingerprint(container(videos))
    assert fingerprint(container([source(0), source(1), *videos[2:]])) == before
    assert fingerprint(container([source(0), source(9999), *videos[2:]])) != before


def test_rows_and_their_list_have_one_fingerprint_that_survives_a_move_but_no_edit(tmp_path):
    def read(root, label=1):
        lines = [f"{root}/{row // 66_000}/{row}.mp4 {label if row == 66_001 else 0}\n" for row in range(70_000)]
        (tmp_path / "a.txt").write_text("".join(lines))
        return tv.read_list(tmp_path / "a.txt")

    here = read("/here")
    assert fingerprint(here) == fingerprint(read("s3://moved/there")) != fingerprint(read("/here", label=2))
    assert fingerprint(here[65_000:67_000]) == fingerprint(list(here[65_000:67_000]))


def test_signing_urls_anew_keeps_the_fingerprint_that_is_in_saved_states():
    for user, query in [("", ""), ("ann:secret@", "?signature=1"), ("bob@", "?expires=2&signature=3")]:
        assert (
            fingerprint([f"https://{user}host{n}.example.org/{n}.mp4{query}" for n in range(3)]) == "0394870b3218b9cf"
        )


def test_a_state_of_version_2_still_loads():
    state = {
        "version": 2,
        "seed": 3,
        "epoch": 2,
        "offset": 4,
        "size": 10,
        "fingerprint": "b133cbe19d3f9de1",
        "shuffle": True,
    }
    assert labels(resumed(state, count=10)) == [0, 3, 4, 9, 5, 6]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 3}, "Upgrade"), ({"shuffle": False}, "order"), ({"offset": 23}, "beyond"), ({"epoch": -1}, "epoch")],
)
def test_an_unfit_state_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        resumed(state_after(2) | change)


def test_a_whole_checkpoint_is_not_a_state():
    with pytest.raises(ValueError, match=r"state_dict\(\)"):
        resumed({"loader": state_after(2)})


def test_a_filtered_pipeline_cannot_be_saved():
    with pytest.raises(TypeError, match="Filter the rows before"):
        tv.Loader(tv.videos(rows(4)).filter(is_even)).state_dict()


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_length_and_resume_reach_through_a_dataloader(workers):
    _, second, third = epochs(3)
    loader = tv.Loader(DataLoader(requests(), batch_size=None, **workers))
    assert len(loader) == 6
    loader.load_state_dict(state_after(1))
    assert describe(itertools.islice(loader, 2)) == second[1:3]
    assert loader.state_dict() == state_after(3)
    loader.load_state_dict(loader.state_dict())
    assert [describe(loader), describe(loader)] == [second[3:], third]


def test_a_peek_is_noticed_even_if_workers_have_run_to_the_end():
    loader = tv.Loader(DataLoader(requests(batch_size=6, rank=0, world_size=2), batch_size=None, num_workers=1))
    next(iter(loader))
    with pytest.raises(RuntimeError, match="set_epoch"):
        list(loader)


def test_a_loader_inside_workers_does_not_give_a_stale_state():
    loader = tv.Loader(requests())
    next(iter(DataLoader(loader, batch_size=None, num_workers=1)))
    with pytest.raises(RuntimeError, match="Put it outside"):
        loader.state_dict()


def test_set_epoch_reaches_a_source_that_is_any_iterable():
    class Stream(IterableDataset):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            yield {"video": "a.mp4", "epoch": self.epoch}

    loader = tv.Loader(Stream())
    loader.set_epoch(5)
    assert [row["epoch"] for row in loader] == [5]
