"""`lookup=`, against PyAV's planes and torch's nearest-exact; and frames without a time axis."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from robots import codes_of, write_codes
from videos import decode_sequentially, frame_numbers, write_video

import torchvid as tv
from torchvid.batches.clip import resolve
from torchvid.timeline import Timeline
from torchvid.transforms import (
    ColorJitter,
    Letterbox,
    RandomApply,
    RandomErasing,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    Resize,
    ThreeCrop,
)

FORMATS = {"gray12le": 12, "gray": 8, "yuv420p": 8, "yuv420p10le": 10}
TABLE = torch.randn(4096, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lookup")
    return {"colour": write_video(folder / "colour.mp4", 6)} | {
        name: write_codes(folder / f"{name}.mp4", [codes_of(n, depth) for n in range(6)], name)
        for name, depth in FORMATS.items()
    }


def luma_of(path):
    """[T, 1, H, W]"""
    planes = []
    for frame in decode_sequentially(path):
        dtype = np.uint16 if frame.format.components[0].bits > 8 else np.uint8
        planes.append(np.frombuffer(frame.planes[0], dtype).reshape(frame.height, -1)[:, : frame.width])
    return torch.from_numpy(np.stack(planes).astype(np.int64))[:, None]


def nearest(codes, size):
    return F.interpolate(codes.float(), size, mode="nearest-exact").long()


@pytest.mark.parametrize("name", [*FORMATS, "colour"])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.bfloat16, torch.float32, torch.int64])
def test_each_pixel_is_the_entry_for_its_code(files, name, dtype, device):
    table = TABLE > 0 if dtype is torch.bool else (TABLE * 1000).to(dtype)
    clips = [tv.Clip(files[name], indices, lookup=table) for indices in ([5, 0], [1, 1])]
    frames = tv.decode(clips, device=device, dtype=torch.float16, mean=0.5, std=0.25)["video"]
    assert frames.dtype == dtype
    assert frames.cpu().equal(table[luma_of(files[name])][torch.tensor([[5, 0], [1, 1]])])


@pytest.mark.parametrize("size", [(32, 48), (23, 41), (128, 160)])
@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
def test_resizing_takes_the_nearest_pixel(files, size, layout, device):
    clip = tv.Clip(files["gray12le"], lookup=TABLE.numpy(), transforms=Resize(size))
    frames = tv.decode([clip], device=device, layout=layout)["video"][0].cpu()
    assert frames.permute(*map(layout.index, "TCHW")).equal(TABLE[nearest(luma_of(files["gray12le"]), size)])


def test_it_is_cropped_and_flipped_with_the_colours_and_is_not_painted(files, device):
    rows = [{"rgb": tv.Clip(files["colour"], 2), "depth": tv.Clip(files["gray12le"], 2, lookup=TABLE)}] * 12
    chain = RandomResizedCrop(32), ColorJitter(0.5, 0.5), RandomHorizontalFlip(), RandomErasing(1)
    (batch,) = tv.videos(rows).transform_clips(*chain, key=["rgb", "depth"]).batch(12).decode_clips(device=device)
    assert set(batch["rgb_flip"].tolist()) == {False, True}
    codes = luma_of(files["gray12le"])[2:3]
    for depth, box, flip in zip(batch["depth"].cpu(), batch["rgb_box"].long().tolist(), batch["rgb_flip"], strict=True):
        top, left, height, width = box
        expected = TABLE[nearest(codes[..., top : top + height, left : left + width], (32, 32))][0]
        assert depth.equal(expected.flip(-1) if flip else expected)


def test_a_border_is_zero(files, device):
    clip = tv.Clip(files["gray12le"], 0, lookup=TABLE, transforms=Letterbox((48, 48), fill=200))
    expected = F.pad(TABLE[nearest(luma_of(files["gray12le"])[:1], (32, 48))], (0, 0, 8, 8))
    assert tv.decode([clip], device=device)["video"].cpu().equal(expected)


def test_masking_out_and_ragged(files, device):
    clips = [tv.Clip(path, 1, lookup=TABLE) for path in ("missing.mp4", files["gray12le"])]
    expected = torch.stack([torch.zeros(1, 64, 96), TABLE[luma_of(files["gray12le"])[1]]])
    out = torch.ones(2, 1, 64, 96, device=device)
    assert tv.decode(clips, out, on_error="mask", device=device)["video"].cpu().equal(expected)
    lone = tv.decode(clips[:1], on_error="mask", device=device)["video"]
    assert (lone.shape[:2], lone.ndim, lone.dtype) == ((1, 1), 4, torch.float32)
    mixed = [clips[1], tv.Clip(files["gray12le"], 1, lookup=TABLE > 0)]
    assert tv.decode(mixed, ragged=True, device=device)["video"][1].cpu().equal(expected[1] > 0)
    with pytest.raises(ValueError, match="one dtype"):
        tv.decode(mixed, device=device)
    with pytest.raises(ValueError, match=r"out must be torch\.float32"):
        tv.decode(clips, out.byte(), device=device)


def test_a_table_is_taken_as_it_is_when_the_clip_is_made(files, device):
    table = TABLE.to(device, copy=True)
    clips = [tv.Clip(files["gray12le"], 0, lookup=table.add_(step)) for step in (0, 0, 1)]
    assert clips[0].lookup is clips[1].lookup is pickle.loads(pickle.dumps(clips[0])).lookup
    codes = luma_of(files["gray12le"])[0]
    assert tv.decode(clips, device=device)["video"].cpu().equal(torch.stack([TABLE, TABLE, TABLE + 1])[:, codes])


def test_a_decoder(files, device):
    options = {"transforms": [Resize((32, 32))], "dimension_order": "NHWC", "device": device}
    decoder = tv.VideoDecoder(files["gray12le"], lookup=TABLE, **options)
    expected = TABLE[nearest(luma_of(files["gray12le"]), (32, 32))].permute(0, 2, 3, 1)
    assert torch.stack(list(decoder)).cpu().equal(expected)
    assert pickle.loads(pickle.dumps(decoder))[1:5:2].cpu().equal(expected[1:5:2])
    assert tv.contact_sheet(decoder.get_frames_at([0, 1])).width > 0


def test_with_the_cache_and_with_slices_that_overlap(files, device):
    expected = TABLE[luma_of(files["gray12le"])]
    pipe = tv.videos([tv.Clip(files["gray12le"], n, lookup=TABLE) for n in range(6)])
    loader = tv.Loader(pipe.batch(6).decode_clips(device=device, cache_bytes=1 << 24))
    assert all(batch["video"].cpu().equal(expected) for _ in range(2) for batch in loader)
    assert loader.stats["cached_frames"] >= 6
    decoder = tv.VideoDecoder(files["gray12le"], lookup=TABLE, device=device)
    assert all(decoder[first : first + 3].cpu().equal(expected[first : first + 3]) for first in range(4))


def test_windows_of_depth(files, device):
    rows = tv.windows([tv.Clip(files["gray12le"], lookup=TABLE)], 4, hop=2)
    frames = torch.cat([batch["video"] for batch in tv.videos(rows).batch(1).decode_clips(device=device)])
    assert frames.cpu().equal(TABLE[luma_of(files["gray12le"])][torch.tensor([[0, 1, 2, 3], [2, 3, 4, 5]])])


def test_what_cannot_be_looked_up(files, tmp_path):
    for table in ([], [[1]], np.zeros(70_000), [1j]):
        with pytest.raises(ValueError, match="1-D table"):
            tv.Clip("a.mp4", lookup=table)
    with pytest.raises(TypeError, match="lookup must be"):
        tv.Clip("a.mp4", lookup="depth")
    rgb = write_video(tmp_path / "rgb.mov", 2, codec="png", pixel_format="rgb24")
    for source, table in (files["gray12le"], TABLE[:4095]), (rgb, TABLE):
        with pytest.raises(tv.VideoError, match="lookup"):
            tv.decode([tv.Clip(source, lookup=table)])
    turns = [RandomApply([RandomRotation(10)], 0.0)]
    with pytest.raises(ValueError, match="RandomRotation moves pixels"):
        tv.decode([tv.Clip(files["gray"], lookup=TABLE, transforms=turns)])
    with pytest.raises(ValueError, match="RandomRotation moves pixels"):
        tv.VideoDecoder(files["gray"], lookup=TABLE, transforms=turns)


@pytest.mark.parametrize("layout", ["TCHW", "CTHW", "THWC"])
@pytest.mark.parametrize("transforms", [(), ThreeCrop(48)])
def test_a_bare_number_gives_no_time_axis(files, layout, transforms, device):
    def decoded(*choices):
        clips = [tv.Clip(files["colour"], transforms=transforms, **choice) for choice in choices]
        return tv.decode(clips, layout=layout, device=device)

    bare = decoded({"indices": 0}, {"indices": np.int64(-1)}, {"times": 0.1}, {"times": torch.tensor(9)})
    listed = decoded({"indices": [0]}, {"indices": [5]}, {"times": [0.1]}, {"times": [9]})
    assert bare["video"].equal(listed["video"].squeeze(layout.index("T") - 4))
    assert all(bare[f"video_{fact}"].equal(listed[f"video_{fact}"][..., 0]) for fact in ("pts", "indices", "is_pad"))
    assert tv.contact_sheet(bare).tobytes() == tv.contact_sheet(listed).tobytes()
    if layout == "TCHW" and not transforms:
        assert frame_numbers(bare["video"]) == [0, 5, 3, 5]


def test_the_short_way_to_a_time_agrees_with_the_general_one():
    def outcome(timeline, times, **options):
        try:
            resolved = resolve(tv.Clip("a", times=times, **options), "a", timeline, 8, 8, 1.0)
        except tv.SamplingError as error:
            return str(error)
        return resolved.indices.tolist(), resolved.is_pad.tolist()

    rng = np.random.default_rng(0)
    for _ in range(2000):
        pts = rng.choice([0, 5.0]) + np.cumsum(rng.choice([0, 1e-4, 0.1], 8, p=[0.1, 0.1, 0.8]))
        timeline = Timeline(pts, pts[-1] + 0.1, np.arange(8))
        start, end, *times = rng.choice(pts - pts[0], 4) + rng.choice([0, 0, 5e-5, -5e-5, 5e-4, 0.05, -0.05], 4)
        start, end = min(start, end), max(start, end) + rng.choice([0, 0.2])
        times = [time - start for time in times[: rng.integers(1, 3)]]
        options = {"start": start, "end": end, "tolerance": rng.choice([0, 1e-4, 0.02, 0.06])}
        assert outcome(timeline, times, **options) == outcome(timeline, [times], **options)  # Views go the general way.
