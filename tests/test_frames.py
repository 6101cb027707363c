import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from torchvid import Frame, FrameBatch


def batch_of(*shape):
    indices = torch.arange(torch.Size(shape).numel()).reshape(shape)
    data = indices[..., None, None, None].expand(*shape, 3, 4, 5).to(torch.uint8)
    return FrameBatch(data, indices.double() / 10, torch.full(shape, 0.1, dtype=torch.float64), indices)


def test_a_frame_unpacks_into_three_fields():
    pixels = torch.zeros(3, 4, 5)
    data, pts, duration = Frame(pixels, torch.tensor(2.0), 1, index=7)
    assert data is pixels
    assert (type(pts), pts, type(duration), duration) == (float, 2.0, float, 1.0)


def test_shapes_are_checked():
    two, three = torch.zeros(2), torch.zeros(3)
    with pytest.raises(ValueError, match="3 dimensions"):
        Frame(torch.zeros(1, 3, 4, 5), 0, 0)
    with pytest.raises(ValueError, match="3 or more dimensions"):
        FrameBatch(torch.zeros(4, 5), two, two)
    with pytest.raises(ValueError, match="duration_seconds must have one entry for each frame"):
        FrameBatch(torch.zeros(2, 3, 4, 5), two, three)
    with pytest.raises(ValueError, match="indices must have one entry for each frame"):
        FrameBatch(torch.zeros(2, 3, 4, 5), two, two, three)


def test_indexing_and_iteration_apply_to_every_field():
    clips = batch_of(2, 3)
    assert len(clips) == 2
    assert [clip.indices.tolist() for clip in clips] == [[0, 1, 2], [3, 4, 5]]
    assert clips[:, -1].pts_seconds.tolist() == [0.2, 0.5]
    frame = clips[1][2]
    assert (frame.data.shape, frame.pts_seconds.shape) == ((3, 4, 5), ())
    assert (frame.data == 5).all()


def test_repr_shows_the_shape_in_place_of_pixels():
    assert repr(Frame(torch.zeros(3, 4, 5), 0.5, 0.1, 5)).splitlines() == [
        "Frame:",
        "  data (shape): torch.Size([3, 4, 5])",
        "  pts_seconds: 0.5",
        "  duration_seconds: 0.1",
        "  index: 5",
    ]
    assert "data (shape): torch.Size([2, 3, 4, 5])" in repr(batch_of(2))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_data_loader_collates_batches(num_workers):
    clips = batch_of(4, 3)
    (batch,) = DataLoader([{"clip": clip} for clip in clips], batch_size=4, num_workers=num_workers)
    for name, field in vars(clips).items():
        torch.testing.assert_close(getattr(batch["clip"], name), field, rtol=0, atol=0)


def test_frames_collate_into_a_batch():
    batch = default_collate([Frame(torch.zeros(3, 4, 5), 1001.3 + index, 0.1, index) for index in range(2)])
    assert batch.data.shape == (2, 3, 4, 5)
    assert (batch.pts_seconds.tolist(), batch.indices.tolist()) == ([1001.3, 1002.3], [0, 1])
    assert default_collate([Frame(torch.zeros(3, 4, 5), 0, 0)])[0].indices is None


def test_pinning_leaves_pixels_on_another_device_alone():
    frame = Frame(torch.zeros(3, 4, 5, device="meta"), 0.5, 0.1)
    assert frame.pin_memory().data is frame.data


@pytest.mark.skipif(not torch.cuda.is_available(), reason="page-locked memory needs CUDA")
def test_a_data_loader_pins_batches():
    (batch,) = DataLoader(list(batch_of(4, 3)), batch_size=4, pin_memory=True)
    assert all(field.is_pinned() for field in vars(batch).values())
