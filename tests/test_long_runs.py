"""A job may run for weeks and be interrupted at any moment."""

import gc
import mmap
import os
import resource
import subprocess
import sys
import threading
import weakref

import torch
from videos import frame_numbers, write_video

import torchvid as tv
from benchmarks.resources import usage
from torchvid.engine.native import cpu

INTERRUPTED_READER = """
import random, signal, sys, torch, torchvid as tv
decoder = tv.VideoDecoder(sys.argv[1])
truth, index = decoder[:], 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
random.seed(0)
for _ in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1.5e-3))
        for _ in range(500):  # an interrupt that lands in a finaliser is lost
            decoder[index]
            index = (index + 1) % 60
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass
    assert torch.equal(decoder[index], truth[index])
"""


def test_ctrl_c_at_any_moment_leaves_a_decoder_right(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED_READER, write_video(tmp_path / "a.mp4")]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr


def test_tables_descriptors_and_threads_stay_bounded(tmp_path, device):
    content = write_video(tmp_path / "a.mp4", 2).read_bytes()
    paths = [tmp_path / f"{number}.mp4" for number in range(1300)]
    for path in paths:
        path.write_bytes(content)
    loader = tv.Loader(tv.videos(paths).batch(50).decode_clips(device=device))
    counts = []
    for _ in range(2):
        assert sum(len(batch["video"]) for batch in loader) == len(paths)
        counts.append((len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))))
    assert cpu.count_cached_tables() < len(paths)
    assert counts[1][0] <= counts[0][0] + 32  # CUDA opens some for each new thread
    assert counts[1][1] <= counts[0][1] + 32


def test_the_pixels_and_sound_of_a_pass_are_not_on_mallocs_heap(tmp_path):
    """There, each pass's threads would keep their freed batches."""
    pipe = tv.videos([write_video(tmp_path / "a.mp4", 60)]).sample_audio(48_000).batch(1).decode_clips()
    (batch,) = pipe
    addresses = [batch[key].data_ptr() for key in ("video", "video_audio")]
    assert [address % mmap.PAGESIZE for address in addresses] == [0, 0]  # malloc puts a header before each block
    assert min(batch[key].nbytes for key in ("video", "video_audio")) > 256 << 10


def test_a_large_output_is_used_again_only_once_it_is_dropped_and_until_the_cache_is_emptied(tmp_path):
    decoder = tv.VideoDecoder(write_video(tmp_path / "a.mp4", 3), transforms=[tv.transforms.Resize((1024, 1024))])
    kept = decoder.get_frames_at([0] * 11).data[5]
    expected, dropped = kept.clone(), decoder.get_frames_at([1] * 11).data.data_ptr()
    assert decoder.get_frames_at([2] * 11).data.data_ptr() == dropped
    assert torch.equal(kept, expected)
    del kept
    before = usage("cpu")["host_megabytes"]
    tv.empty_cache()
    assert usage("cpu")["host_megabytes"] < before - 30


def test_a_batch_with_a_bad_row_is_freed_without_the_garbage_collector(tmp_path):
    rows = [write_video(tmp_path / "a.mp4", 2), tmp_path / "none.mp4"]
    gc.disable()
    try:
        pixels = weakref.ref(tv.decode(rows, on_error="mask")["video"])
        for _ in range(500):  # a thread lets go of its last task just after it reports
            if pixels() is not None:
                threading.Event().wait(0.01)
        assert pixels() is None
    finally:
        gc.enable()


def test_many_open_videos_keep_only_a_few_decoders(tmp_path):
    path = write_video(tmp_path / "a.mp4", gop=60)
    decoders = [tv.VideoDecoder(path) for _ in range(50)]
    for index in (1, 5, 9):
        assert frame_numbers(torch.stack([decoder[index] for decoder in decoders])) == [index] * 50
    assert 0 < sum(cpu.holds_decoder(decoder._fetcher.bookmark) for decoder in decoders) <= 32


def test_a_busy_reader_leaves_an_idle_one_its_decoder(tmp_path):
    path = write_video(tmp_path / "a.mp4", 240, gop=6, b_frames=0)
    idle, busy = tv.VideoDecoder(path), tv.VideoDecoder(path)
    assert [frame_numbers(idle[index]) for index in (0, 1)] == [0, 1]
    indices = [keyframe + offset for keyframe in range(0, 240, 6) for offset in (1, 3)]
    assert [frame_numbers(busy[index]) for index in indices] == indices
    assert cpu.holds_decoder(idle._fetcher.bookmark)


LOGGING_READER = """
import av, sys, torchvid as tv
av.logging.set_level(av.logging.DEBUG)
for _ in range(150):
    decoder = tv.VideoDecoder(sys.argv[1], num_ffmpeg_threads=4)
    for index in 0, 1, 2, 3, 0, 1, 2:
        decoder[index]
"""


def test_pyavs_log_callback_which_takes_the_gil_causes_no_deadlock(tmp_path):
    command = [sys.executable, "-c", LOGGING_READER, write_video(tmp_path / "a.mp4", height=256, width=400)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr[-2000:]


def test_a_batch_may_have_more_files_than_the_process_has_descriptors(tmp_path):
    contents = [write_video(tmp_path / name, 2).read_bytes() for name in ("a.mp4", "a.mkv", "a.ts")]
    paths = [tmp_path / f"{number}" for number in range(1500)]
    for number, path in enumerate(paths):
        path.write_bytes(contents[number % 3])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        assert frame_numbers(tv.decode(paths)["video"]) == 1500 * [[0, 1]]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
