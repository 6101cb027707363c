"""All the bytes of a video, for the tools that weigh or hash it. Those of an ``ImageSequence`` are in many files."""

import os
from bisect import bisect_right
from itertools import accumulate
from typing import Any

import numpy as np

from torchvid.engine.native import cpu
from torchvid.engine.video import Video
from torchvid.sources import ImageSequence, Reader, Source, open_source, source_key
from torchvid.sources.frame_files import frame_location


def open_bytes_of(source: Source) -> Reader:
    """``open_source``, for which a sequence is its files end to end. Each of them must exist."""
    return _JoinedFiles(Video(source), source) if isinstance(source, ImageSequence) else open_source(source)


def stored_size(video: Video) -> int:
    """The bytes of its file, or of all its files."""
    if isinstance(video.source, ImageSequence):
        return _JoinedFiles(video, video.source).size
    return video.table.description.file_size


class _JoinedFiles(Reader):
    def __init__(self, video: Video, sequence: ImageSequence) -> None:
        names = map(os.fsdecode, cpu.image_names(video.table.handle))
        self._files = [frame_location(sequence, index, name) for index, name in enumerate(names)]
        paths = [file if isinstance(file, str) else "" for file in self._files]
        stamps: list[list[Any]] = np.frombuffer(cpu.stamp_files(paths), np.int64).reshape(-1, 2).tolist()
        for file, stamp in zip(self._files, stamps, strict=True):
            if stamp[0] <= 0:
                with open_source(file) as reader:
                    stamp[:] = reader.size, reader.identity
        self._starts = [0, *accumulate(size for size, _ in stamps)]
        self.name, self.size = video.name, self._starts[-1]
        if all(version is not None for _, version in stamps):
            self.identity = tuple(zip(map(source_key, self._files), map(tuple, stamps), strict=True))

    def _fetch(self, offset: int, size: int) -> bytes:
        parts, stop = [], offset + size
        for index in range(bisect_right(self._starts, offset) - 1, bisect_right(self._starts, stop - 1)):
            start = max(offset, self._starts[index])
            with open_source(self._files[index]) as reader:
                parts.append(reader.read(start - self._starts[index], stop - start))
        return b"".join(parts)
