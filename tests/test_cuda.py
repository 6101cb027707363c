"""What only a GPU can show: streams, contexts, memory and the end of a process."""

import ctypes
import subprocess
import sys
import threading

import pytest
import torch
from torch.utils.data import DataLoader
from videos import frame_numbers, write_video

import torchvid as tv

pytestmark = pytest.mark.gpu
LONG_KERNEL_CYCLES = 20_000_000


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("cuda") / "a.mp4", height=240, width=320)


def pipe_of(video, batches=30):
    return tv.videos([tv.Clip(video, [n % 60]) for n in range(2 * batches)]).batch(2)


def test_a_slow_consumer_on_another_stream_sees_whole_unchanging_batches(video):
    expected, stream, copies = tv.VideoDecoder(video, device="cuda")[:], torch.cuda.Stream(), []
    with torch.cuda.stream(stream):
        for batch in tv.Loader(pipe_of(video).decode_clips(device="cuda", prefetch=2)):
            at_once = batch["video"].clone()
            torch.cuda._sleep(LONG_KERNEL_CYCLES)
            copies.append((at_once, batch["video"].clone()))  # runs long after the batch has been dropped
    stream.synchronize()
    for moment in zip(*copies, strict=True):
        assert torch.equal(torch.cat(moment)[:, 0], expected)


def test_out_waits_for_the_callers_earlier_work(video):
    out = torch.empty(1, 1, 3, 240, 320, dtype=torch.uint8, device="cuda")
    tv.decode([tv.Clip(video, [1])], out=out, device="cuda")
    torch.cuda._sleep(5 * LONG_KERNEL_CYCLES)
    earlier = out.clone()
    tv.decode([tv.Clip(video, [2])], out=out, device="cuda")
    assert frame_numbers(torch.cat([earlier, out])) == [[1], [2]]


def test_decoding_from_a_new_thread_uses_torchs_context(video):
    def current_context():
        context = ctypes.c_void_p()
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        return context.value

    torch.zeros(1, device="cuda")
    seen = []
    thread = threading.Thread(target=lambda: seen.append(tv.VideoDecoder(video, device="cuda:0")[7]))
    thread.start()
    thread.join()
    owner = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute(ctypes.byref(owner), 1, ctypes.c_uint64(seen[0].data_ptr()))
    assert frame_numbers(seen[0]) == 7
    assert owner.value == current_context()


def test_running_out_of_memory_can_be_recovered_from(video):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-4)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            next(iter(tv.videos([video] * 64).batch(32).decode_clips(device="cuda", dtype=torch.float32)))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert frame_numbers(tv.decode([tv.Clip(video, [9])], device="cuda")["video"]) == [[9]]


def test_a_dataloader_works_without_workers_and_explains_forked_ones(video):
    pipe = pipe_of(video, 3).decode_clips(device="cuda")
    assert [frame_numbers(b["video"][:, 0]) for b in DataLoader(pipe, batch_size=None)] == [[0, 1], [2, 3], [4, 5]]
    with pytest.raises(RuntimeError, match="num_workers=0"):
        list(DataLoader(pipe, batch_size=None, num_workers=1, multiprocessing_context="fork"))


def test_workers_prepare_rows_that_the_gpu_decodes(video):
    rows = DataLoader(pipe_of(video, 3), batch_size=None, num_workers=2, multiprocessing_context="fork")
    batches = tv.datapipes.DecodeClips(rows, device="cuda")
    assert [frame_numbers(batch["video"][:, 0]) for batch in batches] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_zeroed_block_raises_and_the_next_video_decodes(video, tmp_path, codec):
    data = bytearray(write_video(tmp_path / "a.mp4", height=240, width=320, codec=codec, gop=60).read_bytes())
    data[len(data) // 3 : len(data) // 3 + 3000] = bytes(3000)
    with pytest.raises(tv.DamagedVideoError):
        tv.decode([bytes(data)], device="cuda", engine="nvdec")
    assert frame_numbers(tv.decode([video], device="cuda", engine="nvdec")["video"]) == [list(range(60))]


def test_a_process_ends_cleanly_with_batches_in_flight_and_after_a_fork(video):
    program = f"""
import os, torchvid as tv
batches = iter(tv.Loader(tv.videos([{str(video)!r}] * 2000).batch(8).decode_clips(device="cuda")))
next(batches)
frames = iter(tv.VideoDecoder({str(video)!r}, device="cuda"))
[next(frames) for _ in range(8)]
if os.fork() == 0:
    os._exit(int(tv.VideoDecoder({str(video)!r})[3].shape[0] != 3))
assert os.wait()[1] == 0
next(batches)
"""
    ended = subprocess.run([sys.executable, "-W", "ignore", "-c", program], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, ""), ended.stderr
