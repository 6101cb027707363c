"""Sliding windows: their rows and frames, who gets which, and that what they share is decoded once."""

import gc
import itertools
import json
import pickle
import random
import tracemalloc

import numpy as np
import pytest
import torch
from kinds import KINDS
from sounds import write_sound
from surgery import with_data
from torch.utils.data import DataLoader
from videos import frame_numbers, remux, write_video

import torchvid as tv
from torchvid.batches import BatchJob
from torchvid.datapipes import DecodeClips, in_flight
from torchvid.transforms import ColorJitter, RandomResizedCrop, Resize

LONG = 960
SMALL = {"height": 32, "width": 48}
WINDOW_BYTES = 16 * 3 * 32 * 48


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("windows")


@pytest.fixture(scope="module")
def long(folder):
    return write_video(folder / "long.mp4", LONG, gop=60, **SMALL)


@pytest.fixture(scope="module")
def one_group(folder):
    return write_video(folder / "one_group.mp4", LONG, gop=LONG, **SMALL)


@pytest.fixture(scope="module")
def short(folder):
    return [write_video(folder / f"{length}.mp4", length, **SMALL) for length in (50, 3, 33)]


def pictures(counted):
    return counted.stats["cpu_pictures"] + counted.stats["nvdec_pictures"]


def one_pass(path, frames):
    """The pictures that one request for these frames decodes."""
    loader = tv.Loader(tv.videos([tv.Clip(path, sorted(set(frames)))]).batch(1).decode_clips())
    list(loader)
    return pictures(loader)


def shown(batches):
    """The numbers that the frames of each valid window show, which must be the indices that the batch states."""
    windows = []
    for batch in batches:
        valid = batch["valid"]
        assert frame_numbers(batch["video"][valid]) == batch["video_indices"][valid].tolist()
        windows += batch["video_indices"][valid].tolist()
    return windows


def by_hand(length, num_frames, stride, hop):
    """Windows for as long as one could add a later frame. Padding is None."""
    windows = [range(first, first + num_frames * stride, stride) for first in range(0, length, hop)]
    last = max(frame for each in windows for frame in each if frame < length)
    count = next(number for number, each in enumerate(windows, 1) if each[-1] >= last)
    return [[frame if frame < length else None for frame in each] for each in windows[:count]]


@pytest.mark.parametrize("shape", [(8, 1, 8), (4, 2, 8), (16, 2, 8), (4, 3, 2), (1, 1, 1), (2, 1, 20), (3, 4, 6)])
def test_windows_hold_the_frames_that_their_shape_says(short, device, shape):
    rows = tv.windows([{"video": path, "label": 7 + n} for n, path in enumerate(short)], *shape)
    expected = [
        (row, 7 + row, number, frames)
        for row, length in enumerate((50, 3, 33))
        for number, frames in enumerate(by_hand(length, *shape))
    ]
    loader, found = tv.Loader(tv.videos(rows).batch(5).decode_clips(device=device)), []
    for batch in loader:
        frames = np.where(batch["video_is_pad"].cpu(), None, frame_numbers(batch["video"])).tolist()
        found += zip(*(batch[key].tolist() for key in ("source_row", "label", "window")), frames, strict=True)
    assert found == expected
    assert (len(rows), len(loader)) == (len(expected), -(-len(expected) // 5))
    assert rows.column("window").tolist() == [each[2] for each in expected]


@pytest.mark.parametrize("container", ["mp4", "mkv"])
@pytest.mark.parametrize(("fps", "step"), [(30, 1), (10, 3), (60, 0.5)])
def test_with_a_rate_all_three_count_frames_at_that_rate(tmp_path, container, fps, step):
    rows = tv.windows([write_video(tmp_path / f"a.{container}", 48, **SMALL)], 4, 2, 3, fps)
    batch = tv.decode(list(rows))
    expected = [[frame and int(frame * step) for frame in each] for each in by_hand(int(48 / step), 4, 2, 3)]
    assert np.where(batch["video_is_pad"], None, frame_numbers(batch["video"])).tolist() == expected


def test_windows_keep_to_the_start_and_end_of_a_row_at_any_spacing_of_frames(tmp_path):
    path = write_video(tmp_path / "a.mp4", 40, pts=[*range(30), *range(30, 130, 10)], **SMALL)
    rows = [{"video": path, "start": 0.5, "end": 2.0}, {"video": tv.Clip(path, end=0.2)}]
    windows = shown(tv.videos(tv.windows(rows, 6)).batch(3).decode_clips())
    assert windows == [list(range(first, first + 6)) for first in (15, 21, 27, 0)]


@pytest.mark.parametrize(
    ("rows", "arguments", "message"),
    [
        ([], (4,), "no rows"),
        (["a.mp4"], (0,), "num_frames"),
        (["a.mp4"], (4, 1, 0), "hop"),
        (["a.mp4"], (4, 10**30), "at most"),
        ([{"video": "a.mp4", "window": 1}], (4,), "adds the field 'window'"),
        ([tv.Clip("a.mp4", [1])], (4,), "already chosen"),
    ],
)
def test_bad_arguments_are_refused(rows, arguments, message):
    with pytest.raises(ValueError, match=message):
        tv.windows(rows, *arguments)


def test_rows_take_no_memory_for_each_window(long):
    videos = tv.probe_rows([str(long)])[np.zeros(1000, int)]
    tracemalloc.start()
    rows = tv.windows(videos, 1, fps=30_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == pytest.approx(1000 * LONG * 1000, rel=1e-4) and peak < 1 << 20
    assert pickle.loads(pickle.dumps(rows))[-1]["source_row"] == 999
    with pytest.raises(ValueError, match="over the limit"):
        tv.windows(videos, 1, fps=1e30)


@pytest.mark.parametrize(("batch_size", "ranks"), [(1, 1), (3, 1), (32, 1), (500, 1), (1, 8), (5, 3), (32, 8)])
def test_each_rank_decodes_one_pass_over_the_frames_that_it_needs(long, device, batch_size, ranks):
    rows, windows, steps = tv.windows([long], 16, 2, 8), [], set()
    for rank in range(ranks):
        pipe = tv.videos(rows, rank=rank, world_size=ranks).batch(batch_size).decode_clips(device=device)
        batches = list(loader := tv.Loader(pipe))
        windows += (own := shown(batches))
        steps |= {len(batches), len(loader)}
        assert pictures(loader) <= 1.05 * one_pass(long, itertools.chain(*own))
    assert windows == by_hand(LONG, 16, 2, 8) and len(steps) == 1


def test_eight_ranks_together_decode_one_pass_over_many_videos(long):
    rows, total = tv.windows([long] * 17, 16, 2, 8), 0
    for rank in range(8):
        list(loader := tv.Loader(tv.videos(rows, rank=rank, world_size=8).batch(8).decode_clips()))
        total += pictures(loader)
    assert total <= 1.05 * 17 * one_pass(long, range(0, LONG, 2))


@pytest.mark.parametrize(
    "kind",
    [{"gop": 1}, {"codec": "libvpx-vp9"}, {"params": "open-gop=1"}, {"codec": "mpeg4"}],
    ids=["intra", "vp9", "open", "mpeg4"],
)
def test_other_structures_in_memory_are_decoded_once_too(tmp_path, device, kind):
    data = write_video(tmp_path / "a.mkv", 100, **SMALL, **kind).read_bytes()
    loader = tv.Loader(tv.videos(tv.windows([data], 16, 1, 3)).batch(1).decode_clips(device=device))
    assert shown(loader) == by_hand(100, 16, 1, 3)
    assert pictures(loader) <= 1.05 * one_pass(data, range(100))


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_group_too_long_for_memory_is_carried_on(one_group, device, monkeypatch, batch_size):
    monkeypatch.setattr(in_flight, "_MAX_EXTRA_BYTES", 8 * WINDOW_BYTES)
    loader = tv.Loader(tv.videos(tv.windows([one_group], 16, 2, 8)).batch(batch_size).decode_clips(device=device))
    windows = []
    for batch in loader:
        windows += shown([batch])
        assert loader.stats["frames"] <= 16 * (len(windows) + 16 + 2 * batch_size)
    assert windows == by_hand(LONG, 16, 2, 8)
    assert pictures(loader) <= LONG  # FFmpeg reads a few pictures past each piece, before it is known which are wanted.


@pytest.mark.parametrize("prefetch", [1, 2, 6])
def test_any_prefetch_gives_the_same_windows(short, prefetch):
    rows = tv.windows(short, 8, 1, 2)
    assert shown(tv.videos(rows).batch(1).decode_clips(prefetch=prefetch)) == shown([tv.decode(list(rows))])


@pytest.mark.parametrize("options", [{}, {"ragged": True}, {"cache_bytes": 1 << 20}], ids=str)
def test_each_window_has_the_bytes_that_it_would_have_alone(short, device, options):
    rows = tv.concat([tv.windows(short, 6, 2, 3), tv.windows(short, 6)[::-1]])
    pipe = tv.videos(rows).transform_clips(RandomResizedCrop(16), ColorJitter(0.4, 0.4), num_views=2).batch(3)
    alone = [tv.decode([row], device=device)["video"][0] for batch in pipe for row in batch]
    pipe.set_epoch(0)
    together = [clip for batch in pipe.decode_clips(device=device, **options) for clip in batch["video"]]
    assert torch.equal(torch.stack(together), torch.stack(alone))


def test_windows_have_the_sound_that_they_would_have_alone(tmp_path):
    pipe = tv.videos(tv.windows([write_sound(tmp_path / "a.mp4")], 8, hop=5)).sample_audio(8000, duration=0.3).batch(2)
    alone = torch.cat([tv.decode(batch)["video_audio"] for batch in pipe])
    assert alone.any() and torch.equal(torch.cat([batch["video_audio"] for batch in pipe.decode_clips()]), alone)


@pytest.mark.parametrize("name", ["all_keys.mp4", "no_ctts.mp4", "new_size.mp4"])
def test_windows_and_slices_outlast_a_wrong_index(tmp_path, device, name):
    data = KINDS[name].make(tmp_path / name).read_bytes()
    decoder = tv.VideoDecoder(data, device=device)
    expected = by_hand(len(decoder), 4, 1, 2)
    assert shown(tv.videos(tv.windows([data], 4, hop=2)).batch(1).decode_clips(device=device)) == expected
    assert [frame_numbers(decoder[each[0] : each[0] + 4]) for each in expected] == expected


def test_shuffled_windows_are_all_there(short):
    rows = tv.windows(short, 4)
    windows = shown(tv.videos(rows, shuffle=True).batch(4).decode_clips())
    in_order = shown([tv.decode(list(rows))])
    assert windows != in_order and sorted(windows) == sorted(in_order)


def loaders_of(rows, ranks, batch_size):
    return [tv.Loader(tv.videos(rows, rank=rank, world_size=ranks).batch(batch_size)) for rank in range(ranks)]


def test_resuming_on_any_ranks_and_batch_sizes_gives_each_window_once(short):
    rng, every = random.Random(0), tv.windows(short, 1)
    for _ in range(60):
        rows, state, seen = every[: rng.randint(1, len(every))], None, []
        while state is None or state["offset"] < len(rows):
            loaders, steps, states = loaders_of(rows, rng.randint(1, 5), rng.randint(1, 3)), rng.randint(1, 4), []
            for loader in loaders:
                if state:
                    loader.load_state_dict(state)
                tickets = [row.ticket for batch in itertools.islice(loader, steps) for row in batch]
                seen += [ticket.row for ticket in tickets if ticket.valid]
                states.append(json.loads(json.dumps(loader.state_dict())))
            state = states[0]
            assert all(each == state for each in states)
        assert sorted(seen) == list(range(len(rows)))


def test_resuming_on_the_same_ranks_takes_the_steps_of_the_unbroken_pass(short):
    rows = tv.windows(short, 2)
    for first, second in zip(loaders_of(rows, 3, 2), loaders_of(rows, 3, 2), strict=True):
        batches = iter(first)
        next(batches), next(batches)
        second.load_state_dict(state := first.state_dict())
        assert list(second) == list(batches)
    with pytest.raises(ValueError, match="other windows"):
        tv.Loader(tv.videos(tv.windows(short, 1, 2))).load_state_dict(state)
    with pytest.raises(ValueError, match="cuts"):
        second.load_state_dict(state | {"cuts": [[0, 0]]})


@pytest.mark.parametrize("decodes_in_workers", [False, True])
def test_workers_give_the_same_batches(long, decodes_in_workers):
    pipe = tv.videos(tv.windows([long], 16, 2, 8), rank=1, world_size=2).batch(4)
    host = DataLoader(pipe.decode_clips() if decodes_in_workers else pipe, batch_size=None, num_workers=2)
    loader = tv.Loader(host if decodes_in_workers else DecodeClips(host))
    assert (windows := shown(loader)) == by_hand(LONG, 16, 2, 8)[59:]
    assert decodes_in_workers or pictures(loader) <= 1.05 * one_pass(long, itertools.chain(*windows))


@pytest.fixture(scope="module")
def damaged(folder):
    """Frame 44 is damaged, and with it the rest of its group, up to 47."""

    def spoil(packets):
        return [with_data(each, bytes(each)[:9]) if n == 44 else each for n, each in enumerate(packets)]

    return remux(write_video(folder / "whole.mp4", 96, b_frames=0, **SMALL), folder / "damaged.mp4", spoil)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_only_the_windows_that_need_a_damaged_picture_fail(damaged, short, device, batch_size):
    pipe = tv.videos(tv.windows([damaged, "gone.mp4", short[1]], 8, 1, 4)).batch(batch_size)
    batches = list(pipe.decode_clips(device=device, on_error="mask"))
    assert shown(batches) == [*(each for each in by_hand(96, 8, 1, 4) if each[0] not in (40, 44)), [0, 1, *[2] * 6]]
    assert not any(batch["video"][~batch["valid"]].any() for batch in batches)
    assert len(shown(pipe.decode_clips(device=device, on_error="replace"))) == 25
    seen = []
    with pytest.raises(tv.DamagedVideoError, match=r"damaged\.mp4"):
        seen.extend(pipe.decode_clips(device=device))
    assert len(shown(seen)) == 10


def test_a_video_that_has_shrunk_since_it_was_counted_says_so(tmp_path):
    rows = tv.windows([write_video(tmp_path / "a.mp4", 20, **SMALL)], 4)
    write_video(tmp_path / "a.mp4", 8, **SMALL)
    with pytest.raises(tv.SamplingError, match=r"a\.mp4.*ends before window 2"):
        list(tv.videos(rows).batch(2).decode_clips())


def test_an_error_in_a_map_arrives_after_the_batches_that_were_held_back(long):
    seen = []
    with pytest.raises(ZeroDivisionError):
        pipe = tv.videos(tv.windows([long], 4)).map(lambda row: row | {"x": 1 / (row["window"] - 5)})
        seen.extend(pipe.batch(1).decode_clips())
    assert len(shown(seen)) == 5


def test_leaving_a_pass_frees_the_batches_that_were_held_back(long):
    gc.collect()
    gc.disable()
    try:
        next(iter(tv.videos(tv.windows([long], 16, 2, 8)).transform_clips(Resize(8)).batch(2).decode_clips()))
        assert not any(issubclass(type(each), BatchJob) for each in gc.get_objects())
    finally:
        gc.enable()


@pytest.mark.parametrize(("length", "step", "hop"), [(16, 1, 16), (16, 1, 4), (32, 2, 8), (32, 2, 3), (100, 1, 25)])
@pytest.mark.parametrize("video", ["long", "one_group"])
def test_a_decoder_carries_on_through_slices(request, device, video, length, step, hop):
    decoder = tv.VideoDecoder(request.getfixturevalue(video), device=device, num_ffmpeg_threads=1)
    decoder[:length:step]
    before = pictures(decoder)  # A lone request may be shared between engines, which each decode its references.
    for first in range(hop, LONG, hop):
        frames = decoder[first : first + length : step]
        assert frame_numbers(frames) == list(range(LONG)[first : first + length : step])
        frames.zero_()
    # FFmpeg gives out a group's last pictures only when it has been given the next few.
    assert pictures(decoder) - before <= LONG + 5 * decoder.metadata.num_keyframes


def test_slices_in_any_order_have_the_bytes_of_a_single_request(long, device):
    decoder, rng, first = tv.VideoDecoder(long, device=device), random.Random(0), 0
    whole = decoder[:]
    for _ in range(300):
        first = (first + rng.choice([-9, 0, 1, 2, 4, 4, 6, 12, 30])) % LONG
        bounds = first, first + rng.choice([1, 12, 12, 30]), rng.choice([1, 2, 2, 2, 3])
        out = rng.choice([None, torch.empty_like(whole[slice(*bounds)])])
        assert torch.equal(decoder.get_frames_in_range(*bounds, out=out).data, whole[slice(*bounds)])


def test_slices_raise_only_for_damage_that_they_need(damaged, device):
    decoder = tv.VideoDecoder(damaged, device=device)
    for first in range(20, 60):
        if {*range(first, first + 8, 2)} & {44, 45, 46, 47}:
            with pytest.raises(tv.DamagedVideoError):
                decoder[first : first + 8 : 2]
        else:
            assert frame_numbers(decoder[first : first + 8 : 2]) == list(range(first, first + 8, 2))
