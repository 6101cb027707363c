"""The planner's runs, for the tools that need whole pictures and so decode them with PyAV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import av
import numpy as np

from torchvid.engine import errands
from torchvid.engine.failures import error_of
from torchvid.engine.native import cpu
from torchvid.engine.records import Colour, Description, Orientation, Setup, tags_of
from torchvid.engine.video import FrameTable, Indices, Video
from torchvid.sources import Reader

NUMBER, OFFSET, SIZE, IS_SHOWN, MAY_FAIL, IS_DROPPABLE = range(6)
"""The columns of a run's packets, which csrc/packets.h explains."""


class Run(NamedTuple):
    """Packets that decode alone, in decoding order."""

    handle: "cpu.Video"
    """The video's, or that of a table for images that are unlike the first of their sequence."""
    orientation: Orientation
    setup: Setup
    payload: memoryview
    packets: Indices
    wanted: list[tuple[int, int]]
    """For each frame that it gives: its place among those asked for, and the number of its packet. In that order."""


def plan(video: Video, frames: Sequence[int], cores: int = 1, parts: int = 1) -> Iterator[list[Run]]:
    """The runs of each read, for a request that has ``cores`` to itself. Each is split into at most ``parts``."""
    table = video.table
    with _as_errors(video):
        for reading in cpu.plan(table.handle, np.asarray(frames, np.int64), cores):
            yield [_run(table, *fields) for fields in cpu.read(table.handle, reading, parts)]


def _run(
    table: FrameTable, own: "cpu.Video | None", setup: int, payload: memoryview, packets: memoryview, writes: memoryview
) -> Run:
    about = table.description if own is None else Description.from_native(cpu.describe(own))
    wanted = sorted((place, packet) for packet, _, place in np.frombuffer(writes, np.int64).reshape(-1, 3).tolist())
    rows = np.frombuffer(packets, np.int64).reshape(-1, 6)
    return Run(own or table.handle, about.orientation, about.setups[setup], memoryview(payload), rows, wanted)


def open_decoder(run: Run, threads: int) -> av.VideoCodecContext:
    """A decoder that is set up as the engine's are."""
    name, extradata, options = cpu.decoder_settings(run.handle, *run.setup.format[:2], threads)
    decoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))
    decoder.extradata = extradata or None
    decoder.options.update(options)
    return decoder


class Witness:
    """Takes the packets that ``open_decoder``'s decoder gets, and raises for damage that only the engine's reports."""

    def __init__(self, video: Video, run: Run) -> None:
        self._video, self._handle = video, cpu.open_witness(run.handle, *run.setup.format[:2])

    def examine(self, packet: "av.Packet[Any] | None", number: int) -> None:
        """``None``, which drains a decoder, holds nothing to examine."""
        if self._handle is not None and packet is not None:
            with _as_errors(self._video):
                cpu.examine(self._handle, bytes(packet), number)


def colour_of(video: Video, run: Run, picture: av.VideoFrame) -> Colour:
    """The colour that the engine would take a picture to have. Its pts is its packet's number."""
    with _as_errors(video):
        return Colour.from_native(cpu.picture_colour(run.handle, picture.pts or 0, tags_of(picture)))


def damage_error(video: Video, packet: int, evidence: str) -> BaseException:
    """The error for a request that needs a damaged packet."""
    return error_of(cpu.damage(video.table.handle, packet, evidence), video.source)


def reader_of(video: Video) -> Reader:
    """A reader of the very file that the video has open."""
    with _as_errors(video):
        return cpu.reader(video.table.handle)


@contextmanager
def _as_errors(video: Video) -> Iterator[None]:
    errands.attend()
    try:
        yield
    except cpu.Failure as failure:
        raise error_of(failure.args, video.source) from None
