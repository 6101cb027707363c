"""Ctrl-C ends a wait, even if the system hands the signal to another thread than the one that waits."""

import io
import signal
import threading
import time

import pytest
from videos import write_video

import torchvid as tv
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
