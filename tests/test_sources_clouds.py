"""gs:// and hf://, through their real clients, against servers on the loopback interface that speak their APIs."""

import importlib
import random
import urllib.parse

import fsspec
import pytest
from conftest import missing
from servers import as_json, http_server, proxy_server, redirect
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.errors import MissingVideoError, StorageError
from torchvid.sources import open_source, retry
from torchvid.sources.browsing import glob_url, is_folder_url, list_url, read_url

CONTENT = random.Random(3).randbytes(500_000)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "DELAYS", (0, 0))


def require(package):
    try:
        return importlib.import_module(package)
    except ImportError:
        missing(package, "TORCHVID_REQUIRE_TOOLS")


@pytest.fixture
def gcs(monkeypatch):
    """The bucket ``videos``. ``refusals`` gives the status and message for "list", "get" and "download"."""
    gcsfs = require("gcsfs")
    assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem  # see conftest.py
    item = {"name": "run/a.mp4", "bucket": "videos", "size": str(len(CONTENT)), "generation": "1"}

    def route(path, headers):
        path, _, query = path.partition("?")
        action = "download" if path.startswith("/download/") else "list" if path.endswith("/o") else "get"
        if action in server.refusals:
            status, message = server.refusals[action]
            return as_json({"error": {"code": status, "message": message}}, status)
        if action == "list":
            prefix = dict(urllib.parse.parse_qsl(query)).get("prefix", "")
            return as_json({"items": [item] if item["name"].startswith(prefix) else []})
        return as_json(item) if action == "get" and path.endswith("/o/run/a.mp4") else None

    with http_server() as server:
        server.add("download/storage/v1/b/videos/o/run/a.mp4", CONTENT)
        server.route, server.refusals = route, {}
        # An anonymous token, so that gcsfs asks no metadata service for one.
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": server.url("")[:-1]})
        yield server


GS_URL = "gs://videos/run/a.mp4"
DENIED = (403, "me does not have storage.objects.get access to the Google Cloud Storage object.")


def test_gs_objects_are_read_and_listed_through_the_proxy(gcs, monkeypatch):
    with proxy_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url(""))
        monkeypatch.setenv("no_proxy", "")
        assert open_source(GS_URL).read(7, 9) == CONTENT[7:16]
        assert read_url(GS_URL) == CONTENT
        assert list_url("gs://videos/run") == ["a.mp4"]
        with pytest.raises(MissingVideoError, match="no such object"):
            open_source("gs://videos/run/b.mp4")
        assert {gcs.url(path[1:]) for path in gcs.paths_seen} <= set(proxy.paths_seen)


@pytest.mark.parametrize("actions", [("list", "get", "download"), ("get", "download"), ("download",)])
def test_a_forbidden_gs_object_is_a_missing_video(gcs, actions):
    gcs.refusals = dict.fromkeys(actions, DENIED)
    with pytest.raises(MissingVideoError, match="denied"):
        tv.VideoDecoder(GS_URL)
    assert sum(path.startswith("/download/") for path in gcs.paths_seen) <= 1
    with pytest.raises(PermissionError, match=r"a\.mp4"):
        read_url(GS_URL)


@pytest.mark.parametrize(
    "refusal", [(401, "Anonymous caller has no access."), (403, "The billing account for the project is disabled")]
)
def test_lost_access_to_gs_is_an_outage(gcs, refusal):
    gcs.refusals = dict.fromkeys(("list", "get", "download"), refusal)
    for look in (open_source, read_url, list_url, is_folder_url):
        with pytest.raises(StorageError, match=r"wants other credentials|refused the account"):
            look(GS_URL)


def test_a_gs_object_that_is_forbidden_in_mid_read_is_an_outage(gcs):
    with open_source(GS_URL) as reader:
        reader.read(0, 1)
        gcs.refusals = {"download": DENIED}
        with pytest.raises(StorageError, match="forbidden"):
            reader.read(1, 1)


REPO = "hf://datasets/me/set"


@pytest.fixture
def hub(monkeypatch):
    """The dataset ``me/set``. As on the Hub, its files are on another server, ``hub.store``."""
    constants = require("huggingface_hub.constants")

    def route(path, headers):
        path, _, query = path.partition("?")
        if path.startswith("/datasets/me/set/resolve/"):
            name = path.split("/", 6)[6]
            return redirect(f"{store.url(urllib.parse.quote(name))}?sig=1") if name in store.files else 404
        if path.startswith("/api/datasets/me/set/tree/main"):
            prefix = f"{path}/".split("/", 7)[7]
            names = {prefix + name[len(prefix) :].split("/")[0] for name in store.files if name.startswith(prefix)}
            if "recursive=true" in query.lower():
                names |= {name for name in store.files if name.startswith(prefix)}
            kinds = {name: "file" if name in store.files else "directory" for name in names}
            sizes = {name: len(store.files.get(name, b"")) for name in names}
            return as_json([{"type": kinds[name], "path": name, "oid": "0", "size": sizes[name]} for name in names])
        return as_json({"id": "me/set"}) if path == "/api/datasets/me/set" else 404

    with http_server() as hub, http_server() as store:
        hub.route, hub.store = route, store
        # What HF_ENDPOINT sets, when huggingface_hub is imported.
        endpoint = hub.url("")[:-1]
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("HF_TOKEN", "hf_dummy")
        fsspec.get_filesystem_class("hf").clear_instance_cache()
        yield hub


def test_a_clip_from_the_hub_costs_one_request_there_and_the_bytes_of_plain_http(hub, tmp_path):
    plain = hub.store.add("run/a b.mp4", write_video(tmp_path / "a.mp4").read_bytes() + bytes(1 << 20))
    tv.decode([tv.Clip(plain, indices=[3, 40])])
    cost, hub.store.bytes_sent = hub.store.bytes_sent, 0
    assert frame_numbers(tv.decode([tv.Clip(f"{REPO}/run/a b.mp4", indices=[3, 40])])["video"][0]) == [3, 40]
    assert hub.paths_seen == ["/datasets/me/set/resolve/main/run/a%20b.mp4"]
    assert hub.store.bytes_sent == cost
    assert hub.headers_seen[0]["Authorization"] == "Bearer hf_dummy"
    assert "hf_dummy" not in "".join(map(str, hub.store.headers_seen))


def test_the_hubs_revisions_and_file_objects(hub):
    hub.store.add("a.mp4", CONTENT)
    assert read_url(f"{REPO}@v1/a.mp4") == CONTENT
    assert hub.paths_seen == ["/datasets/me/set/resolve/v1/a.mp4"]
    hub.store.bytes_sent = 0
    with fsspec.open(f"{REPO}/a.mp4") as file:
        assert open_source(file).read(5, 5) == CONTENT[5:10]
    assert hub.store.bytes_sent == 6


def test_folders_on_the_hub_are_whole_or_raise(hub):
    for name in ("run/a.mp4", "walk/b.mp4"):
        hub.store.add(name, b"x")
    assert [is_folder_url(f"{REPO}/{name}") for name in ("run", "run/a.mp4")] == [True, False]
    assert list_url(REPO) == ["run/a.mp4", "walk/b.mp4"]
    assert glob_url(f"{REPO}/*/*.mp4") == [f"{REPO}/run/a.mp4", f"{REPO}/walk/b.mp4"]
    route = hub.route
    hub.route = lambda path, headers: (
        400 if "/walk" in path or "recursive=true" in path.lower() else route(path, headers)
    )
    for look, path in ((list_url, ""), (glob_url, "/*/*.mp4"), (is_folder_url, "/walk/b.mp4")):
        with pytest.raises(StorageError):
            look(REPO + path)


def test_a_file_may_be_missing_from_the_hub_but_not_its_repository(hub):
    with pytest.raises(MissingVideoError, match="404"):
        open_source(f"{REPO}/gone.mp4")
    for status, code in ((403, "GatedRepo"), (401, "RepoNotFound"), (404, "RevisionNotFound"), (403, "")):
        hub.status = (status, b"", {"X-Error-Code": code})
        with pytest.raises(StorageError, match=f"refused the repository .{code}"):
            open_source(f"{REPO}/a.mp4")
