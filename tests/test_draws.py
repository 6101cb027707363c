"""What a seed draws. These numbers are those of release 0.1.0, whose checkpoints resume only as long as they hold."""

import pytest
import torch
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid import samplers as s
from torchvid import transforms as t


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return str(write_video(tmp_path_factory.mktemp("draws") / "a.mp4", 60, height=64, width=96, gop=16))


def drawn(rows, sampler, transforms, keys, epoch=3, **sharding):
    """The values of ``keys`` for each row of an epoch, with boxes rounded to hundredths of a pixel."""
    pipe = tv.videos(rows, shuffle=True, seed=7, **sharding).sample_clips(sampler).transform_clips(*transforms)
    loader = tv.Loader(pipe.batch(2).decode_clips(on_error="replace"))
    loader.set_epoch(epoch)
    batches = list(loader)
    return [torch.cat([batch[key] for batch in batches]).double().round(decimals=2).tolist() for key in keys]


@pytest.mark.parametrize(
    ("sampler", "indices"),
    [
        (s.RandomIndexClips(2, stride=3), [[27, 30], [19, 22], [47, 50], [4, 7]]),
        (s.RandomIndexClips(1, num_clips=2), [[[28], [44]], [[20], [33]], [[50], [15]], [[4], [27]]]),
        (s.RandomIndexClips(2, keyframes=True), [[16, 17], [16, 17], [48, 49], [0, 1]]),
        (s.RandomTimeClips(2, fps=7), [[40, 44], [31, 35], [14, 18], [25, 29]]),
        (s.RandomTimeClips(1, fps=7, num_clips=2), [[[44], [57]], [[33], [13]], [[15], [51]], [[27], [9]]]),
        (s.RandomTimeClips(2, fps=7, keyframes=True), [[32, 36], [16, 20], [0, 4], [16, 20]]),
        (s.UniformFrames(3, jitter=True), [[9, 34, 42], [12, 33, 46], [16, 25, 53], [1, 29, 41]]),
        (s.UniformFrames(fps=1, min_frames=2, jitter=True), [[14, 52], [14, 45], [25, 37], [2, 43]]),
        (s.UniformFrames(2, jitter=True, keyframes=True), [[16, 48], [16, 48], [32, 32], [0, 48]]),
    ],
)
def test_samplers(video, sampler, indices):
    rows = [{"video": video}] * 3 + [{"video": video, "start": 0.3, "end": 1.9}]
    assert drawn(rows, sampler, [t.Resize(32)], ["video_indices"]) == [indices]


@pytest.mark.parametrize(
    ("transforms", "boxes", "flips"),
    [
        ([t.RandomCrop(32)], [[16, 21, 32, 32], [6, 53, 32, 32], [28, 0, 32, 32], [25, 55, 32, 32]], [0, 0, 0, 0]),
        (
            [t.RandomResizedCrop(32), t.RandomHorizontalFlip()],
            [[3, 25, 53, 45], [4, 28, 58, 56], [21, 14, 27, 21], [4, 28, 57, 57]],
            [0, 0, 1, 1],
        ),
        (
            [t.RandomHorizontalFlip(0.7), t.RandomResizedCrop(32, scale=(0.9, 1))],
            [[0, 6, 64, 85], [0, 5, 64, 85], [0, 6, 64, 85], [0, 5, 64, 85]],
            [1, 0, 1, 0],
        ),
        (
            [t.RandomShortestSize([32, 64, 128]), t.RandomCrop(32)],
            [[11, 48, 32, 32], [0, 26, 64, 64], [0.5, 14, 16, 16], [41, 49, 16, 16]],
            [0, 0, 0, 0],
        ),
    ],
)
def test_transforms(video, transforms, boxes, flips):
    assert drawn([video] * 4, s.RandomIndexClips(1), transforms, ["video_box", "video_flip"]) == [boxes, flips]


def test_each_view_of_a_row(video):
    transforms = [t.RandomResizedCrop(32), t.RandomHorizontalFlip()]
    boxes, flips = drawn([video] * 2, s.RandomIndexClips(1, num_clips=2), transforms, ["video_box", "video_flip"])
    assert (boxes, flips) == (
        [[[21, 14, 27, 21], [5, 32, 37, 44]], [[3, 25, 53, 45], [18, 38, 43, 56]]],
        [[1, 0], [0, 1]],
    )


@pytest.mark.parametrize(
    ("epoch", "rank", "world_size", "rows", "valid", "indices"),
    [
        (0, 0, 1, [1, 4, 5, 6, 0, 2, 3], [1, 1, 1, 1, 1, 1, 1], [[27], [20], [0], [21], [16], [5], [58]]),
        (1, 0, 1, [5, 4, 3, 0, 1, 2, 6], [1, 1, 1, 1, 1, 1, 1], [[50], [5], [43], [40], [2], [32], [50]]),
        (1, 0, 2, [5, 3, 1, 6], [1, 1, 1, 1], [[50], [43], [2], [50]]),
        (1, 1, 2, [4, 0, 2, 5], [1, 1, 1, 0], [[5], [40], [32], [50]]),
        (1, 2, 3, [3, 2, 4], [1, 1, 0], [[43], [32], [5]]),
    ],
)
def test_shuffling_over_ranks(video, epoch, rank, world_size, rows, valid, indices):
    keys = ["row", "valid", "video_indices"]
    seen = drawn([video] * 7, s.RandomIndexClips(1), [t.Resize(32)], keys, epoch, rank=rank, world_size=world_size)
    assert seen == [rows, valid, indices]


@pytest.mark.filterwarnings("ignore:.*empty.mp4")
def test_replacements(video, tmp_path):
    (empty := tmp_path / "empty.mp4").touch()
    rows = [{"video": video if label % 2 else str(empty), "label": label} for label in range(6)]
    transforms = [t.RandomCrop(32), t.RandomHorizontalFlip()]
    keys = ["row", "label", "video_indices", "video_box", "video_flip"]
    assert drawn(rows, s.RandomIndexClips(1), transforms, keys) == [
        [1, 5, 1, 3, 3, 1],
        [1, 5, 1, 3, 3, 1],
        [[50], [5], [50], [14], [14], [50]],
        [[28, 0, 32, 32], [9, 3, 32, 32], [28, 0, 32, 32], [6, 53, 32, 32], [6, 53, 32, 32], [28, 0, 32, 32]],
        [1, 0, 1, 1, 1, 1],
    ]


@pytest.mark.parametrize(
    ("sample", "frames"),
    [(s.clips_at_random_indices, [[15], [52], [1], [26]]), (s.clips_at_random_timestamps, [[16], [16], [51], [39]])],
)
def test_clips_of_one_video(video, sample, frames):
    batch = sample(tv.VideoDecoder(video), num_clips=4, generator=torch.Generator().manual_seed(7))
    assert frame_numbers(batch.data) == frames


def test_the_crop_of_one_video(video):
    torch.manual_seed(7)
    cropped, whole = tv.VideoDecoder(video, transforms=[t.RandomCrop(32)])[0], tv.VideoDecoder(video)[0]
    top, left = (3, 12)
    assert torch.equal(cropped, whole[:, top : top + 32, left : left + 32])
