"""The kernel's pixel operations at fixed parameters: against torchvision and timm, and on every device and layout."""

import itertools
import math

import numpy as np
import pytest
import torch
from PIL import Image
from videos import draw, remux, write_video

import torchvid as tv
from torchvid.transforms import Letterbox, RandomHorizontalFlip, RandomResizedCrop, Resize
from torchvid.transforms import operations as op
from torchvid.transforms.framing import PixelTransform

HEIGHT, WIDTH = 61, 83
MEAN, STD = (0.45, 0.4, 0.5), (0.2, 0.25, 0.3)
FILL = (124, 116, 104)
TILT = (0.9137, 0.3119, -4.271, -0.2743, 1.1071, 7.613)
EACH_STEP = [
    *[(code, factor) for code in (op.BRIGHTNESS, op.CONTRAST, op.SATURATION, op.SHARPNESS) for factor in (0.3, 1.7)],
    *[(op.HUE, 0.07), (op.HUE, -0.4), (op.GRAYSCALE,), (op.INVERT,), (op.POSTERIZE, 5), (op.SOLARIZE, 150.5)],
    *[(op.SOLARIZE_ADD, 70, 128), (op.AUTOCONTRAST,), (op.EQUALIZE,), (op.BLUR, 5, 23, 0.8, 3.0)],
    *[(code, 1.3) for code in range(op.PILLOW_BRIGHTNESS, op.PILLOW_SHARPNESS + 1)],
    *[(op.WARP, *TILT, sampling, *FILL) for sampling in range(5)],
    *[(op.ERASE, 3, 5, 20, 40, 1, 2, 3), (op.ERASE_WITH_NOISE, 10, 2, 30, 70, 2**32 - 1)],
]
LONG_PROGRAM = [(op.EQUALIZE,), (op.WARP, *TILT, op.NEAREST, *FILL), (op.CONTRAST, 1.3), (op.SHARPNESS, 1.5)]


class Steps(PixelTransform):
    def __init__(self, *steps):
        self.steps = steps

    def draw(self, height, width, rng):
        return self.steps


@pytest.fixture(params=["cpu-512", "cpu-256", "cpu-128", pytest.param("cuda", marks=pytest.mark.gpu)])
def variant(request, monkeypatch):
    name, _, bits = request.param.partition("-")
    monkeypatch.setenv("TORCHVID_VECTOR_BITS", bits or "512")
    return name


def lossless(path, images):
    return write_video(path, images=list(images), codec="ffv1", pixel_format="bgr0")


@pytest.fixture(scope="module")
def images():
    """Each frame has statistics of its own: a pattern, noise, a dim picture, and one whose red is flat."""
    rng = np.random.default_rng(0)
    pattern, noise = draw(77, HEIGHT, WIDTH), rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    dim = draw(5, HEIGHT, WIDTH) // 3 + noise // 16 + 20
    return np.stack([pattern, noise, dim, np.where([True, False, False], 90, dim).astype(np.uint8)])


@pytest.fixture(scope="module")
def frames(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()


@pytest.fixture(scope="module")
def video(tmp_path_factory, images):
    return lossless(tmp_path_factory.mktemp("programs") / "a.mkv", images)


@pytest.fixture(scope="module")
def h264(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("programs") / "a.mp4", 40, height=146, width=182)


@pytest.fixture(scope="module")
def torchvision():
    return pytest.importorskip("torchvision.transforms.v2.functional")


def clip_of(path, steps, indices=None, before=(), seed=0):
    return tv.Clip(path, indices).with_transforms([*before, Steps(*steps)], (seed,))


def run(path, *steps, **options):
    return tv.decode([clip_of(path, steps)], **options)["video"][0].cpu()


def assert_near(ours, theirs, largest, mean):
    errors = (ours.float() - theirs.float()).abs()
    assert errors.max() <= largest and errors.mean((1, 2, 3)).max() <= mean


@pytest.mark.parametrize(
    ("code", "name", "values", "largest"),
    [
        (op.BRIGHTNESS, "adjust_brightness", [0, 0.6, 1.4, 30.0], 0),
        (op.CONTRAST, "adjust_contrast", [0, 0.1, 0.6, 1.4, 1.9, 30], 1),
        (op.SATURATION, "adjust_saturation", [0, 0.1, 0.6, 1.4, 1.9], 1),
        (op.HUE, "adjust_hue", [-0.5, -0.1, -1e-9, 0.03, 1 / 3, 0.5], 1),
        (op.SHARPNESS, "adjust_sharpness", [0, 0.1, 0.6, 1.4, 1.9, 30], 1),
        (op.POSTERIZE, "posterize", range(9), 0),
        (op.SOLARIZE, "solarize", [0, 100, 195.5, 255], 0),
        (op.INVERT, "invert", [None], 0),
        (op.AUTOCONTRAST, "autocontrast", [None], 0),
        (op.EQUALIZE, "equalize", [None], 0),
        (op.GRAYSCALE, "rgb_to_grayscale", [None], 1),
    ],
)
def test_colour_operations_agree_with_torchvision(torchvision, video, frames, device, code, name, values, largest):
    for given in [() if value is None else (value,) for value in values]:
        assert_near(run(video, (code, *given), device=device), getattr(torchvision, name)(frames, *given), largest, 0.3)


@pytest.mark.parametrize(
    ("sizes", "sigmas"), [([3, 3], [0.1, 0.1]), ([23, 23], [2.0, 2.0]), ([1, 9], [1.0, 5.0]), ([127, 5], [20.0, 0.7])]
)
def test_blur_agrees_with_torchvision(torchvision, video, frames, device, sizes, sigmas):
    ours = run(video, (op.BLUR, *sizes, *sigmas), device=device)
    assert_near(ours, torchvision.gaussian_blur(frames, sizes, sigmas), 1, 0.3)


@pytest.mark.parametrize(("angle", "shift", "scale"), [(7, (0, 0), 1), (-133, (9, -4), 0.71), (0, (-12, 5), 1)])
def test_warps_agree_with_torchvision(torchvision, video, frames, device, angle, shift, scale):
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    x, y = WIDTH / 2 + shift[0], HEIGHT / 2 + shift[1]
    matrix = cos, sin, WIDTH / 2 - cos * x - sin * y, -sin, cos, HEIGHT / 2 + sin * x - cos * y
    for sampling, fill in (op.NEAREST, FILL), (op.BILINEAR, FILL), (op.BILINEAR_UNFILLED, None):
        ours = run(video, (op.WARP, *matrix, sampling, *(fill or (0, 0, 0))), device=device)
        mode = getattr(torchvision.InterpolationMode, "NEAREST" if sampling == op.NEAREST else "BILINEAR")
        theirs = torchvision.affine(frames, angle, list(shift), scale, [0, 0], mode, fill and list(fill))
        if sampling == op.NEAREST:  # torchvision's floats may put a position that is on an edge on either side of it
            assert (ours != theirs).any(1).float().mean() < 0.001
        else:
            assert_near(ours, theirs, 1, 0.1)


def through_pillow(images, change):
    changed = np.stack([np.asarray(change(Image.fromarray(image))) for image in images])
    return torch.from_numpy(changed).permute(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("step", "name", "argument", "largest"),
    [
        *[((op.PILLOW_BRIGHTNESS, factor), "brightness", factor, 1) for factor in (0.1, 1.9)],
        *[((op.PILLOW_CONTRAST, factor), "contrast", factor, 2) for factor in (0.1, 1.63)],
        *[((op.PILLOW_SATURATION, factor), "color", factor, 2) for factor in (0.1, 1.9)],
        *[((op.PILLOW_SHARPNESS, factor), "sharpness", factor, 1) for factor in (0.1, 1.9)],
        *[((op.POSTERIZE, bits), "posterize", bits, 0) for bits in (0, 2)],
        *[((op.SOLARIZE, level), "solarize", level, 0) for level in (77, 256)],
        ((op.SOLARIZE_ADD, 110, 128), "solarize_add", 110, 0),
        ((op.AUTOCONTRAST,), "auto_contrast", None, 1),
        ((op.EQUALIZE,), "equalize", None, 0),
        ((op.INVERT,), "invert", None, 0),
    ],
)
def test_colour_operations_agree_with_timm(video, images, device, step, name, argument, largest):
    operation = getattr(pytest.importorskip("timm.data.auto_augment"), name)
    theirs = through_pillow(images, operation if argument is None else lambda image: operation(image, argument))
    assert_near(run(video, step, device=device), theirs, largest, 0.7)


@pytest.mark.parametrize("matrix", [TILT, (1, 0.2137, 0, 0, 1, 0), (1, 0, 0, 0, 1, -19.215)])
@pytest.mark.parametrize(
    ("sampling", "name"), [(op.NEAREST, "NEAREST"), (op.PILLOW_BILINEAR, "BILINEAR"), (op.PILLOW_BICUBIC, "BICUBIC")]
)
def test_warps_agree_with_pillow_as_timm_calls_it(video, images, device, matrix, sampling, name):
    def warp(image):
        return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling[name], fillcolor=FILL)

    ours, theirs = run(video, (op.WARP, *matrix, sampling, *FILL), device=device), through_pillow(images, warp)
    if sampling == op.NEAREST:
        assert (ours != theirs).any(1).float().mean() < 0.005
    else:
        assert_near(ours, theirs, 1, 0.2)


def test_every_device_gives_the_same_levels(video, variant, monkeypatch):
    clips = [clip_of(video, steps) for steps in [*([step] for step in EACH_STEP), EACH_STEP[8:], LONG_PROGRAM]]
    ours = tv.decode(clips, device=variant)["video"].cpu()
    monkeypatch.setenv("TORCHVID_VECTOR_BITS", "128")
    differs = (ours != tv.decode(clips)["video"]).flatten(1).any(1)
    assert differs.nonzero().tolist() == []


def test_a_program_is_its_steps_in_turn(video, device, tmp_path):
    path = video
    for number, step in enumerate(LONG_PROGRAM):
        path = lossless(tmp_path / f"{number}.mkv", run(path, step, layout="THWC").numpy())
    assert torch.equal(run(video, *LONG_PROGRAM, device=device), run(path))


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 5), (7, 1), (3, 3), (33, 1100)])
def test_frames_of_awkward_sizes(torchvision, video, variant, height, width):
    def resized(*steps, **options):
        return tv.decode([clip_of(video, steps, [1], [Resize((height, width))])], **options)["video"][0].cpu()

    plain = resized(device=variant)
    assert_near(resized((op.SHARPNESS, 1.8), device=variant), torchvision.adjust_sharpness(plain, 1.8), 1, 1)
    assert torch.equal(resized((op.EQUALIZE,), device=variant), torchvision.equalize(plain))
    assert torch.equal(resized((op.AUTOCONTRAST,), device=variant), torchvision.autocontrast(plain))
    # torchvision refuses a kernel that is wider than the frame. NumPy reflects as often as it takes.
    padded = torch.from_numpy(np.pad(plain, [(0, 0), (0, 0), (4, 4), (4, 4)], "reflect"))
    blurred = torchvision.gaussian_blur(padded, [9, 9], [2.0, 2.0])[..., 4:-4, 4:-4]
    assert_near(resized((op.BLUR, 9, 9, 2, 2), device=variant), blurred, 1, 1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16, torch.bfloat16])
def test_every_dtype_and_layout_is_normalised_and_then_erased_within_its_slot(video, variant, dtype):
    expected, options = run(video, *LONG_PROGRAM).double(), {}
    if dtype != torch.uint8:
        expected = (expected / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
        options = {"mean": MEAN, "std": STD}
    expected[..., 5:25, 70:] = torch.tensor([0, 1, 2]).view(3, 1, 1)
    clip = clip_of(video, [*LONG_PROGRAM, (op.ERASE, 5, 70, 20, 13, 0, 1, 2)])
    for layout, gaps in itertools.product(["TCHW", "CTHW", "THWC"], ["between rows", "between values"]):
        order = ["TCHW".index(axis) for axis in layout]
        shape = [1, *expected.permute(order).shape]
        steps = [1, 1, 1, 1, 2] if gaps == "between values" else [1, 1, 2, 1, 1]
        whole = torch.full([n * step for n, step in zip(shape, steps, strict=True)], 77, dtype=dtype, device=variant)
        out = whole[tuple(slice(None, None, step) for step in steps)]
        tv.decode([clip], out=out, device=variant, dtype=dtype, layout=layout, **options)
        torch.testing.assert_close(out[0].cpu(), expected.permute(order).to(dtype))
        out.fill_(77)
        assert (whole == 77).all(), "a program wrote outside its slot"


def test_erasing_alone_leaves_the_other_values_as_they_were(h264, device):
    options = {"device": device, "dtype": torch.float32, "mean": MEAN, "std": STD}
    boxes = [(op.ERASE, 3, 4, 10, 20, -1.5, 0, 9), (op.ERASE, 140, 170, 99, 99, 0, 0, 0)]
    erased, expected = tv.decode([clip_of(h264, boxes, [3, 4]), tv.Clip(h264, [3, 4])], **options)["video"].cpu()
    expected[..., 3:13, 4:24], expected[..., 140:, 170:] = torch.tensor([-1.5, 0, 9]).view(3, 1, 1), 0
    assert torch.equal(erased, expected)


def test_noise_is_standard_normal_and_shared_by_the_frames(h264, device):
    def noise(seed, **options):
        clip = clip_of(h264, [(op.ERASE_WITH_NOISE, 0, 0, 146, 182, seed)], [0, 9])
        first, second = tv.decode([clip], device=device, **options)["video"][0].cpu().double()
        assert torch.equal(first, second)
        return first

    values = noise(0, dtype=torch.float32, mean=MEAN, std=STD)
    quantiles = torch.special.ndtr(values.flatten().sort().values)
    assert (quantiles - torch.linspace(0, 1, values.numel())).abs().max() < 0.01
    others = [*(values.roll(1, axis) for axis in range(3)), noise(1, dtype=torch.float32)]
    assert max(abs((values * other).mean()) for other in others) < 0.015
    assert (noise(0) - (255 * (0.45 + 0.225 * values)).clamp(0, 255)).abs().max() <= 0.5


@pytest.mark.parametrize("matrix", [None, (0, 1, -1, 0), (-1, 0, 0, -1)])
@pytest.mark.parametrize("params", ["", "transfer=smpte2084:colorprim=bt2020:colormatrix=bt2020nc"])
def test_a_program_works_on_the_finished_frame(tmp_path, device, matrix, params):
    path = write_video(tmp_path / "a.mp4", 2, height=64, width=96, matrix=matrix, params=params)
    before = [Letterbox((50, 60), fill=(9, 99, 199)), RandomHorizontalFlip(1)]
    plain = tv.decode([clip_of(path, [], None, before)], device=device, layout="THWC")["video"][0].cpu()
    expected = run(lossless(tmp_path / "plain.mkv", plain.numpy()), *LONG_PROGRAM)
    for dtype, layout in (torch.uint8, "TCHW"), (torch.float32, "TCHW"), (torch.float16, "THWC"):
        clip = clip_of(path, LONG_PROGRAM, None, before)
        ours = tv.decode([clip], device=device, dtype=dtype, layout=layout)["video"][0].cpu()
        ours = ours.permute([layout.index(axis) for axis in "TCHW"])
        assert torch.equal(ours if dtype == torch.uint8 else (255 * ours.float()).round().byte(), expected)


ENGINES = [("cpu", "auto"), *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in ("auto", "nvdec", "cpu"))]


@pytest.mark.parametrize(("device", "engine"), ENGINES)
def test_each_clip_of_a_large_ragged_batch_gets_its_own_program_once(h264, device, engine):
    """There are more frames than a GPU has processors. Clips share pictures, and one picture twice."""

    def batch(has_programs):
        clips = [
            clip_of(h264, [(op.SOLARIZE_ADD, n, 256)] * (n % 3) * has_programs, [n, n, *range(0, 40, 4)], [crop], n)
            for n, crop in enumerate(RandomResizedCrop((8 + 3 * n, 120 - 2 * n)) for n in range(36))
        ]
        return tv.decode(clips, device=device, engine=engine, ragged=True)["video"]

    for n, (ours, plain) in enumerate(zip(batch(True), batch(False), strict=True)):
        assert torch.equal(ours.int(), (plain.int() + n * (n % 3)).clamp(max=255)), n


@pytest.mark.parametrize(("device", "engine"), ENGINES)
def test_a_damaged_row_is_masked_or_replaced_and_the_others_are_finished(h264, tmp_path, device, engine):
    def spoil(packets):
        memoryview(packets[16])[-300:] = bytes(300)  # a keyframe
        return packets

    good, bad = (clip_of(path, [(op.INVERT,)], [2, 30]) for path in (h264, remux(h264, tmp_path / "bad.mp4", spoil)))
    options = {"device": device, "engine": engine}
    expected = 255 - tv.decode([tv.Clip(h264, [2, 30])], **options)["video"][0]
    masked = tv.decode([bad, good], on_error="mask", **options)
    assert masked["valid"].tolist() == [False, True]
    assert not masked["video"][0].any() and torch.equal(masked["video"][1], expected)
    (replaced,) = tv.videos([good, bad, good]).batch(3).decode_clips(on_error="replace", **options)
    assert all(torch.equal(clip, expected) for clip in replaced["video"])


def test_a_decoder_that_carries_on_runs_the_program_on_each_frame(h264, device):
    inverted = torch.stack(list(tv.VideoDecoder(h264, device=device, transforms=[Steps((op.INVERT,))])))
    assert torch.equal(inverted, 255 - tv.VideoDecoder(h264, device=device)[:])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
@pytest.mark.parametrize(("steps", "launches"), [([], 0), (LONG_PROGRAM, 1)])
def test_the_programs_of_a_batch_take_one_launch(h264, steps, launches):
    clips = [clip_of(h264, steps[n % 3 :], [n, 39 - n]) for n in range(20)]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        tv.decode(clips, device="cuda")
    names = [event.name for event in profiler.events()]
    assert any("convert" in name for name in names) and sum("run_programs" in name for name in names) == launches


@pytest.mark.gpu
def test_working_memory_grows_and_can_be_freed(video, frames):
    for side in 16, 2100, 16:
        plain, inverted = (clip_of(video, steps, [1] * 10, [Resize((side, side))]) for steps in ([], [(op.INVERT,)]))
        pixels = tv.decode([plain, inverted], device="cuda")["video"]
        assert torch.equal(pixels[1], 255 - pixels[0])
    tv.empty_cache()
    assert torch.equal(run(video, (op.INVERT,), device="cuda"), 255 - frames)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([(20,)], "known operations"),
        ([()], "known operations"),
        ([(op.HUE,)], "number of parameters"),
        ([(op.BRIGHTNESS, math.nan)], "finite"),
        ([(op.CONTRAST, math.inf)], "finite"),
        ([(op.BLUR, 4, 3, 1, 1)], "odd kernel sizes"),
        ([(op.BLUR, 3, op.MAX_KERNEL_SIZE + 2, 1, 1)], f"up to {op.MAX_KERNEL_SIZE}"),
        ([(op.WARP, *TILT, 5, *FILL)], "sampling"),
        ([EACH_STEP[-1], (op.INVERT,)], "erasures last"),
        ([(op.INVERT,)] * (op.MAX_STEPS + 1), f"at most {op.MAX_STEPS} steps"),
    ],
)
def test_a_program_that_makes_no_sense_is_refused(video, steps, cause):
    with pytest.raises(RuntimeError, match=cause):
        run(video, *steps)
