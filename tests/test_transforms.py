import pickle
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from torchvid import transforms
from torchvid.errors import SamplingError, VideoLimitError
from torchvid.transforms import (
    CenterCrop,
    FitPixels,
    Framing,
    Letterbox,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomShortestSize,
    Resize,
    ResizeToCover,
    ThreeCrop,
    adopt,
    fold,
)

FLIP = RandomHorizontalFlip(1)
PICTURE = torch.rand(3, 45, 80, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


def views(*chain, size=(45, 80), aspect=1.0, frames=1, seed=0):
    return fold(chain, *size, aspect, frames, np.random.default_rng(seed))


def framing(*chain, **options):
    (only,) = views(*chain, **options)
    return only


def draws(transform, count, size=(45, 80), aspect=1.0):
    rng = np.random.default_rng(0)
    return [fold([transform], *size, aspect, 1, rng)[0] for _ in range(count)]


def weights(view, axis):
    """The matrix that resamples one axis of PICTURE as a Framing prescribes."""
    (start, length), (low, extent) = view.box[axis::2], view.bounds[axis::2]
    scale = length / view.size[axis]
    centres = np.arange(PICTURE.shape[1 + axis]) + 0.5
    x = np.abs(centres - (start + scale * (np.arange(view.size[axis])[:, None] + 0.5))) / max(scale, 1)
    cubic = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5 * (x < 2))
    taps = (cubic if view.bicubic else np.maximum(1 - x, 0)) * ((centres > low) & (centres < low + extent))
    return torch.from_numpy(taps / taps.sum(axis=1, keepdims=True))


def render(view):
    pixels = weights(view, 0) @ PICTURE @ weights(view, 1).T
    return pixels.flip(-1) if view.flip else pixels


def resized(pixels, size, mode="bilinear"):
    return interpolate(pixels[None], size, mode=mode, antialias=True)[0]


def test_no_transform_keeps_the_stored_picture():
    assert framing(aspect=2.0) == Framing((0, 0, 45, 80), (0, 0, 45, 80), (45, 80), False, False)


def test_any_chain_with_one_resize_gives_the_pixels_of_its_steps():
    rng = random.Random(0)
    for _ in range(200):
        steps = [*rng.choices(["crop", "flip"], k=rng.randint(0, 5)), "resize"]
        rng.shuffle(steps)
        chain, pixels = [], PICTURE
        for step in steps:
            height, width = pixels.shape[1:]
            if step == "flip":
                chain.append(FLIP)
                pixels = pixels.flip(-1)
            elif step == "crop":
                rows, columns = rng.randint(0, height // 3), rng.randint(0, width // 3)
                chain.append(CenterCrop((height - rows, width - columns)))
                pixels = pixels[:, round(rows / 2) :, round(columns / 2) :][:, : height - rows, : width - columns]
            else:
                size, mode = (rng.randint(9, 99), rng.randint(9, 99)), rng.choice(["bilinear", "bicubic"])
                chain.append(Resize(size, mode))
                pixels = resized(pixels, size, mode)
        torch.testing.assert_close(render(framing(*chain)), pixels, msg=str(chain))


def test_several_resizes_become_one():
    view = framing(Resize((45, 80)), CenterCrop((41, 60)), Resize((82, 30), "bicubic"), CenterCrop(20), Resize(7))
    assert view == Framing((17.5, 20, 10, 40), (2, 10, 41, 60), (7, 7), False, True)
    assert framing(Resize((77, 13)), Resize((3, 49)), Resize(11)).box == (0, 0, 45, 80)


@pytest.mark.parametrize(
    ("transform", "stored", "aspect", "size"),
    [
        (Resize(256), (720, 1280), 1, (256, 455)),
        (Resize([256]), (1280, 720), 1, (455, 256)),
        (Resize(256, max_size=300), (720, 1280), 1, (168, 300)),
        (Resize(None, max_size=2000), (720, 1280), 1, (1125, 2000)),
        (Resize((10, 20)), (720, 1280), 2, (10, 20)),
        (Resize(1080), (1080, 1440), 4 / 3, (1080, 1920)),
        (Resize(100), (300, 400), 0.5, (150, 100)),
        (Resize(None, max_size=10), (2, 1000), 1, (1, 10)),
        (RandomShortestSize(360), (1080, 1440), 4 / 3, (360, 640)),
        (RandomShortestSize(360, max_size=320), (720, 1280), 1, (180, 320)),
        (FitPixels(768 * 28 * 28, multiple_of=28), (1080, 1920), 1, (560, 1008)),
        (FitPixels(768 * 28 * 28, multiple_of=28), (1080, 1440), 4 / 3, (560, 1008)),
        (FitPixels(768 * 28 * 28, multiple_of=28), (240, 320), 1, (252, 308)),
        (FitPixels(min_pixels=128 * 28 * 28, multiple_of=28), (240, 320), 1, (280, 392)),
        (FitPixels(4 * 28 * 28, multiple_of=28), (2, 4000), 1, (28, 112)),
    ],
)
def test_output_sizes(transform, stored, aspect, size):
    view = framing(transform, size=stored, aspect=aspect)
    assert (view.size, view.box) == (size, (0, 0, *stored))


def test_pixels_are_square_after_a_resize():
    assert framing(Resize(540), Resize(270), size=(1080, 1440), aspect=4 / 3).size == (270, 480)


def test_fit_pixels_never_exceeds_its_budgets():
    rng = random.Random(0)
    fit = FitPixels(200_000, min_pixels=190_000, total_pixels=3_000_000, multiple_of=32)
    for _ in range(500):
        frames, size = rng.randint(1, 60), (int(2 ** rng.uniform(0, 12)), int(2 ** rng.uniform(0, 12)))
        height, width = framing(fit, size=size, frames=frames).size
        assert height % 32 == width % 32 == 0
        budget = min(200_000, 3_000_000 / frames)
        assert budget / 4 < height * width <= budget


def test_three_crop_runs_along_the_side_with_more_to_spare():
    assert [view.box[:2] for view in views(ThreeCrop(41))] == [(2, 0), (2, 20), (2, 39)]
    assert [view.box[:2] for view in views(ThreeCrop(45), size=(81, 45))] == [(0, 0), (18, 0), (36, 0)]


def test_three_crop_folds_with_what_is_around_it():
    wide = resized(PICTURE, (27, 48)).flip(-1)
    for view, left in zip(views(Resize(27), FLIP, ThreeCrop(27)), (0, 10, 21), strict=True):
        torch.testing.assert_close(render(view), wide[..., left : left + 27])
    for view, left in zip(views(ThreeCrop(45), Resize(20)), (0, 18, 35), strict=True):
        torch.testing.assert_close(render(view), resized(PICTURE[..., left : left + 45], (20, 20)))


def test_random_choices_are_even():
    corners = Counter(view.box[:2] for view in draws(RandomCrop((44, 78)), 3000))
    assert sorted(corners) == [(top, left) for top in range(2) for left in range(3)]
    assert all(430 < count < 570 for count in corners.values())
    sizes = Counter(view.size for view in draws(RandomShortestSize([9, 90]), 1000))
    assert 450 < sizes[9, 16] == 1000 - sizes[90, 160] < 550
    assert 160 < sum(view.flip for view in draws(RandomHorizontalFlip(0.2), 1000)) < 240


@pytest.mark.parametrize("aspect", [1.0, 1.5])
def test_random_resized_crop_draws_area_and_displayed_ratio(aspect):
    crop = RandomResizedCrop(8, scale=(0.1, 0.3), ratio=(0.5, 2))
    boxes = np.array([view.box for view in draws(crop, 4000, (1000, 1000), aspect)])
    top, left, height, width = boxes.T
    assert (boxes % 1 == 0).all()
    evenly = [
        (height * width / 1e6 - 0.1) / 0.2,
        (np.log2(width * aspect / height) + 1) / 2,
        top / (1000 - height),
        left / (1000 - width),
    ]
    assert np.abs(np.sort(evenly) - np.linspace(0, 1, 4000)).max() < 0.03


@pytest.mark.parametrize(
    ("size", "box"), [((30, 900), (0, 430, 30, 40)), ((900, 30), (430, 0, 40, 30)), ((30, 31), (0, 0, 30, 31))]
)
def test_random_resized_crop_falls_back_to_the_centre(size, box):
    assert framing(RandomResizedCrop(8, scale=(2, 3)), size=size).box == box


def test_the_fits_keep_the_displayed_aspect():
    hdv = {"size": (1080, 1440), "aspect": 4 / 3}
    assert framing(ResizeToCover(540), **hdv)[:3] == ((0, 315, 1080, 810), (0, 0, 1080, 1440), (540, 540))
    boxed = framing(Letterbox(960, 5), **hdv)
    assert boxed[:3] == ((-420, 0, 1920, 1440), (0, 0, 1080, 1440), (960, 960))
    assert boxed.border == ((210, 0, 210, 0), (5, 5, 5))


def test_the_fits_take_any_picture_to_any_size():
    rng = np.random.default_rng(0)
    for height, width, *size in (2 ** rng.uniform(0, 13, (500, 4))).astype(int).tolist():
        covered, boxed = (framing(fit(size), size=(height, width)) for fit in (ResizeToCover, Letterbox))
        assert covered.size == boxed.size == tuple(size)
        assert min(covered.box) >= 0 and (covered.box[2] == height or covered.box[3] == width)
        top, left, bottom, right = boxed.border.margins
        assert 0 <= top + bottom < size[0] and 0 <= left + right < size[1] and 0 in (top + bottom, left + right)


def test_transforms_pickle_and_compare_by_value():
    chain = (Resize(9), RandomShortestSize(9), FitPixels(99), CenterCrop(9), RandomCrop(9), RandomResizedCrop(9), FLIP)
    assert {pickle.loads(pickle.dumps(chain))} == {chain}
    assert {Letterbox(9, 7), ResizeToCover(9)} == {Letterbox([9, 9], [7, 7, 7]), ResizeToCover((9, 9))}
    assert CenterCrop(9) == CenterCrop([9, 9]) != ThreeCrop(9)
    assert Resize(9, interpolation=3) == Resize(9, "bicubic") != Resize(9)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Resize(0), ValueError, "size must be at least 1"),
        (lambda: Resize(22.4), TypeError, "size must be an integer"),
        (lambda: Resize("224"), TypeError, "got '224'"),
        (lambda: Resize((1, 2, 3)), ValueError, "height, width"),
        (lambda: Resize(None), ValueError, "needs a size"),
        (lambda: Resize(9, max_size=9), ValueError, "max_size=9"),
        (lambda: Resize((9, 9), max_size=99), ValueError, "max_size=99"),
        (lambda: Resize(9, antialias=False), ValueError, "always antialiases"),
        (lambda: Resize(9, "nearest"), ValueError, "'bilinear' or 'bicubic'"),
        (lambda: RandomShortestSize([]), ValueError, "at least one length"),
        (lambda: RandomCrop(9, padding=4), ValueError, "cannot pad"),
        (lambda: RandomCrop(9, pad_if_needed=True), ValueError, "cannot pad"),
        (lambda: RandomResizedCrop(9, scale=0.5), TypeError, "pair"),
        (lambda: RandomResizedCrop(9, scale=(1, 0.5)), ValueError, "min <= max"),
        (lambda: RandomResizedCrop(9, ratio=(0, 1)), ValueError, "ratio"),
        (lambda: RandomHorizontalFlip(50), ValueError, "between 0 and 1"),
        (lambda: FitPixels(100, min_pixels=200), ValueError, "200 or more"),
        (lambda: FitPixels(100, multiple_of=28), ValueError, "784 or more"),
        (lambda: adopt(lambda frame: frame), TypeError, "apply anything else to the decoded batch"),
        (lambda: adopt(type("Resize", (), {"size": 9})()), TypeError, "cannot be applied"),
        (lambda: adopt([FLIP]), TypeError, "one by one"),
        (lambda: adopt(RandomHorizontalFlip), TypeError, "call it"),
        (lambda: views(ThreeCrop(9), ThreeCrop(3)), ValueError, "only one ThreeCrop"),
        (lambda: Letterbox(9, 0.5), TypeError, "from 0 to 255.*whatever the dtype"),
        (lambda: Letterbox(9, "red"), TypeError, "got 'red'"),
        (lambda: Letterbox(9, 256), ValueError, "from 0 to 255"),
        (lambda: Letterbox(9, (1, 2)), ValueError, "or three"),
        (lambda: views(Letterbox(9), CenterCrop(10)), ValueError, "move the crops and resizes before it"),
        (lambda: views(Letterbox((45, 80)), FLIP, Resize(45)), ValueError, "Resize cannot follow Letterbox"),
        (lambda: views(Letterbox(9), RandomResizedCrop(4)), ValueError, "cannot follow Letterbox"),
        (lambda: views(Letterbox(9), Letterbox(9)), ValueError, "cannot follow Letterbox"),
        (lambda: views(Letterbox(10**6)), VideoLimitError, "over the limit"),
        (lambda: views(CenterCrop(46)), SamplingError, "46 x 46 .* 45 x 80"),
        (lambda: views(FitPixels(total_pixels=9000, multiple_of=28), frames=12), SamplingError, "12 frames"),
        (lambda: views(Resize(10**6)), VideoLimitError, "over the limit"),
        (lambda: views(Resize((1, 179_000_000))), VideoLimitError, "65,536 along a side"),
        (lambda: views(Resize((65_537, 1))), VideoLimitError, "65,536 along a side"),
    ],
)
def test_what_cannot_be_done_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_adopted_torchvision_chains_give_its_pixels(v2):
    flip = v2.RandomHorizontalFlip(1)
    for chain in (
        [v2.Resize(32), v2.CenterCrop(27)],
        [v2.CenterCrop((40, 33)), v2.Resize((64, 21), v2.InterpolationMode.BICUBIC)],
        [flip, v2.CenterCrop(41), v2.RandomShortestSize(30), flip, v2.RandomCrop(30)],
        [v2.RandomResizedCrop(24, scale=(2, 3)), flip],
    ):
        torch.testing.assert_close(render(framing(*map(adopt, chain))), v2.Compose(chain)(PICTURE))


def test_sizes_round_as_in_torchvision(v2):
    rng = random.Random(0)
    for _ in range(200):
        size, short = (rng.randint(30, 200), rng.randint(30, 200)), rng.randint(20, 60)
        cap = rng.choice([None, short + rng.randint(1, 60)])
        for twin in (
            v2.Resize(short, max_size=cap),
            v2.Resize(None, max_size=short),
            v2.RandomShortestSize(short, cap),
        ):
            assert framing(adopt(twin), size=size).size == twin(torch.zeros(1, *size)).shape[1:]


def test_random_resized_crop_has_the_distribution_of_torchvision(v2):
    torch.manual_seed(0)
    twin, picture = v2.RandomResizedCrop(8), torch.empty(1, 360, 640)
    theirs = np.sort([list(twin.make_params([picture]).values()) for _ in range(4000)], axis=0)
    ours = np.sort([view.box for view in draws(adopt(twin), 4000, (360, 640))], axis=0)
    assert np.abs(ours - theirs).mean(axis=0).max() < 5


def test_torchvision_options_that_cannot_fold_are_refused(v2):
    for twin in (
        v2.RandomCrop(9, padding=1),
        v2.Resize(9, antialias=False),
        v2.Resize(9, v2.InterpolationMode.NEAREST),
    ):
        with pytest.raises(ValueError, match=r"got|not supported"):
            adopt(twin)
    with pytest.raises(TypeError, match="ElasticTransform cannot be applied"):
        adopt(v2.ElasticTransform())


@pytest.mark.parametrize("name", ["Resize", "CenterCrop", "RandomCrop"])
def test_torchcodec_twins_are_adopted(name, torchcodec):
    assert adopt(getattr(torchcodec.transforms, name)((20, 30))) == getattr(transforms, name)((20, 30))
