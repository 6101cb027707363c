"""The CPU engine: PyAV's decoders, fed by csrc/ffmpeg/. It takes every codec, and is the judge of damage."""

import ctypes
import os
import sys
import time
import weakref
from dataclasses import dataclass
from functools import cache

import av

from torchvid import native
from torchvid.engine.work import Work
from torchvid.errors import DamagedVideoError
from torchvid.index.ffmpeg import open_decoder
from torchvid.kernel import Device
from torchvid.runs import MAY_FAIL, NUMBER, Run

_KNOWN_PYAV_VERSIONS = ("18", "19")


@dataclass(eq=False)
class _Decoder:
    context: av.VideoCodecContext
    feed: "native.cpu.Feed"


_kept_by_cursors: weakref.WeakSet[_Decoder] = weakref.WeakSet()


def _leak_inherited_decoders() -> None:
    """Freeing a decoder waits for its threads, which a forked child lacks."""
    for decoder in _kept_by_cursors:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(decoder))


os.register_at_fork(after_in_child=_leak_inherited_decoders)


def decode_on_cpu(run: Run, device: Device, work: Work) -> None:
    """Make the run's writes, on this thread."""
    began, cursor = time.perf_counter(), run.cursor
    decoder = (cursor and cursor.decoder) or _open(run)
    inputs = run.setup.headers, run.payload, run.packets, _palettes(run), run.views, run.writes
    rules = not run.table.is_irregular, cursor is not None, work.stop_flag, Work.exit_flag
    pictures, last_packet, is_drained, damaged, evidence = native.cpu.decode(
        decoder.feed, device.converter(), *inputs, *rules
    )
    if cursor is not None:
        _kept_by_cursors.add(decoder)
        cursor.decoder = decoder
        cursor.next_packet = cursor.next_packet if last_packet is None else last_packet + 1
        # After the stream's last packet, the feed holds every later frame.
        cursor.is_spent = bool(is_drained) and cursor.next_packet < len(run.table.ranks)
    work.stats.add("cpu_pictures", pictures)
    work.stats.add("cpu_seconds", time.perf_counter() - began)
    if damaged is not None:
        raise run.table.damage_error(run.name, damaged, evidence)


def _open(run: Run) -> _Decoder:
    _adopt_ffmpeg()
    picture = run.setup.format
    # Threads report an error some packets late, when it can no longer be told from a harmless one.
    threads = 1 if run.threads == 1 or run.packets[:, MAY_FAIL].any() else run.threads
    context = open_decoder(run.table.stream, picture.width, picture.height, threads)
    try:
        context.open()
    except av.FFmpegError as error:
        raise DamagedVideoError(run.name, f"FFmpeg cannot set up a decoder for it ({error.strerror})") from None
    feed = native.cpu.make_feed(
        id(context), context.thread_count, run.table.stream.codec, picture.depth, picture.is_rgb
    )
    return _Decoder(context, feed)


def _palettes(run: Run) -> list[tuple[int, bytes]]:
    """The palette in force at the first packet, and at each packet that changes it."""
    if run.setup.palette is None:
        return []
    setups = [(number, run.table.setup_at(number)) for number in run.packets[:, NUMBER].tolist()]
    changes = [(number, setup) for number, setup in setups if number in (setups[0][0], setup.first_packet)]
    return [(number, bytes(setup.palette)) for number, setup in changes if setup.palette is not None]


@cache
def _adopt_ffmpeg() -> None:
    """Let the native loop call PyAV's FFmpeg, once it has been seen to lay out its objects as expected."""
    context, keyframe = av.CodecContext.create("h264", "r"), av.VideoFrame(16, 16)
    keyframe.pts, keyframe.key_frame = 0x1234567890, True  # type: ignore[misc]
    library = os.fsencode(str(sys.modules[av.CodecContext.__module__].__file__))
    is_known = av.__version__.partition(".")[0] in _KNOWN_PYAV_VERSIONS
    is_adopted = is_known and native.cpu.adopt_ffmpeg(library, id(context), id(keyframe), keyframe.pts)
    if not (is_adopted and keyframe.is_corrupt):
        raise RuntimeError(f"torchvid cannot drive the FFmpeg of PyAV {av.__version__}; run: pip install 'av>=18,<20'")
