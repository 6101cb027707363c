"""Ctrl-C ends a wait, even if the system hands the signal to another thread than the one that waits."""

import io
import multiprocessing
import os
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from videos import write_video

import torchvid as tv
from torchvid.cli import main
from torchvid.tools.parallel import Crew

PATIENCE_SECONDS = 30


def interrupt_this_thread():
    time.sleep(0.1)  # lets the main thread fall asleep
    signal.pthread_kill(threading.get_ident(), signal.SIGINT)


class Interrupting(io.BytesIO):
    """Its first read in the background gets the signal, and then hangs."""

    def __init__(self, data):
        super().__init__(data)
        self.release, self.has_given_up = threading.Event(), False

    def read(self, size=-1):
        if threading.current_thread() is not threading.main_thread() and not self.release.is_set():
            interrupt_this_thread()
            self.has_given_up = not self.release.wait(PATIENCE_SECONDS)
            self.release.set()
        return super().read(size)


@pytest.mark.parametrize(
    "wait",
    [
        lambda source: tv.decode([source]),
        lambda source: next(iter(tv.videos([source]).batch(1).decode_clips())),
        tv.VideoDecoder,
    ],
    ids=["decode", "pipeline", "open"],
)
def test_a_wait_for_storage_ends(tmp_path, wait):
    source = Interrupting(write_video(tmp_path / "a.ts").read_bytes())
    try:
        with pytest.raises(KeyboardInterrupt):
            wait(source)
        assert not source.has_given_up
    finally:
        source.release.set()


def test_a_tool_stops_in_mid_video():
    crew, finished = Crew(1), []

    def task(item):
        interrupt_this_thread()
        for _ in range(100 * PATIENCE_SECONDS):
            crew.checkpoint()
            time.sleep(0.01)
        finished.append(item)

    with pytest.raises(KeyboardInterrupt):
        crew.map(task, ["a.mp4"], "test")
    assert not finished


class FallsSilent(BaseHTTPRequestHandler):
    """Serves ranges of one video, until the server's ``is_silent`` says otherwise."""

    def do_GET(self):
        if self.server.is_silent():
            self.server.has_stalled.set()
            self.server.release.wait()
            return
        start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = self.server.data[start : last + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(self.server.data)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        self.wfile.write(part)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize(
    "command",
    [
        "probe URL/a.mp4",
        "check URL/a.mp4 --write-list out/good.txt",
        "check URL/all.txt",
        "check URL/a.tar",
        "show URL/a.mp4 -o out/sheet.png",
        "bench URL/a.mp4 --device cpu",
        "prepare URL/all.csv out",
        "prepare URL/a.mp4 out",
        "prepare URL/a.mp4 out --quality 1",
    ],
)
def test_a_command_ends_while_a_server_is_silent(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (out := tmp_path / "out").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), FallsSilent) as server:
        server.has_stalled, server.release = threading.Event(), threading.Event()
        server.is_silent = lambda: True
        if "--quality" in command:  # Silence comes in the middle of writing.
            server.data = write_video(tmp_path / "a.mp4", 40).read_bytes()
            server.is_silent = lambda: any(out.iterdir())
        arguments = command.replace("URL", f"http://127.0.0.1:{server.server_port}").split()
        process = multiprocessing.get_context("fork").Process(target=main, args=[arguments])
        process.start()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert server.has_stalled.wait(PATIENCE_SECONDS)
            os.kill(process.pid, signal.SIGINT)
            process.join(PATIENCE_SECONDS)
            assert process.exitcode == 130
        finally:
            process.kill()
            server.release.set()
            server.shutdown()
    assert list(out.iterdir()) == []
