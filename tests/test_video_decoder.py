import gc
import io
import multiprocessing
import os
import pickle
import random
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from videos import decode_sequentially, frame_numbers, write_video

import torchvid as tv
from torchvid.engine import Spares
from torchvid.transforms import CenterCrop, RandomCrop, RandomHorizontalFlip, Resize, ThreeCrop

N, HEIGHT, WIDTH = 100, 64, 96
LONG = 400


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("decoder") / "a.mp4", N, fps=10)


@pytest.fixture(scope="module")
def one_group(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("decoder") / "long.mp4", LONG, gop=LONG)


@pytest.fixture
def decoder(video, device):
    return tv.VideoDecoder(video, device=device)


def pictures(decoder):
    return decoder.stats["cpu_pictures"] + decoder.stats["nvdec_pictures"]


def shown(frames):
    """The numbers in the pixels, once the other fields are seen to agree with them."""
    numbers = frame_numbers(frames.data)
    assert frames.indices.tolist() == numbers
    assert frames.pts_seconds.dtype == frames.duration_seconds.dtype == torch.float64
    assert torch.allclose(frames.pts_seconds, frames.indices.double() / 10)
    assert torch.allclose(frames.duration_seconds, torch.tensor(0.1, dtype=torch.float64))
    assert frames.data.is_contiguous()
    return numbers


BATCH_CALLS = [
    ("get_frames_at", ([50, 3, 3, -1, 17],), [50, 3, 3, 99, 17]),
    ("get_frames_at", (range(0, 100, 33),), [0, 33, 66, 99]),
    ("get_frames_at", (np.array([9, 2], np.uint8),), [9, 2]),
    ("get_frames_at", (torch.tensor([-100, 1], dtype=torch.int32),), [0, 1]),
    ("get_frames_at", ([],), []),
    ("get_clips_at", ([[1, 2], [-2, 40]],), [[1, 2], [98, 40]]),
    ("get_frames_in_range", (14, 19), [14, 15, 16, 17, 18]),
    ("get_frames_in_range", (-10, 500, 4), [90, 94, 98]),
    ("get_frames_in_range", (5, 5), []),
    ("get_frames_played_at", ([9.99, 0, 0.7, 0.699],), [99, 0, 7, 6]),
    ("get_frames_played_at", (torch.tensor([0.7, 0.699, 9.9]),), [7, 6, 99]),
    ("get_frames_played_at", ([],), []),
    ("get_frames_played_in_range", (0.25, 0.6), [2, 3, 4, 5]),
    ("get_frames_played_in_range", (0.1 + 0.2, 0.1 * 6), [3, 4, 5]),
    ("get_frames_played_in_range", (0.31, 0.32), [3]),
    ("get_frames_played_in_range", (2, 2), []),
    ("get_all_frames", (), list(range(N))),
]


@pytest.mark.parametrize(("method", "arguments", "expected"), BATCH_CALLS)
def test_batch_methods_fill_their_own_tensor_or_the_callers(decoder, device, method, arguments, expected):
    frames = getattr(decoder, method)(*arguments)
    assert shown(frames) == expected
    assert (frames.data.device.type, frames.data.shape[-3:]) == (device, (3, HEIGHT, WIDTH))
    out = torch.zeros_like(frames.data)
    assert getattr(decoder, method)(*arguments, out=out).data is out
    assert torch.equal(out, frames.data)


def test_single_frames_and_slices(decoder):
    assert len(decoder) == N
    assert [frame_numbers(decoder[key]) for key in (0, 57, -1, np.int32(16), 15)] == [0, 57, 99, 16, 15]
    assert frame_numbers(decoder[90::3]) == [90, 93, 96, 99]
    assert decoder[5:5].shape == (0, 3, HEIGHT, WIDTH)
    for frame in (decoder.get_frame_at(-58), decoder.get_frame_played_at(4.25)):
        data, pts, duration = frame
        assert (frame_numbers(data), frame.index, pts, duration) == (42, 42, 4.2, pytest.approx(0.1))


def test_a_rate_gives_the_times_of_its_grid(decoder):
    frames = decoder.get_frames_played_in_range(1, 1.625, fps=4)
    assert frame_numbers(frames.data) == frames.indices.tolist() == [10, 12, 15]
    assert (frames.pts_seconds.tolist(), frames.duration_seconds.tolist()) == ([1, 1.25, 1.5], [0.25] * 3)
    assert frame_numbers(decoder.get_all_frames(fps=10).data) == list(range(N))


def test_samplers_decode_into_one_tensor(decoder, device):
    out = torch.empty(3, 2, 3, HEIGHT, WIDTH, dtype=torch.uint8, device=device)
    torch.manual_seed(0)
    clips = tv.samplers.clips_at_random_indices(decoder, num_clips=3, num_frames_per_clip=2, out=out)
    assert shown(clips) == frame_numbers(out) == [[98, 99], [18, 19], [56, 57]]
    clips = tv.samplers.clips_at_regular_timestamps(decoder, seconds_between_clip_starts=0.7, num_frames_per_clip=7)
    assert shown(clips) == np.arange(98).reshape(14, 7).tolist()


def test_pixels_are_those_of_a_plain_decode(decoder, video):
    plain = np.stack([frame.to_ndarray(format="rgb24") for frame in decode_sequentially(video)])
    assert np.abs(decoder[:].permute(0, 2, 3, 1).cpu().numpy().astype(int) - plain).mean() < 2


@pytest.mark.parametrize("order", ["NCHW", "NHWC"])
def test_out_may_be_a_view_and_nothing_else_is_written(video, device, order):
    decoder = tv.VideoDecoder(video, device=device, dimension_order=order)
    expected = decoder.get_frames_at([7, 70]).data
    canvas = torch.full([4, *(side + 2 for side in expected.shape[1:])], 9, dtype=torch.uint8, device=device)
    view = canvas[1::2, 1:-1, 1:-1, 1:-1]
    decoder.get_frames_at([7, 70], out=view)
    assert torch.equal(view, expected)
    view.fill_(9)
    assert (canvas == 9).all()


def test_a_wrong_out_is_refused(decoder, device):
    right = torch.empty(2, 3, HEIGHT, WIDTH, dtype=torch.uint8, device=device)
    wrong = [(right[:1], "shape"), (right.float(), "uint8"), (right.to("meta"), "meta")]
    for out, message in [*wrong, (right[:1].expand_as(right), "share memory")]:
        with pytest.raises(ValueError, match=message):
            decoder.get_frames_at([0, 1], out=out)


def test_mean_and_std_apply_to_floats(video, device):
    mean, std = torch.tensor([0.4, 0.5, 0.6], device=device), (0.2, 0.25, 0.3)
    plain = tv.VideoDecoder(video, device=device, output_dtype=torch.float32)[10:12]
    decoder = tv.VideoDecoder(video, device=device, output_dtype=torch.float32, mean=mean, std=std)
    expected = (plain - mean.view(3, 1, 1)) / plain.new_tensor(std).view(3, 1, 1)
    for each in decoder, pickle.loads(pickle.dumps(decoder)):
        assert (each[10:12] - expected).abs().max() < 1e-5
    assert torch.equal(tv.VideoDecoder(video, device=device, output_dtype="auto", std=0.5)[10:12], 2 * plain)
    with pytest.raises(ValueError, match="apply to floats"):
        tv.VideoDecoder(video, device=device, std=0.5)


def test_order_and_dtype(decoder, video, device, tmp_path):
    expected = decoder[10:12]
    last = tv.VideoDecoder(video, device=device, dimension_order="NHWC", seek_mode="approximate")[10:12]
    assert last.is_contiguous() and torch.equal(last.permute(0, 3, 1, 2), expected)
    floats = tv.VideoDecoder(video, device=device, output_dtype=torch.float32)[10:12]
    assert (floats * 255 - expected).abs().max() <= 0.51
    deep = write_video(tmp_path / "deep.mp4", 2, pixel_format="yuv420p10le")
    automatic = [tv.VideoDecoder(path, device=device, output_dtype="auto")[0].dtype for path in (video, deep)]
    assert automatic == [torch.uint8, torch.float32]


def test_transforms_are_drawn_once_from_torchs_generator(decoder, video, device):
    torch.manual_seed(3)
    top, left = torch.randint(HEIGHT - 19, ()), torch.randint(WIDTH - 29, ())
    torch.manual_seed(3)
    cropped = tv.VideoDecoder(video, device=device, transforms=[RandomCrop((20, 30)), RandomHorizontalFlip(1)])
    expected = decoder[:40:13][..., top : top + 20, left : left + 30].flip(-1)
    for frames in (cropped[:40:13], pickle.loads(pickle.dumps(cropped))[:40:13]):
        assert (frames.int() - expected).abs().float().mean() < 1
    assert (cropped.metadata.height, cropped.metadata.width) == (HEIGHT, WIDTH)


def test_every_kind_of_source(video):
    data = video.read_bytes()
    with video.open("rb") as file:
        for source in (str(video), data, io.BytesIO(data), file, torch.frombuffer(bytearray(data), dtype=torch.uint8)):
            assert frame_numbers(tv.VideoDecoder(source)[33]) == 33


def test_metadata(video, tmp_path):
    metadata = tv.probe(video)
    assert metadata == tv.VideoDecoder(video).metadata
    assert (metadata.codec, metadata.pixel_format, metadata.color_range) == ("h264", "yuv420p", "limited")
    assert (metadata.num_frames, metadata.average_fps, metadata.duration_seconds) == (N, 10, 10)
    assert (metadata.num_keyframes, metadata.max_keyframe_spacing) == (7, 16)
    assert (metadata.rotation, metadata.color_space, metadata.pixel_aspect_ratio) == (None, None, Fraction(1))
    tags = "colorprim=bt2020:transfer=smpte2084:colormatrix=bt2020nc:fullrange=on"
    turned = tv.probe(write_video(tmp_path / "b.mp4", 2, matrix=(0, 1, -1, 0), params=tags))
    assert (turned.rotation, turned.height, turned.width, turned.color_range) == (-90, WIDTH, HEIGHT, "full")
    colour = turned.color_primaries, turned.color_transfer_characteristic, turned.color_space
    assert colour == ("bt2020", "smpte2084", "bt2020nc")


@pytest.mark.parametrize(
    ("method", "arguments", "error", "message"),
    [
        ("__getitem__", (N,), IndexError, r"a\.mp4: index 100 is out of range for its 100 frames"),
        ("__getitem__", ([1],), TypeError, "get_frames_at"),
        ("__getitem__", (slice(5, 2),), RuntimeError, "forwards"),
        ("__getitem__", (slice(None, None, -1),), RuntimeError, "forwards"),
        ("get_frame_at", (-N - 1,), IndexError, "-101"),
        ("get_frame_at", (1.0,), TypeError, "integer"),
        ("get_frames_at", ([0, N],), IndexError, "index 100"),
        ("get_frames_at", (torch.tensor([0.5]),), RuntimeError, "get_frames_played_at"),
        ("get_frames_at", ([[0]],), ValueError, "flat"),
        ("get_clips_at", ([[-N - 1]],), IndexError, "-101"),
        ("get_frames_in_range", (0, 5, 0), ValueError, "zero"),
        ("get_frame_played_at", (10,), IndexError, r"a\.mp4: 10\.0 s is outside"),
        ("get_frames_played_at", ([1, -0.01],), RuntimeError, "-0.01 s"),
        ("get_frames_played_at", ([float("nan")],), RuntimeError, "nan"),
        ("get_frames_played_in_range", (2, 1), ValueError, "not a range"),
        ("get_frames_played_in_range", (0, 10.1), ValueError, "not a range"),
        ("get_all_frames", (0,), RuntimeError, "fps"),
        ("get_all_frames", (1e12,), ValueError, "limit"),
    ],
)
def test_a_bad_call_raises_and_the_decoder_goes_on(video, method, arguments, error, message):
    decoder = tv.VideoDecoder(video)
    with pytest.raises(error, match=message):
        getattr(decoder, method)(*arguments)
    assert frame_numbers(decoder[1]) == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dimension_order": "CHW"}, ValueError, "NCHW"),
        ({"seek_mode": "fast"}, ValueError, "exact"),
        ({"output_dtype": torch.int32}, ValueError, "uint8"),
        ({"stream_index": 1}, ValueError, "stream"),
        ({"device": "meta"}, ValueError, "cuda"),
        ({"transforms": Resize(32)}, TypeError, "list"),
        ({"transforms": [CenterCrop(65)]}, ValueError, r"a\.mp4"),
        ({"transforms": [ThreeCrop(32)]}, ValueError, "one view"),
    ],
)
def test_bad_options(video, options, error, message):
    with pytest.raises(error, match=message):
        tv.VideoDecoder(video, **options)


def test_bad_files_are_named(tmp_path):
    (tmp_path / "text.mp4").write_text("no video here")
    with pytest.raises(tv.NotAVideoError, match=r"text\.mp4"):
        tv.VideoDecoder(tmp_path / "text.mp4")
    with pytest.raises(tv.MissingVideoError, match=r"absent\.mp4"):
        tv.VideoDecoder(tmp_path / "absent.mp4")


def test_reading_ahead_gives_every_frame_before_a_cut(tmp_path, device):
    path = write_video(tmp_path / "a.mp4", N, gop=N, b_frames=0, container_options={"movflags": "faststart"})
    os.truncate(path, path.stat().st_size * 3 // 4)
    seen = []
    with pytest.raises(tv.TruncatedVideoError, match=r"a\.mp4"):
        for frame in tv.VideoDecoder(path, device=device):
            seen.append(frame_numbers(frame))
    assert len(seen) > N // 2 and seen == list(range(len(seen)))
    with pytest.raises(tv.TruncatedVideoError):
        tv.VideoDecoder(path, device=device)[len(seen)]


@pytest.mark.parametrize(
    "read",
    [
        iter,
        lambda decoder: (decoder.get_frame_at(index).data for index in range(LONG)),
        lambda decoder: (decoder.get_frame_played_at(index / 30).data for index in range(LONG)),
        lambda decoder: (frame for start in range(0, LONG, 10) for frame in decoder[start : start + 10]),
    ],
    ids=["iterating", "indices", "times", "slices"],
)
def test_reading_in_order_carries_on_and_stays_close_ahead(one_group, device, read):
    decoder = tv.VideoDecoder(one_group, device=device)
    for count, frame in enumerate(read(decoder)):
        assert frame_numbers(frame) == count
        assert pictures(decoder) <= count + 100
    assert count == LONG - 1
    assert LONG <= pictures(decoder) <= LONG + 30


def test_skipping_forwards_carries_on(one_group, device):
    decoder = tv.VideoDecoder(one_group, device=device)
    assert [frame_numbers(decoder[index]) for index in range(0, LONG, 7)] == list(range(0, LONG, 7))
    assert pictures(decoder) <= LONG + 30


def test_a_kept_frame_holds_only_its_own_memory(decoder):
    assert {frame.untyped_storage().nbytes() for frame in decoder} == {3 * HEIGHT * WIDTH}


def test_kept_views_of_frames_never_change_and_nothing_is_held_after_the_last(tmp_path):
    decoder = tv.VideoDecoder(write_video(tmp_path / "a.mp4", 400))
    kept = {}
    tracemalloc.start()
    try:
        for index, frame in enumerate(decoder):
            if index % 10 == 0:
                kept[index] = frame[None] if index % 20 else frame.numpy()[None]
        assert [frame_numbers(torch.as_tensor(view)) for view in kept.values()] == [[index] for index in kept]
        size = frame.nbytes
        del frame
        kept.clear()
        assert not [trace for trace in tracemalloc.take_snapshot().traces if trace.size == size]
    finally:
        tracemalloc.stop()


def test_spares_lend_a_block_again_only_once_it_is_dropped():
    spares = Spares(limit=2)
    first, second = spares.lend(100), spares.lend(100)
    block = first.base
    del first
    assert spares.lend(100).base is block is not second.base


def test_spares_keep_no_blocks_of_sizes_that_never_recur():
    spares = Spares(limit=8)
    blocks = [weakref.ref(spares.lend(size).base) for size in range(100, 108)]
    assert sum(block() is not None for block in blocks) == 1


def test_spares_keep_blocks_of_several_sizes_and_let_go_of_a_surplus():
    spares = Spares(limit=8)
    loans = [spares.lend(100), spares.lend(200)]
    other = weakref.ref(loans[0].base)
    loans.clear()
    spares.lend(200)
    assert spares.lend(100).base is other()
    loans = [spares.lend(100 << 20) for _ in range(6)]
    blocks = [weakref.ref(loan.base) for loan in loans]
    loans.clear()
    spares.lend(100 << 20)
    assert other() is None
    assert sum(block() is not None for block in blocks) == 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("closed.mp4", {"gop": 40}),
        ("open.mkv", {"gop": 24, "params": "open-gop=1"}),
        ("hevc.mp4", {"codec": "libx265", "gop": 24, "params": "open-gop=1", "height": 144, "width": 160}),
        ("vp9.webm", {"codec": "libvpx-vp9", "gop": 40, "height": 128, "width": 128}),
        ("mpeg4.avi", {"codec": "mpeg4", "gop": 24, "b_frames": 2}),
    ],
)
def test_any_order_of_calls_gives_the_same_pixels(tmp_path, device, name, options):
    path = write_video(tmp_path / name, N, **options)
    decoder, rng, position = tv.VideoDecoder(path, device=device), random.Random(0), 0
    expected = decoder[:]
    assert frame_numbers(expected) == list(range(N))
    for _ in range(60):
        position = (position + rng.choice([0, 0, 0, 1, 3, -1, 20, -30])) % N
        stop = min(position + rng.randint(1, 12), N)
        frames = decoder[position:stop] if rng.random() < 0.4 else [decoder[i] for i in range(position, stop)]
        assert torch.equal(torch.stack(list(frames)), expected[position:stop]), (position, stop)
        position = stop


def test_threads_share_a_decoder_or_make_their_own(decoder, video, device):
    def read(start):
        return [
            [frame_numbers(which[index]) for index in range(start, start + 8)] + shown(which.get_frames_at([start]))
            for which in (decoder, tv.VideoDecoder(video, device=device))
        ]

    starts = range(0, 90, 6)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, starts)) == [[[*range(start, start + 8), start]] * 2 for start in starts]


def test_a_pickled_decoder_keeps_its_options(video, device):
    decoder = tv.VideoDecoder(video, device=device, dimension_order="NHWC", output_dtype=torch.float16)
    frames = [decoder[index] for index in range(8)]
    assert torch.equal(pickle.loads(pickle.dumps(decoder))[7], frames[7])


@pytest.mark.parametrize("position", [3, 20, 21, 50])
def test_parent_and_child_both_go_on_after_a_fork_in_mid_read(one_group, position):
    decoder = tv.VideoDecoder(one_group)

    def read(indices):
        assert [frame_numbers(decoder[index]) for index in indices] == list(indices)

    read(range(position))
    child = multiprocessing.get_context("fork").Process(target=read, args=(range(position, 90),))
    child.start()
    read(range(position, 90))
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_decoder_is_a_dataset(video, start_method):
    loader = DataLoader(tv.VideoDecoder(video), batch_size=16, num_workers=1, multiprocessing_context=start_method)
    assert frame_numbers(torch.cat(list(loader))) == list(range(N))


def test_dropped_decoders_close_their_files(tmp_path, device):
    path = write_video(tmp_path / "a.mp4", 4)
    decoders = [tv.VideoDecoder(path, device=device) for _ in range(20)]
    assert [frame_numbers(decoder[1]) for decoder in decoders] == [1] * 20
    before = len(os.listdir("/dev/fd"))
    del decoders
    gc.collect()
    assert len(os.listdir("/dev/fd")) <= before - 15  # an idle thread may still hold its last run


def test_cpu_fallback_says_why(decoder, device, tmp_path):
    assert not decoder.cpu_fallback
    other = tv.VideoDecoder(write_video(tmp_path / "a.avi", 4, codec="mpeg4"), device=device)
    assert bool(other.cpu_fallback) == ("mpeg4" in str(other.cpu_fallback)) == (device == "cuda")


@pytest.mark.parametrize("threads", [1, 3])
def test_iteration_decodes_no_picture_twice(tmp_path, threads):
    """A decoder holds pictures back, and must not be fed the next group's packets to push them out."""
    decoder = tv.VideoDecoder(write_video(tmp_path / "a.mp4", 200, gop=50), num_ffmpeg_threads=threads)
    assert frame_numbers(torch.stack(list(decoder))) == list(range(200))
    assert decoder.stats["cpu_pictures"] <= 200 + 3  # but for the first, until the reader is seen to go on
