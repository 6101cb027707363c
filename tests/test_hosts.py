"""Pipelines inside DataLoader, StatefulDataLoader, torchdata.nodes and Lightning."""

import itertools
import os
import threading
from pipes import assert_refused, describe, epochs, labels, requests, rows

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

import torchvid as tv
from torchvid.epochs.mixture import Mixture
from torchvid.samplers import RandomIndexClips

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")

FORKED = [{}, {"num_workers": 1}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]
SPAWNED = {"num_workers": 2, "multiprocessing_context": "spawn"}
SAMPLER = RandomIndexClips(4)


def as_it_is(pipe):
    return pipe


@pytest.mark.parametrize("workers", FORKED, ids=str)
@pytest.mark.parametrize("wrap", [as_it_is, tv.Loader])
def test_batches_and_epochs_do_not_depend_on_workers(wrap, workers):
    dataset = wrap(requests(rank=1, world_size=3, batch_size=3))
    loader = DataLoader(dataset, batch_size=None, **workers)
    expected = epochs(3, rank=1, world_size=3, batch_size=3)
    assert len(loader) == 3
    assert [describe(loader) for _ in range(3)] == expected
    dataset.set_epoch(1)
    assert [describe(loader), describe(dataset)] == expected[1:]


@pytest.mark.parametrize("persistent", [False, True])
def test_spawned_workers_follow_the_epochs(persistent):
    pipe = requests()
    loader = DataLoader(pipe, batch_size=None, persistent_workers=persistent, **SPAWNED)
    expected = epochs(5)
    pipe.set_epoch(3)
    assert [describe(loader), describe(loader)] == expected[3:]
    if persistent:
        pipe.set_epoch(1)
        assert describe(loader) == expected[1]


@pytest.mark.parametrize("workers", FORKED[2:], ids=str)
@pytest.mark.parametrize("wrap", [as_it_is, tv.Loader])
def test_workers_agree_after_a_break_even_if_torch_is_reseeded(wrap, workers):
    loader = DataLoader(wrap(requests()), batch_size=None, **workers)
    for epoch, steps in zip(epochs(4), [1, 6, 1, 6], strict=True):
        torch.manual_seed(0)
        assert describe(itertools.islice(loader, steps)) == epoch[:steps]


@pytest.mark.parametrize("workers", FORKED[2:], ids=str)
def test_a_peek_through_workers_is_noticed(workers):
    loader = DataLoader(requests(200, rank=0, world_size=2), batch_size=None, **workers)
    next(iter(loader))
    assert_refused(loader, RuntimeError, "set_epoch")


def test_sharing_epochs_with_workers_leaks_no_descriptor():
    def descriptors_after_a_pass():
        list(DataLoader(requests(), batch_size=None, num_workers=1))
        return len(os.listdir("/dev/fd"))

    before = descriptors_after_a_pass()
    assert min([descriptors_after_a_pass() for _ in range(10)][-3:]) < before + 5


def test_a_worker_may_be_forked_while_another_thread_orders_an_epoch():
    began, may_end = threading.Event(), threading.Event()

    class SlowSize:
        def __index__(self):
            began.set()
            may_end.wait()
            return 1

    (thread := threading.Thread(target=lambda: Mixture(SlowSize()).lengths)).start()
    began.wait()
    try:
        batches = iter(DataLoader(requests(), batch_size=None, num_workers=1, timeout=30))
    finally:
        may_end.set()
        thread.join()
    assert sorted(labels(batches)) == list(range(22))


def test_dataloader_may_do_the_batching():
    loader = DataLoader(tv.videos(rows(11), shuffle=True), batch_size=3, collate_fn=list, num_workers=2)
    assert sorted(labels(loader)) == list(range(11))


@pytest.mark.parametrize(("ours", "theirs"), [(False, True), (True, False)])
def test_shuffling_is_on_if_either_side_asks(ours, theirs):
    assert describe(DataLoader(requests(shuffle=ours), batch_size=None, shuffle=theirs)) == epochs(1)[0]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, SPAWNED], ids=str)
@pytest.mark.parametrize("wrap", [as_it_is, tv.Loader])
def test_a_forgotten_batch_size_is_refused(wrap, workers):
    assert_refused(DataLoader(wrap(requests()), **workers), ValueError, "batch_size=None")


def test_undecoded_clips_are_refused_by_the_default_collate():
    with pytest.raises(ValueError, match=r"collate_fn=tv\.decode"):
        list(DataLoader(tv.videos(rows(4)).sample_clips(SAMPLER), batch_size=2))


def test_sharding_twice_is_refused():
    with pytest.raises(RuntimeError, match="Sharding twice"):
        list(DataLoader(tv.videos(rows(4)).sharding_filter(), batch_size=None))


def test_after_torchs_sharding_the_draws_do_not_depend_on_workers():
    def clips(**workers):
        pipe = IterableWrapper(rows(7)).sharding_filter().sample_clips(SAMPLER)
        loader = DataLoader(pipe, batch_size=None, **workers)
        return [[(row["label"], row["video"].seed) for row in loader] for _ in range(2)]

    first, second = clips()
    assert first != second
    assert clips(num_workers=2) == [first, second]


def test_torchs_sharding_may_follow_our_stages():
    pipe = IterableWrapper(rows(7)).sample_clips(SAMPLER).sharding_filter()
    assert [row["label"] for row in DataLoader(pipe, batch_size=None, num_workers=2)] == list(range(7))


def test_workers_that_would_all_yield_every_row_are_refused():
    loader = DataLoader(IterableWrapper(rows(7)).sample_clips(SAMPLER), batch_size=None, num_workers=2)
    assert_refused(loader, RuntimeError, r"add \.sharding_filter")


def test_a_sharding_filter_that_nobody_applies_is_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="every row"):
        list(tv.Loader(IterableWrapper(rows(7)).sharding_filter().sample_clips(SAMPLER).batch(2)))


def stateful(**workers):
    return StatefulDataLoader(tv.Loader(requests()), batch_size=None, **workers)


def in_nodes():
    return nodes.Loader(nodes.IterableWrapper(tv.Loader(requests())))


def as_a_node():
    return nodes.Loader(iter(tv.Loader(requests())))


HOSTS = [in_nodes, as_a_node, *(lambda workers=workers: stateful(**workers) for workers in FORKED)]


@pytest.mark.parametrize("steps", [1, 3, 5, 7], ids=["1", "3", "5", "exhausted"])
@pytest.mark.parametrize("make", HOSTS, ids=["in_nodes", "as_a_node", *map(str, FORKED)])
def test_torchdatas_hosts_resume(make, steps):
    loader = make()
    list(loader)
    list(itertools.islice(loader, steps))
    state, loader = loader.state_dict(), make()
    loader.load_state_dict(state)
    _, second, third, fourth = epochs(4)
    assert [describe(loader), describe(loader)] == ([second[steps:], third] if steps < 6 else [third, fourth])


def states_of_epoch_1(**workers):
    """From its middle, from its last batch, and from after its loop."""
    loader = stateful(**workers)
    loader.dataset.set_epoch(1)
    states = [loader.state_dict() for _ in loader]
    return states[1], states[-1], loader.state_dict()


def run_from(state, named, **workers):
    loader = stateful(**workers)
    loader.load_state_dict(state)
    passes = []
    for epoch in named:
        if epoch is not None:
            loader.dataset.set_epoch(epoch)
        passes.append(describe(loader))
    return passes


# Six steps on four workers, so that the next epoch begins with the third.
@pytest.mark.parametrize("workers", [{}, {"num_workers": 4}, FORKED[3]], ids=str)
def test_stateful_dataloader_obeys_set_epoch_as_a_loader_does(workers):
    middle, last, after = states_of_epoch_1(**workers)
    _, second, third, fourth = epochs(4)
    assert run_from(middle, [1], **workers) == [second[2:]]
    assert run_from(middle, [2], **workers) == [third]
    for state in last, after:
        assert run_from(state, [1, None], **workers) == [[], third]
        assert run_from(state, [2, None], **workers) == [third, fourth]
        assert run_from(state, [None], **workers) == [third]


@pytest.mark.parametrize("workers", [{"num_workers": 4}, {**SPAWNED, "num_workers": 1}], ids=str)
def test_an_epoch_that_a_resumed_stateful_dataloader_began_resumes_too(workers):
    forked = {"num_workers": workers["num_workers"]}
    loader = stateful(**workers)
    loader.load_state_dict(states_of_epoch_1(**forked)[1])
    first = describe(itertools.islice(loader, 1))
    assert first + run_from(loader.state_dict(), [None], **forked)[0] == epochs(3)[2]


def test_stateful_dataloader_may_take_snapshots_rarely():
    workers = {"num_workers": 2, "snapshot_every_n_steps": 4}
    middle, last, after = states_of_epoch_1(**workers)
    _, second, third = epochs(3)
    for state, rest in (middle, second[2:]), (last, []), (after, []):
        assert run_from(state, [1, 2], **workers) == [rest, third]


class Wrapper(IterableDataset):
    def __init__(self, loader):
        self.loader, self.state_dict, self.load_state_dict = loader, loader.state_dict, loader.load_state_dict

    def __iter__(self):
        return iter(self.loader)


def test_workers_resume_a_loader_inside_another_dataset():
    first, resumed = (
        StatefulDataLoader(Wrapper(tv.Loader(requests())), batch_size=None, num_workers=2) for _ in range(2)
    )
    seen = describe(itertools.islice(first, 3))
    resumed.load_state_dict(first.state_dict())
    assert [seen + describe(resumed), describe(resumed)] == epochs(2)


@pytest.mark.parametrize("is_batched", [False, True])
def test_set_epoch_reaches_a_distributed_sampler(is_batched):
    sampler, twin = (DistributedSampler(range(16), 2, 0) for _ in range(2))
    batching = (
        {"batch_sampler": BatchSampler(sampler, 8, False)} if is_batched else {"sampler": sampler, "batch_size": 8}
    )
    loader = tv.Loader(DataLoader(range(16), collate_fn=list, **batching))
    for epoch in 3, 4:
        loader.set_epoch(epoch)
        twin.set_epoch(epoch)
        assert list(loader) == [list(twin)]


def test_a_workers_share_is_refused_with_another_batch_size():
    other = StatefulDataLoader(tv.Loader(requests(batch_size=3)), batch_size=None, num_workers=1)
    other.load_state_dict(stateful(num_workers=1).state_dict())
    with pytest.raises(ValueError, match="one worker's share"):
        list(other)


def test_resuming_a_bare_datapipe_is_refused():
    loader = StatefulDataLoader(requests(), batch_size=None)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert_refused(loader, RuntimeError, r"StatefulDataLoader\(tv\.Loader")


def label_tensor(batch):
    return {"label": torch.tensor([row["label"] for row in batch])}


@pytest.mark.filterwarnings("ignore:Be aware that when using", "ignore:.*LeafSpec")
def test_lightning_resumes_from_any_step(tmp_path):
    import lightning  # It takes seconds, which spawned workers should not pay.

    class Recorder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen += batch["label"].tolist()
            return self.weight * 2

        def validation_step(self, batch):
            return self.weight * 2

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    def fit(callbacks, checkpoint=None):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=3, callbacks=callbacks, enable_checkpointing=bool(callbacks), **quiet
        )
        train, val = (tv.Loader(requests(12).map(label_tensor)) for _ in range(2))
        trainer.fit(model := Recorder(), train, val, ckpt_path=checkpoint)
        return model.seen

    saver = lightning.pytorch.callbacks.ModelCheckpoint
    each_step = saver(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    unbroken = fit([each_step, saver(tmp_path, "{epoch}", save_top_k=-1)])
    pipe = requests(12)
    assert unbroken == [label for _ in range(3) for label in labels(pipe)]
    for name, steps in {"step=1": 1, "step=3": 3, "step=5": 5, "epoch=0": 3}.items():
        assert fit([], tmp_path / f"{name}.ckpt") == unbroken[4 * steps :], name
