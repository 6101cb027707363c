"""Servers on the loopback interface that the storage tests read from."""

import contextlib
import http.client
import http.server
import json
import os
import pathlib
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse

import fsspec
import pytest

_WEED_PARTS = ("master", "volume", "filer", "s3")


class FileServer(http.server.ThreadingHTTPServer):
    """Serves ``files`` with ranges. ``faults`` holds what goes wrong with the next requests, one each.

    A fault is a status, a whole answer as ``(status, body, headers)``, or one of the words that ``_Handler`` knows.
    """

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.files = {}
        self.faults = []
        self.status = None
        """If set, the answer to every request."""
        self.route = lambda path, headers: None
        """Gives the fault for a request, if it has one. The path is decoded, and has its query string."""
        self.honours_ranges = True
        self.largest_answer = 1 << 40
        self.rendezvous = None
        """If set, a barrier at which each request waits."""
        self.headers_seen = []
        self.paths_seen = []
        self.bytes_sent = 0
        self.lock = threading.Lock()

    def add(self, name, content):
        self.files[name] = content
        return self.url(name)

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        with server.lock:
            server.headers_seen.append(self.headers)
            server.paths_seen.append(self.path)
            fault = server.faults.pop(0) if server.faults else server.status
        fault = fault or server.route(urllib.parse.unquote(self.path), self.headers)
        if server.rendezvous:
            server.rendezvous.wait(10)
        content = server.files.get(urllib.parse.unquote(self.path[1:].partition("?")[0]))
        if fault in ("hang up", "stall"):
            time.sleep(1 if fault == "stall" else 0)
            self.close_connection = True
        elif isinstance(fault, tuple):
            self._answer(*fault)
        elif isinstance(fault, int) or content is None:
            self._answer(fault or 404, b"error page", {})
        else:
            self._send_file(content, fault)

    do_HEAD = do_GET

    def _send_file(self, content, fault):
        headers = {"ETag": f'"{hash(content)}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not wanted or not self.server.honours_ranges or fault == "ignore range":
            return self._answer(200, content, headers)
        start = int(wanted[1]) + (fault == "wrong range")
        if start >= len(content):
            return self._answer(416, b"", {"Content-Range": f"bytes */{len(content)}"})
        body = content[start : min(int(wanted[2]) + 1, start + self.server.largest_answer)]
        headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(content)}"
        return self._answer(206, body, headers, cut_short=fault == "cut short")

    def _answer(self, status, body, headers, cut_short=False):
        self.send_response_only(status)
        for name, value in {"Date": self.date_time_string(), **headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.close_connection = cut_short
        if self.command == "GET":
            with self.server.lock:
                self.server.bytes_sent += len(body)
            self.wfile.write(body[: len(body) // 2] if cut_short else body)

    def log_message(self, *arguments):
        pass


class _Proxy(_Handler):
    """Passes requests on to the loopback interface, and refuses tunnels."""

    def do_GET(self):
        self.server.paths_seen.append(self.path)
        self.server.headers_seen.append(self.headers)
        target = urllib.parse.urlsplit(self.path)
        if self.server.status or target.hostname != "127.0.0.1":
            return self._answer(self.server.status or 403, b"", {})
        with contextlib.closing(http.client.HTTPConnection(target.hostname, target.port)) as connection:
            connection.request(self.command, self.path.partition(target.netloc)[2], headers=self.headers)
            answer = connection.getresponse()
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.read())

    do_HEAD = do_CONNECT = do_GET


def proxy_server():
    return http_server(_Proxy)


def redirect(url, **headers):
    return 302, b"", {"Location": url, **headers}


def as_json(value, status=200):
    return status, json.dumps(value).encode(), {"Content-Type": "application/json"}


@contextlib.contextmanager
def http_server(handler=_Handler):
    with FileServer(handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def refusing_port():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def s3_settings(port, user="owner"):
    """Explicit keys and region, so that botocore asks no metadata service for them."""
    return {
        "key": user,
        "secret": f"{user}-dummy-secret",
        "endpoint_url": f"http://127.0.0.1:{port}",
        "client_kwargs": {"region_name": "us-east-1"},
        "config_kwargs": {"retries": {"total_max_attempts": 1}, "proxies": {}},
    }


@contextlib.contextmanager
def s3_server(folder):
    """SeaweedFS with the bucket ``videos``, to which ``s3://`` URLs lead. Yields its port."""
    if not shutil.which("weed"):
        stop = pytest.fail if os.environ.get("TORCHVID_REQUIRE_TOOLS") == "1" else pytest.skip
        stop("needs `weed` on PATH: install seaweedfs from conda-forge")
    services = [f"{name}.port{kind}" for name in _WEED_PARTS for kind in ("", ".grpc")]
    with contextlib.ExitStack() as stack:
        ports = {service: stack.enter_context(refusing_port()) for service in services}
    command, port = _weed_command(folder, ports), ports["s3.port"]
    with (
        pytest.MonkeyPatch.context() as patch,
        open(folder / "log", "wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setitem(fsspec.config.conf, "s3", s3_settings(port))
            _make_bucket(process, folder / "log")
            yield port
        finally:
            process.kill()
            for name in _WEED_PARTS:  # No option moves these sockets into `folder`.
                pathlib.Path(f"/tmp/seaweedfs-{name}-grpc-{ports[f'{name}.port.grpc']}.sock").unlink(missing_ok=True)


def _weed_command(folder, ports):
    identities = [
        {"name": user, "credentials": [{"accessKey": user, "secretKey": f"{user}-dummy-secret"}], "actions": actions}
        for user, actions in (("owner", ["Admin", "Read", "Write", "List"]), ("stranger", ["Read:elsewhere"]))
    ]
    (folder / "users.json").write_text(json.dumps({"identities": identities}))
    return [
        *("weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.raftHashicorp", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"),
        *("-s3", "-s3.config=users.json", "-s3.port.iceberg=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{service}={port}" for service, port in ports.items()),
    ]


def _make_bucket(process, log):
    deadline = time.monotonic() + 120
    while True:
        try:
            filesystem = fsspec.filesystem("s3")
            filesystem.makedirs("videos", exist_ok=True)
            filesystem.pipe_file("videos/ready", b"yes")
            return
        except Exception as error:
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"SeaweedFS did not start: {error!r}\n{log.read_text()[-2000:]}")
            time.sleep(0.2)
