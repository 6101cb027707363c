"""How far decoding runs ahead, and how it ends."""

import functools
import gc
import io
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from servers import http_server
from torch.utils.data import DataLoader
from videos import write_video

import torchvid as tv
from torchvid.batches import BatchJob, DecodeOptions
from torchvid.datapipes import DecodeClips, in_flight, prefetch


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("videos") / "a.mp4"
    write_video(path, num_frames=8)
    return str(path)


def endless(video, **options):
    return tv.videos([tv.Clip(video, [0, 1])] * 100_000).batch(1).decode_clips(**options)


def limit_memory(monkeypatch, video, batches):
    """Gives the window the memory of that many of ``endless``'s batches, beyond the two that it always holds."""
    size = next(iter(endless(video)))["video"].nbytes
    monkeypatch.setattr(in_flight, "_MAX_EXTRA_BYTES", int(batches * size))


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name in ("torchvid-start", "torchvid-finish")]


def batches_ahead(video, expected, clips=1, later_frames=2, **options):
    """How many batches are started beyond the one taken, once at least ``expected`` are."""
    pulled = threading.Semaphore(0)

    def batches():
        for frames in itertools.chain([2], itertools.repeat(later_frames)):
            pulled.release()
            yield clips * [tv.Clip(video, frames * [0])]

    decoded = iter(DecodeClips(batches(), num_threads=2, **options))
    next(decoded)
    # Besides the one taken, one more is pulled and waits for room.
    assert all(pulled.acquire(timeout=60) for _ in range(expected + 2))
    while pulled.acquire(timeout=0.3):
        expected += 1
    return expected


def test_it_keeps_enough_runs_in_flight(video):
    runs_ahead = max(2, endless(video, num_threads=2).options.runs_ahead)
    assert batches_ahead(video, runs_ahead) == runs_ahead
    assert batches_ahead(video, runs_ahead, clips=4) == runs_ahead
    assert batches_ahead(video, 5, prefetch=5) == 5


def test_remote_videos_run_further_ahead(video):
    with http_server() as server:
        assert 48 <= batches_ahead(server.add("a.mp4", Path(video).read_bytes()), 48) <= 64


@pytest.mark.parametrize("extra", [0, 1])
def test_large_batches_run_less_far_ahead(video, monkeypatch, extra):
    limit_memory(monkeypatch, video, batches=extra + 0.5)
    assert batches_ahead(video, 2 + extra) == 2 + extra


@pytest.mark.parametrize("ragged", [False, True])
def test_a_small_first_batch_does_not_open_the_window_to_large_ones(video, monkeypatch, ragged):
    limit_memory(monkeypatch, video, batches=200)
    monkeypatch.setattr(DecodeOptions, "runs_ahead", 200)
    # However slowly the files open, there are at most 32 threads to open them.
    assert batches_ahead(video, 2, later_frames=400, ragged=ragged) <= 34


@pytest.mark.parametrize("ahead", [None, 60])
def test_a_stuck_file_does_not_keep_later_ones_from_being_opened(video, monkeypatch, ahead):
    monkeypatch.setattr(DecodeOptions, "runs_ahead", 60)
    last_is_open, waits = threading.Event(), []

    class File(io.BytesIO):
        def read(self, size=-1):
            if self is rows[50].source:
                last_is_open.set()
            elif self is rows[1].source and not waits:
                waits.append(last_is_open.wait(30))
            return super().read(size)

    rows = [tv.Clip(File(Path(video).read_bytes()), [0]) for _ in range(51)]
    assert len(list(tv.videos(rows).batch(1).decode_clips(prefetch=ahead))) == 51
    assert waits == [True]


def test_masked_rows_count_towards_the_memory_of_the_window(video, monkeypatch):
    limit_memory(monkeypatch, video, batches=10)
    monkeypatch.setattr(DecodeOptions, "runs_ahead", 200)
    pulled = []

    def batches():
        while True:
            pulled.append(None)
            yield [tv.Clip(video, [0, 1]), tv.Clip(video, 50 * [99])]

    decoded = iter(DecodeClips(batches(), ragged=True, on_error="mask"))
    assert len(list(itertools.islice(decoded, 40))) == 40
    time.sleep(0.3)
    assert len(pulled) <= 40 + 2 + 1


@pytest.mark.parametrize("wrap", [lambda pipe: pipe, tv.Loader, functools.partial(DataLoader, batch_size=None)])
def test_a_break_ends_the_threads(video, wrap):
    loader = wrap(endless(video))
    for _ in loader:
        assert len(our_threads()) == 2
        break
    assert not our_threads()


def test_a_break_needs_no_garbage_collector_to_free_prefetched_batches(video):
    gc.collect()
    gc.disable()
    try:
        before = len(prefetch._running)
        for _ in range(10):
            next(iter(endless(video)))
        assert len(prefetch._running) == before
    finally:
        gc.enable()


@pytest.mark.parametrize(("source", "indices"), [("{}", [0]), ("{}.gone", [0]), ("{}", [0, 1])])
def test_cancelled_batches_need_no_garbage_collector_even_with_failed_rows(video, source, indices):
    def living():
        return sum(type(each) in (BatchJob, prefetch.Prefetcher) for each in gc.get_objects())

    rows = 2 * [tv.Clip(video, [0])] + 50 * [tv.Clip(video, [0]), tv.Clip(source.format(video), indices)]
    gc.collect()
    gc.disable()
    try:
        before = living()
        for _ in range(20):
            next(iter(tv.videos(rows).batch(2).decode_clips(on_error="mask", prefetch=20)))
        deadline = time.monotonic() + 20  # for cancelled tasks to leave their queues
        while living() > before and time.monotonic() < deadline:
            time.sleep(0.05)
        assert living() <= before
    finally:
        gc.enable()


def fail(batch):
    raise KeyError("mine")


@pytest.mark.parametrize("make", [lambda video: endless(video).map(fail), lambda video: endless(f"{video}.gone")])
def test_an_error_ends_the_threads_while_it_and_the_iterator_live(video, make):
    batches = iter(tv.Loader(make(video)))
    with pytest.raises((KeyError, tv.VideoError)) as caught:
        next(batches)
    assert caught.traceback
    assert not our_threads()


def test_a_new_pass_ends_the_one_before(video):
    loader = tv.Loader(endless(video))
    old, new = iter(loader), iter(loader)
    next(old), next(new)
    assert len(our_threads()) == 2
    with pytest.raises(RuntimeError, match="newer"):
        next(old)


def test_ctrl_c_interrupts_a_wait_for_a_stuck_upstream():
    release = threading.Event()

    def stuck():
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait()
        yield from ()

    with pytest.raises(KeyboardInterrupt):
        list(DecodeClips(stuck()))
    (reader,) = our_threads()
    release.set()
    reader.join(60)
    assert not our_threads()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_needs_its_own_iterator_and_leaves_the_parents_alone(video):
    loader = tv.Loader(endless(video))
    batches = iter(loader)
    next(batches)
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(RuntimeError, match="forked"):
                next(batches)
            os._exit(next(iter(loader))["row"].item())
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert next(batches)["row"].item() == 1


def test_exit_with_batches_in_flight_is_clean(video):
    script = (
        "import sys, torchvid as tv\n"
        "batches = iter(tv.videos([tv.Clip(sys.argv[1])] * 100_000).batch(8).decode_clips(prefetch=200))\n"
        "next(batches)"
    )
    result = subprocess.run([sys.executable, "-c", script, video], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
