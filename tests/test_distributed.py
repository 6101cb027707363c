"""Pipelines on several ranks: real processes, joined by gloo."""

import itertools
import os
import pickle
from datetime import timedelta
from pipes import describe, epochs, labels, requests, rows

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from videos import write_video

import torchvid as tv
from torchvid.datapipes import agreement, hosts
from torchvid.samplers import RandomIndexClips


def run_ranks(job, world_size, folder, *arguments, start_method="fork"):
    """What ``job(*arguments)`` returns on each rank."""
    arguments = (job, arguments, world_size, folder)
    torch.multiprocessing.start_processes(be_a_rank, arguments, world_size, start_method=start_method)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(world_size)]


def be_a_rank(rank, job, arguments, world_size, folder):
    store = folder / f"store-of-{world_size}"
    dist.init_process_group("gloo", store.as_uri(), timedelta(seconds=120), world_size, rank)
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(job(*arguments)))
    dist.barrier()
    dist.destroy_process_group()


def in_step(batches):
    """``batches``, with a collective at each as in training, which hangs unless all ranks take equal steps."""
    for batch in batches:
        dist.all_reduce(torch.zeros(1))
        yield batch


def two_epochs(dataset, workers):
    loader = DataLoader(dataset, batch_size=None, **workers)
    return [describe(in_step(loader)) for _ in range(2)]


@pytest.mark.parametrize(
    ("start_method", "wrap", "workers"),
    [
        ("fork", tv.Loader, {}),
        ("fork", tv.Loader, {"num_workers": 2}),
        ("fork", None, {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}),
        ("spawn", None, {"num_workers": 2, "multiprocessing_context": "fork"}),
    ],
)
def test_ranks_that_inherit_one_pipe_shard_it_and_count_their_own_epochs(tmp_path, start_method, wrap, workers):
    pipe = requests(15)
    seen = run_ranks(two_epochs, 2, tmp_path, wrap(pipe) if wrap else pipe, workers, start_method=start_method)
    assert seen == [epochs(2, count=15, rank=rank, world_size=2) for rank in range(2)]
    assert describe(pipe) == epochs(1, count=15)[0]


def train(batch_size, steps, state):
    loader = tv.Loader(requests(29, batch_size))
    if state:
        loader.load_state_dict(state)
    return labels(in_step(itertools.islice(loader, steps))), loader.state_dict()


def test_two_ranks_resume_as_three(tmp_path):
    before = run_ranks(train, 2, tmp_path, 3, 2, None)
    assert before[0][1] == before[1][1]
    after = run_ranks(train, 3, tmp_path, 2, None, before[0][1])
    assert sorted(label for seen, _ in before + after for label in seen) == list(range(29))


def decode_with_bad_files(video, on_error):
    # All the bad files fall to rank 1, and fill its first batch.
    dataset = [f"{video}.gone" if row in (1, 3, 7) else video for row in range(9)]
    loader = tv.Loader(tv.videos(dataset).sample_clips(RandomIndexClips(2)).batch(2).decode_clips(on_error=on_error))
    batches = list(in_step(loader))
    return [row for batch in batches for row in batch["row"][batch["valid"]].tolist()], len(batches)


@pytest.mark.parametrize(("on_error", "counted"), [("mask", 6), ("replace", 9)])
def test_ranks_keep_step_despite_bad_files(tmp_path, on_error, counted):
    video = write_video(tmp_path / "a.mp4", num_frames=8)
    (first, steps), (second, other_steps) = run_ranks(decode_with_bad_files, 2, tmp_path, video, on_error)
    assert steps == other_steps == 3
    assert len(first + second) == counted
    assert set(first + second) == {0, 2, 4, 5, 6, 8}


def iterate_on_rank_0():
    return describe(tv.Loader(requests())) if dist.get_rank() == 0 else None


def test_one_rank_can_iterate_alone(tmp_path):
    assert run_ranks(iterate_on_rank_0, 2, tmp_path)[0] == epochs(1, rank=0, world_size=2)[0]


def with_an_extra_pass(ranks, steps, names_epochs=False, is_in_step=True):
    """Two epochs, after these ranks have looked at so many batches. Gives the error of a rank that noticed."""
    agreement.PATIENCE = timedelta(seconds=60 if len(ranks) == 2 else 0.1)
    loader = tv.Loader(requests(24))
    if dist.get_rank() in ranks:
        list(itertools.islice(loader, steps))
    dist.barrier()
    seen = []
    for epoch in range(2):
        if names_epochs:
            loader.set_epoch(epoch)
        batches = iter(loader)
        try:
            seen.append(labels(in_step(batches) if is_in_step else batches))
        except RuntimeError as error:
            seen.append(str(error))
            list(in_step(range(2 * is_in_step)))  # which the other rank is waiting for
            loader.set_epoch(epoch + 2)
    return seen


def extra_passes():
    cases = [([0], None), ([1], 1), ([0], 1, False, False), ([0], None, True), ([0, 1], 1), ([0, 1], 1, False, False)]
    return [with_an_extra_pass(*case) for case in cases]


def test_an_extra_pass_on_one_rank_is_noticed_and_one_on_all_ranks_is_harmless(tmp_path):
    whole, peek, peek_without_collectives, *harmless = zip(*run_ranks(extra_passes, 2, tmp_path), strict=True)
    for ranks in whole, peek:
        (error,) = (seen[0] for seen in ranks if isinstance(seen[0], str))
        assert all(words in error for words in ("epoch 0", "epoch 1", "set_epoch"))
    assert "set_epoch" in peek_without_collectives[0][0]
    for first, second in harmless:
        assert [sorted(ours + theirs) for ours, theirs in zip(first, second, strict=True)] == [list(range(24))] * 2


def unusual_loops():
    loader, other = tv.Loader(requests(24)), tv.Loader(requests(24))
    cut_short = [labels(in_step(itertools.islice(loader, 2))) for _ in range(2)]
    zipped = [labels(pair) for pair in in_step(zip(loader, other, strict=True))]
    if dist.get_rank() == 1:  # It is two epochs behind, and that is no fault.
        dist.barrier()
    unhurried = [labels(other) for _ in range(2)]
    if dist.get_rank() == 0:
        dist.barrier()
    return len(cut_short), len(zipped), len(unhurried)


def test_loops_without_set_epoch_may_break_zip_and_lag(tmp_path):
    assert run_ranks(unusual_loops, 2, tmp_path) == [(2, 3, 2)] * 2


@pytest.mark.gpu
def test_nccl_counts_its_collectives_too(tmp_path):
    dist.init_process_group("nccl", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        before = hosts.count_collectives(dist.group.WORLD)
        dist.all_reduce(torch.zeros(1, device="cuda"))
        assert hosts.count_collectives(dist.group.WORLD) > before
    finally:
        dist.destroy_process_group()


def after_torchs_datapipes():
    pipe = IterableWrapper(rows(12)).shuffle().sharding_filter().sample_clips(RandomIndexClips(4))
    return [(row["label"], row["video"].seed) for row in DataLoader(pipe, batch_size=None, num_workers=2)]


def test_ranks_and_workers_after_torchs_sharding_draw_differently(tmp_path):
    seen, seeds = zip(*itertools.chain(*run_ranks(after_torchs_datapipes, 2, tmp_path)), strict=True)
    assert sorted(seen) == list(range(12))
    assert len(set(seeds)) == 12


def label_tensor(batch):
    return torch.tensor([row["label"] for row in batch])


def under_accelerate(folder):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    rank = str(dist.get_rank())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    AcceleratorState._reset_state(reset_partial_state=True)  # which a Trainer may have set before the fork
    accelerator = Accelerator(cpu=True)
    pipe = requests(16).map(label_tensor)
    loader = accelerator.prepare(tv.Loader(pipe))
    accelerator.register_for_checkpointing(loader)
    first = next(iter(loader))
    accelerator.save_state(folder / "checkpoint")
    accelerator.wait_for_everyone()
    accelerator.load_state(folder / "checkpoint")
    seen = torch.cat([accelerator.gather(batch) for batch in [first, *loader]])
    for dataset in (pipe, tv.Loader(pipe)):
        loader = accelerator.prepare(DataLoader(dataset, batch_size=None))
        with pytest.raises(RuntimeError, match=r"Use tv\.Loader"):
            next(iter(loader))
    return sorted(seen.tolist())


def test_accelerate_takes_a_loader_and_is_kept_from_sharding_again(tmp_path):
    assert run_ranks(under_accelerate, 2, tmp_path, tmp_path) == [list(range(16))] * 2
