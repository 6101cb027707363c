import logging
import math
import multiprocessing
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import http_server
from videos import write_video

import torchvid as tv
from torchvid.datasets import metadata_of_rows, probing
from torchvid.sources import retry


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    return [
        write_video(folder / "plain.mp4", 20, gop=8),
        write_video(folder / "turned.mp4", 5, fps=10, matrix=(0, -1, 1, 0), params="sar=2/1"),
        write_video(folder / "small.mkv", 7, height=32, width=48),
        write_video(folder / "late.ts", 9, fps=25),
    ]


@pytest.fixture
def paths(originals, tmp_path):
    return [str(shutil.copy(path, tmp_path)) for path in originals]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache" / "probed.parquet"


@pytest.fixture
def opened(monkeypatch):
    """Every source that probing hands to the engine."""
    seen, start = [], probing.start_opening
    monkeypatch.setattr(probing, "start_opening", lambda sources, stats: seen.extend(sources) or start(sources, stats))
    return seen


def frames(rows, cache):
    return tv.probe_rows(rows, cache).metadata.num_frames.tolist()


def test_metadata_is_what_ffmpeg_and_probe_find(paths):
    metadata = tv.probe_rows(paths).metadata
    for row, path in enumerate(paths):
        with av.open(path) as container:
            decoded, fps = list(container.decode(video=0)), container.streams.video[0].guessed_rate
        assert metadata.num_frames[row] == len(decoded)
        assert metadata.num_keyframes[row] == sum(frame.key_frame for frame in decoded)
        assert metadata.duration_seconds[row] == pytest.approx(len(decoded) / fps, abs=2e-3)
        assert metadata.begin_stream_seconds[row] == pytest.approx(decoded[0].time)
        alone = vars(tv.probe(path))
        for name in vars(metadata).keys() & alone.keys():
            assert vars(metadata)[name][row] == alone[name] or alone[name] is None
    assert (metadata.height.tolist(), metadata.width.tolist()) == ([64, 96, 32, 64], [96, 64, 48, 96])
    assert metadata.aspect_ratio.tolist() == [1.5, 1 / 3, 1.5, 1.5]
    assert metadata.rotation.tolist() == [0, 90, 0, 0] and metadata.ok.all()


def test_every_kind_of_source_and_of_bad_video(paths, tmp_path, cache):
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(paths[0], "0.mp4")
        tar.add(paths[1], "1.mp4")
    odd = shutil.copy(paths[2], tmp_path / os.fsdecode(b"\xff.mkv"))
    (tmp_path / "page.mp4").write_text("<html>no video</html>")
    with open(paths[3], "rb") as file:
        good = [*tv.read_tars(tmp_path / "shard.tar"), odd, file, Path(paths[0]).read_bytes(), tv.Clip(paths[1], [0])]
        bad = [tmp_path / "page.mp4", str(tmp_path / "gone.mp4"), "a\0b", "", tmp_path]
        for _ in range(2):
            metadata = tv.probe_rows([*good, f"file://{paths[2]}", *bad], cache).metadata
            assert metadata.num_frames.tolist() == [20, 5, 7, 9, 20, 5, 7] + [0] * 5
            assert metadata.ok.tolist() == [True] * 7 + [False] * 5 and math.isnan(metadata.duration_seconds[-1])
    assert metadata.error[7].startswith("NotAVideoError: ")
    assert metadata.error[8] == "MissingVideoError: No such file or directory"
    assert pq.read_table(cache).num_rows == 5
    with pytest.raises(TypeError, match="got int"):
        tv.probe_rows([{"video": 3}], cache)
    with pytest.raises(KeyError, match="key="):
        metadata_of_rows([{"path": paths[0]}])


def test_metadata_follows_its_rows(paths, opened):
    rows = tv.probe_rows([{"path": path, "n": n} for n, path in enumerate(paths * 2)], key="path")
    assert opened == paths and rows[5] == {"path": paths[1], "n": 5}
    long = rows[rows.metadata.num_frames >= 9][1:]
    assert (long.column("n").tolist(), long.metadata.num_frames.tolist()) == ([3, 4, 7], [9, 20, 9])
    joined = pickle.loads(pickle.dumps(tv.concat([long, rows[:0], rows[[1]]])))
    assert metadata_of_rows(joined, "path").num_frames.tolist() == [9, 20, 9, 5] and opened == paths
    with pytest.raises(KeyError, match="video"):
        metadata_of_rows(joined)
    assert not hasattr(tv.concat([long, paths]), "metadata") and len(tv.probe_rows([]).metadata) == 0
    with pytest.raises(ValueError, match="read-only"):
        rows.metadata.width[0] = 1


def test_many_videos_keep_their_order(paths, tmp_path, cache):
    choices = np.random.default_rng(0).integers(3, size=600)
    links = [tmp_path / f"{n}.video" for n in range(len(choices))]
    for link, choice in zip(links, choices, strict=True):
        link.symlink_to(paths[choice])
    expected = np.array([20, 5, 7])[choices].tolist()
    assert frames(links[::2], cache) == expected[::2]
    assert frames(links[::-1], cache) == expected[::-1]


def test_only_new_changed_and_bad_videos_are_opened_again(paths, cache, opened):
    first = tv.probe_rows(paths[:3], cache).metadata
    written = cache.stat()
    opened.clear()
    again = tv.probe_rows(paths[:3], cache).metadata
    np.testing.assert_equal(vars(again), vars(first))
    assert frames([paths[0], "gone.mp4"], cache) == [20, 0]
    assert opened == ["gone.mp4"] and cache.stat().st_ino == written.st_ino

    opened.clear()
    shutil.copy(paths[1], paths[0])
    os.utime(paths[2], (0, 0))
    assert frames([paths[3], paths[0], paths[2]], cache) == [9, 5, 7]
    os.unlink(paths[3])
    assert frames(paths, cache) == [5, 5, 7, 0]
    assert opened == [paths[3], paths[0], paths[2], paths[3]]
    assert pq.read_table(cache).num_rows == 4 and os.listdir(cache.parent) == [cache.name]


def test_a_damaged_cache_is_rebuilt_or_refused(paths, cache):
    expected = vars(tv.probe_rows(paths, cache).metadata)
    whole = cache.read_bytes()
    for position in np.random.default_rng(0).integers(len(whole), size=100):
        cache.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            np.testing.assert_equal(vars(tv.probe_rows(paths, cache).metadata), expected)
        except ValueError as error:
            assert "too damaged to tell" in str(error)


def test_a_cache_of_another_version_or_an_empty_file_is_rebuilt(paths, cache):
    frames(paths, cache)
    table = pq.read_table(cache)
    wrong = table.set_column(table.schema.get_field_index("num_frames"), "num_frames", [[1] * 4])
    pq.write_table(wrong.replace_schema_metadata({"torchvid.probe_rows": "0"}), cache)
    assert frames(paths, cache) == [20, 5, 7, 9]
    cache.write_bytes(b"")
    assert frames(paths, cache) == [20, 5, 7, 9] == pq.read_table(cache)["num_frames"].to_pylist()


def test_another_file_is_never_replaced(paths, tmp_path):
    pq.write_table(pa.table({"video": paths}), tmp_path / "captions.parquet")
    for path in (tmp_path / "captions.parquet", Path(paths[0])):
        before = path.read_bytes()
        with pytest.raises(ValueError, match=f"{path.name} is not a cache"):
            tv.probe_rows(paths, path)
        assert path.read_bytes() == before
    with pytest.raises(ValueError, match="local path"):
        tv.probe_rows(paths, "memory://probed.parquet")


def test_a_failed_write_leaves_the_earlier_cache_and_gives_the_results(paths, cache, monkeypatch, caplog):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    frames(paths[:1], cache)
    before = cache.read_bytes()
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with caplog.at_level(logging.WARNING, "torchvid"):
        assert frames(paths, cache) == [20, 5, 7, 9]
    assert "No space left" in caplog.text
    assert cache.read_bytes() == before and os.listdir(cache.parent) == [cache.name]


def test_urls_leave_no_secrets_and_are_told_apart(paths, cache, opened):
    with http_server() as server:
        url = server.add("a.mp4", Path(paths[0]).read_bytes())
        urls = [url.replace("//", "//alice:hunter2@") + "?token=s3cret", f"{url}?id=2"]
        assert frames(urls, cache) == frames(urls, cache) == [20, 20] and opened == urls
        server.add("a.mp4", Path(paths[1]).read_bytes())
        assert frames(urls, cache) == [5, 5]
    names = pq.read_table(cache)["video"].to_pylist()
    assert len(set(names)) == len(names) == 2
    assert not any(secret in name for secret in (b"alice", b"hunter2", b"s3cret") for name in names)


def test_an_outage_raises_and_is_never_remembered(paths, cache, monkeypatch, opened):
    monkeypatch.setattr(retry, "DELAYS", ())
    stamping = probing.stamping
    with http_server() as server:
        rows = [paths[0], server.add("a.mp4", Path(paths[1]).read_bytes())]

        def fail_after_stamping(status):
            @contextmanager
            def stamp(sources):
                server.status = None
                with stamping(sources) as stamps:
                    yield stamps
                server.status = status

            monkeypatch.setattr(probing, "stamping", stamp)

        fail_after_stamping(503)
        with pytest.raises(tv.StorageError):
            frames(rows, cache)
        fail_after_stamping(404)
        assert frames(rows, cache) == [20, 0]
        fail_after_stamping(None)
        assert frames(rows, cache) == [20, 5]
    assert opened.count(paths[0]) == 1


def test_ctrl_c_ends_the_program_while_storage_is_silent(cache):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.mp4"
        program = f"import torchvid as tv; tv.probe_rows([{url!r}], {str(cache)!r})"
        with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
            try:
                server.settimeout(120)
                with server.accept()[0]:
                    process.send_signal(signal.SIGINT)
                    assert process.wait(20) == -signal.SIGINT
            finally:
                process.kill()


def test_a_shared_cache_gives_each_dataset_its_own_videos(paths, cache, opened):
    assert frames(paths[:3], cache) == [20, 5, 7]
    assert frames([paths[2], "gone.mp4", Path(paths[0]), paths[3], paths[0]], cache) == [7, 0, 20, 9, 20]
    assert opened == [*paths[:3], "gone.mp4", paths[3]]


def probe_as_a_rank(rows, cache, barrier, results):
    opened, start = [], probing.start_opening
    probing.start_opening = lambda sources, stats: opened.extend(sources) or start(sources, stats)
    barrier.wait(60)
    results.put((frames(rows, cache), len(opened)))


def test_ranks_that_start_together_probe_once(paths, cache):
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(4), context.Queue()
    ranks = [context.Process(target=probe_as_a_rank, args=(paths, cache, barrier, results)) for _ in range(4)]
    for rank in ranks:
        rank.start()
    found, counts = zip(*(results.get(timeout=60) for _ in ranks), strict=True)
    for rank in ranks:
        rank.join()
    assert found == ([20, 5, 7, 9],) * 4 and sum(counts) == 4
    assert os.listdir(cache.parent) == [cache.name]
