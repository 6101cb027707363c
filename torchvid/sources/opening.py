"""Picks the reader for a source, or tells the engine where to read it without one."""

import os
from functools import partial
from typing import Any

from torchvid.errors import MissingVideoError, NotAVideoError
from torchvid.sources.cells import HeldCell
from torchvid.sources.file_objects import open_file_object
from torchvid.sources.filesystems import Locator, local_path, locate_file, locate_url
from torchvid.sources.frame_files import locate_frames
from torchvid.sources.hub import is_hub
from torchvid.sources.kinds import BUFFER_TYPES, Cell, Source, TarMember, source_name
from torchvid.sources.local import LocalReader
from torchvid.sources.reader import Reader
from torchvid.sources.remote import HttpReader, RemoteReader, web_file
from torchvid.sources.sequences import ImageSequence
from torchvid.sources.views import BufferReader, SliceReader


def locate(source: Source) -> tuple[Source, str, tuple[int, int] | None, memoryview | None, object]:
    """The fields of ``Source`` in csrc/storage/file.h, which say where the engine can read ``source`` without Python.

    They are the source itself, its local path or "", its offset and size if that path is a tar, its bytes if they are
    in memory, and its frames if it is an ``ImageSequence``.
    """
    if type(source) is str and "://" not in source:
        return source, source, None, None, None
    if isinstance(source, (str, os.PathLike)):
        return source, local_path(os.fsdecode(source)) or "", None, None, None
    if isinstance(source, ImageSequence):
        return source, "", None, None, locate_frames(source)
    if isinstance(source, TarMember):
        return source, locate(source.archive)[1], (source.offset, source.size), None, None
    if isinstance(source, HeldCell):
        return source, "", None, source.open().memory, None
    return source, "", None, BufferReader(source, "").memory if isinstance(source, BUFFER_TYPES) else None, None


def open_source(source: Source, descriptor: int = -1) -> Reader:
    """Open ``source``, and return a reader with ``size``, ``read(offset, size)`` and ``close()``.

    The reader is also a context manager. The content need not be a video.

    Args:
        source: Any kind of ``Source`` but an ``ImageSequence``, which is not one file.
        descriptor: A descriptor that the caller already has for the source's local file, or -1. It is duplicated.

    Raises:
        MissingVideoError: It does not exist, or may not be read.
        NotAVideoError: It is empty, or is a folder, a pipe or a device.
        StorageError: Its storage kept failing.
        TypeError: It is no kind of ``Source``.
    """
    reader = _open(source, descriptor)
    if reader.size == 0:
        reader.close()
        raise NotAVideoError(reader.name, "the file is empty")
    return reader


def _open(source: Source, descriptor: int) -> Reader:
    if isinstance(source, (str, os.PathLike)):
        return _open_location(os.fsdecode(source), descriptor)
    if isinstance(source, TarMember):
        return SliceReader(_open(source.archive, descriptor), source.offset, source.size, source_name(source))
    if isinstance(source, Cell):
        return source.open()
    if source is None:
        raise MissingVideoError("None", "the video is null")
    if isinstance(source, BUFFER_TYPES):
        return BufferReader(source, source_name(source))
    if not (hasattr(source, "read") and hasattr(source, "seek")):
        raise TypeError(
            "a video must be a path, a URL, bytes, a 1-D uint8 tensor or array, a seekable binary file, an "
            f"ImageSequence or a TarMember; got {type(source).__name__}"
        )
    filesystem: Any = getattr(source, "fs", None)
    if getattr(filesystem, "async_impl", False) or is_hub(filesystem):
        # fsspec's remote files read megabytes ahead, and hang or fail after a fork.
        url = filesystem.unstrip_protocol(getattr(source, "path", ""))
        return _open_remote(partial(locate_file, source), url, source_name(source))
    return open_file_object(source, source_name(source))


def _open_location(location: str, descriptor: int) -> Reader:
    if (path := local_path(location)) is not None:
        return LocalReader(path, source_name(location), descriptor)
    return _open_remote(partial(locate_url, location), location, source_name(location))


def _open_remote(locate: Locator, url: str, name: str) -> Reader:
    file = web_file(locate, url, name)
    return HttpReader(file) if file else RemoteReader(locate, url, name)
