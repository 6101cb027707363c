"""With cache_bytes a pipeline gives the same batches, decodes a dataset that fits once, and keeps to its bound."""

import copy
import pickle

import pytest
import surgery
import torch
from kinds import FRAMES, KINDS, encode
from torch.utils.data import DataLoader
from videos import frame_numbers

import torchvid as tv
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import RandomHorizontalFlip, RandomResizedCrop

PICTURE_BYTES = 144 * 160 * 3 // 2
NAMES = [
    *("h264.mp4", "open_h264.ts", "open_hevc.mp4", "vp9.webm", "av1.mp4", "mpeg4.avi", "packed.avi", "late.ts"),
    *("cut.mp4", "two_edits.mp4", "no_ctts.mp4", "all_keys.mp4", "headers_once.mp4", "new_size.mkv", "fields.mp4"),
    *("new_colour.ts", "hdr10.mp4", "hevc_gray12le.mkv", "raw_nv12.nut", "palette.gif", "odd.webm", "matrix_5.mp4"),
]


def loader_of(rows, **options):
    pipe = tv.videos(rows, shuffle=True, seed=1).sample_clips(RandomIndexClips(3, stride=2))
    return tv.Loader(
        pipe.transform_clips(RandomResizedCrop(48), RandomHorizontalFlip()).batch(4).decode_clips(**options)
    )


def pictures(loader):
    return loader.stats["cpu_pictures"] + loader.stats["nvdec_pictures"]


def assert_same_epochs(cached, plain, epochs, after_each=lambda: None):
    for _ in range(epochs):
        for ours, theirs in zip(cached, plain, strict=True):
            assert all(torch.equal(ours[key], theirs[key]) for key in ("video", "valid", "row"))
            after_each()


@pytest.mark.parametrize("name", NAMES)
def test_the_bytes_are_those_without_it(tmp_path, device, name):
    rows = 12 * [KINDS[name].make(tmp_path / name)]
    cached = loader_of(rows, device=device, cache_bytes=1 << 30)
    assert_same_epochs(cached, loader_of(rows, device=device), 3)
    assert cached.stats["cached_frames"] > 4 * len(rows)  # of the nine that each row asked for


def test_a_dataset_that_fits_is_decoded_once(tmp_path, device):
    paths = [encode(tmp_path / f"{n}.mp4", first=100 * n) for n in range(3)]
    rows = [tv.Clip(path, indices=[n]) for n in range(FRAMES) for path in paths]
    loader = tv.Loader(tv.videos(rows).batch(3).decode_clips(device=device, cache_bytes=1 << 30, prefetch=1))
    expected = [[[n], [100 + n], [200 + n]] for n in range(FRAMES)]
    assert [frame_numbers(batch["video"]) for batch in loader] == expected
    decoded, saved = pictures(loader), loader.stats["cached_frames"]
    assert 3 * FRAMES <= decoded < 1.5 * 3 * FRAMES  # a request does not wait for a group that is being kept
    assert [frame_numbers(batch["video"]) for batch in loader] == expected
    assert (pictures(loader), loader.stats["cached_frames"]) == (decoded, saved + 3 * FRAMES)
    assert 1 <= loader.stats["cache_bytes"] / (3 * FRAMES * PICTURE_BYTES) < 1.05


@pytest.mark.parametrize("bound", [1, 20 * PICTURE_BYTES, 70 * PICTURE_BYTES])
def test_it_keeps_to_its_bound(tmp_path, bound):
    def check():
        assert cached.stats["cache_bytes"] <= bound

    rows = 4 * [encode(tmp_path / f"{n}.mp4") for n in range(4)]
    cached = loader_of(rows, cache_bytes=bound)
    assert_same_epochs(cached, loader_of(rows), 3, check)
    assert bound - cached.stats["cache_bytes"] < 17 * PICTURE_BYTES
    assert bool(cached.stats["cached_frames"]) == (bound > 1)


def test_it_notices_a_changed_file(tmp_path):
    path = encode(tmp_path / "a.mp4")
    loader = tv.Loader(tv.videos([tv.Clip(path, indices=[5])]).batch(1).decode_clips(cache_bytes=1 << 30))
    assert [frame_numbers(next(iter(loader))["video"]) for _ in range(2)] == [[[5]], [[5]]]
    encode(path, first=200)
    assert frame_numbers(next(iter(loader))["video"]) == [[205]]


@pytest.mark.parametrize("noise", [False, True], ids=["malformed", "found by the decoder"])
def test_damage_spoils_the_same_rows_as_without_it(tmp_path, device, noise):
    path = encode(tmp_path / "a.mp4")
    data, (offset, size, _) = bytearray(path.read_bytes()), surgery.packet_spans(path)[25]
    data[offset + 12 : offset + size] = (b"\xa5\x17" * size if noise else bytes(8) + b"x" * size)[: size - 12]
    path.write_bytes(data)
    rows = [tv.Clip(path, indices=[n]) for n in range(FRAMES)]
    cached, plain = (
        tv.Loader(tv.videos(rows).batch(4).decode_clips(device=device, on_error="mask", cache_bytes=bound))
        for bound in (1 << 30, 0)
    )
    assert_same_epochs(cached, plain, 2)
    assert 0 < sum(int(batch["valid"].sum()) for batch in plain) < FRAMES


def test_sources_that_cannot_be_told_apart_are_decoded_each_time_with_a_warning(tmp_path, caplog):
    loader = loader_of(4 * [encode(tmp_path / "a.mp4").read_bytes()], cache_bytes=1 << 30)
    for _ in range(3):
        assert len(list(loader)) == 1
    assert loader.stats["cache_bytes"] == 0
    assert caplog.text.count("cache_bytes") == 1


def test_workers_cannot_multiply_it(tmp_path):
    pipe = tv.videos([encode(tmp_path / "a.mp4", 3)]).batch(1).decode_clips(cache_bytes=1 << 30)
    with pytest.raises(RuntimeError, match=r"cache of its own.*tv\.Loader"):
        list(DataLoader(pipe, batch_size=None, num_workers=1))
    loader = DataLoader(pipe, batch_size=None)
    assert [frame_numbers(batch["video"]) for _ in range(2) for batch in loader] == 2 * [[[0, 1, 2]]]
    assert pipe.counters()["cached_frames"] == 3
    for twin in copy.deepcopy(pipe), pickle.loads(pickle.dumps(pipe)):
        assert twin.counters()["cache_bytes"] == 0


@pytest.mark.parametrize("value", [-1, 1.5, "1G"])
def test_bad_sizes_are_refused(value):
    with pytest.raises((TypeError, ValueError), match="cache_bytes"):
        tv.videos(["a.mp4"]).batch(1).decode_clips(cache_bytes=value)
