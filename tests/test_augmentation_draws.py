"""What the pixel transforms draw, against what torchvision and timm are seen to do. No video is decoded here."""

import math
import pickle
import random
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image

import torchvid as tv
from torchvid import transforms as t
from torchvid.transforms import operations as op

HEIGHT, WIDTH = 45, 80
DRAWS = 4000
JITTER, ERASE, CROP = t.ColorJitter(0.4), t.RandomErasing(), t.CenterCrop(9)

RECIPES = [
    lambda m: m.ColorJitter(0.4, 0.4, 0.4, 0.1),
    lambda m: m.ColorJitter(brightness=1.5, saturation=(0.2, 0.3), hue=(-0.5, 0.1)),
    lambda m: m.RandomGrayscale(),
    lambda m: m.RandomSolarize(128, p=0.2),
    lambda m: m.GaussianBlur((3, 7)),
    lambda m: m.RandomRotation((-10, 50), center=(5, 30), fill=(1, 2, 3)),
    lambda m: m.RandomAffine(20, (0.1, 0.3), (0.5, 1.2), (-5, 30, 0, 10)),
    lambda m: m.RandomAffine(0, shear=20, center=(0, 9)),
    lambda m: m.RandAugment(4, 7),
    lambda m: m.RandomErasing(0.7, value=(1, 2, 3)),
    lambda m: m.RandomErasing(1, scale=(0.5, 1), ratio=(0.2, 9), value="random"),
    lambda m: m.RandomApply([m.GaussianBlur(5, 1.5), m.RandomApply([m.RandomGrayscale(0.5)], 0.5)], p=0.8),
]


@pytest.fixture
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


def programs(transform, count):
    rng = np.random.default_rng(0)
    drawn = [t.fold([transform], HEIGHT, WIDTH, 1.0, 1, rng)[0].program for _ in range(count)]
    return [[step[:-1] if step[0] == op.ERASE_WITH_NOISE else step for step in steps] for steps in drawn]


def observe(transform, picture, steps, count):
    """What each of so many calls of another library's transform adds to `steps`."""
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    calls = []
    for _ in range(count):
        transform(picture)
        calls.append(steps[:])
        steps.clear()
    return calls


@pytest.fixture
def of_torchvision(v2, monkeypatch):
    """Runs one of its transforms, with the functions that would change the pixels noting their arguments instead."""
    steps = []

    def affine(angle, translate=(0, 0), scale=1, shear=(0, 0), center=None, fill=None, **_):
        centre = center or (WIDTH / 2, HEIGHT / 2)
        matrix = v2.functional._geometry._get_inverse_affine_matrix(centre, angle, translate, scale, shear)
        return op.WARP, *matrix, op.NEAREST, *np.broadcast_to(fill or 0, 3)

    def erase(i, j, h, w, v, inplace):
        return (op.ERASE, i, j, h, w, *v.flatten().tolist()) if v.numel() == 3 else (op.ERASE_WITH_NOISE, i, j, h, w)

    for name, to_step in {
        "adjust_brightness": lambda brightness_factor: (op.BRIGHTNESS, brightness_factor),
        "adjust_contrast": lambda contrast_factor: (op.CONTRAST, contrast_factor),
        "adjust_saturation": lambda saturation_factor: (op.SATURATION, saturation_factor),
        "adjust_hue": lambda hue_factor: (op.HUE, hue_factor),
        "adjust_sharpness": lambda sharpness_factor: (op.SHARPNESS, sharpness_factor),
        "rgb_to_grayscale": lambda num_output_channels: (op.GRAYSCALE,),
        "posterize": lambda bits: (op.POSTERIZE, bits),
        "solarize": lambda threshold: (op.SOLARIZE, threshold),
        "autocontrast": lambda: (op.AUTOCONTRAST,),
        "equalize": lambda: (op.EQUALIZE,),
        "gaussian_blur": lambda kernel_size, sigma: (op.BLUR, *kernel_size, *sigma),
        "affine": affine,
        "rotate": lambda angle, **options: affine(-angle, **options),
        "erase": erase,
    }.items():
        monkeypatch.setattr(v2.functional, name, noting(steps, to_step))
    monkeypatch.setattr(v2.Transform, "_call_kernel", lambda _, function, *args, **kwargs: function(*args, **kwargs))
    return lambda twin, count: observe(twin, torch.zeros(3, HEIGHT, WIDTH, dtype=torch.uint8), steps, count)


@pytest.fixture
def of_timm(monkeypatch):
    """As `of_torchvision`. Warps are noted where they reach Pillow."""
    timm = pytest.importorskip("timm.data.auto_augment")
    steps = []
    samplings = {Image.NEAREST: op.NEAREST, Image.BILINEAR: op.PILLOW_BILINEAR, Image.BICUBIC: op.PILLOW_BICUBIC}
    to_steps = {
        timm.auto_contrast: lambda **_: (op.AUTOCONTRAST,),
        timm.equalize: lambda **_: (op.EQUALIZE,),
        timm.invert: lambda **_: (op.INVERT,),
        timm.posterize: lambda bits, **_: (op.POSTERIZE, np.clip(bits, 0, 8)),
        timm.solarize: lambda threshold, **_: (op.SOLARIZE, threshold),
        timm.solarize_add: lambda amount, **_: (op.SOLARIZE_ADD, amount, 128),
        timm.color: lambda factor, **_: (op.PILLOW_SATURATION, factor),
        timm.contrast: lambda factor, **_: (op.PILLOW_CONTRAST, factor),
        timm.brightness: lambda factor, **_: (op.PILLOW_BRIGHTNESS, factor),
        timm.sharpness: lambda factor, **_: (op.PILLOW_SHARPNESS, factor),
    }
    for name, function in timm.NAME_TO_OP.items():
        if function in to_steps:
            monkeypatch.setitem(timm.NAME_TO_OP, name, noting(steps, to_steps[function]))

    def warp(size, method, data, resample, fillcolor):
        return op.WARP, *data, samplings[resample], *fillcolor

    monkeypatch.setattr(Image.Image, "transform", noting(steps, warp))
    picture = Image.new("RGB", (WIDTH, HEIGHT))
    return lambda config, hparams, count: observe(timm.rand_augment_transform(config, hparams), picture, steps, count)


def noting(steps, to_step):
    def note(picture, *args, **kwargs):
        steps.append(to_step(*args, **kwargs))
        return picture

    return note


def features(drawn):
    """Samples of the number of steps, of the operation at each place, and of each parameter of each operation."""
    samples = defaultdict(list)
    for steps in drawn:
        samples["steps"].append(len(steps))
        for place, (code, *parameters) in enumerate(steps):
            samples["operation at", place].append(code)
            # Which entries of its matrix are 0 tells a turn from a shear or a shift.
            kind = tuple(abs(entry) < 1e-9 for entry in parameters[:6]) if code == op.WARP else ()
            for number, parameter in enumerate(parameters):
                samples["parameter", number, "of", code, kind].append(parameter)
    return samples


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test for each feature, at a level of one in 100,000."""
    ours, theirs = features(ours), features(theirs)
    for name in ours.keys() | theirs.keys():
        a, b = np.sort(ours[name]), np.sort(theirs[name])
        assert abs(len(a) - len(b)) <= 4.5 * math.sqrt(len(a) + len(b)), name
        if len(a) and len(b):
            for one, other in (a, b), (b, a):
                # The slack is for torchvision's numbers, which pass through float32.
                gaps = np.searchsorted(one, one, "right") / len(one) - np.searchsorted(other, one + 1e-4) / len(other)
                assert gaps.max() < 2.5 * math.sqrt(1 / len(a) + 1 / len(b)), name


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: type(recipe(t)).__name__)
def test_draws_have_the_distribution_of_torchvision(recipe, v2, of_torchvision):
    assert_same_distribution(programs(recipe(t), DRAWS), of_torchvision(recipe(v2), DRAWS))


def test_the_comparison_notices_a_small_difference(v2, of_torchvision):
    for ours, theirs in [
        (t.ColorJitter(0.4), v2.ColorJitter(0.5)),
        (t.RandomGrayscale(0.1), v2.RandomGrayscale(0.2)),
        (t.RandAugment(2, 7), v2.RandAugment(2, 8)),
    ]:
        with pytest.raises(AssertionError):
            assert_same_distribution(programs(ours, DRAWS), of_torchvision(theirs, DRAWS))


@pytest.mark.parametrize(("magnitude", "bins"), [(0, 31), (6, 31), (15, 31), (19, 31), (30, 31), (3, 9), (1, 2)])
def test_rand_augment_has_the_very_operations_of_torchvision(magnitude, bins, v2, of_torchvision):
    def distinct(drawn):
        return {tuple(round(number + 1e-5, 3) for number in step) for steps in drawn for step in steps}

    theirs = of_torchvision(v2.RandAugment(60, magnitude, bins), 6)
    assert distinct(programs(t.RandAugment(60, magnitude, bins), 6)) == distinct(theirs)


@pytest.mark.parametrize(
    ("config", "options", "hparams"),
    [
        ("rand-m7-n4-mstd0.5-inc1", {"interpolation": "bicubic"}, {"interpolation": Image.BICUBIC}),
        ("rand-m9-n3-mstd2-p0.8", {"fill": (1, 2, 3)}, {"img_mean": (1, 2, 3)}),
        ("rand-m20-n3-mstd101-mmax15-inc1-p1", {"interpolation": "nearest"}, {"interpolation": Image.NEAREST}),
        ("rand", {}, None),
    ],
)
def test_draws_have_the_distribution_of_timm(config, options, hparams, of_timm):
    assert_same_distribution(
        programs(t.RandAugment.from_timm(config, **options), DRAWS), of_timm(config, hparams, DRAWS)
    )


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: type(recipe(t)).__name__)
def test_twins_of_both_generations_are_adopted(recipe, v2):
    for library in v2, pytest.importorskip("torchvision.transforms"):
        assert t.adopt(recipe(library)) == recipe(t)


def test_what_a_twin_lacks_is_refused(v2):
    timm = pytest.importorskip("timm.data.auto_augment")
    for transform, error, message in [
        (v2.RandomRotation(9, expand=True), ValueError, "use RandomAffine"),
        (v2.RandomAffine(9, fill={"others": 0}), TypeError, "fill must be"),
        (v2.RandomApply([v2.RandomInvert()]), TypeError, "RandomInvert cannot be applied"),
        (v2.Normalize([0], [1]), TypeError, "pass mean= and std="),
        (timm.rand_augment_transform("rand"), TypeError, "use RandAugment.from_timm"),
    ]:
        with pytest.raises(error, match=message):
            t.adopt(transform)


def test_transforms_are_values():
    for recipe in *RECIPES, lambda m: m.RandAugment.from_timm("rand-mstd1"):
        copy = pickle.loads(pickle.dumps(recipe(t)))
        assert copy == recipe(t) == eval(repr(copy), vars(t)) and hash(copy) == hash(recipe(t))
        assert programs(copy, 9) == programs(recipe(t), 9)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: t.ColorJitter(-1), ValueError, "brightness must be 0 or more"),
        (lambda: t.ColorJitter(math.inf), ValueError, "finite"),
        (lambda: t.ColorJitter(hue=0.6), ValueError, "hue must be from 0 to 0.5"),
        (lambda: t.ColorJitter(hue=(0, 0.6)), ValueError, "-0.5 <= min <= max <= 0.5"),
        (lambda: t.ColorJitter(contrast=(1, 2, 3)), TypeError, "contrast must be a pair"),
        (lambda: t.RandomGrayscale(20), ValueError, "between 0 and 1"),
        (lambda: t.RandomSolarize(256), ValueError, "a level up to 255"),
        (lambda: t.GaussianBlur(4), ValueError, "odd"),
        (lambda: t.GaussianBlur(129), ValueError, "up to 127"),
        (lambda: t.GaussianBlur(3, (0, 1)), ValueError, "use RandomApply"),
        (lambda: t.RandomRotation((9, -9)), ValueError, "min <= max"),
        (lambda: t.RandomRotation(9, "lanczos"), ValueError, "'nearest' or 'bilinear' or 'bicubic'"),
        (lambda: t.RandomRotation(9, fill=0.5), TypeError, "whatever the dtype"),
        (lambda: t.RandomAffine(9, translate=(8, 8)), ValueError, "shares of the frame"),
        (lambda: t.RandomAffine(9, scale=(0, 1)), ValueError, "greater than 0"),
        (lambda: t.RandAugment(-1), ValueError, "0 or more"),
        (lambda: t.RandAugment(2, 31), ValueError, "from 0 to 30"),
        (lambda: t.RandAugment.from_timm("augmix-m5"), ValueError, "as in 'rand-m7"),
        (lambda: t.RandAugment.from_timm("rand-m7-t3a"), ValueError, "sets of operations"),
        (lambda: t.RandAugment.from_timm("rand-p2"), ValueError, "between 0 and 1"),
        (lambda: t.RandomErasing(scale=(0.5, 2)), ValueError, "max <= 1"),
        (lambda: t.RandomErasing(value="pixel"), ValueError, "or 'random'"),
        (lambda: t.RandomErasing(value=(1, 2)), ValueError, "three for red"),
        (lambda: t.RandomApply([]), ValueError, "at least one"),
        (lambda: t.RandomApply(JITTER), TypeError, "in brackets"),
        (lambda: t.RandomApply([t.ThreeCrop(9)]), ValueError, "out of RandomApply"),
        (lambda: t.RandomApply([JITTER, CROP]), ValueError, "move ColorJitter after"),
    ],
)
def test_a_bad_argument_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (JITTER, CROP, "CenterCrop cannot follow ColorJitter.*move ColorJitter after the last crop or resize"),
        (t.RandomApply([ERASE], p=0), t.Resize(9), "move RandomErasing after"),
        (ERASE, t.RandomApply([JITTER]), "move RandomErasing to the end"),
        (t.Letterbox(9), CROP, "move the crops and resizes before it"),
        (t.ThreeCrop(9), t.ThreeCrop(3), "only one ThreeCrop"),
        (t.RandAugment(40), t.RandAugment.from_timm("rand-n25"), "65 times; keep to 64"),
    ],
)
def test_an_order_that_cannot_be_honoured_is_refused_before_any_file_is_opened(first, second, message):
    pipe, flip = tv.videos(["absent.mp4"]), t.RandomHorizontalFlip()
    for make in (
        lambda: pipe.transform_clips(first, flip, second),
        lambda: pipe.transform_clips(first, key=["left", "video"]).transform_clips(flip).transform_clips(second),
        lambda: tv.Clip("absent.mp4", transforms=[first, second]),
        # These two can be known only once a row comes.
        lambda: list(tv.videos([tv.Clip("absent.mp4", transforms=[first])]).transform_clips(second)),
        lambda: list(pipe.transform_clips(first).map(dict).transform_clips(second)),
    ):
        with pytest.raises(ValueError, match=message):
            make()
    pipe.transform_clips(first, key="left").transform_clips(second, key="right")
