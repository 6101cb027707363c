"""The CPU engine: FFmpeg's decoders, through PyAV. It takes every codec, and is the judge of damage."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain

import av

from torchvid.engines.work import Work
from torchvid.errors import DamagedVideoError
from torchvid.index.ffmpeg import make_packet, open_decoder
from torchvid.index.table import Setup
from torchvid.kernel import Device
from torchvid.kernel.records import pack_picture
from torchvid.runs import MAY_FAIL, NUMBER, PACKET, Run


@dataclass
class _Decoder:
    context: av.VideoCodecContext
    may_fail: set[int] = field(default_factory=set)
    awaited: set[int] = field(default_factory=set)
    """Packets whose pictures have yet to come out, and so to tell whether they are damaged."""
    early: dict[int, av.VideoFrame] = field(default_factory=dict)
    """Pictures that came out after the last one that a cursor wanted."""


def decode_on_cpu(run: Run, device: Device, work: Work) -> None:
    """Make the run's writes, on this thread."""
    began = time.perf_counter()
    task = _Task(run, device)
    try:
        task.decode(work)
    finally:
        device.await_conversions()
        work.stats.add("cpu_pictures", task.pictures)
        work.stats.add("cpu_seconds", time.perf_counter() - began)


class _Task:
    def __init__(self, run: Run, device: Device) -> None:
        self._run, self._device = run, device
        self.pictures = 0
        self._targets: dict[int, list[int]] = defaultdict(list)
        for packet, view, address in run.writes.tolist():
            self._targets[packet] += view, address
        self._last_wanted = int(run.writes[-1, PACKET])
        self._is_new = run.cursor is None or run.cursor.decoder is None
        may_fail = run.packets[run.packets[:, MAY_FAIL] != 0, NUMBER].tolist()
        self._decoder: _Decoder = self._open(bool(may_fail)) if self._is_new else run.cursor.decoder  # type: ignore[union-attr]
        self._decoder.may_fail.update(may_fail)
        if run.cursor is not None:
            run.cursor.decoder = self._decoder

    def _open(self, expects_errors: bool) -> _Decoder:
        run = self._run
        # Threads report an error some packets late, when it can no longer be told from a harmless one.
        threads = 1 if expects_errors else run.threads
        return _Decoder(open_decoder(run.table.stream, run.setup.format.width, run.setup.format.height, threads))

    def decode(self, work: Work) -> None:
        run, decoder, cursor = self._run, self._decoder, self._run.cursor
        early, decoder.early = decoder.early, {}
        self._receive(list(early.values()))
        payload = run.payload.data
        for number, offset, size, is_shown, may_fail in run.packets.tolist():
            if work.is_abandoned or (cursor is not None and self._first_unsettled() is None):
                return
            if is_shown and not may_fail:
                decoder.awaited.add(number)
            if size:
                self._feed(make_packet(payload[offset : offset + size], number, self._setup_for(number)), number)
                self.pictures += 1
            if cursor is not None:
                cursor.next_packet = number + 1
        if cursor is None or self._first_unsettled() is not None:
            self._drain()

    def _setup_for(self, packet: int) -> Setup | None:
        """What to give the decoder with a packet: the run's setup at first, and a palette whenever it changes."""
        if self._is_new and not self.pictures:
            return self._run.setup
        if self._run.setup.palette is not None and (setup := self._run.table.setup_at(packet)).first_packet == packet:
            return setup
        return None

    def _first_unsettled(self) -> int | None:
        """A packet that is wanted, or that a wanted one may refer to, and has not given its picture."""
        earlier = (packet for packet in self._decoder.awaited if packet <= self._last_wanted)
        return min(chain(self._targets, earlier), default=None)

    def _drain(self) -> None:
        if self._run.cursor is not None:
            self._run.cursor.is_spent = True
        self._feed(None, self._last_wanted)
        if self._run.table.is_irregular:
            self._decoder.awaited.clear()  # such a stream's references may come out under other numbers
        if (packet := self._first_unsettled()) is not None:
            raise self._damage(packet, "the decoder gave no picture for it")

    def _feed(self, packet: "av.Packet[av.VideoStream] | None", number: int) -> None:
        try:
            self._receive(self._decoder.context.decode(packet))
        except av.error.MemoryError:
            raise
        except av.FFmpegError as error:
            if number not in self._decoder.may_fail:
                raise self._damage(number, str(error.strerror)) from None

    def _receive(self, frames: list[av.VideoFrame]) -> None:
        for frame in frames:
            number = frame.pts
            if number is None or number in self._decoder.may_fail:
                continue
            if frame.is_corrupt:
                raise self._damage(number, "the decoder had to conceal errors")
            self._decoder.awaited.discard(number)
            if (targets := self._targets.pop(number, None)) is not None:
                picture, owner = pack_picture(frame, self._run.setup.format)
                self._device.convert(picture, self._run.views, targets)
                del owner
            elif not self._targets:
                self._decoder.early[number] = frame

    def _damage(self, packet: int, evidence: str) -> DamagedVideoError:
        return self._run.table.damage_error(self._run.name, packet, evidence)
