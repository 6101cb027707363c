"""Each private name and frame that datapipes/hosts.py relies on. A failure here means that an upgrade changed it."""

import itertools
import weakref

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterDataPipe
from torch.utils.data.datapipes.iter import Mapper
from torchdata.stateful_dataloader import StatefulDataLoader

from torchvid.datapipes.hosts import Resumption, count_collectives, host_of, map_item, resumption_of, unwrap

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")


class Witness(IterDataPipe):
    """Notes who called ``iter``, without keeping the fetcher alive."""

    def __iter__(self):
        host = host_of(self)
        self.seen.append(host._replace(fetcher=host.fetcher and weakref.ref(host.fetcher)))
        return iter(range(3))

    @property
    def seen(self):
        return SEEN.setdefault(self, [])


SEEN = weakref.WeakKeyDictionary()  # DataLoader would pickle an attribute.


class Counting(torch.utils.data.IterableDataset):
    """Each worker's state is its number and how many items it has given."""

    given = 0

    def __iter__(self):
        while self.given < 3:
            self.given += 1
            yield self.given

    def state_dict(self):
        worker = torch.utils.data.get_worker_info()
        return {"worker": worker and worker.id, "given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]


def test_dataloaders_wrapper_holds_the_pipe():
    pipe = Witness()
    wrapper = DataLoader(pipe).dataset
    assert wrapper is not pipe
    assert unwrap(wrapper) is pipe


def test_a_pipe_that_is_iterated_alone_has_no_host():
    iter(pipe := Witness())
    assert pipe.seen == [(None, None, False, False)]


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
def test_the_loader_is_on_the_stack(kind):
    iter(loader := kind(pipe := Witness()))
    assert pipe.seen[0].loader is loader
    assert not pipe.seen[0].is_prepared


def test_the_fetcher_is_freed_with_the_loaders_iterator():
    items = iter(DataLoader(pipe := Witness()))
    assert pipe.seen[0].fetcher() is not None
    del items
    assert pipe.seen[0].fetcher() is None


def test_accelerates_loader_is_on_the_stack():
    from accelerate.data_loader import prepare_data_loader

    list(prepare_data_loader(DataLoader(pipe := Witness()), num_processes=2, process_index=0))
    assert pipe.seen[0].is_prepared
    assert not pipe.seen[0].is_batched_by_trainer  # test_hf.py has a Trainer.


@pytest.mark.parametrize(
    ("options", "steps", "expected"),
    [
        ({}, 1, Resumption()),
        ({"num_workers": 2}, 3, Resumption(False, False, 1, {"worker": 1, "given": 1})),
        ({"num_workers": 2}, 7, Resumption(True, False, 0, {"worker": 0, "given": 3})),
        ({"num_workers": 2, "snapshot_every_n_steps": 2}, 3, Resumption(False, True, 0, {"worker": 0, "given": 1})),
    ],
)
def test_stateful_dataloaders_pending_state_can_be_read(options, steps, expected):
    loader, resumed = (StatefulDataLoader(Counting(), batch_size=None, **options) for _ in range(2))
    list(itertools.islice(loader, steps))
    assert resumption_of(resumed) is None
    resumed.load_state_dict(loader.state_dict())
    assert resumption_of(resumed) == expected


def test_a_mapper_maps_one_item():
    assert map_item(Mapper([], abs, "in", "out"), {"in": -2}) == {"in": -2, "out": 2}


def test_gloo_counts_its_collectives(tmp_path):
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        before = count_collectives(dist.group.WORLD)
        dist.all_reduce(torch.zeros(1))
        assert count_collectives(dist.group.WORLD) == before + 1
    finally:
        dist.destroy_process_group()
