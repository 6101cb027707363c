from importlib import import_module
from itertools import pairwise

import numpy as np
import pytest
import reference
import torch
from kinds import KINDS
from videos import decode_sequentially, draw, frame_numbers, write_video

import torchvid as tv
from torchvid.batches import thumbnails
from torchvid.engine import Request, Stats, Video, get_route
from torchvid.transforms import Resize

one_video = import_module("torchvid.decoders.thumbnails")  # In its package, that name is the function.


def write_flickering(path, count=45, **settings):
    gains = np.random.default_rng(0).uniform(0.6, 1, (count, 3))
    images = [draw(n, 146, 178) for n in range(count)]
    for image, gain in zip(images, gains, strict=True):
        image[40:] = image[40:] * gain
    return write_video(path, images=images, **settings)


def winners(path, bounds):
    histograms = []
    for frame in decode_sequentially(path):
        planes = [plane.astype(int) >> (frame.format.components[0].bits - 8) for plane in reference.planes_of(frame)]
        counts = [np.bincount(plane.ravel(), minlength=256) * (planes[0].size // plane.size) for plane in planes]
        histograms.append(np.concatenate(counts))
    groups = [np.array(histograms[start:stop]) for start, stop in pairwise(bounds)]
    # Scaled by the group's size, so that everything is a whole number and ties are exact.
    return [start + ((len(g) * g - g.sum(0)) ** 2).sum(1).argmin() for start, g in zip(bounds, groups, strict=False)]


@pytest.mark.parametrize(
    ("codec", "pixel_format"),
    [
        ("libx264", "yuv420p"),
        ("libx265", "yuv420p10le"),
        ("libx265", "yuv444p"),
        ("libx265", "yuv444p12le"),
        ("ffv1", "yuv420p16le"),
    ],
)
def test_thumbnails_equal_the_reference(tmp_path, device, codec, pixel_format):
    path = write_flickering(tmp_path / "a.mkv", codec=codec, pixel_format=pixel_format)
    for every in (2, 11, 100):
        best = tv.thumbnails(path, every=every, device=device)
        assert best.indices.tolist() == winners(path, [*range(0, 45, every), 45])
        assert frame_numbers(best.data) == best.indices.tolist()
        assert best.data.device.type == device


@pytest.mark.parametrize("every", [3, 20])
def test_groups_and_videos_longer_than_the_window(tmp_path, device, monkeypatch, every):
    monkeypatch.setattr(thumbnails, "MAX_WINDOW", 7)
    monkeypatch.setattr(one_video, "_MAX_ALBUM_BYTES", 0)
    path = write_flickering(tmp_path / "a.mp4")
    assert tv.thumbnails(path, every, device=device).indices.tolist() == winners(path, [*range(0, 45, every), 45])


@pytest.fixture
def pictures_decoded(monkeypatch):
    """A function that gives the count for the latest call of `thumbnails`."""
    decoders = []
    monkeypatch.setattr(
        one_video, "VideoDecoder", lambda *a, **k: decoders.append(tv.VideoDecoder(*a, **k)) or decoders[-1]
    )
    return lambda: decoders[-1].stats["cpu_pictures"]


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("room", [11, 25, 45])
@pytest.mark.parametrize("settings", [{"gop": 16}, {"gop": 45}, {"gop": 16, "codec": "libvpx-vp9"}])
def test_a_cpu_decodes_no_picture_twice_if_a_group_fits(tmp_path, monkeypatch, pictures_decoded, settings, room, cores):
    monkeypatch.setattr(one_video, "_MAX_ALBUM_BYTES", room * 146 * 178 * 3 // 2)
    monkeypatch.setattr(one_video, "_MIN_PICTURES_PER_CORE", 1)
    path, options = write_flickering(tmp_path / "a.mkv", **settings), {"transforms": [Resize(50)]}
    best = tv.thumbnails(path, 11, num_ffmpeg_threads=cores, **options)
    assert pictures_decoded() == 45
    assert best.indices.tolist() == winners(path, [*range(0, 45, 11), 45])
    expected = tv.VideoDecoder(path, **options).get_frames_at(best.indices)
    assert torch.equal(best.data, expected.data) and torch.equal(best.pts_seconds, expected.pts_seconds)


@pytest.mark.parametrize("name", KINDS)
def test_keeping_pictures_changes_no_thumbnail(tmp_path, monkeypatch, name):
    path = KINDS[name].make(tmp_path / name)
    monkeypatch.setattr(one_video, "MAX_WINDOW", 7)
    monkeypatch.setattr(one_video, "_MIN_PICTURES_PER_CORE", 1)
    kept = tv.thumbnails(path, 7)
    monkeypatch.setattr(one_video, "_MAX_ALBUM_BYTES", 0)
    decoded_again = tv.thumbnails(path, 7)
    assert torch.equal(kept.indices, decoded_again.indices) and torch.equal(kept.data, decoded_again.data)


def test_large_pictures_of_any_width_are_counted_exactly(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (810, 1286, 3), np.uint8)
    path = write_video(tmp_path / "a.mkv", images=[noise], codec="ffv1", pixel_format="yuv444p")
    route, table = get_route(torch.device("cpu"), "cpu", 1), Video(path).table
    counts, slot = thumbnails.allocate_histograms(0, 1, route.device)
    route.submit([Request(table.handle, [slot])], [path], thumbnails.HISTOGRAMS, counts, Stats()).finish()
    planes = reference.planes_of(decode_sequentially(path)[0])
    assert counts.view(3, 256).tolist() == [np.bincount(p.astype(int).ravel(), minlength=256).tolist() for p in planes]


def test_transforms_apply_and_tiny_groups_are_refused(tmp_path):
    path = write_video(tmp_path / "a.mp4", 10)
    assert tv.thumbnails(path, 4, transforms=[Resize((20, 30))]).data.shape == (3, 3, 20, 30)
    with pytest.raises(ValueError, match="at least 2"):
        tv.thumbnails(path, 1)


def test_the_stage_chooses_within_the_window_and_pads(tmp_path, device):
    path = write_flickering(tmp_path / "a.mp4")
    rows = [{"video": path, "start": 0, "end": 9}, {"video": path, "start": 0.5, "end": 1}]
    rows.append({"video": path, "start": 0, "end": 0.05})
    (batch,) = tv.videos(rows).sample_thumbnails(3, device=device).batch(3).decode_clips(device=device)
    expected = [winners(path, [0, 15, 30, 45]), winners(path, [15, 20, 25, 30]), [0, 1, 1]]
    assert batch["video_indices"].tolist() == frame_numbers(batch["video"]) == expected
    assert torch.equal(batch["video_is_pad"].cpu().nonzero(), torch.tensor([[2, 2]]))
