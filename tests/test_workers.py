"""How batches get from DataLoader workers to the consumer: shared memory that is lent again, and small tensors."""

import gc
import io
import multiprocessing
import os
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.engine.spares import SharedSpares
from torchvid.samplers import RandomIndexClips

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SIZE = 100_000


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("videos") / "a.mp4"
    write_video(path, num_frames=20)
    return str(path)


@pytest.fixture
def file_system_sharing():
    torch.multiprocessing.set_sharing_strategy("file_system")
    yield
    torch.multiprocessing.set_sharing_strategy("file_descriptor")


def borrow(spares, size=SIZE):
    return torch.empty(0, dtype=torch.uint8).set_(spares.lend_shared(size))


def blocks():
    """How many of this process's descriptors and mappings are of lent memory."""
    descriptors = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return "".join([*descriptors, Path("/proc/self/maps").read_text()]).count("memfd:torchvid")


def pipeline(video, count=80, **fields):
    rows = [{"video": video, "label": row, **fields} for row in range(count)]
    return tv.videos(rows).sample_clips(RandomIndexClips(4)).batch(2).decode_clips(prefetch=4)


def test_a_block_is_lent_again_only_once_its_last_view_is_dropped():
    spares = SharedSpares(limit=4)
    view = borrow(spares).fill_(7)[5:9].numpy()
    other = borrow(spares)
    assert other.is_shared()
    assert not other.any()
    del view
    assert borrow(spares).eq(7).all()


def test_a_block_stays_lent_while_it_is_on_its_way():
    spares = SharedSpares(limit=4)
    message = ForkingPickler.dumps(borrow(spares).fill_(7))
    borrow(spares).fill_(1)
    assert ForkingPickler.loads(message).eq(7).all()


def test_a_block_stays_lent_while_a_forked_child_has_it():
    spares, context = SharedSpares(limit=4), multiprocessing.get_context("fork")
    loan, may_end = borrow(spares).fill_(7), context.Event()
    (child := context.Process(target=may_end.wait, daemon=True)).start()
    del loan
    other = borrow(spares)
    may_end.set()
    child.join()
    assert not other.any()
    assert borrow(spares).eq(7).all()


def test_blocks_beyond_the_limit_are_let_go():
    gc.collect()
    before, spares = blocks(), SharedSpares(limit=3)
    loans = [borrow(spares).fill_(number) for number in range(5)]
    assert [loan.unique().item() for loan in loans] == list(range(5))
    loans.clear()
    assert blocks() == before + 3
    borrow(spares, SIZE + 1)
    assert blocks() == before + 3
    del spares
    assert blocks() == before


def test_views_that_the_consumer_keeps_are_never_overwritten(video):
    before, kept = blocks(), []
    for step, batch in enumerate(DataLoader(pipeline(video), batch_size=None, num_workers=2)):
        assert frame_numbers(batch["video"]) == batch["video_indices"].tolist()
        if step % 5 == 0:
            kept.append((batch["video"][1], batch["video_indices"][1].tolist()))
    assert [frame_numbers(clip) for clip, _ in kept] == [indices for _, indices in kept]
    del batch, kept
    assert blocks() == before


def as_pair(batch):
    return batch["video"], batch["label"]


def test_small_tensors_need_no_shared_memory_even_after_a_map(video):
    pixels, labels = next(iter(DataLoader(pipeline(video, 2).map(as_pair), batch_size=None, num_workers=1)))
    assert (pixels.is_shared(), labels.is_shared(), labels.tolist()) == (True, False, [0, 1])


@pytest.mark.parametrize("field", [torch.ones(3, dtype=torch.bfloat16), torch.ones(20_000), torch.ones(0)])
def test_a_batch_from_a_worker_is_as_any_other(video, field):
    (batch,) = DataLoader(pipeline(video, 2, field=field), batch_size=None, num_workers=1)
    torch.save(batch, file := io.BytesIO())
    file.seek(0)
    torch.testing.assert_close([batch, torch.load(file)], 2 * list(pipeline(video, 2, field=field)), rtol=0, atol=0)
    assert batch["label"].add_(1).tolist() == [1, 2]


def test_sharing_by_file_names_lends_nothing_again(video, file_system_sharing):
    assert not SharedSpares.are_possible()
    (batch,) = DataLoader(pipeline(video, 2), batch_size=None, num_workers=1)
    assert frame_numbers(batch["video"]) == batch["video_indices"].tolist()


def test_a_worker_fills_the_memory_of_dropped_batches_again(video):
    files = set()
    for batch in DataLoader(pipeline(video), batch_size=None, num_workers=1):
        start = f"{batch['video'].data_ptr():x}-"
        (mapping,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.startswith(start)]
        files.add(mapping.split()[4])
    assert len(files) < 20  # for 40 batches
