"""Every kind of source gives the bytes of the file, from threads and from forked processes."""

import contextlib
import errno
import gc
import gzip
import io
import multiprocessing
import os
import pickle
import random
import resource
import subprocess
import sys
import tarfile
import tempfile
import traceback
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import torch
from servers import http_server

from torchvid.errors import ChangedVideoError, MissingVideoError, NotAVideoError, StorageError, TruncatedVideoError
from torchvid.sources import TarMember, open_source, retry, source_key, source_name
from torchvid.sources.browsing import glob_url, is_folder_url, list_url, read_url

CONTENT = random.Random(0).randbytes(200_000)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "DELAYS", (0, 0))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "a video.mp4"
    path.write_bytes(CONTENT)
    return path


class Trickle:
    """The least that a file object can be, and it gives only part of what is asked."""

    def __init__(self, content):
        self.content = io.BytesIO(content)

    def read(self, size):
        return self.content.read(min(size, 999))

    def seek(self, offset, whence):
        return self.content.seek(offset, whence)


class Mute(Trickle):
    """It never says where it is."""

    def seek(self, offset, whence):
        super().seek(offset, whence)


def packed(path):
    with tarfile.open(path.with_suffix(".tar"), "w") as tar:
        tar.add(path, "one.mp4")
        tar.add(__file__, "other")
    return path.with_suffix(".tar")


def member(path, locate):
    with tarfile.open(packed(path)) as tar:
        return TarMember(
            locate(path.with_suffix(".tar")), tar.getmember("one.mp4").offset_data, len(CONTENT), "one.mp4"
        )


def zipped(path):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.write(path, "one.mp4")
    return path.with_suffix(".zip")


def gzipped(path):
    path.with_suffix(".gz").write_bytes(gzip.compress(CONTENT, 1))
    return path.with_suffix(".gz")


def unflushed(file):
    file.write(CONTENT[:-10])
    file.write(CONTENT[-10:])
    return file


KINDS = {
    "str": lambda path, keep: str(path),
    "path": lambda path, keep: path,
    "bytes": lambda path, keep: CONTENT,
    "bytearray": lambda path, keep: bytearray(CONTENT),
    "memoryview": lambda path, keep: memoryview(CONTENT).cast("I"),
    "strided array": lambda path, keep: np.frombuffer(CONTENT, np.uint8).repeat(2)[::2],
    "tensor": lambda path, keep: torch.frombuffer(bytearray(CONTENT), dtype=torch.uint8),
    "BytesIO": lambda path, keep: io.BytesIO(CONTENT),
    "file": lambda path, keep: keep(path.open("rb")),
    "raw file": lambda path, keep: keep(path.open("rb", buffering=0)),
    "temporary file": lambda path, keep: unflushed(keep(tempfile.NamedTemporaryFile())),  # noqa: SIM115
    "duck": lambda path, keep: Trickle(CONTENT),
    "mute duck": lambda path, keep: Mute(CONTENT),
    "gzip file": lambda path, keep: keep(gzip.open(gzipped(path))),  # noqa: SIM115
    "file in a tar": lambda path, keep: keep(tarfile.open(packed(path))).extractfile("one.mp4"),  # noqa: SIM115
    "file in a zip": lambda path, keep: keep(keep(zipfile.ZipFile(zipped(path))).open("one.mp4")),
    "fsspec local file": lambda path, keep: keep(fsspec.open(path)),
    "fsspec HTTP file": lambda path, keep: keep(fsspec.open(keep(http_server()).add("a.mp4", CONTENT))),
    "file URL": lambda path, keep: f"file://{path}",
    "encoded file URL": lambda path, keep: path.as_uri(),
    "chained URL": lambda path, keep: f"zip://one.mp4::{zipped(path)}",
    "HTTP": lambda path, keep: keep(http_server()).add("a video.mp4", CONTENT),
    "member": lambda path, keep: member(path, str),
    "remote member": lambda path, keep: member(path, lambda tar: keep(http_server()).add("a.tar", tar.read_bytes())),
}


@pytest.fixture(params=KINDS)
def source(request, path):
    with contextlib.ExitStack() as stack:
        yield KINDS[request.param](path, stack.enter_context)


def check_random_reads(reader, seed, count=30):
    generator = random.Random(seed)
    for _ in range(count):
        offset, size = generator.randrange(len(CONTENT)), generator.randrange(20_000)
        assert reader.read(offset, size) == CONTENT[offset : offset + size]


def test_reads_give_the_files_bytes(source):
    with open_source(source) as reader:
        assert reader.size == len(CONTENT)
        assert reader.read(0, 10**12) == CONTENT
        assert type(reader.read(0, 1)) is bytes
        assert reader.read(reader.size, 1) == reader.read(reader.size + 5, 1) == reader.read(3, 0) == b""
        hash(reader.identity)
        with pytest.raises(ValueError, match="offset -1"):
            reader.read(-1, 1)
    with pytest.raises(ValueError, match="closed"):
        reader.read(0, 1)
    assert not getattr(source, "closed", False)


def test_each_range_is_read_whether_it_overlaps_or_is_empty(source):
    ranges = [(7, 0), (5, 10), (15, 7), (100, 0), (40, 30), (41, 9), (150_000, 50_000), (0, 4), (90_000, 1)]
    with open_source(source) as reader:
        assert list(reader.read_ranges(ranges)) == [CONTENT[offset : offset + size] for offset, size in ranges]
        assert list(reader.read_ranges([])) == []
        with pytest.raises(TruncatedVideoError):
            reader.read_ranges([(len(CONTENT) - 1, 2)])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_processes_share_a_source(source):
    def work(seed):
        check_random_reads(shared, seed)
        with open_source(source) as own:
            check_random_reads(own, -seed)

    with open_source(source) as shared, ThreadPoolExecutor(3) as pool:
        work(0)
        threads = pool.map(work, (1, 2, 3))
        children = [multiprocessing.get_context("fork").Process(target=work, args=(n,), daemon=True) for n in (4, 5)]
        for child in children:
            child.start()
        list(threads)
        for child in children:
            child.join(60)
        assert [child.exitcode for child in children] == [0, 0]
        work(6)


def test_names_show_no_content_or_secrets(path):
    assert source_name(path) == str(path)
    assert source_name("what?.mp4") == "what?.mp4"
    assert source_name(CONTENT) == source_name(torch.zeros(200_000, dtype=torch.uint8)) == "<200000 bytes in memory>"
    assert source_name(io.BytesIO(CONTENT)) == "<BytesIO object>"
    url = "https://me:p@ss@example.invalid/a.tar?X-Amz-Signature=abc"
    assert source_name(url) == "https://example.invalid/a.tar"
    assert source_name(TarMember(url, 0, 1, "b.mp4")) == "b.mp4 in https://example.invalid/a.tar"
    assert "abc" not in repr(TarMember(url, 0, 1, "b.mp4"))
    with path.open("rb") as file:
        assert source_name(file) == str(path)


def test_keys_are_equal_for_the_same_source_only(path):
    assert source_key(path) == source_key(str(path))
    one = TarMember(path, 0, 9, "a")
    assert source_key(one) == source_key(pickle.loads(pickle.dumps(one)))
    sources = [path, "b.mp4", one, TarMember(path, 9, 9, "a"), CONTENT, bytearray(3), torch.zeros(3), io.BytesIO()]
    assert len({source_key(source) for source in sources * 2}) == len(sources)


@pytest.mark.parametrize("wrong", [3, ["a.mp4"], torch.zeros(3), np.zeros((2, 2), np.uint8), io.StringIO("a")])
def test_other_types_are_refused(wrong):
    with pytest.raises(TypeError):
        open_source(wrong)


def test_unusable_file_objects_are_refused(path):
    read_end, write_end = os.pipe()
    with path.open() as text, tempfile.NamedTemporaryFile("w+") as wrapped, open(read_end, "rb") as pipe:
        for file, cause in ((text, "text mode"), (wrapped, "text mode"), (pipe, "seekable")):
            with pytest.raises(TypeError, match=cause):
                open_source(file)
    os.close(write_end)
    with pytest.raises(ValueError, match="closed"):
        open_source(pipe)


@pytest.mark.parametrize("mistake", [TypeError, AttributeError, KeyError, ValueError, io.UnsupportedOperation])
def test_a_mistake_in_a_file_object_is_no_outage(mistake):
    file, calls = Trickle(CONTENT), []

    def read(size):
        calls.append(size)
        raise mistake(message)

    file.read, message = read, "a slip"
    with pytest.raises(mistake, match="while reading <Trickle object>"):
        open_source(file).read(0, 1)
    message = "https://example.invalid/a?sig=SECRET"
    with pytest.raises(StorageError, match=mistake.__name__) as caught:
        open_source(file).read(0, 1)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert len(calls) == 2


def test_file_urls_are_percent_decoded(tmp_path):
    names = ["a b.mp4", "a%20b.mp4", "100%41.mp4", "été #1?.mp4", os.fsdecode(b"\xff.mp4")]
    (root := tmp_path / "my videos").mkdir()
    for name in names:
        (root / name).write_bytes(os.fsencode(name))
    for name in names:
        for url in ((root / name).as_uri(), (root / name).as_uri().replace("://", "://localhost")):
            assert open_source(url).read(0, 99) == read_url(url) == os.fsencode(name)
    assert read_url(f"{root.as_uri()}/100%41.mp4") == b"100%41.mp4"
    assert list_url(root.as_uri()) == sorted(names)
    assert sorted(map(read_url, glob_url(f"{root.as_uri()}/*.mp4"))) == sorted(map(os.fsencode, names))


def test_folders_in_archives_and_behind_caches_are_listed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("data/run/a.mp4", "data/run/.b.mp4", "data/c.mp4"):
            archive.writestr(name, name)
            fsspec.filesystem("memory").pipe(f"{tmp_path}/{name}", name.encode())
    for form in (f"zip://data{{}}::{tmp_path}/a.zip", f"simplecache::memory://{tmp_path}/data{{}}"):
        assert list_url(form.format("")) == ["c.mp4", "run/a.mp4"]
        assert glob_url(form.format("/*/*.mp4")) == [form.format("/run/a.mp4")]
        assert [is_folder_url(form.format(name)) for name in ("/run", "/c.mp4", "/gone")] == [True, False, False]


def test_what_is_no_file_fails_at_once(tmp_path, path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "empty").touch()
    (tmp_path / "loop").symlink_to("loop")
    for missing in (tmp_path / "gone", path / "below", tmp_path / "loop", "x" * 5000, "nul\0", ""):
        with pytest.raises(MissingVideoError) as caught:
            open_source(missing)
        assert caught.value.source == str(missing)
    for other in (tmp_path, tmp_path / "fifo", f"file://{tmp_path}/fifo", tmp_path / "empty", b"", io.BytesIO()):
        with pytest.raises(NotAVideoError):
            open_source(other)
    with pytest.raises(TruncatedVideoError, match=r"b\.mp4 in"):
        open_source(TarMember(path, 512, len(CONTENT), "b.mp4"))


def test_a_forbidden_file_is_missing(path):
    path.chmod(0)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may read anything.
    try:
        with pytest.raises(MissingVideoError, match="Permission denied"):
            open_source(path)
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("new_content", [CONTENT[::-1], CONTENT[:100]], ids=["same size", "shorter"])
def test_rewriting_in_place_is_noticed(path, new_content):
    os.utime(path, (0, 0))  # The clock that stamps files may not tick during the test.
    with open_source(path) as reader, open_source(path) as twin:
        assert reader.identity == twin.identity
        path.write_bytes(new_content)
        with pytest.raises(ChangedVideoError):
            reader.read(1000, 10)
        with pytest.raises(ChangedVideoError):
            list(reader.read_ranges([(0, 1)]))
    with open_source(path) as later:
        assert later.identity != reader.identity


def test_a_replaced_file_stays_readable(path, tmp_path):
    with open_source(path) as reader:
        (tmp_path / "new").write_bytes(b"other")
        (tmp_path / "new").replace(path)
        check_random_reads(reader, 0)


def test_memory_has_no_identity_and_is_released():
    buffer = bytearray(b"abc")
    with open_source(buffer) as reader:
        assert reader.identity is None
    buffer.clear()  # Raises while any view of it lives.


def test_descriptors_are_closed_quietly(path, tmp_path):
    gc.collect()
    before = set(os.listdir("/dev/fd"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        open_source(path).read(0, 1)
        open_source(TarMember(path, 0, 9, "a")).read(0, 1)
        with pytest.raises(NotAVideoError):
            open_source(tmp_path)
    assert set(os.listdir("/dev/fd")) <= before
    assert not caught


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE])
def test_a_failing_disk_is_retried_and_then_an_outage(path, monkeypatch, code):
    failures, pread = [code] * 2, os.pread

    def failing_pread(*arguments):
        if failures:
            raise OSError(failures.pop(), "injected")
        return pread(*arguments)

    monkeypatch.setattr(os, "pread", failing_pread)
    with open_source(path) as reader:
        assert reader.read(5, 5) == CONTENT[5:10]
        failures += [code] * 3
        with pytest.raises(StorageError, match=r"a video\.mp4.*injected"):
            reader.read(5, 5)


def test_running_out_of_descriptors_is_an_outage(path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(StorageError, match="Too many open files"):
            open_source(path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_importing_torchvid_and_reading_a_local_file_load_no_package_that_they_do_not_need(path):
    program = "import sys, torchvid; torchvid.sources.open_source(sys.argv[1]).read(0, 1); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program, path], text=True).split())
    assert "torchvid.sources.local" in loaded
    assert not loaded & {"fsspec", "aiohttp", "pyarrow", "torchdata", "PIL.Image", "click"}
