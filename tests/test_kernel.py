"""Every variant of the kernel against one float reference, and that reference against independent code."""

import itertools
import subprocess

import av
import numpy as np
import pytest
import reference
import torch
from click.testing import CliRunner
from PIL import Image, ImageOps
from torch.nn.functional import interpolate
from videos import decode_sequentially, draw, write_video

import torchvid as tv
from torchvid.cli import main
from torchvid.transforms import (
    CenterCrop,
    Letterbox,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
    ResizeToCover,
    ThreeCrop,
)

DTYPES = [torch.uint8, torch.float32, torch.float16, torch.bfloat16]
LAYOUTS = ["TCHW", "CTHW", "THWC"]
MEAN, STD = (0.45, 0.4, 0.5), (0.2, 0.25, 0.3)
ONE_LEVEL = 1 / 255


@pytest.fixture(params=["cpu-512", "cpu-256", "cpu-128", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    name, _, bits = request.param.partition("-")
    monkeypatch.setenv("TORCHVID_VECTOR_BITS", bits or "512")
    return name


def noise(height, width, seed=0):
    """Random pixels, with a corner of extremes that overshoot and clip."""
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (height, width, 3), np.uint8)
    image[: height // 3, : width // 3] = 255 * rng.integers(0, 2, (height // 3, width // 3, 3))
    return image


def decode_guarded(path, transforms, seed, device, dtype, layout, size, **options):
    """Decode frame 0 into an awkwardly strided view of a larger tensor. Returns RGB in 0..1, and the batch."""
    sides = {"T": 1, "C": 3, "H": size[0], "W": size[1]}
    shape, steps = [1, *(sides[axis] for axis in layout)], [1, 1, 1, 1, 1 + seed % 2]
    whole = torch.full([n * step + 2 for n, step in zip(shape, steps, strict=True)], 77, dtype=dtype, device=device)
    inside = tuple(slice(1, -1, step) for step in steps)
    if dtype != torch.uint8:
        options |= {"mean": MEAN, "std": STD}
    clip = tv.Clip(path, [0]).with_transforms(transforms, (seed,))
    batch = tv.decode([clip], out=whole[inside], device=device, dtype=dtype, layout=layout, **options)
    pixels = batch["video"][0].permute([layout.index(axis) for axis in "TCHW"])[0].double().cpu().numpy()
    whole[inside] = 77
    assert (whole == 77).all(), "the kernel wrote outside its slot"
    if dtype == torch.uint8:
        return pixels / 255, batch
    return pixels * np.reshape(STD, (3, 1, 1)) + np.reshape(MEAN, (3, 1, 1)), batch


@pytest.mark.parametrize(
    ("codec", "pixel_format", "height", "width"),
    [
        ("ffv1", "yuv420p", 37, 53),
        ("ffv1", "yuv422p10le", 41, 67),
        ("ffv1", "yuv444p16le", 9, 7),
        ("ffv1", "yuv410p", 44, 60),
        ("ffv1", "gbrp12le", 23, 31),
        ("ffv1", "gray", 30, 45),
        # NVDEC takes these, and gives the first three with U and V interleaved.
        ("libx264", "yuv420p", 146, 182),
        ("libx265", "yuv420p10le", 146, 182),
        ("libvpx-vp9", "yuv420p", 147, 181),
        ("libx265", "yuv444p12le", 147, 181),
    ],
)
def test_every_variant_is_within_a_level_of_the_reference(tmp_path, device, codec, pixel_format, height, width):
    path = write_video(tmp_path / "a.mkv", images=[noise(height, width)], codec=codec, pixel_format=pixel_format)
    (frame,) = decode_sequentially(path)
    full = frame.color_range == 2 or (frame.color_range == 0 and pixel_format == "gray")
    for seed, (dtype, layout, bicubic) in enumerate(itertools.product(DTYPES, LAYOUTS, (False, True))):
        size = np.random.default_rng(seed).integers(1, 2 * min(height, 60), 2).tolist()
        crop = RandomResizedCrop(size, interpolation="bicubic" if bicubic else "bilinear")
        pixels, batch = decode_guarded(path, [crop, RandomHorizontalFlip()], seed, device, dtype, layout, size)
        box = batch["video_box"][0].tolist()
        expected = reference.convert(frame, box, size, full=full, bicubic=bicubic and box[2:] != size)
        error = np.abs(pixels - (expected[..., ::-1] if batch["video_flip"][0] else expected)).max()
        assert error <= (1e-4 if dtype == torch.float32 else ONE_LEVEL), f"seed {seed}"


@pytest.mark.parametrize("layout", ["TCHW", "THWC"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_every_reduction_of_a_wide_picture(tmp_path, device, layout, mode):
    """The CPU lays a filter out in its vectors by how much a row shrinks, and stores contiguous rows directly."""
    path = write_video(tmp_path / "a.mkv", images=[noise(8, 640)], codec="ffv1")
    (frame,) = decode_sequentially(path)
    for width in (1400, 700, 640, 500, 331, 224, 150, 97, 70, 40, 17, 3):
        resize = Resize((8, width), interpolation=mode)
        clips = [tv.Clip(path, [0]).with_transforms([resize, RandomHorizontalFlip(p)], ()) for p in (0, 1)]
        expected = reference.convert(frame, size=(8, width), bicubic=mode == "bicubic" and width != 640)
        for dtype, peak, tolerance in ((torch.uint8, 255, 0.52 * ONE_LEVEL), (torch.float32, 1, 1e-4)):
            video = tv.decode(clips, device=device, dtype=dtype, layout=layout)["video"].cpu()
            plain, flipped = video[:, 0].movedim(layout.index("C"), 1)
            assert np.abs(plain.numpy() / peak - expected).max() <= tolerance, width
            assert torch.equal(flipped, plain.flip(-1)), width


@pytest.mark.parametrize(
    ("params", "tags"),
    [
        ("colormatrix=bt709", {"matrix": "bt709"}),
        ("colormatrix=bt2020nc:fullrange=on", {"matrix": "bt2020", "full": True}),
        ("chromaloc=1", {"site": (0.5, 0.5)}),
        ("chromaloc=2", {"site": (0, 0)}),
    ],
)
def test_colour_follows_the_tags(tmp_path, device, params, tags):
    path = write_video(tmp_path / "a.mp4", images=[noise(64, 96)], params=params)
    pixels, _ = decode_guarded(path, [], 0, device, torch.float32, "TCHW", (64, 96))
    assert np.abs(pixels - reference.convert(*decode_sequentially(path), **tags)).max() < 1e-4


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_boxes_and_flips_apply_after_rotation(tmp_path, device, turns, mirrored):
    matrix = np.linalg.matrix_power([[0, -1], [1, 0]], turns) @ np.diag([-1 if mirrored else 1, 1])
    path = write_video(tmp_path / "a.mp4", images=[noise(64, 96)], matrix=matrix.ravel().tolist())
    upright = np.rot90(reference.convert(*decode_sequentially(path)), turns, (1, 2))
    upright = upright[..., ::-1] if mirrored else upright
    chain = [tv.transforms.RandomCrop((31, 40)), RandomHorizontalFlip(1)]
    pixels, batch = decode_guarded(path, chain, 3, device, torch.float32, "TCHW", (31, 40))
    top, left = batch["video_box"][0, :2].int().tolist()
    assert np.abs(pixels - upright[:, top : top + 31, left : left + 40][..., ::-1]).max() < 1e-4


def test_a_crop_after_a_resize_is_a_slice_of_the_resize(tmp_path, device):
    path = write_video(tmp_path / "a.mp4", images=[noise(96, 128)])
    pixels, _ = decode_guarded(path, [Resize((40, 50)), CenterCrop(20)], 0, device, torch.float32, "TCHW", (20, 20))
    assert np.abs(pixels - reference.convert(*decode_sequentially(path), size=(40, 50))[:, 10:30, 15:35]).max() < 1e-4


FILL = (200, 0, 77)


def padded(pixels, size):
    """[3, H, W] in the middle of `size`, where Pillow puts it."""
    frame = np.tile(np.reshape(FILL, (3, 1, 1)) / 255, (1, *size))
    top, left = (round((whole - part) / 2) for whole, part in zip(size, pixels.shape[1:], strict=True))
    frame[:, top : top + pixels.shape[1], left : left + pixels.shape[2]] = pixels
    return frame


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_letterbox_in_every_variant(tmp_path, device, turns, mirrored):
    matrix = np.linalg.matrix_power([[0, -1], [1, 0]], turns) @ np.diag([-1 if mirrored else 1, 1])
    path = write_video(tmp_path / "a.mp4", images=[noise(146, 182)], matrix=matrix.ravel().tolist())
    (frame,) = decode_sequentially(path)
    upright, flip = Image.new("L", (146, 182) if turns % 2 else (182, 146)), RandomHorizontalFlip(1)
    for seed, (dtype, layout) in enumerate(itertools.product(DTYPES, LAYOUTS)):
        rng = np.random.default_rng([seed, turns, mirrored])
        size, (before, after) = rng.integers(2, 90, 2).tolist(), rng.integers(2, size=2).tolist()
        chain = [*[flip] * before, Letterbox(size, FILL), *[flip] * after]
        pixels, _ = decode_guarded(path, chain, seed, device, dtype, layout, size)
        columns, rows = ImageOps.contain(upright, size[::-1]).size
        stored = reference.convert(frame, size=(columns, rows) if turns % 2 else (rows, columns))
        picture = np.rot90(stored, turns, (1, 2))[..., :: -1 if mirrored != before else 1]
        error = np.abs(pixels - padded(picture, size)[..., :: -1 if after else 1]).max()
        assert error <= (1e-4 if dtype == torch.float32 else ONE_LEVEL), f"seed {seed}"


@pytest.mark.parametrize("size", [(40, 40), (31, 90), (64, 101), (133, 96), (32, 48)])
def test_both_fits_give_pillows_pixels(tmp_path, device, size):
    image = Image.fromarray(draw(5))
    path = write_video(tmp_path / "a.mkv", images=[np.asarray(image)], codec="ffv1", pixel_format="bgr0")
    covering = ImageOps.cover(image, size[::-1], Image.Resampling.BILINEAR)
    left, top = round((covering.width - size[1]) / 2), round((covering.height - size[0]) / 2)
    for fit, expected in (
        (ResizeToCover(size), covering.crop((left, top, left + size[1], top + size[0]))),
        (Letterbox(size, FILL), ImageOps.pad(image, size[::-1], Image.Resampling.BILINEAR, FILL)),
    ):
        frame = tv.VideoDecoder(path, device=device, dimension_order="NHWC", transforms=[fit])[0]
        assert np.abs(frame.cpu().numpy().astype(int) - np.asarray(expected)).max() <= 1, fit


def test_every_frame_and_view_gets_its_border(tmp_path, device):
    path = write_video(tmp_path / "a.mp4", 40, height=146, width=182, params="sar=2/1")
    frames, out = [*range(40), 3, 3], torch.full((1, 3, 42, 3, 30, 50), 9, dtype=torch.uint8, device=device)
    plain, boxed = (
        tv.Clip(path, frames).with_transforms([ThreeCrop((140, 35)), last], ())
        for last in (Resize((30, 15)), Letterbox((30, 50), 255))
    )
    expected = torch.nn.functional.pad(tv.decode([plain], device=device)["video"], (18, 17), value=255)
    assert (tv.decode([boxed], device=device, out=out)["video"].int() - expected).abs().max() <= 1


def test_a_border_is_not_tone_mapped_and_shows_in_a_preview(tmp_path, device):
    settings = {"codec": "libx265", "pixel_format": "yuv420p10le", "params": "transfer=smpte2084"}
    path = write_video(tmp_path / "a.mp4", 1, height=146, width=182, **settings)
    frame = tv.VideoDecoder(path, device=device, transforms=[Letterbox(100, FILL)])[0]
    assert frame[:, :10].flatten(1).unique(dim=1).tolist() == [[level] for level in FILL]
    sheet = np.asarray(tv.preview(path, transforms=[Letterbox(100, FILL)], count=1))
    assert (sheet == FILL).all(-1).sum() > 1000


@pytest.mark.parametrize(("fit", "share"), [("crop", 1), ("pad", 0.5)])
def test_the_show_command_draws_the_fits(tmp_path, fit, share):
    path, sheet = (
        write_video(tmp_path / "a.mp4", images=[np.full((32, 64, 3), (255, 0, 0), np.uint8)]),
        tmp_path / "s.png",
    )
    options = ["--fit", fit, "--size", "64", "--count", "1", "--num-frames", "1", "-o", str(sheet)]
    assert CliRunner().invoke(main, ["show", str(path), *options]).exit_code == 0
    rows, columns = np.nonzero((np.abs(np.asarray(Image.open(sheet)).astype(int) - (255, 0, 0)) < 9).all(-1))
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_round_as_torch_does(tmp_path, device, dtype):
    path = write_video(tmp_path / "a.mp4", images=[noise(64, 96)])
    wide, narrow = (
        tv.decode([path], device=device, dtype=d, mean=0.5, std=0.3)["video"] for d in (torch.float32, dtype)
    )
    assert (wide.to(dtype) != narrow).float().mean() < 1e-3  # the two variants may fuse their products differently
    torch.testing.assert_close(narrow, wide.to(dtype))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(50, 70), (224, 224)])
@pytest.mark.parametrize("resizer", ["torch", "torchvision"])
def test_the_reference_agrees_with_swscale_and_torch(tmp_path, mode, size, resizer):
    (frame,) = decode_sequentially(write_video(tmp_path / "a.mp4", images=[draw(5, 240, 320)]))
    crop = torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)[None, :, 11:211, 21:181].float()
    if resizer == "torch":
        theirs = interpolate(crop, size, mode=mode, antialias=True)
    else:
        v2 = pytest.importorskip("torchvision.transforms.v2")
        theirs = v2.functional.resize(crop, size, v2.InterpolationMode(mode))
    ours = 255 * reference.convert(frame, (11, 21, 200, 160), size, bicubic=mode == "bicubic")
    assert np.abs(ours - theirs[0].clamp(0, 255).numpy()).mean() < 2


def write_hdr(path, transfer):
    ramp = np.linspace(0, 200, 192)[None, :, None] * np.random.default_rng(0).uniform(0.6, 1, (20, 1, 3)).repeat(8, 0)
    params = f"colorprim=bt2020:colormatrix=bt2020nc:transfer={transfer}"
    return write_video(path, images=[ramp.astype(np.uint8)], codec="libx265", pixel_format="yuv444p10le", params=params)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_tone_mapping_agrees_with_zimg_and_ffmpeg(tmp_path, ffmpeg, transfer):
    path = write_hdr(tmp_path / "a.mp4", transfer)
    linear = "zscale=t=linear:npl=100:agamma=0,format=gbrpf32le"
    if transfer == "arib-std-b67":  # zimg takes the nominal peak to be that of the HLG display
        linear = "zscale=t=smpte2084:npl=1000:agamma=0,format=gbrpf32le," + linear
    filters = f"{linear},zscale=p=bt709,tonemap=hable:desat=0:peak=10,zscale=t=bt709:agamma=0,format=gbrpf32le"
    raw = subprocess.check_output([ffmpeg, "-v", "error", "-i", path, "-vf", filters, "-f", "rawvideo", "-"])
    theirs = np.frombuffer(raw, np.float32).reshape(3, 160, 192)[[2, 0, 1]].clip(0, 1)
    ours = tv.decode([path], dtype=torch.float32)["video"][0, 0].numpy()
    assert np.abs(ours - theirs).max() <= 2 * ONE_LEVEL


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_is_mapped_alike_everywhere_unless_kept(tmp_path, device, transfer, monkeypatch):
    path = write_hdr(tmp_path / "a.mp4", transfer)
    kept, _ = decode_guarded(path, [], 0, device, torch.float32, "TCHW", (160, 192), hdr="keep")
    assert np.abs(kept - reference.convert(*decode_sequentially(path), matrix="bt2020")).max() < 1e-4
    mapped, _ = decode_guarded(path, [], 0, device, torch.float32, "TCHW", (160, 192))
    monkeypatch.delenv("TORCHVID_VECTOR_BITS")
    assert np.abs(mapped - tv.decode([path], dtype=torch.float32)["video"][0, 0].numpy()).max() <= ONE_LEVEL
    assert np.abs(mapped - kept).max() > 0.05


def test_packed_formats_are_unpacked_exactly(tmp_path, device):
    image = noise(30, 44)
    path = write_video(tmp_path / "a.avi", images=[image], codec="png", pixel_format="rgb24")
    assert np.array_equal(tv.decode([path], device=device, layout="THWC")["video"][0, 0].cpu(), image)
    path = write_video(tmp_path / "b.avi", images=[image], codec="rawvideo", pixel_format="yuyv422")
    planar = av.VideoFrame.from_ndarray(image, format="rgb24").reformat(format="yuyv422").reformat(format="yuv422p")
    pixels, _ = decode_guarded(path, [], 0, device, torch.float32, "TCHW", (30, 44))
    assert np.abs(pixels - reference.convert(planar)).max() < 1e-4


@pytest.mark.parametrize("width", [*range(4, 12), 34, 35])
def test_narrow_pictures_keep_their_size_in_every_place_that_wants_them(tmp_path, device, width):
    path = write_video(tmp_path / "a.mkv", images=[noise(6, width)], codec="ffv1")
    frames = tv.decode([tv.Clip(path, [0, 0, 0])], device=device, dtype=torch.float32)["video"][0].cpu().numpy()
    assert np.abs(frames - reference.convert(*decode_sequentially(path))).max() < 1e-4
