"""Pipelines from files to pixels: order, resume, hosts and bad files."""

import functools
import itertools
import logging
import time
from pipes import assert_refused, is_even

import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.datapipes import DecodeClips
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import RandomHorizontalFlip, RandomResizedCrop

SAMPLER = RandomIndexClips(3, stride=2)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("videos") / "a.mp4"
    write_video(path, num_frames=20)
    return str(path)


def dataset(video, count=10, bad=()):
    return [{"video": f"{video}.{row}.gone" if row in bad else video, "label": row} for row in range(count)]


def clips(rows, batch_size=3, **order):
    pipe = tv.videos(rows, **{"shuffle": True, **order}).sample_clips(SAMPLER)
    return pipe.transform_clips(RandomResizedCrop(16), RandomHorizontalFlip()).batch(batch_size)


def joined(batches, key):
    return torch.cat([batch[key] for batch in batches])


def test_batches_hold_the_frames_they_name_in_the_order_of_their_rows(video):
    loader = tv.Loader(tv.videos(dataset(video)).sample_clips(SAMPLER).batch(4).decode_clips())
    batches = list(loader)
    assert [type(batch) for batch in batches] == [dict] * len(loader)
    assert joined(batches, "label").tolist() == joined(batches, "row").tolist() == list(range(10))
    indices = joined(batches, "video_indices").tolist()
    assert frame_numbers(joined(batches, "video")) == indices
    assert len({tuple(each) for each in indices}) > 1
    assert loader.stats["batches"] == 3
    assert loader.stats["wait_seconds"] > 0


HOSTS = {
    "one ahead": lambda pipe: pipe.decode_clips(prefetch=1),
    "DataLoader": lambda pipe: DataLoader(pipe.decode_clips(), batch_size=None),
    "forked": lambda pipe: DataLoader(pipe.decode_clips(), batch_size=None, num_workers=2),
    "spawned": lambda pipe: DataLoader(
        pipe.decode_clips(), batch_size=None, num_workers=1, persistent_workers=True, multiprocessing_context="spawn"
    ),
    "prepared": lambda pipe: DecodeClips(DataLoader(pipe, batch_size=None, num_workers=2)),
    "collate_fn": lambda pipe: DataLoader(pipe.datapipe, batch_size=3, collate_fn=tv.decode),
    "batched by DataLoader": lambda pipe: DecodeClips(DataLoader(pipe.datapipe, batch_size=3, collate_fn=list)),
}


@pytest.mark.parametrize("host", HOSTS)
def test_every_host_gives_the_same_pixels(video, host):
    order = {"rank": 2, "world_size": 3, "seed": 4}
    requests, loader = clips(dataset(video, 20), **order), HOSTS[host](clips(dataset(video, 20), **order))
    for _ in range(2):
        batches = list(loader)
        torch.testing.assert_close(batches, [tv.decode(rows) for rows in requests], rtol=0, atol=0)
        assert joined(batches, "valid").tolist() == [True] * 6 + [False]


@pytest.mark.parametrize("host", ["DataLoader", "forked", "prepared"])
def test_resuming_gives_the_pixels_of_an_unbroken_run(video, host):
    def make():
        return tv.Loader(HOSTS[host](clips(dataset(video, 20))))

    loader, resumed = make(), make()
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    torch.testing.assert_close([list(resumed), list(resumed)], [list(batches), list(loader)], rtol=0, atol=0)


def test_workers_prepare_rows_that_this_process_decodes_on_its_device(video, device):
    requests = tv.videos(dataset(video, bad=[4])).sample_clips(SAMPLER).batch(4)
    prepared = DataLoader(requests, batch_size=None, num_workers=2)
    batches = list(tv.Loader(DecodeClips(prepared, device=device, on_error="replace")))
    assert {batch[key].device.type for batch in batches for key in ("video", "label", "valid")} == {device}
    assert frame_numbers(joined(batches, "video")) == joined(batches, "video_indices").tolist()


def test_cuda_in_a_forked_worker_says_what_to_do(video):
    pipe = clips(dataset(video)).decode_clips(device="cuda")
    assert_refused(
        DataLoader(pipe, batch_size=None, num_workers=1, multiprocessing_context="fork"), RuntimeError, "num_workers=0"
    )


@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")
def test_pinning_cuda_batches_says_what_to_do(video):
    pipe = clips(dataset(video)).decode_clips(device="cuda")
    assert_refused(DataLoader(pipe, batch_size=None, pin_memory=True), ValueError, "Drop pin_memory")


def test_resuming_opens_no_file_that_it_skips(tmp_path):
    paths = [tmp_path / f"{row}.mp4" for row in range(3)]
    for path in paths:
        write_video(path, num_frames=8)
    loader = tv.Loader(clips(paths, 1, shuffle=False).decode_clips())
    next(iter(loader))
    paths[0].unlink()
    loader.load_state_dict(loader.state_dict())
    assert joined(loader, "row").tolist() == [1, 2]


def video_and_label(batch):
    return batch["video"], batch["label"]


def test_a_map_after_decoding_keeps_length_resume_and_stats(video):
    loader = tv.Loader(clips(dataset(video), shuffle=False).decode_clips().map(video_and_label))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    assert [label.tolist() for _, label in loader] == [[3, 4, 5], [6, 7, 8], [9]]
    assert (len(loader), loader.stats["batches"]) == (4, 4)


def test_any_iterable_of_batches_is_decoded(video):
    batches = [[tv.Clip(video, [0]), tv.Clip(video, [5])], [tv.Clip(video, [9])]]
    for pipe in (DecodeClips(batches), DecodeClips(iter(batches)), IterableWrapper(batches).decode_clips()):
        decoded = list(tv.Loader(pipe))
        assert frame_numbers(joined(decoded, "video")[:, 0]) == [0, 5, 9]
        assert joined(decoded, "row").tolist() == [0, 1, 2]
    assert len(DecodeClips(batches)) == 2


def first_frame(row):
    return tv.Clip(row["video"], [0])


@pytest.mark.parametrize("host", ["one ahead", "prepared"])
def test_bare_clips_from_a_map_keep_their_position_and_padding(video, host):
    (batch,) = HOSTS[host](tv.videos([video] * 3, rank=1, world_size=2).map(first_frame).batch(2))
    assert (batch["row"].tolist(), batch["valid"].tolist()) == ([1, 0], [True, False])


def test_a_filter_on_one_rank_keeps_the_rows_positions(video):
    pipe = tv.videos(dataset(video)).filter(is_even).sample_clips(SAMPLER).batch(2).decode_clips()
    assert joined(tv.Loader(pipe), "row").tolist() == [0, 2, 4, 6, 8]


def test_thumbnails_come_one_from_each_group(video):
    (batch,) = tv.videos([video]).sample_thumbnails(4).batch(1).decode_clips()
    assert [number // 5 for number in frame_numbers(batch["video"][0])] == [0, 1, 2, 3]


def test_a_bad_file_raises_after_the_batches_before_it(video):
    batches = iter(tv.Loader(clips(dataset(video, bad=[7, 8]), shuffle=False).decode_clips()))
    assert joined(itertools.islice(batches, 2), "label").tolist() == list(range(6))
    with pytest.raises(tv.VideoError, match=r"7\.gone"):
        next(batches)


def fail_on_row_7(row):
    return {**row, "ratio": 1 / (row["label"] - 7)}


def test_an_error_upstream_keeps_its_place_and_is_never_masked(video):
    pipe = tv.videos(dataset(video)).map(fail_on_row_7).sample_clips(SAMPLER).batch(3).decode_clips(on_error="mask")
    batches = iter(pipe)
    next(batches), next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_mask_zeroes_counts_and_logs(video, caplog):
    loader = tv.Loader(clips(dataset(video, bad=[0, 1, 2, 9]), shuffle=False).decode_clips(on_error="mask"))
    with caplog.at_level(logging.WARNING, "torchvid"):
        batches = list(loader)
    expected = joined(clips(dataset(video), shuffle=False).decode_clips(), "video")
    expected[[0, 1, 2, 9]] = 0
    assert torch.equal(joined(batches, "video"), expected)
    assert joined(batches, "valid").tolist() == [row not in (0, 1, 2, 9) for row in range(10)]
    assert loader.stats["masked"] == len(caplog.messages) == 4
    assert "9.gone" in caplog.messages[-1]


@pytest.mark.parametrize("workers", [0, 2])
def test_replace_takes_another_row_whole_and_the_same_on_any_rank(video, workers):
    def decode(**order):
        requests = DataLoader(clips(rows, shuffle=False, **order), batch_size=None, num_workers=workers)
        loader = tv.Loader(DecodeClips(requests, on_error="replace"))
        return list(loader), loader.stats

    rows = dataset(video, bad=[0, 1, 2, 5, 6, 9])
    batches, stats = decode()
    taken = joined(batches, "row")
    assert taken.tolist() == joined(batches, "label").tolist()
    assert set(taken.tolist()) == {3, 4, 7, 8}
    assert taken[[3, 4, 7, 8]].tolist() == [3, 4, 7, 8]
    intact = joined(clips(dataset(video), shuffle=False).decode_clips(), "video")
    assert torch.equal(joined(batches, "video"), intact[taken])
    assert joined(batches, "valid").all()
    assert stats["replaced"] == 6
    assert torch.equal(joined(decode(rank=1, world_size=2)[0], "row"), taken[1::2])


class OneCallerAtATime:
    def __init__(self, rows):
        self.rows, self.busy = rows, False

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        assert not self.busy
        self.busy = True
        time.sleep(0.002)
        self.busy = False
        return self.rows[row]


def test_replacing_needs_no_thread_safe_dataset(video):
    rows = OneCallerAtATime(dataset(video, 40, bad=range(0, 40, 2)))
    assert len(list(clips(rows).decode_clips(on_error="replace", prefetch=20))) == 14


@pytest.mark.parametrize("on_error", ["mask", "replace"])
def test_a_rank_whose_rows_are_all_bad_keeps_step(video, on_error):
    pipe = clips(dataset(video, 4, bad=[1, 3]), 1, shuffle=False, rank=1, world_size=2)
    assert len(list(pipe.decode_clips(on_error=on_error))) == 2


@pytest.mark.parametrize("on_error", ["mask", "replace"])
@pytest.mark.parametrize(("count", "bad"), [(1, [0]), (5, range(5)), (500, range(500)), (130, range(25, 126))])
def test_too_many_failures_stop_the_pass(video, on_error, count, bad):
    with pytest.raises(tv.VideoError, match=r"gone.*gives up"):
        list(clips(dataset(video, count, bad), 16, shuffle=False).decode_clips(on_error=on_error))


@pytest.mark.parametrize(("count", "bad"), [(110, range(10, 110)), (505, range(404, 505))])
def test_failures_within_either_bound_do_not(video, count, bad):
    rows = [{"video": tv.Clip(row["video"], [0])} for row in dataset(video, count, bad)]
    assert joined(tv.videos(rows).batch(101).decode_clips(on_error="mask"), "valid").sum() == count - len(bad)


def test_an_epoch_of_masked_rows_raises_without_a_dataset_too(video):
    pipe = IterableWrapper(dataset(video, 4, bad=range(4))).sample_clips(SAMPLER).transform_clips(RandomResizedCrop(8))
    with pytest.raises(tv.VideoError, match="all 4 rows"):
        list(pipe.batch(2).decode_clips(on_error="mask"))


REPLACING = functools.partial(DecodeClips, on_error="replace")


@pytest.mark.parametrize(
    ("mistake", "error", "remedy"),
    [
        (lambda rows: tv.videos(rows).sample_clips(SAMPLER).decode_clips(), TypeError, r"\.batch\(n\)"),
        (lambda rows: list(IterableWrapper(rows).decode_clips()), TypeError, r"\.batch\(n\)"),
        (lambda rows: clips(rows).decode_clips().decode_clips(), TypeError, "already been decoded"),
        (lambda rows: clips(rows).decode_clips().transform_clips(RandomHorizontalFlip()), TypeError, "The order is"),
        (lambda rows: clips(rows).decode_clips(prefetch=0), ValueError, "prefetch"),
        (lambda rows: clips(rows).decode_clips(mean=[0.5] * 3, std=[0.5] * 3), ValueError, "dtype"),
        (lambda rows: list(DataLoader(clips(rows).decode_clips())), ValueError, "batch_size=None"),
        (lambda rows: REPLACING(IterableWrapper(rows).sample_clips(SAMPLER).batch(2)), ValueError, r"tv\.videos"),
        (lambda rows: REPLACING(tv.videos(rows).filter(is_even).sample_clips(SAMPLER).batch(2)), ValueError, "mask"),
        (lambda rows: REPLACING(clips(rows).map(list)), ValueError, "right before"),
    ],
)
def test_mistakes_say_what_to_do(video, mistake, error, remedy):
    with pytest.raises(error, match=remedy):
        mistake(dataset(video))


def test_kept_views_of_batches_never_change_while_dropped_ones_lend_their_memory(video):
    kept, addresses = {}, set()
    for number, batch in enumerate(tv.videos([tv.Clip(video, [n % 10]) for n in range(200)]).batch(1).decode_clips()):
        addresses.add(batch["video"].data_ptr())
        if number % 7 == 0:
            kept[number] = batch["video"][0, 0] if number % 2 else batch["video"].numpy()[0, 0]
    assert [frame_numbers(torch.as_tensor(view)) for view in kept.values()] == [number % 10 for number in kept]
    assert len(addresses) < 150
