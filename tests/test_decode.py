"""``tv.decode``: what a batch holds, ``out=``, and the mistakes that it explains."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.samplers import RandomIndexClips, RegularIndexClips
from torchvid.transforms import RandomHorizontalFlip, Resize, ThreeCrop


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decode")
    return [write_video(folder / "a.mp4"), write_video(folder / "b.mp4", first=100, height=96, width=128)]


def test_a_batch_holds_pixels_facts_and_the_users_fields(videos, device):
    fields = [
        {"label": 3, "text": "a", "state": np.ones(2, np.float32), "json": {"n": 1}, "tags": [1, 2], "note": None},
        {"label": 4, "text": "b", "state": np.zeros(2, np.float32), "json": {"n": 2}, "tags": [3, 4], "note": 1},
    ]
    clips = [tv.Clip(videos[0], [5, 2]), tv.Clip(videos[0].read_bytes(), times=[0.1, 9])]
    batch = tv.decode([{"video": clip, **rest} for clip, rest in zip(clips, fields, strict=True)], device=device)
    assert batch["video"].shape == (2, 2, 3, 64, 96)
    assert batch["video"].is_contiguous()
    assert frame_numbers(batch["video"]) == batch["video_indices"].tolist() == [[5, 2], [3, 59]]
    assert batch["video_pts"].tolist() == [[5 / 30, 2 / 30], [3 / 30, 59 / 30]]
    assert batch["video_is_pad"].tolist() == [[False, False], [False, True]]
    assert batch["video_box"].tolist() == [[0, 0, 64, 96]] * 2
    assert (batch["label"].tolist(), batch["json"]["n"].tolist(), batch["row"].tolist()) == ([3, 4], [1, 2], [0, 1])
    assert (batch["text"], batch["tags"], batch["note"]) == (["a", "b"], [[1, 2], [3, 4]], [None, 1])
    assert (batch["state"].dtype, batch["state"].shape) == (torch.float32, (2, 2))
    assert {value.device.type for value in batch.values() if torch.is_tensor(value)} == {device}


def test_views_come_from_one_decode(videos, device):
    pipe = tv.videos(videos[:1]).sample_clips(RegularIndexClips(4, num_clips=5))
    loader = tv.Loader(pipe.transform_clips(ThreeCrop(64)).batch(1).decode_clips(device=device, layout="CTHW"))
    (batch,) = loader
    assert batch["video"].shape == (1, 15, 3, 4, 64, 64)
    whole = tv.VideoDecoder(videos[0], device=device)[:]
    for view, frames, box in zip(
        batch["video"][0], batch["video_indices"][0], batch["video_box"][0].int(), strict=True
    ):
        assert torch.equal(view.transpose(0, 1), whole[frames, ..., box[1] : box[1] + 64])
    assert loader.stats["pictures_per_frame"] < 1


def test_cameras_of_one_stage_share_their_frames_and_flips(videos, device):
    both, rows = ["left", "right"], 8 * [{"left": videos[0], "right": videos[1]}]
    pipe = tv.videos(rows).sample_clips(RandomIndexClips(2), key=both).transform_clips(RandomHorizontalFlip(), key=both)
    (batch,) = pipe.batch(8).decode_clips(device=device)
    assert torch.equal(batch["left_indices"], batch["right_indices"])
    assert torch.equal(batch["left_flip"], batch["right_flip"])
    assert len(batch["left_indices"].unique()) > 2 == len(batch["left_flip"].unique())


def test_a_sampler_for_one_video_is_refused_as_a_stage(videos):
    with pytest.raises(TypeError, match="such as RandomIndexClips"):
        tv.videos(videos).sample_clips(tv.samplers.clips_at_random_indices)


def test_two_cameras_and_ragged_clips(videos, device):
    rows = [{"left": tv.Clip(videos[n], range(n + 1)), "right": tv.Clip(videos[1 - n], [7])} for n in (0, 1)]
    batch = tv.decode(rows, device=device, ragged=True)
    assert [frame_numbers(clip) for clip in batch["left"] + batch["right"]] == [[0], [100, 101], [107], [7]]
    assert [indices.tolist() for indices in batch["left_indices"]] == [[0], [0, 1]]


def test_out_is_filled_or_refused(videos, device):
    clips = [tv.Clip(videos[0], [1, 9])]
    buffer = torch.zeros(3, 2, 3, 64, 96, dtype=torch.uint8, device=device)
    assert tv.decode(clips, out=buffer[1:2], device=device)["video"].data_ptr() == buffer[1].data_ptr()
    assert frame_numbers(buffer) == [[0, 0], [1, 9], [0, 0]]
    for wrong, message in [
        (buffer, "must have shape"),
        (buffer[:1].float(), "must be torch.uint8"),
        (buffer[:1].to("meta"), f"on {device}"),
        (buffer[:1, :1].expand(1, 2, -1, -1, -1), "share memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            tv.decode(clips, out=wrong, device=device)


def test_masking_spares_the_other_clips_of_the_same_video(videos, tmp_path, device):
    clips = [tv.Clip(videos[0], [4]), tv.Clip(videos[0], [60]), tv.Clip(tmp_path / "none.mp4", [0])]
    batch = tv.decode(clips, device=device, on_error="mask")
    assert batch["valid"].tolist() == [True, False, False]
    assert frame_numbers(batch["video"][0]) == [4]
    assert not batch["video"][1:].any()
    with pytest.raises(tv.SamplingError, match=r"a\.mp4: index 60"):
        tv.decode(clips, device=device)


def test_a_batch_of_only_bad_rows_keeps_its_shape(tmp_path):
    clip = tv.Clip(tmp_path / "none.mp4", [0, 700]).with_transforms([Resize((8, 9))], ())
    assert tv.decode([clip], on_error="mask")["video"].shape == (1, 2, 3, 8, 9)


@pytest.mark.parametrize("workers", [0, 2])
def test_decode_is_a_collate_function(videos, workers):
    rows = [{"video": tv.Clip(videos[0], [n])} for n in range(5)]
    loader = DataLoader(rows, 2, num_workers=workers, collate_fn=partial(tv.decode, dtype=torch.float32))
    assert [frame_numbers(batch["video"][:, 0]) for batch in loader] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"one shape, but .*\.mp4 gives .* ragged=True"),
        ({"mean": 0.5}, "set the dtype to torch.float32"),
        ({"mean": (123, 116, 103), "dtype": torch.float32}, "mean is .* divide it by 255"),
        ({"mean": 0.45, "std": 57, "dtype": torch.float32}, "std is .* divide it by 255"),
        ({"dtype": torch.float64}, "dtype must be one of"),
        ({"layout": "NCHW"}, "layout must be one of"),
        ({"engine": "nvdec"}, "needs device='cuda'"),
        ({"on_error": "replace"}, "use decode_clips"),
    ],
)
def test_mistakes_say_what_to_do(videos, options, message):
    with pytest.raises(ValueError, match=message):
        tv.decode([tv.Clip(path, [0]) for path in videos], **options)


def test_a_field_that_the_batch_would_overwrite_is_refused(videos):
    with pytest.raises(ValueError, match="'valid'"):
        tv.decode([{"video": videos[0], "valid": 1}])
