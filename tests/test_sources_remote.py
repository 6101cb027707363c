"""HTTP and S3: ranged reads, retries, and outages kept apart from bad files."""

import logging
import multiprocessing
import random
import threading
import traceback

import fsspec
import pytest
from servers import refusing_port, s3_server, s3_settings
from test_annotations_tars import tar_of

from torchvid.annotations import read_csv, read_dataset, read_folder, read_list, read_tars
from torchvid.errors import ChangedVideoError, MissingVideoError, NotAVideoError, StorageError
from torchvid.sources import http, open_source, retry
from torchvid.sources.browsing import glob_url, is_folder_url, list_url, read_url
from torchvid.sources.filesystems import locate_url

CONTENT = random.Random(1).randbytes(1_000_000)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "DELAYS", (0, 0))


@pytest.fixture
def url(server):
    return server.add("a.mp4", CONTENT)


def test_ranges_are_merged_and_fetched_together(server, url):
    ranges = [(start + 2000 * n, 1000) for start in (0, 300_000, 600_000) for n in range(5)]
    with open_source(url) as reader:
        assert reader.is_remote
        server.rendezvous = threading.Barrier(3)
        parts = list(reader.read_ranges(ranges))
    assert parts == [CONTENT[offset : offset + size] for offset, size in ranges]
    assert not server.rendezvous.broken
    assert (len(server.headers_seen), server.bytes_sent) == (4, 1 + 3 * 9000)


@pytest.mark.parametrize("fault", [500, 503, 429, "hang up", "cut short", "wrong range", "ignore range"])
def test_passing_faults_are_survived(server, url, fault):
    with open_source(url) as reader:
        server.faults = [fault] * 2
        assert reader.read(500, 100) == CONTENT[500:600]


@pytest.mark.parametrize("fault", [500, 503, 429, 401, "hang up", "stall"])
def test_a_lasting_fault_is_an_outage(server, url, fault, monkeypatch):
    with open_source(url) as reader:
        monkeypatch.setattr(http, "TIMEOUT", 0.05)
        server.status = fault
        with pytest.raises(StorageError, match=r"a\.mp4"):
            reader.read(500, 100)
    with pytest.raises(StorageError, match=r"a\.mp4"):
        open_source(url)


def test_a_refused_connection_is_an_outage():
    with refusing_port() as port, pytest.raises(StorageError):
        open_source(f"http://127.0.0.1:{port}/a.mp4")


def test_a_signature_that_expires_during_reading_is_an_outage(server, url):
    with open_source(url) as reader:
        server.status = 403
        with pytest.raises(StorageError, match="403"):
            reader.read(0, 9)


@pytest.mark.parametrize("status", [403, 404, 410])
def test_a_missing_file_is_not_retried(server, url, status):
    server.status = status
    with pytest.raises(MissingVideoError, match=str(status)):
        open_source(url)
    assert len(server.headers_seen) == 1


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_an_empty_file_is_no_video(server, honours_ranges):
    server.honours_ranges = honours_ranges
    with pytest.raises(NotAVideoError, match="empty"):
        open_source(server.add("empty.mp4", b""))


def test_a_server_without_ranges_is_read_once_or_refused(server, url, monkeypatch):
    server.honours_ranges = False
    with open_source(url) as reader:
        assert reader.read(500, 100) + reader.read(9, 1) == CONTENT[500:600] + CONTENT[9:10]
    assert server.bytes_sent == len(CONTENT)
    monkeypatch.setattr(http, "MAX_UNRANGED_SIZE", 1000)
    with pytest.raises(StorageError, match="ignores Range"):
        open_source(url)


def test_short_answers_are_continued(server, url):
    server.largest_answer = 300
    with open_source(url) as reader:
        assert reader.read(7, 1000) == CONTENT[7:1007]


@pytest.mark.parametrize("new_content", [CONTENT[::-1], b"short"], ids=["same size", "shorter"])
def test_a_replaced_file_is_noticed(server, url, new_content):
    with open_source(url) as reader, open_source(url) as twin:
        assert reader.identity == twin.identity is not None
        server.add("a.mp4", new_content)
        with pytest.raises(ChangedVideoError):
            reader.read(100, 1)
    with open_source(url) as later:
        assert later.identity != reader.identity


@pytest.mark.parametrize("fault", [404, 500, "hang up", "stall"])
def test_errors_and_logs_hide_secrets(server, url, fault, caplog, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 0.2)
    server.status = fault
    signed = url.replace("//", "//me:hunter2@") + "?signature=hunter2"
    with caplog.at_level(logging.INFO, "torchvid"), pytest.raises((MissingVideoError, StorageError)) as caught:
        open_source(signed)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_signed_query_arrives_as_it_was_written(server, url):
    query = "?Credential=key%2F2030%2Fs3&Signature=a%2Bb%3D~&type=video%2Fmp4"
    open_source(url + query).close()
    assert server.paths_seen == [f"/a.mp4{query}"]


def test_fsspec_settings_apply(server, url, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"Authorization": "Bearer dummy"}})
    open_source(url).close()
    assert server.headers_seen[0]["Authorization"] == "Bearer dummy"


def test_an_unknown_protocol_is_no_bad_file():
    with pytest.raises(StorageError, match="Protocol not known: s4"):
        open_source("s4://bucket/a.mp4")


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as port:
        fsspec.filesystem("s3").pipe({"videos/data/run/a b.mp4": CONTENT, "videos/data/walk/empty.mp4": b""})
        yield port


S3_URL = "s3://videos/data/run/a b.mp4"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_s3_reads_before_during_and_after_a_fork(s3_port):
    def work():
        for one in (reader, open_source(S3_URL), open_source(file)):
            assert list(one.read_ranges([(5, 10), (900_000, 20)])) == [CONTENT[5:15], CONTENT[900_000:900_020]]
            assert one.read(999_990, 99) == CONTENT[-10:]

    with open_source(S3_URL) as reader, fsspec.open(S3_URL) as file:
        work()
        child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        child.start()
        work()
        child.join(60)
        assert child.exitcode == 0
        work()


def test_s3_bad_files(s3_port, monkeypatch):
    for name, error in (("gone.mp4", MissingVideoError), ("run", NotAVideoError), ("walk/empty.mp4", NotAVideoError)):
        with pytest.raises(error, match=name):
            open_source(f"s3://videos/data/{name}")
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_settings(s3_port, "stranger"))
    with pytest.raises(MissingVideoError, match="denied"):
        open_source(S3_URL)


def test_s3_wrong_credentials_are_an_outage(s3_port, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_settings(s3_port, "nobody"))
    with pytest.raises(StorageError, match="credentials"):
        open_source(S3_URL)


def test_s3_failing_endpoint_is_an_outage(server, monkeypatch):
    server.status = 503
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_settings(server.server_port))
    with pytest.raises(StorageError):
        open_source(S3_URL)


def test_s3_identity_follows_the_content(s3_port):
    filesystem = fsspec.filesystem("s3")
    filesystem.pipe_file("videos/changing.mp4", b"one one")
    filesystem.ls("videos")
    with open_source("s3://videos/changing.mp4") as reader:
        assert reader.identity == open_source("s3://videos/changing.mp4").identity
        other_client = fsspec.filesystem("s3", skip_instance_cache=True)
        other_client.pipe_file("videos/changing.mp4", b"two two")
        assert reader.identity != open_source("s3://videos/changing.mp4").identity
        other_client.pipe_file("videos/changing.mp4", b"3")
        with pytest.raises(ChangedVideoError):
            reader.read(2, 4)


def test_s3_listings_are_fresh_and_refusals_say_whose_fault_they_are(s3_port, monkeypatch):
    for count in (1, 2):
        fsspec.filesystem("s3").pipe_file(f"videos/growing/a/{count}.mp4", b"x")
        assert len(list_url("s3://videos/growing")) == len(glob_url("s3://videos/growing/*/*.mp4")) == count
    for user, error in (("stranger", PermissionError), ("nobody", StorageError)):
        monkeypatch.setitem(fsspec.config.conf, "s3", s3_settings(s3_port, user))
        for look, path in ((list_url, ""), (is_folder_url, ""), (glob_url, "/*/*"), (read_url, "/a/1.mp4")):
            with pytest.raises(error, match="growing"):
                look(f"s3://videos/growing{path}")


def test_the_users_s3_settings_come_first(monkeypatch):
    settings = s3_settings(9)
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    assert locate_url(S3_URL)[0].config_kwargs == settings["config_kwargs"] | {"max_pool_connections": 128}
    settings["config_kwargs"]["max_pool_connections"] = 5
    assert locate_url(S3_URL)[0].config_kwargs == settings["config_kwargs"]


def test_s3_annotations(s3_port):
    shards = {f"videos/shards/{n}.tar": tar_of({f"{n}.mp4": CONTENT[n:], f"{n}.txt": b"hello"}) for n in range(2)}
    fsspec.filesystem("s3").pipe({**shards, "videos/data/train.txt": b"run/a b.mp4 0\n"})
    rows = read_tars("s3://videos/shards/*.tar")
    assert [open_source(row["video"]).read(0, 9) for row in rows] == [CONTENT[:9], CONTENT[1:10]]
    first = {"video": S3_URL, "label": 0}
    assert read_folder("s3://videos/data")[0] == read_dataset("s3://videos/data/")[0] == first
    assert list(read_list("s3://videos/data/train.txt")) == list(read_dataset("s3://videos/data/train.txt")) == [first]


@pytest.mark.parametrize("read", [read_list, read_dataset])
def test_a_list_outlasts_a_brief_outage(server, read):
    url = server.add("train.txt", b"a.mp4 0\n")
    server.faults = [503, "hang up"]
    assert list(read(f"{url}?sig=SECRET")) == [{"video": server.url("a.mp4"), "label": 0}]


@pytest.mark.parametrize("read", [read_list, read_csv, read_dataset])
@pytest.mark.parametrize(("status", "error"), [(404, FileNotFoundError), (401, StorageError), (503, StorageError)])
def test_no_error_about_a_list_shows_its_secrets(server, read, status, error):
    server.status = status
    url = server.url("train.txt").replace("://", "://user:SECRET@") + "?sig=SECRET"
    with pytest.raises(error, match=r"train\.txt") as caught:
        read(url)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
