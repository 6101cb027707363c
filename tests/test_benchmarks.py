"""The benchmarks run, on the videos that they describe, and notice wrong frames. Speed is not asserted."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import av
import pytest
import torch
from videos import write_video

from benchmarks import ours, overhead, report, windows, workers
from benchmarks.checking import Sample, mismatch, shrink
from benchmarks.sound import with_sound
from benchmarks.videos import ENCODERS, Spec, make, unopened
from benchmarks.workloads import CLIPS, TINY, Box, Job

QUICK = ["--runs", "1", "--seconds", "0.01"]
INTERFACES = ["torchvid", "torchvid-dataloader", "torchvid-decode", "torchvid-videodecoder"]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


@pytest.fixture
def run(work, tmp_path):
    def run(module, *arguments, status=0):
        results = tmp_path / "results.json"
        command = [sys.executable, "-m", module, *arguments, "--work", work, "--json", results]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return [json.loads(line) for line in results.read_text().splitlines()]

    return run


def decode(path):
    with av.open(path) as container:
        return list(container.decode(video=0))


@pytest.mark.parametrize("codec", ENCODERS)
def test_a_video_has_the_stated_structure(codec, work):
    (video,) = make([Spec(128, 96, 100, frames=200, group=50, codec=codec)], None, work)
    frames = decode(video.path)
    assert [frame.time for frame in frames] == pytest.approx([index / 30 for index in range(200)])
    assert video.keyframes == (0, 50, 100, 150)
    has_b_frames = any(frame.pict_type == av.video.frame.PictureType.B for frame in frames)
    assert has_b_frames == (codec in ("h264", "hevc"))


@pytest.mark.parametrize(
    ("name", "codec", "width", "fps", "count", "group", "kilobytes"),
    [("ucf101", "mpeg4", 320, 25, 240, 12, 500), ("ssv2", "vp9", 427, 12, 47, 47, 80)],
)
def test_files_are_like_those_of_their_dataset(name, codec, width, fps, count, group, kilobytes, work):
    (video,) = make(CLIPS[name].specs, None, work)
    with av.open(video.path) as container:
        assert container.streams.video[0].codec_context.name == codec
    frames = decode(video.path)
    assert {(frame.width, frame.height) for frame in frames} == {(width, 240)}
    assert video.times == pytest.approx([index / fps for index in range(count)], abs=1e-3)
    assert video.keyframes == tuple(range(0, count, group))
    assert not any(frame.pict_type == av.video.frame.PictureType.B for frame in frames)
    assert video.path.stat().st_size / 1000 == pytest.approx(kilobytes, rel=0.3)


def test_ssv2_asks_everyone_for_the_same_frame_of_each_segment(work):
    videos = make(CLIPS["ssv2"].specs, None, work)
    requests = CLIPS["ssv2"].requests(videos, 50)
    assert CLIPS["ssv2"].requests(videos, 10) == requests[:10]
    segments = [set(indices) for indices in zip(*(request.indices for request in requests), strict=True)]
    assert segments == [set(range(47 * i // 16, 47 * (i + 1) // 16)) for i in range(16)]


def test_copies_are_distinct_files(work):
    (video,) = make([TINY], None, work)
    with unopened([video.path] * 3, work) as copies:
        assert len({path.stat().st_ino for path in [video.path, *copies]}) == 4
        assert {path.read_bytes() for path in copies} == {video.path.read_bytes()}


def test_a_longer_run_begins_with_the_clips_of_a_shorter_one(work):
    videos = make([TINY], None, work)
    requests = CLIPS["clips-tiny"].requests(videos, 50)
    assert CLIPS["clips-tiny"].requests(videos, 10) == requests[:10]
    assert len({request.box for request in requests}) == 50


def test_the_check_allows_rounding_but_not_a_neighbour_or_another_box(work):
    (video,) = make([TINY], None, work)
    frames = torch.stack([torch.from_numpy(frame.to_ndarray(format="rgb24")) for frame in decode(video.path)])
    frames, box = frames.permute(0, 3, 1, 2), Box(8, 16, 64, 80)

    def verdict(indices, crop=box, offset=0):
        return mismatch(Sample(video.path, [148, 152], box, shrink(crop.crop(frames[indices])) + offset))

    assert verdict([148, 152], offset=3) is None
    assert "frame 152 of" in verdict([148, 151]) and "like frame 151" in verdict([148, 151])
    assert "frame 148 of" in verdict([148, 152], crop=box._replace(top=30))


def test_the_check_counts_frames_where_their_times_are_out_of_order(tmp_path):
    path = write_video(tmp_path / "a.avi", 12, b_frames=3)
    frames = decode(path)
    assert [frame.pts for frame in frames] != sorted(frame.pts for frame in frames)
    pixels = torch.stack([torch.from_numpy(frame.to_ndarray(format="rgb24")) for frame in frames]).permute(0, 3, 1, 2)
    assert mismatch(Sample(path, range(12), Box(0, 0, 64, 96), shrink(pixels))) is None


def test_every_interface_returns_the_frames_and_a_failing_contender_stops_nothing(run):
    failed, *rows = run("benchmarks", "clips-tiny", "--contenders", "torchvid-nvdec", *INTERFACES, *QUICK, status=1)
    assert failed["contender"] == "torchvid-nvdec" and "Traceback" in failed["error"]
    assert [(row["contender"], row.get("error"), row["mismatch"]) for row in rows] == [
        (n, None, None) for n in INTERFACES
    ]
    assert 16 <= rows[0]["pictures/clip"] <= TINY.frames


def test_the_datasets_workloads_and_a_users_file_return_the_frames(run, work):
    (own,) = make([replace(TINY, frames=9, group=9)], None, work)
    rows = run("benchmarks", "ucf101", "ssv2", "--video", own.path, "--contenders", "torchvid-cpu-engine", *QUICK)
    assert {row["workload"]: row["mismatch"] for row in rows} == dict.fromkeys(["ucf101", "ssv2", own.path.name])


def read_with_pyav(request):
    frames = decode(request.path)
    pixels = torch.stack([torch.from_numpy(frames[index].to_ndarray(format="rgb24")) for index in request.indices])
    return workers.resize(request.box.crop(pixels.permute(0, 3, 1, 2)), request.size)


@pytest.mark.parametrize("host", [workers.in_processes, workers.in_threads])
def test_peers_are_asked_for_the_batches_that_bucket_clips_makes(host, work):
    specs = [replace(TINY, frames=100, group=100), Spec(96, 160, 60, 40, 40), replace(TINY, frames=9, group=9)]
    buckets = [replace(bucket, size=[side // 8 for side in bucket.size]) for bucket in CLIPS["buckets"].buckets]
    job = Job(replace(CLIPS["buckets"], specs=specs, buckets=buckets), make(specs, None, work), "cpu", work)
    requests = job.workload.requests(job.videos, 15)
    with ours.loader(job) as our_batches, host(read_with_pyav, job) as their_batches:
        pairs = zip(our_batches(requests), their_batches(requests), strict=True)
        errors = [(our.shape[:2], (our.float() - their).square().mean().sqrt()) for our, their in pairs]
    assert sorted(shape for shape, _ in errors) == [(1, 49), (4, 49), (5, 1), (5, 17)]
    assert max(error for _, error in errors) < 4


def test_the_augmented_workload_asks_for_the_same_clips_and_changes_them(work):
    videos = make([TINY], None, work)
    plain, augmented = (CLIPS[name].requests(videos, 2) for name in ("clips-256p", "augmented"))
    assert [replace(request, seed=None) for request in augmented] == plain
    with ours.loader(Job(CLIPS["augmented"], videos, "cpu", work)) as batches:
        (before,), (after,) = batches(plain), batches(augmented)
    assert not any(map(torch.equal, before, after))


def test_augmenting(run):
    (row,) = run("benchmarks.augmenting", "--recipes", "timm", "--batch-size", "2", "--batches", "1")
    assert row["workload"] == "augmenting timm" and "cpu_ms/clip" in row


def test_frames(run):
    (row,) = run("benchmarks", "frames", "--contenders", "torchvid", *QUICK)
    assert (row["mismatch"], row["pictures/clip"]) == (None, 16)


def test_overhead(run):
    (row,) = run("benchmarks.overhead", "--clips", "32")
    assert row["calls/clip"] > 1
    assert 0 < row["python_threads_ms/clip"] < 1.1 * row["process_ms/clip"]  # the clocks are read in turn


def test_overhead_counts_threads_that_end_and_threads_that_last():
    def busy():
        start = time.thread_time()
        for _ in range(1000):
            len(())
        while time.thread_time() < start + 0.1:
            sum(range(100_000))

    def in_two_threads():
        brief = threading.Thread(target=busy)
        brief.start()
        brief.join()
        lasting.submit(busy).result()

    for meter, amount in (overhead.counting_calls, 2000), (overhead.timing_python_threads, 0.2):
        with meter() as read, ThreadPoolExecutor(1) as lasting:
            in_two_threads()
            before = read()
            in_two_threads()
            assert amount <= read() - before < 2 * amount


def test_samplers(run, work):
    (video,) = make([replace(TINY, frames=100, group=50)], None, work)
    rows = run("benchmarks.samplers", "--video", video.path, "--contenders", "torchvid", *QUICK)
    assert len({row["workload"] for row in rows}) == 8
    assert all(row["mismatch"] is None for row in rows)


def test_soak(run):
    first, *rows = run("benchmarks.soak", "--clips", "1000", "--files", "60", "--reports", "2")
    assert first["clips"] == 0 and len(rows) == 2 and 500 <= rows[0]["clips"] < 1000 <= rows[1]["clips"]
    assert all(rows[-1][counter] > 0 for counter in ("replaced", "cached_frames"))


def test_encoding_av1_leaves_no_real_time_thread(tmp_path):
    write_video(tmp_path / "a.mp4", 2, codec="libsvtav1")
    assert os.SCHED_FIFO not in {os.sched_getscheduler(int(thread)) for thread in os.listdir("/proc/self/task")}


def test_rows(run):
    read, probe, cached = run("benchmarks.rows", "--rows", "1000", "--probed", "8", "--cached", "50")
    assert (read["rows"], probe["videos"], cached["rows"]) == (1000, 8, 50) and cached["cache_MB"] > 0


def test_lerobot(run, tmp_path):
    size = "--episodes", "2", "--frames", "20", "--height", "96", "--epochs", "2"
    rows = run("benchmarks.lerobot", *size, "--contenders", "torchvid-cached", *INTERFACES, *QUICK)
    assert [row["mismatch"] for row in rows] == [None] * 5 and rows[0]["cache_GB"] > 0
    assert list(report.read(tmp_path / "results.json")["lerobot"]["cpu"].rates) == INTERFACES


def test_tables(run):
    (row,) = run("benchmarks.tables", "--rows", "8", "--writers", "snappy")
    assert row["kB/clip_2"] > 0 and row["listing_kB"] < row["kB/video"]


def test_windows(run, tmp_path):
    rows = run("benchmarks.windows", "--videos", "1", "--frames", "600", "--contenders", *INTERFACES, *QUICK)
    assert [row["mismatch"] for row in rows] == [None] * 4 and rows[0]["pictures/window"] < 8.4
    assert list(report.read(tmp_path / "results.json")["windows x1"]["cpu"].rates) == INTERFACES


def test_every_interface_gives_all_the_windows_of_each_pass(work, tmp_path):
    (video,) = make([replace(TINY, frames=400, group=50)], None, work)
    passes = ours.Passes(tmp_path / "rows", lambda rows: windows._decoded(rows, "cpu"))
    readers = [read for name in INTERFACES for read in windows._readers(name, passes, "cpu")]
    for count in (1, 2):
        counts, lasts = zip(*(read([video.path] * count, "cpu") for read in readers), strict=True)
        assert [each["items"] for each in counts] == [47 * count] * 4
        assert all(torch.equal(last, lasts[0]) for last in lasts)


def test_the_sound_workload_asks_for_real_sound(work):
    job = with_sound(Job(replace(CLIPS["sound"], specs=[TINY]), make([TINY], None, work), "cpu", work))
    (batch,) = ours._pipe(job.workload, job.workload.requests(job.videos, 2), 2, "cpu")
    assert batch["video_audio"].shape == (2, 1, 32_000) and not batch["video_audio_is_pad"].any()
    assert batch["video_audio"].std() > 0.1


def test_the_report_compares_with_the_best_peer_and_drops_wrong_frames(tmp_path):
    rates = {"torchcodec": 100, "torchcodec-filters": 200, "torchvid": 500, "torchvid-decode": 900}
    common = {"device": "cpu", "workload": "w", "unit": "clips/s"}
    rows = [
        common | {"contender": name, "median": rate, "mismatch": "frame 3" if name == "torchvid-decode" else None}
        for name, rate in rates.items()
    ]
    (tmp_path / "results.json").write_text("\n".join(map(json.dumps, rows)))
    *_, line = report.table(report.read(tmp_path / "results.json")).splitlines()
    assert line.replace(" ", "") == "|w||||||200|2.5x||||"
