"""Rows that hold a list of videos, and the batch's keys about each source."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.samplers import RandomIndexClips, UniformFrames
from torchvid.transforms import RandomCrop

FACTS = ["pts", "indices", "is_pad", "box", "flip", "fps", "num_frames", "first_pts", "seed"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Video n has 10 + n frames at 10 + n a second, numbered from 20 n."""
    folder = tmp_path_factory.mktemp("lists")
    return [str(write_video(folder / f"{n}.mp4", 10 + n, fps=10 + n, first=20 * n)) for n in range(4)]


def ends(rows, size, **options):
    return tv.videos(rows).sample_clips(UniformFrames(2)).batch(size).decode_clips(ragged=True, **options)


def shown(entry):
    return [frame_numbers(clip) for clip in entry] if isinstance(entry, list) else frame_numbers(entry)


def expected(choice):
    return list(map(expected, choice)) if isinstance(choice, list) else [20 * choice, 21 * choice + 9]


def rows_of(files, choices):
    paths = [*files, "missing.mp4"]
    return [{"video": [paths[n] for n in each] if isinstance(each, list) else paths[each]} for each in choices]


@pytest.mark.parametrize("size", [1, 2, 6])
def test_each_row_gets_what_it_held(files, device, size):
    choices = [[], [], [2, 0, 2], 1, [3], []]
    batches = list(ends(rows_of(files, choices), size, device=device))
    rows = [{key: values[n] for key, values in batch.items()} for batch in batches for n in range(size)]
    assert [shown(row["video"]) for row in rows] == expected(choices)
    for row, choice in zip(rows, choices, strict=True):
        assert row["valid"]
        assert torch.as_tensor(row["video_num_frames"]).tolist() == np.add(choice, 10).tolist()
        if isinstance(choice, list):
            assert [len(row[f"video_{fact}"]) for fact in FACTS] == [len(choice)] * len(FACTS)
            assert [each.tolist() for each in row["video_indices"]] == [[0, 9 + n] for n in choice]
            assert {each.device.type for fact in FACTS for each in row[f"video_{fact}"]} <= {torch.device(device).type}


def test_the_videos_of_a_list_draw_apart_and_the_first_as_if_alone(files):
    def draws(video, workers=0):
        pipe = tv.videos([{"video": video}]).sample_clips(RandomIndexClips(1)).transform_clips(RandomCrop(8)).batch(1)
        (batch,) = DataLoader(pipe.decode_clips(ragged=True), batch_size=None, num_workers=workers)
        return batch["video_box"][0].tolist(), batch["video_seed"][0].tolist()

    boxes, seeds = draws([files[0]] * 4)
    assert len(set(map(tuple, boxes))) == len(set(seeds)) == 4
    assert (boxes[0], seeds[0]) == draws(files[0])
    assert (boxes, seeds) == draws([files[0]] * 4, workers=1)


def test_a_bad_video_fails_its_whole_row(files):
    choices = [[0, 4, 1], [], 2, [4], [3, 1], 4]
    rows = rows_of(files, choices)
    with pytest.raises(tv.MissingVideoError):
        list(ends(rows, 6))
    (masked,) = ends(rows, 6, on_error="mask")
    assert masked["valid"].tolist() == [False, True, True, False, True, False]
    assert [bool(clip.any()) for clip in masked["video"][0]] == [False] * 3
    assert masked["video_fps"][0].tolist() == [0, 0, 0]
    pipe, replacements = ends(rows, 6, on_error="replace"), set()
    for batch in (batch for _ in range(4) for batch in pipe):
        assert list(map(shown, batch["video"])) == [expected(choices[row]) for row in batch["row"]]
        replacements.add(int(batch["row"][0]))
        replacements.add(int(batch["row"][5]))
    assert replacements == {1, 2, 4}


def test_replacing_keeps_the_form_of_a_batch_without_lists(files):
    (batch,) = ends(rows_of(files, [0, 4, 1]), 3, on_error="replace")
    assert batch["video_box"].shape == (3, 4) and isinstance(batch["video_pts"], list)
    assert batch["video_num_frames"].tolist() == [10 + row // 2 for row in batch["row"].tolist()]


def test_lists_can_be_made_by_hand(files):
    first, drawn = tv.Clip(files[1], [3]), tv.Clip(files[2], sampler=RandomIndexClips(1), end=0.01)
    batch = tv.decode([{"seen": [], "tags": []}, {"seen": [first, drawn], "tags": ["a"]}], ragged=True)
    assert (list(map(shown, batch["seen"])), batch["tags"]) == ([[], [[23], [40]]], [[], ["a"]])
    batch = tv.decode([{"video": files[:2], "end": 0.15}, {"video": [], "end": None}], ragged=True)
    assert list(map(shown, batch["video"])) == [[[0, 1], [20, 21]], []]
    nested = tv.decode([{"a": {"b": [first, first]}}], ragged=True)["a"]
    assert (shown(nested["b"][0]), nested["b_fps"][0].tolist()) == ([[23], [23]], [11, 11])


def test_lists_need_ragged(files):
    with pytest.raises(TypeError, match="ragged=True"):
        list(tv.videos(rows_of(files, [0, [1]])).sample_clips(UniformFrames(2)).batch(2).decode_clips())


def test_a_state_tells_lists_of_other_videos(files):
    state = tv.Loader(ends(rows_of(files, [[0, 1], []]), 1)).state_dict()
    tv.Loader(ends([{"video": ["/moved/0.mp4", "/moved/1.mp4"]}, {"video": []}], 1)).load_state_dict(state)
    with pytest.raises(ValueError, match="another dataset"):
        tv.Loader(ends(rows_of(files, [[0, 2], []]), 1)).load_state_dict(state)


def test_a_batch_has_the_rate_and_length_of_each_whole_video(files, device):
    batch = tv.decode([tv.Clip(file, [0], start=0.3) for file in files], device=device)
    assert batch["video_fps"].tolist() == pytest.approx([10, 11, 12, 13])
    assert batch["video_num_frames"].tolist() == [10, 11, 12, 13]
    assert batch["video_first_pts"].tolist() == [0] * 4


@pytest.mark.parametrize("name", ["video_fps", "video_num_frames", "video_first_pts", "video_seed"])
def test_a_rows_own_field_wins(files, name):
    row = {"video": tv.Clip(files[0], [0]), name: "own"}
    assert tv.decode([row])[name] == tv.decode([{"nested": row}])["nested"][name] == ["own"]


def test_seeds_follow_the_row_the_epoch_and_the_repeat(files):
    def seeds(size, **order):
        pipe = tv.videos(files, num_samples=8, **order).sample_clips(UniformFrames(1)).batch(size).decode_clips()
        return [sorted(seed for batch in pipe for seed in batch["video_seed"].tolist()) for _ in range(2)]

    first, second = seeds(8)
    assert len({*first, *second, *seeds(8, seed=1)[0]}) == 24
    assert seeds(3, shuffle=True) == [first, second]
    for seed in first:
        np.random.RandomState(seed), random.Random(seed), torch.Generator().manual_seed(seed)


def test_seeds_without_a_pipeline_differ_and_leave_torchs_generator_alone(files):
    before = torch.get_rng_state()
    seeds = [tv.decode([tv.Clip(files[0], [0])] * 2)["video_seed"].tolist() for _ in range(2)]
    assert len({*seeds[0], *seeds[1]}) == 4
    assert torch.equal(torch.get_rng_state(), before)
