"""What a row may choose for itself: a sampler, transforms, several views, and where its clips are."""

import copy
import itertools

import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper, Multiplexer
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.samplers import RandomIndexClips, RegularIndexClips
from torchvid.transforms import CenterCrop, RandomCrop, RandomShortestSize, Resize, ThreeCrop

pytestmark = pytest.mark.filterwarnings("ignore:L.* function is not supported by pickle")

SAMPLER = RandomIndexClips(2)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return str(write_video(tmp_path_factory.mktemp("choices") / "a.mp4", 60))


def own(video):
    return tv.Clip(video, sampler=SAMPLER, transforms=[RandomCrop(16)])


def draws(batches, key="video"):
    """Each row's first frame, and the corner of its crop."""
    parts = [torch.cat([batch[f"{key}_indices"][:, :1], batch[f"{key}_box"][:, :2]], 1) for batch in batches]
    return list(map(tuple, torch.cat(parts).tolist()))


def test_in_a_pipeline_a_clip_draws_from_its_ticket(video):
    def pipe(**order):
        return tv.videos([own(video)] * 4, num_samples=8, **order).batch(4)

    loader = tv.Loader(pipe().decode_clips())
    first, second, reseeded = draws(loader), draws(loader), draws(pipe(seed=1).decode_clips())
    assert len({*first, *second, *reseeded}) == 24
    assert all(len(set(values)) > 4 for values in zip(*first, *second, strict=True))
    assert draws(pipe(rank=1, world_size=2).decode_clips()) == first[1::2]
    assert draws(map(tv.decode, DataLoader(pipe(), batch_size=None, num_workers=1))) == first


def test_in_decode_a_clip_draws_from_torch_and_other_clips_leave_it_alone(video):
    rows = [{"video": own(video)}] * 6
    torch.manual_seed(0)
    first, second = draws([tv.decode(rows)]), draws([tv.decode(rows)])
    assert len({*first, *second}) == 12
    torch.manual_seed(0)
    tv.decode([tv.Clip(video, [0])])
    assert draws([tv.decode(rows)]) == first


def test_the_fields_of_a_row_draw_apart_and_keep_to_its_window(video):
    (batch,) = tv.videos([{"a": own(video), "b": own(video), "start": 1, "end": 1.5}] * 4).batch(4).decode_clips()
    assert len({*draws([batch], "a"), *draws([batch], "b")}) == 8
    assert batch["a_indices"].min() >= 30 and batch["a_indices"].max() < 45


def test_a_clips_own_transforms_come_before_those_of_stages(video):
    rows = [tv.Clip(video, transforms=[Resize((32, 48))]), tv.Clip(video), tv.Clip("gone.mp4", transforms=Resize(9))]
    pipe = tv.videos(rows).sample_clips(SAMPLER).transform_clips(CenterCrop(8)).batch(3)
    (batch,) = pipe.decode_clips(on_error="mask")
    assert batch["video_box"].tolist() == [[24, 40, 16, 16], [28, 44, 8, 8], [0, 0, 0, 0]]


def test_a_masked_batch_has_the_shape_that_its_clips_chose():
    assert tv.decode([own("gone.mp4")], on_error="mask")["video"].shape == (1, 2, 3, 16, 16)


def test_views_are_independent_crops_of_the_same_frames(video, device):
    def decoded(**views):
        pipe = tv.videos([video] * 2).sample_clips(RandomIndexClips(3, num_clips=2))
        loader = tv.Loader(pipe.transform_clips(RandomCrop(16), **views).batch(2).decode_clips(device=device))
        (batch,) = loader
        return batch, loader.stats["cpu_pictures"] + loader.stats["nvdec_pictures"]

    (batch, pictures), (single, single_pictures) = decoded(num_views=3), decoded()
    assert batch["video"].shape == (2, 6, 3, 3, 16, 16)
    assert torch.equal(batch["video_indices"], single["video_indices"].repeat_interleave(3, 1))
    assert pictures == single_pictures
    assert len(batch["video_box"].flatten(0, 1).unique(dim=0)) == 12
    whole = tv.VideoDecoder(video, device=device)[:]
    for view, indices, box in zip(*(batch[f"video{k}"].flatten(0, 1) for k in ("", "_indices", "_box")), strict=True):
        top, left = box[:2].long().tolist()
        assert torch.equal(view, whole[indices][..., top : top + 16, left : left + 16])


def test_views_share_the_stages_before_them(video):
    pipe = tv.videos([video]).sample_clips(RegularIndexClips(1)).transform_clips(RandomCrop((32, 64)), Resize(16))
    (batch,) = pipe.transform_clips(ThreeCrop(16), num_views=2).batch(1).decode_clips()
    assert batch["video"].shape == (1, 6, 1, 3, 16, 16)
    assert torch.equal(batch["video"][0, :3], batch["video"][0, 3:])
    (batch,) = pipe.transform_clips(num_views=1).batch(1).decode_clips()
    assert batch["video"].shape == (1, 1, 1, 3, 16, 32)


@pytest.mark.parametrize(("num_clips", "num_views"), [(8, None), (None, 8)])
def test_views_of_several_sizes_are_refused(video, num_clips, num_views):
    pipe = tv.videos([video]).sample_clips(RandomIndexClips(1, num_clips=num_clips))
    with pytest.raises(ValueError, match="one size"):
        list(pipe.transform_clips(RandomShortestSize([16, 32, 64]), num_views=num_views).batch(1).decode_clips())


def test_clips_in_dicts_are_decoded_where_they_are(video, device):
    def row(n, source=video):
        return {"step": n, "seen": {"pose": [n], "cameras": {"top": tv.Clip(source, [n]), "exposure": n / 2}}}

    rows = [row(3), row(5), row(7, "gone.mp4")]
    batch = tv.decode(rows, device=device, on_error="mask")
    cameras = batch["seen"]["cameras"]
    assert (batch.keys(), batch["seen"]["pose"]) == ({"step", "seen", "row", "valid"}, [[3], [5], [7]])
    assert frame_numbers(cameras["top"]) == cameras["top_indices"].tolist() == [[3], [5], [0]]
    assert cameras["exposure"].tolist() == [1.5, 2.5, 3.5] and cameras["top"].device.type == device
    assert rows[0] == row(3)
    (batch,) = tv.videos(rows).batch(3).decode_clips(device=device, on_error="replace")
    assert frame_numbers(batch["seen"]["cameras"]["top"][:, 0]) == batch["step"].tolist()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda clip: tv.decode([{"video": clip, "more": [clip]}]), TypeError, "'more' has clips in a list"),
        (lambda clip: tv.decode([{"a": {"b": ({"c": clip},)}}]), TypeError, "'a.b' has clips in a tuple"),
        (lambda clip: tv.decode([{"a.b": 1, "a": {"b": clip}}]), ValueError, "rename"),
        (lambda clip: tv.decode([{"a": {"b": clip, "b_pts": 1}}]), ValueError, "another name"),
        (lambda clip: tv.Clip("a.mp4", sampler=RandomIndexClips), TypeError, "takes a sampler"),
        (lambda clip: tv.Clip("a.mp4", transforms=[SAMPLER]), TypeError, "cannot be applied while decoding"),
        (lambda clip: tv.videos([clip]).transform_clips(num_views=0), ValueError, "num_views"),
    ],
)
def test_mistakes_say_what_to_do(video, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(tv.Clip(video, [0]))


def popped_in_place(rows):
    rows[:] = [row["video"] for row in rows[1:]]
    return rows


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda rows: [dict(row) for row in rows for _ in range(2)], [1, 1, 3, 3, None, None]),
        (lambda rows: [{**row} for row in reversed(rows)], [None, 3, 1]),
        (lambda rows: [row["video"] for row in rows[::2]], [1, None]),
        (lambda rows: [tv.Clip(row["video"].source, [0]) for row in rows], [1, 3, None]),
        (lambda rows: [*rows, *map(copy.copy, rows)], [1, 3, None] * 2),
        (popped_in_place, [3, None]),
    ],
)
def test_rows_keep_their_place_and_padding_through_a_map_of_batches(video, change, expected):
    (batch,) = tv.videos([video] * 5, rank=1, world_size=2).sample_clips(SAMPLER).batch(3).map(change).decode_clips()
    assert [
        row if valid else None for row, valid in zip(batch["row"].tolist(), batch["valid"], strict=True)
    ] == expected


def test_rows_that_a_map_invents_are_refused(video):
    pipe = tv.videos([video] * 2).batch(2).map(lambda rows: [tv.Clip(f"{video}", [0])] * 3)
    with pytest.raises(ValueError, match="cannot be traced"):
        list(pipe.decode_clips())


JOINS = [
    lambda a, b: a.sample_clips(SAMPLER).mux(b.filter(bool).sample_clips(SAMPLER)),
    lambda a, b: a.mux(b).sample_clips(SAMPLER),
    lambda a, b: Multiplexer(a, b).sample_clips(SAMPLER),
    lambda a, b: a.sample_clips(SAMPLER).mux(b.sample_clips(SAMPLER)),
    lambda a, b: a.sample_clips(SAMPLER).concat(b.sample_clips(SAMPLER)),
    lambda a, b: a.sample_clips(SAMPLER).mux(IterableWrapper(["b.mp4"] * 3).sample_clips(SAMPLER)),
]


@pytest.mark.parametrize("join", JOINS)
def test_joined_sources_draw_apart_and_the_first_as_it_would_alone(join):
    seeds = {row["video"].seed for row in join(tv.videos(["a.mp4"] * 3), tv.videos(["b.mp4"] * 3))}
    assert len(seeds) == 6
    assert {row["video"].seed for row in tv.videos(["a.mp4"] * 3).sample_clips(SAMPLER)} < seeds


def test_zipped_sources_share_their_draws():
    low, high = (tv.videos([name] * 3).sample_clips(SAMPLER) for name in ("low.mp4", "high.mp4"))
    seeds = [row["video"].seed for row in itertools.chain(*low.zip(high))]
    assert seeds[::2] == seeds[1::2]
