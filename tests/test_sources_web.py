"""Signed URLs, redirects, proxies, Retry-After and folders on web servers, for videos and annotation files alike."""

import base64
import io
import logging
import pathlib
import random
import threading
import traceback
import zipfile

import fsspec
import pytest
from click.testing import CliRunner
from servers import http_server, proxy_server, redirect, refusing_port, s3_settings
from videos import write_video

import torchvid as tv
from torchvid.cli import main
from torchvid.errors import MissingVideoError, StorageError
from torchvid.sources import open_source, retry, source_name
from torchvid.sources.browsing import glob_url, list_url, read_url

CONTENT = random.Random(2).randbytes(1_000_000)


def read_video(url):
    with open_source(url) as reader:
        return reader.read(0, reader.size)


either = pytest.mark.parametrize("read", [read_video, read_url])


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    monkeypatch.setattr(retry, "DELAYS", (0, 0))
    monkeypatch.setattr(retry, "sleep", (pauses := []).append)
    return pauses


@pytest.fixture
def url(server):
    return server.add("a.mp4", CONTENT)


@pytest.fixture
def other():
    with http_server() as other:
        yield other


def policy(end):
    text = f'{{"Statement":[{{"Resource":"*","Condition":{{"DateLessThan":{{"AWS:EpochTime":{end}}}}}}}]}}'
    return base64.b64encode(text.encode()).decode().translate(str.maketrans("+=/", "-_~"))


# Each ends at 2040-01-01 01:00:00 UTC.
SIGNATURES = {
    "S3 v4": "X-Amz-Date=20400101T000000Z&X-Amz-Expires=3600&X-Amz-Signature=SECRET",
    "S3 v2": "AWSAccessKeyId=a&Signature=SECRET&Expires=2208992400",
    "GCS v4": "x-goog-date=20400101T000000Z&x-goog-expires=3600&x-goog-signature=SECRET",
    "Azure": "sv=2022-11-02&se=2040-01-01T01%3A00%3A00Z&sig=SECRET",
    "Azure's key": "se=2041-01-01&ske=2040-01-01T01:00Z&sig=SECRET",
    "CloudFront": f"Policy={policy(2208992400)}&Signature=SECRET&Key-Pair-Id=a",
}


@either
@pytest.mark.parametrize("kind", SIGNATURES)
def test_a_url_that_says_it_has_expired_is_an_outage(server, url, read, kind):
    signed = f"{url}?{SIGNATURES[kind]}"
    server.status = (403, b"Access denied", {"Date": "Sun, 01 Jan 2040 00:59:59 GMT"})
    with pytest.raises((MissingVideoError, PermissionError)):
        read(signed)
    server.status = (403, b"Access denied", {"Date": "Sun, 01 Jan 2040 01:00:01 GMT"})
    with pytest.raises(StorageError, match="expired at 2040-01-01 01:00:00 UTC") as caught:
        read(signed)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert len(server.paths_seen) == 2


@either
@pytest.mark.parametrize(
    ("status", "page"),
    [
        (403, "<Code>AccessDenied</Code><Message>Request has expired</Message>"),
        (400, "<Code>ExpiredToken</Code><Message>Invalid argument.</Message>"),
        (403, "<AuthenticationErrorDetail>Signature not valid in the specified time frame: Start"),
        (403, "<Code>SignatureDoesNotMatch</Code>"),
        (403, "<Code>InvalidAccessKeyId</Code>"),
        (401, ""),
    ],
)
def test_a_server_that_says_access_was_lost_is_an_outage(server, url, read, status, page):
    server.status = (status, page.encode(), {})
    with pytest.raises(StorageError, match=r"a\.mp4: .*(expired|credentials)"):
        read(url)
    assert len(server.paths_seen) == 1


@pytest.mark.parametrize("query", ["expires=3600", "Expires=soon", "se=x&sig=y", "Policy=%ff", "Expires=" + "9" * 400])
def test_other_refusals_are_about_one_file(server, query):
    server.status = (403, b"<Code>AccessDenied</Code><Key>expired milk.mp4</Key>", {})
    with pytest.raises(MissingVideoError, match="denied"):
        open_source(server.url(f"expired.mp4?{query}"))
    with pytest.raises(PermissionError, match=r"expired\.txt"):
        read_url(server.url(f"expired.txt?{query}"))
    assert len(server.paths_seen) == 2


def test_the_server_decides_whether_an_old_signature_still_serves(server, url):
    assert read_video(f"{url}?Expires=1500000000") == CONTENT
    with pytest.raises(MissingVideoError, match="404"):
        open_source(server.url("gone.mp4?Expires=1500000000"))


@pytest.mark.parametrize("on_error", ["mask", "replace"])
def test_expired_rows_are_not_replaced(server, tmp_path, on_error):
    good = server.add("a.mp4", write_video(tmp_path / "a.mp4", 4).read_bytes())
    server.route = lambda path, headers: 403 if "Expires" in path else None
    rows = [{"video": tv.Clip(video, indices=[0])} for video in (good, f"{good}?Expires=1500000000")]
    with pytest.raises(StorageError, match="expired"):
        list(tv.videos(rows).batch(2).decode_clips(on_error=on_error))


@either
@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "7"}, 7),
        (403, {"retry-after": "7"}, 7),
        (503, {"Retry-After": "Sun, 01 Jan 2040 00:00:09 GMT", "Date": "Sun, 01 Jan 2040 00:00:00 GMT"}, 9),
        (429, {"RateLimit": '"resolvers";r=0;t=12'}, 12),
        (503, {"Retry-After": "86400"}, 60),
        (503, {"Retry-After": "Sat, 01 Jan 2000 00:00:00 GMT"}, 0),
        (503, {"Retry-After": "nan"}, 0),
    ],
)
def test_a_server_chooses_the_pause_up_to_a_minute(server, url, read, pauses, status, headers, seconds):
    server.faults = [(status, b"", headers)]
    assert read(url) == CONTENT
    assert pauses == [seconds]


def test_s3_chooses_the_pause_too(server, pauses, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_settings(server.server_port))
    server.add("videos/a.mp4", CONTENT)
    server.faults = [(429, b"", {"Retry-After": "7"})]
    assert read_video("s3://videos/a.mp4") == CONTENT
    assert pauses == [7]


def test_a_redirect_is_followed_once_and_again_when_it_has_expired(server, other):
    target, signature = other.add("b", CONTENT), "a%2Fb%3D~1"
    server.route = lambda path, headers: redirect(f"{target}?sig={signature}")
    with open_source(server.url("a.mp4")) as reader:
        assert list(reader.read_ranges([(5, 5), (500_000, 5)])) == [CONTENT[5:10], CONTENT[500_000:500_005]]
        assert (len(server.paths_seen), other.paths_seen) == (1, [f"/b?sig={signature}"] * 3)
        signature = "2"
        other.route = lambda path, headers: None if path.endswith("=2") else (403, b"Request has expired", {})
        assert reader.read(9, 9) + reader.read(18, 9) == CONTENT[9:27]
        assert len(server.paths_seen) == 2
        other.status = (403, b"Request has expired", {})
        with pytest.raises(StorageError, match="expired"):
            reader.read(0, 1)


CREDENTIALS = {
    "headers": {"headers": {"Authorization": "Bearer SECRET", "X-Api-Key": "SECRET", "Cookie": "a=SECRET"}},
    "the session's headers": {"client_kwargs": {"headers": {"Authorization": "Bearer SECRET", "X-Key": "SECRET"}}},
    "cookies": {"cookies": {"a": "SECRET"}},
    "the session's cookies": {"client_kwargs": {"cookies": {"a": "SECRET"}}},
    "parameters": {"params": {"key": "SECRET"}},
}


@either
@pytest.mark.parametrize("kind", CREDENTIALS)
def test_credentials_do_not_follow_a_redirect_to_another_server(server, other, read, kind, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", CREDENTIALS[kind])
    server.status = redirect(other.add("b", CONTENT))
    assert read(server.url("a.mp4")) == CONTENT
    assert "SECRET" in f"{server.headers_seen[0]} {server.paths_seen}"
    assert "SECRET" not in "".join(map(str, other.headers_seen + other.paths_seen))


def test_a_password_follows_redirects_on_its_own_server_only(server, other):
    hops = {"/a.mp4": redirect("b"), "/b": redirect(server.url("c")), "/c": redirect(other.add("d", CONTENT))}
    server.route = lambda path, headers: hops[path]
    assert read_video(server.url("a.mp4").replace("//", "//me:p%40ss@")) == CONTENT
    basic = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert [headers["Authorization"] for headers in server.headers_seen] == [basic] * 3
    assert [headers["Authorization"] for headers in other.headers_seen] == [None] * 2


def test_a_cookie_that_a_server_sets_reaches_the_hosts_that_it_chose(server, other, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"User-Agent": "with a jar of its own"}})
    named = [address.replace("127.0.0.1", "localhost") for address in (server.url("a"), other.add("b", CONTENT))]
    server.status = redirect(named[1], **{"Set-Cookie": "ticket=1"})
    assert read_url(named[0]) == CONTENT
    assert (other.headers_seen[0]["Cookie"], other.headers_seen[0]["User-Agent"]) == (
        "ticket=1",
        "with a jar of its own",
    )


def test_endless_redirects_end(server):
    server.status = redirect("/again")
    with pytest.raises(StorageError, match="redirected more than 10 times"):
        open_source(server.url("a.mp4"))
    assert len(server.paths_seen) == 11


@pytest.fixture
def proxy(monkeypatch):
    with proxy_server() as proxy:
        for name in ("http_proxy", "https_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("NO_PROXY", "")
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://me:SECRET@127.0.0.1:{proxy.server_port}")
        yield proxy


@either
def test_the_proxy_variables_apply(server, url, proxy, read, monkeypatch):
    assert read(url) == CONTENT
    assert proxy.paths_seen == [url] * len(server.paths_seen)
    assert proxy.headers_seen[0]["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:SECRET').decode()}"
    proxy.paths_seen.clear()
    monkeypatch.setenv("NO_PROXY", "example.invalid, 127.0.0.1")
    assert read(url) == CONTENT
    assert not proxy.paths_seen


def test_each_stop_of_a_redirect_has_its_own_proxy(server, other, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("NO_PROXY", f"127.0.0.1:{server.server_port}")
    server.status = redirect(other.add("b", CONTENT))
    assert read_video(server.url("a.mp4")) == CONTENT
    assert proxy.paths_seen == [other.url("b")] * 2


def test_a_proxy_that_refuses_is_an_outage(server, url, proxy):
    with pytest.raises(StorageError, match="403") as caught:
        open_source(url.replace("http:", "https:"))
    assert proxy.paths_seen[0] == f"127.0.0.1:{server.server_port}"
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    proxy.status = 407
    with pytest.raises(StorageError, match="proxy wants credentials"):
        open_source(url)


def test_s3_goes_through_the_proxy(server, proxy, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_settings(server.server_port) | {"config_kwargs": {}})
    server.add("videos/a.mp4", CONTENT)
    assert read_video("s3://videos/a.mp4") == CONTENT
    assert len(proxy.paths_seen) == len(server.paths_seen)


@pytest.mark.parametrize("address", ["s3://videos/a.mp4", None], ids=["S3", "HTTP"])
def test_many_small_ranges_go_at_once(server, address, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setitem(fsspec.config.conf, "s3", s3_settings(server.server_port))
    plain = server.add("videos/a.mp4", CONTENT * 3)
    with open_source(address or plain) as reader:
        server.rendezvous = threading.Barrier(64)
        parts = list(reader.read_ranges([(n * 40_000, 512) for n in range(64)]))
    assert parts == [server.files["videos/a.mp4"][n * 40_000 :][:512] for n in range(64)]
    assert not server.rendezvous.broken


@either
def test_an_archive_on_a_web_server_fails_as_the_server_does(server, proxy, read):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.mp4", b"content")
    address = server.add("a.zip", packed.getvalue()) + "?Expires=1500000000&sig=SECRET"
    for status, cause in ((503, "503"), (403, "expired")):
        server.status = status
        with pytest.raises(StorageError, match=cause) as caught:
            read(f"zip://a.mp4::{address}")
        assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    server.status, server.faults = None, [503] * 2
    assert read(f"zip://a.mp4::{address}") == b"content"
    with pytest.raises((MissingVideoError, FileNotFoundError)):
        read(f"zip://b.mp4::{address}")
    assert len(proxy.paths_seen) == len(server.paths_seen)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ('https://h/a.mp4?name="a b"&it\'s=SECRET', "https://h/a.mp4"),
        ("https://h?to=me@example.invalid&sig=SECRET", "https://h"),
        ("https://h:8080/@me/a:b@2.mp4?sig=SECRET", "https://h:8080/@me/a:b@2.mp4"),
        ("https://[::1]:80/a@2.mp4", "https://[::1]:80/a@2.mp4"),
        ("ftp://me:SE/CR?ET :@h/a@2.mp4", "ftp://h/a@2.mp4"),
        ("ftp://me@example.invalid:SECRET@h/a.mp4", "ftp://h/a.mp4"),
        ("hf://datasets/me/set@v1/a.mp4", "hf://datasets/me/set@v1/a.mp4"),
        ("zip://a.mp4::https://me:SECRET@h/a.zip?sig=SECRET", "zip://a.mp4::https://h/a.zip"),
        (pathlib.Path("https://me:SECRET@h/a.mp4?sig=SECRET"), "https:/h/a.mp4"),
        ("s3://videos/Why? A video.mp4", "s3://videos/Why? A video.mp4"),
        ("file:///me@home/a.mp4", "file:///me@home/a.mp4"),
    ],
)
def test_a_name_hides_secrets_however_they_are_written(written, shown):
    assert source_name(written) == shown


@either
@pytest.mark.parametrize("fault", [404, 500, "hang up", redirect("ftp://me:SECRET@127.0.0.1/a?sig=SECRET"), None])
def test_no_failure_shows_a_secret(server, read, fault, caplog):
    server.status = fault
    with refusing_port() as port, caplog.at_level(logging.INFO), pytest.raises((OSError, tv.VideoError)) as caught:
        address = f"http://me:SECRET@127.0.0.1:{server.server_port if fault else port}/a.mp4?a='b c'&sig=SECRET"
        read(address)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value)) + caplog.text + repr(caught.value)


@pytest.mark.parametrize("address", ["http://", "http://[bad/a.mp4", "http://127.0.0.1:port/a.mp4?sig=1"])
def test_what_is_no_url_is_one_bad_row(address):
    with pytest.raises(MissingVideoError, match="not a valid URL"):
        open_source(address)


@pytest.fixture
def site(server):
    pages = {
        "/data/": ["../", "?C=N;O=D", "./run/", "/data/walk%20on/", ".git/", "https://example.invalid/data/x.mp4"],
        "/data/run/": ["/data/", "a.mp4", "b&amp;c.mp4", ".hidden.mp4", "a.mp4#top"],
        "/data/walk on/": [server.url("data/walk%20on/100%25.mp4"), "notes.txt"],
    }
    pages = {path: "".join(f'<a href="{link}">x</a>' for link in links).encode() for path, links in pages.items()}
    server.route = lambda path, headers: (200, pages[path], {"Content-Type": "text/html"}) if path in pages else 404
    return server.url("data")


def test_a_web_folder_is_the_links_that_lead_down(site):
    assert list_url(site) == ["run/a.mp4", "run/b&c.mp4", "walk on/100%.mp4", "walk on/notes.txt"]
    videos = [f"{site}/{path}" for path in ("run/a.mp4", "run/b%26c.mp4", "walk%20on/100%25.mp4")]
    assert glob_url(f"{site}/*/*.mp4") == glob_url(f"{site}/**/*.mp4") == videos
    assert glob_url(f"{site}/[q-s]un/a*") == videos[:1]


@pytest.mark.parametrize("request_number", range(3))
@pytest.mark.parametrize("fault", [503, "hang up", 403, 404])
@pytest.mark.parametrize("look", [list_url, lambda site: glob_url(f"{site}/*/*")])
def test_a_listing_is_whole_or_raises(server, site, look, request_number, fault):
    server.faults = [None] * request_number + [fault] * 9
    with pytest.raises({403: PermissionError, 404: FileNotFoundError}.get(fault, StorageError)):
        look(site)
    server.faults = [None] * request_number + [503] * 2
    assert len(look(site)) == 4


def test_a_class_that_fails_to_answer_is_not_left_out(server, site):
    assert list(tv.read_folder(site).classes) == ["run", "walk on"]
    route = server.route
    server.route = lambda path, headers: "hang up" if "walk" in path else route(path, headers)
    with pytest.raises(StorageError, match="walk"):
        tv.read_folder(site)


def test_no_report_shows_a_secret(server, tmp_path, caplog):
    def signed(address):
        return address.replace("//", "//me:SECRET@") + "?sig=SECRET"

    video = write_video(tmp_path / "a.mp4", 4).read_bytes()
    videos = [server.add("a.mp4", video), server.add("junk.mp4", b"junk" * 99), server.url("gone.mp4")]
    data = signed(server.add("train.txt", "".join(f"{signed(video)} 0\n" for video in videos).encode()))
    for command in (["check", data], ["check", data, "--json"], ["prepare", data, str(tmp_path / "out")]):
        output = CliRunner().invoke(main, command).output
        assert "junk.mp4" in output
        assert "gone.mp4" in output
        assert "SECRET" not in output + caplog.text
    assert not any(b"SECRET" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
