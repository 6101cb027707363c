"""What a ``VideoDecoder`` keeps from one call to the next, so that reading forwards decodes nothing twice."""

import os
import threading

import torch

from torchvid.decoders.fetcher import Fetcher
from torchvid.decoders.read_ahead import ReadAhead
from torchvid.decoders.slices import Slices
from torchvid.engine import Indices


class Session:
    """Any thread may call it, and calls take turns.

    It serves only the process ``pid``. A forked child has none of the engine's threads, and its copy of the lock may
    be held for good.
    """

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher, self.pid = fetcher, os.getpid()
        self._read_ahead, self._slices = ReadAhead(fetcher), Slices(fetcher)
        self._lock = threading.Lock()

    def frame(self, index: int) -> torch.Tensor:
        """The pixels of one frame."""
        with self._lock:
            return self.fetcher.video.with_true_table(lambda: self._read_ahead.frame(index))

    def frames(self, indices: Indices, out: torch.Tensor | None) -> torch.Tensor:
        """The pixels of frames, in ``out`` or in a new tensor."""
        with self._lock:
            self._read_ahead.stop()
            return self.fetcher.video.with_true_table(lambda: self._slices.fetch(indices, out))
