"""Pixel transforms from end to end: through each way to decode, and against torchvision on the same frames."""

import pickle

import pytest
import torch
from videos import write_video

import torchvid as tv
from torchvid import transforms as t
from torchvid.samplers import RandomIndexClips, RegularIndexClips

FLIP, GREY = t.RandomHorizontalFlip(1), t.RandomGrayscale(1)
USUAL = [t.RandomResizedCrop(24), t.RandAugment(4, 7), t.ColorJitter(0.4, 0.4, 0.4, 0.1), t.RandomErasing(0.25)]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return str(write_video(tmp_path_factory.mktemp("augmentation") / "a.mp4", 8))


def frames(video, *chain, **options):
    return tv.decode([tv.Clip(video, [0, 5], transforms=chain)], **options)["video"][0]


def count_distinct(pixels):
    return len({each.cpu().numpy().tobytes() for each in pixels})


@pytest.mark.parametrize(
    "recipe",
    [
        lambda m: [m.ColorJitter(contrast=(1.3, 1.3)), m.ColorJitter(hue=(0.2, 0.2)), m.RandomSolarize(99, 1)],
        lambda m: [m.GaussianBlur((9, 3), 2), m.RandomGrayscale(1)],
        lambda m: [m.RandomRotation((25, 25), fill=(255, 0, 9))],
        lambda m: [m.RandomRotation((-40, -40), m.InterpolationMode.BILINEAR, center=(20, 9), fill=None)],
        lambda m: [m.RandomAffine((9, 9), None, (0.7, 0.7), (20, 20, -8, -8), m.InterpolationMode.BILINEAR, [99])],
    ],
)
def test_adopted_chains_give_the_pixels_of_torchvision(recipe, video, device):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    expected = v2.Compose(recipe(v2))(frames(video, device=device).cpu())
    assert (frames(video, *recipe(v2), device=device).cpu().float() - expected).abs().mean() < 0.5


def test_a_threshold_may_be_a_level_or_a_share_of_white(video):
    plain = frames(video)
    for threshold in 128, 0.5:
        assert torch.equal(frames(video, t.RandomSolarize(threshold, 1)), plain.where(plain < 128, 255 - plain))


def test_a_flip_mirrors_what_came_before_it(video, device):
    chain = [t.RandomAffine(30, (0.2, 0.2), shear=20, interpolation="bilinear", center=(9, 20)), t.RandomErasing(1)]
    clips = [tv.Clip(video, [0]).with_transforms(each, (0,)) for each in (chain, [*chain, FLIP])]
    plain, flipped = tv.decode(clips, device=device)["video"].float()
    assert (flipped - plain.flip(-1)).abs().max() <= 1


def test_erasing_follows_normalising(video, device):
    options = {"device": device, "dtype": torch.float32, "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.2, 0.2)}
    erased, plain = frames(video, t.RandomErasing(1, value=(7, 8, 9)), **options), frames(video, **options)
    box = erased[0, 0] == 7
    assert 0.01 < box.float().mean() < 0.35
    torch.testing.assert_close(erased, torch.where(box, erased.new_tensor([7, 8, 9])[:, None, None], plain))


def test_each_clip_and_view_has_its_own_draws_and_its_frames_share_them(video, device):
    def decoded(pipe):
        return next(iter(pipe.batch(2).decode_clips(device=device)))["video"]

    jitter = t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=1)
    # Every frame of every view is the same picture, and the three crops coincide.
    rows = tv.videos([tv.Clip(video, [[3, 3]] * 2)] * 2)
    pixels = decoded(rows.transform_clips(t.ThreeCrop((64, 96)), jitter, num_views=2))
    assert pixels.shape == (2, 12, 2, 3, 64, 96)
    assert count_distinct(pixels.flatten(0, 1)) == 24
    assert torch.equal(pixels[:, :, 0], pixels[:, :, 1])

    views = decoded(rows.transform_clips(jitter).transform_clips(t.RandomErasing(1), num_views=2))[0]
    assert count_distinct(views) == 4
    assert (views[0] == views[1])[(views[0] > 0) & (views[1] > 0)].all()  # drawn before the views parted


def test_random_apply_holds_crops_and_flips_too(video):
    pipe = tv.videos([tv.Clip(video, [0])] * 20).transform_clips(t.RandomApply([t.Resize((64, 96)), FLIP, GREY]))
    batch = tv.decode(list(pipe))
    assert 0 < batch["video_flip"].sum() < 20
    for pixels, is_flipped in zip(batch["video"], batch["video_flip"], strict=True):
        assert torch.equal(pixels, frames(video, *[FLIP, GREY] * int(is_flipped))[:1])


def test_keys_share_their_draws(video):
    pipe = tv.videos([{"left": video, "right": video}] * 3).transform_clips(*USUAL, key=["left", "right"])
    batch = tv.decode(list(pipe))
    assert torch.equal(batch["left"], batch["right"]) and count_distinct(batch["left"]) == 3


def test_a_resumed_run_gives_the_same_pixels(video, device):
    def make_loader(batch_size):
        pipe = tv.videos([video] * 3, shuffle=True, seed=1, num_samples=6).sample_clips(RandomIndexClips(2))
        chain = [*USUAL[:3], t.RandAugment.from_timm("rand-mstd1"), t.RandomErasing(1, value="random")]
        return tv.Loader(pipe.transform_clips(*chain).batch(batch_size).decode_clips(device=device))

    loader, resumed = make_loader(2), make_loader(1)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    rest = torch.cat([batch["video"] for batch in batches])
    assert torch.equal(torch.cat([batch["video"] for batch in resumed]), rest) and count_distinct(rest) == 4


def test_a_masked_row_stays_zero(video):
    pipe = tv.videos([video + ".absent", video]).sample_clips(RegularIndexClips(2))
    pipe = pipe.transform_clips(t.Resize((8, 8)), t.RandomSolarize(0, 1), t.RandomErasing(1, value=9))
    (batch,) = pipe.batch(2).decode_clips(on_error="mask")
    assert not batch["video"][0].any() and batch["video"][1].any()


@pytest.mark.parametrize(("fit", "fitter"), [("crop", t.ResizeToCover), ("pad", t.Letterbox)])
def test_buckets_fit_between_the_crops_and_the_pixel_transforms(fit, fitter, video):
    crop, turn, buckets = t.CenterCrop((40, 80)), t.RandomRotation((20, 20), fill=99), [tv.Bucket(8, 32, 1)]
    (batch,) = tv.videos([video]).bucket_clips(buckets, fit=fit, transforms=[crop, turn, FLIP]).decode_clips()
    assert torch.equal(batch["video"][0, [0, 5]], frames(video, crop, fitter(32), turn, FLIP))
    for pipe, chain, message in [
        (tv.videos([video]), [t.Letterbox(9)], "cannot follow Letterbox"),
        (tv.videos([video]), [t.RandomApply([crop, turn])], "a RandomApply of its own"),
        (tv.videos([video]).transform_clips(turn), [], "cannot follow RandomRotation"),
    ]:
        with pytest.raises(ValueError, match=message):
            pipe.bucket_clips(buckets, fit=fit, transforms=chain)


def test_a_decoder_draws_once_from_the_generator_of_torch(video, device):
    def decoder(seed):
        torch.manual_seed(seed)
        chain = [t.RandAugment.from_timm("rand-n8-p1-m5-mstd3"), t.RandomErasing(1, value="random")]
        return tv.VideoDecoder(video, transforms=chain, device=device)

    first = decoder(0)
    whole = first[:]
    assert torch.equal(first[5], whole[5]) and torch.equal(pickle.loads(pickle.dumps(first))[:], whole)
    assert torch.equal(decoder(0)[:], whole) and not torch.equal(decoder(1)[:], whole)
    with pytest.raises(ValueError, match="move RandomGrayscale after"):
        tv.VideoDecoder(video, transforms=[GREY, t.Resize(9)])
