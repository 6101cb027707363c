"""One request never holds up another for good: not when it is stuck, nor abandoned, nor waiting for it."""

import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.batches import thumbnails

PATIENCE_SECONDS = 60


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("scheduler") / "a.mp4").read_bytes()


def clips(data, count):
    """Each has a source, and so a task, of its own."""
    return [tv.Clip(io.BytesIO(data), [n]) for n in range(count)]


class Stuck(io.BytesIO):
    def __init__(self, data, arrived, release):
        super().__init__(data)
        self.arrived, self.release = arrived, release

    def read(self, size=-1):
        self.arrived.release()
        self.release.wait()
        return super().read(size)


def test_stuck_reads_do_not_hold_up_other_videos(data):
    arrived, release = threading.Semaphore(0), threading.Event()
    tv.decode(clips(data, 32))
    with ThreadPoolExecutor(2) as pool:
        try:
            stuck = pool.submit(tv.decode, [tv.Clip(Stuck(data, arrived, release), [7]) for _ in range(6)])
            assert all(arrived.acquire(timeout=PATIENCE_SECONDS) for _ in range(6))
            healthy = pool.submit(tv.decode, clips(data, 32)).result(PATIENCE_SECONDS)
        finally:
            release.set()
    assert frame_numbers(healthy["video"][:, 0]) == list(range(32))
    assert frame_numbers(stuck.result()["video"][:, 0]) == 6 * [7]


def test_a_stuck_file_object_holds_up_no_other(data):
    class Plain(io.BytesIO):
        pass

    arrived, release = threading.Semaphore(0), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(tv.decode, [tv.Clip(Stuck(data, arrived, release), [7])])
            assert arrived.acquire(timeout=PATIENCE_SECONDS)
            healthy = pool.submit(tv.decode, [tv.Clip(Plain(data), [3]) for _ in range(300)]).result(PATIENCE_SECONDS)
        finally:
            release.set()
    assert frame_numbers(healthy["video"][:, 0]) == 300 * [3]


def test_a_sampler_may_itself_run_a_pipeline(data):
    def sampler(timeline, rng):
        return [len(list(tv.videos(3 * [data]).batch(1).decode_clips()))]

    (batch,) = tv.videos([data]).sample_clips(sampler).batch(1).decode_clips()
    assert frame_numbers(batch["video"]) == [[3]]


def test_a_sampler_may_itself_decode(data):
    def sampler(timeline, rng):
        return frame_numbers(tv.decode([tv.Clip(data, [9])])["video"][0])

    (batch,) = tv.videos([io.BytesIO(data) for _ in range(40)]).sample_clips(sampler).batch(40).decode_clips()
    assert frame_numbers(batch["video"][:, 0]) == 40 * [9]


def test_an_abandoned_search_for_thumbnails_stops(data, monkeypatch):
    paused, resume, ended, windows = threading.Event(), threading.Event(), threading.Event(), []
    find, measure = thumbnails.ThumbnailFinder.find, thumbnails._distances

    def pausing(*arguments):
        windows.append(None)
        paused.set()
        resume.wait()
        return measure(*arguments)

    def reporting(*arguments):
        try:
            return find(*arguments)
        finally:
            ended.set()

    monkeypatch.setattr(thumbnails, "MAX_WINDOW", 6)
    monkeypatch.setattr(thumbnails, "_distances", pausing)
    monkeypatch.setattr(thumbnails.ThumbnailFinder, "find", reporting)
    has_first = threading.Event()

    def rows():
        yield [tv.Clip(data, [0])]
        has_first.wait()
        yield [tv.Clip(io.BytesIO(data), sampler=thumbnails.ThumbnailChoice(10))]

    batches = iter(tv.datapipes.DecodeClips(rows()))
    next(batches)
    has_first.set()
    assert paused.wait(PATIENCE_SECONDS)
    del batches
    resume.set()
    assert ended.wait(PATIENCE_SECONDS)
    assert len(windows) == 1


def test_decoding_leaves_the_priority_of_its_threads_as_it_was(data):
    program = """
import os, sys, torchvid as tv
os.nice(3)
before = set(os.listdir("/proc/self/task"))
tv.decode([sys.stdin.buffer.read()], num_threads=1)
new = set(os.listdir("/proc/self/task")) - before
print(*{(os.getpriority(os.PRIO_PROCESS, int(t)) - os.nice(0), os.sched_getscheduler(int(t))) for t in new})
"""
    printed = subprocess.run([sys.executable, "-c", program], input=data, capture_output=True, check=True).stdout
    assert printed == b"(0, 0)\n"
