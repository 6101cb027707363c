"""The NVDEC engine: hands runs to the native threads of csrc/cuda/, and reports what became of them."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import torch

from torchvid.index import PictureFormat
from torchvid.index.bitstream import Codec
from torchvid.kernel.cuda import cuda_ops
from torchvid.runs import NUMBER, Run

# Only codecs whose decoders must agree bit for bit, so that pixels do not depend on the engine.
_CODECS = (Codec.H264, Codec.HEVC, Codec.VP8, Codec.VP9, Codec.AV1)
_THREADS_PER_ENGINE = 2  # one prepares its next run while the other's decodes


class _Capabilities(NamedTuple):
    engines: int
    min_width: int
    min_height: int
    max_width: int
    max_height: int
    max_macroblocks: int


class _Session:
    """Stands for the native session of a cursor, which ends when this is collected."""

    def __init__(self, number: int) -> None:
        self.number = number


class Nvdec:
    """One device's engines. ``submit`` returns at once, and its callback is called later on another thread."""

    def __init__(self, device: torch.device) -> None:
        self._ops, self._device = cuda_ops(), device.index
        self._capabilities = lru_cache(self._ask)
        self.refusal = lru_cache(maxsize=1024)(self._refusal)
        try:
            self.engines = max(self._capabilities(Codec.H264, False, 8).engines, 1)
        except RuntimeError as error:
            if "out of memory" in str(error):
                raise torch.OutOfMemoryError(f"{device} is too full to start NVDEC: {error}") from None
            raise RuntimeError(
                f"NVDEC is out of reach on {device}: {error}. A container needs the driver's video libraries: start "
                "it with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video. Or pass engine='cpu', which decodes on "
                "the CPU and still converts on the GPU."
            ) from None
        self.threads = self.engines * _THREADS_PER_ENGINE
        self._numbers = itertools.count(1)
        self._jobs: dict[int, tuple[Callable[[str], None], object]] = {}  # with the memory that each points to
        self._ops.start(self._device, self.engines, self.threads)
        self._collector = threading.Thread(target=self._collect, name="torchvid-collect", daemon=True)
        self._collector.start()

    def _ask(self, codec: Codec, is_444: bool, depth: int) -> _Capabilities:
        return _Capabilities(*self._ops.capabilities(self._device, codec, is_444, depth))

    def _refusal(self, codec: Codec, codec_name: str, picture: PictureFormat, is_irregular: bool) -> str:
        """Why NVDEC cannot take such a run, or nothing if it can."""
        if codec not in _CODECS:
            return f"{codec_name} is always decoded on the CPU"
        if is_irregular:
            return f"this {codec_name} stream has fields, splices or a late start"
        is_yuv = picture.pixel_format.startswith(("yuv420p", "yuvj420p", "yuv444p", "yuvj444p"))
        if (
            not is_yuv
            or not (limits := self._capabilities(codec, "444" in picture.pixel_format, picture.depth)).engines
        ):
            return f"this GPU does not decode {codec_name} {picture.pixel_format}"
        if picture.width < limits.min_width or picture.height < limits.min_height:
            return f"this GPU decodes {codec_name} only from {limits.min_width}x{limits.min_height}"
        is_too_large = picture.width > limits.max_width or picture.height > limits.max_height
        if is_too_large or picture.width * picture.height > 256 * limits.max_macroblocks:
            return f"this GPU decodes {codec_name} only up to {limits.max_width}x{limits.max_height}"
        return ""

    def new_job(self) -> int:
        return next(self._numbers)

    def submit(self, job: int, run: Run, on_end: Callable[[int, str], None]) -> None:
        """Queue a run. ``on_end`` gets the number of its pictures, and its failure or an empty string."""
        packets, session, continues = run.packets, 0, False
        if (cursor := run.cursor) is not None:
            # Unlike FFmpeg, NVDEC gives up a picture without being fed later ones.
            packets = packets[: packets[:, NUMBER].searchsorted(run.writes[-1][0], "right")]
            cursor.next_packet = int(packets[-1, NUMBER]) + 1 if len(packets) else cursor.next_packet
            if not (continues := cursor.decoder is not None):
                cursor.decoder = _Session(job)
                weakref.finalize(cursor.decoder, self._close_session, job, os.getpid()).atexit = False
            session = cursor.decoder.number
        headers = b"" if continues else run.setup.headers
        memory = headers, run.payload, packets, run.views
        picture = run.setup.format
        kind = run.table.stream.codec, "444" in picture.pixel_format, picture.depth
        self._jobs[job] = partial(on_end, len(packets)), memory
        self._ops.submit(
            self._device, job, *kind, picture.width, picture.height, *memory, run.writes, session, continues
        )

    def withdraw(self, job: int) -> bool:
        """Take back a job that has not started. Its callback is then never called."""
        if withdrawn := bool(self._ops.withdraw(self._device, job)):
            del self._jobs[job]
        return withdrawn

    def cancel(self, job: int) -> None:
        """End a running job early."""
        self._ops.cancel(self._device, job)

    def stop(self) -> None:
        self._ops.stop(self._device)
        self._collector.join()

    def _close_session(self, number: int, pid: int) -> None:
        if pid == os.getpid():
            self._ops.close_cursor(self._device, number)

    def _collect(self) -> None:
        while outcomes := self._ops.collect(self._device):
            for job, failure in outcomes:
                self._jobs.pop(job)[0](failure)
