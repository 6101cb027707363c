"""Threads that do for the engine what needs Python, such as reading a URL. csrc/storage/errands.h explains them."""

import os
import threading
import time
from contextlib import nullcontext, suppress
from typing import Any

from torchvid.engine.failures import failure_of
from torchvid.engine.native import cpu
from torchvid.engine.scan import scan
from torchvid.engine.scattered import ScatteredPackets
from torchvid.engine.sound_scan import scan_sound
from torchvid.errors import VideoError, VideoLimitError
from torchvid.sources import ImageSequence, Reader, Source, open_source
from torchvid.sources.frame_files import files_in, frame_location
from torchvid.sources.views import BufferReader

_MAX_PRELOAD = 2 << 20  # one read of a file this small costs less than several of its parts

_threads: set[threading.Thread] = set()
os.register_at_fork(after_in_child=_threads.clear)


def attend() -> None:
    """Make sure that this process has a thread that waits for errands. It starts another whenever it gets one."""
    if not _threads:
        _start_thread()


def join(seconds: float) -> None:
    """Wait at most so long for the threads, which end once the engine has stopped."""
    deadline = time.monotonic() + seconds
    for thread in list(_threads):
        thread.join(deadline - time.monotonic())


def _start_thread() -> None:
    thread = threading.Thread(target=_serve, name="torchvid-errand", daemon=True)
    thread.start()
    _threads.add(thread)


def _serve() -> None:
    while _run(cpu.take_errand()):
        pass
    _threads.discard(threading.current_thread())


def _run(taken: "tuple[cpu.Errand, int, list[Any], list[int], bytes, bool] | None") -> bool:
    if taken is None:
        return False
    errand, kind, objects, numbers, name, was_last_to_wait = taken
    try:
        with suppress(RuntimeError):  # no thread can be started, so errands take turns
            if was_last_to_wait:
                _start_thread()
        names = [os.fsdecode(name)] if name else []
        _KINDS[kind](errand, numbers, *objects, *names)
    except cpu.Failure as failure:
        cpu.answer_with_failure(errand, failure.args)
    except BaseException as error:
        cpu.answer_with_failure(errand, failure_of(error))
    return True


def _open(errand: "cpu.Errand", numbers: list[int], source: Source) -> None:
    descriptor, briefly = numbers
    reader = open_source(source, descriptor)
    identity = ascii(reader.identity) if reader.identity else ""
    if briefly and reader.size <= _MAX_PRELOAD and not (reader.is_remote or reader.memory or reader.descriptor >= 0):
        reader = BufferReader(reader.read(0, reader.size), reader.name)
    cpu.answer_with_file(errand, (reader, reader.size, identity, reader.is_remote, reader.descriptor, reader.memory))


def _read(errand: "cpu.Errand", numbers: list[int], reader: Reader) -> None:
    cpu.answer_with_pieces(errand, list(reader.read_ranges(list(zip(numbers[::2], numbers[1::2], strict=True)))))


def _scan(errand: "cpu.Errand", numbers: list[int], reader: Reader) -> None:
    cpu.answer_with_survey(errand, scan(reader, numbers[0] if numbers else None))


def _demux(errand: "cpu.Errand", numbers: list[int], reader: Reader, packets: ScatteredPackets) -> None:
    cpu.answer_with_pieces(errand, packets.read(reader, list(map(range, numbers[::2], numbers[1::2]))))


def _list(errand: "cpu.Errand", numbers: list[int], sequence: ImageSequence) -> None:
    cpu.answer_with_pieces(errand, list(map(os.fsencode, files_in(sequence.folder or ""))))


def _fetch(errand: "cpu.Errand", numbers: list[int], sequence: ImageSequence, name: str = "") -> None:
    index, may_lack, max_size = numbers
    pieces = []
    tolerance = suppress(VideoError) if may_lack else nullcontext()
    with tolerance, open_source(frame_location(sequence, index, name)) as reader:
        if reader.size > max_size:
            raise VideoLimitError(reader.name, "it is an image file of 1 GiB or more")
        pieces.append(reader.read(0, reader.size))
    cpu.answer_with_pieces(errand, pieces)


def _scan_sound(errand: "cpu.Errand", numbers: list[int], reader: Reader) -> None:
    cpu.answer_with_sound(errand, *scan_sound(reader, numbers[0] if numbers else None))


# In the order of Errand::Kind.
_KINDS: tuple[Any, ...] = _open, _read, _scan, _demux, _list, _fetch, _scan_sound
