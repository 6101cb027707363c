"""Picks the reader for a source."""

import os
from functools import partial

from torchvid.errors import NotAVideoError
from torchvid.sources.file_objects import open_file_object
from torchvid.sources.http import HttpReader
from torchvid.sources.kinds import BUFFER_TYPES, Source, TarMember, is_http, is_url, source_name
from torchvid.sources.local import LocalReader
from torchvid.sources.reader import Reader
from torchvid.sources.remote import Locator, RemoteReader, locate_file, locate_url
from torchvid.sources.views import BufferReader, MemberReader


def open_source(source: Source) -> Reader:
    """Open ``source`` for positional reads.

    Raises:
        MissingVideoError: It does not exist, or may not be read.
        NotAVideoError: It is empty, or is a folder, a pipe or a device.
        StorageError: Its storage kept failing.
        TypeError: It is no kind of ``Source``.
    """
    reader = _open(source)
    if reader.size == 0:
        reader.close()
        raise NotAVideoError(reader.name, "the file is empty")
    return reader


def _open(source: Source) -> Reader:
    if isinstance(source, (str, os.PathLike)):
        return _open_location(os.fsdecode(source))
    if isinstance(source, TarMember):
        return MemberReader(_open(source.archive), source)
    if isinstance(source, BUFFER_TYPES):
        return BufferReader(source, source_name(source))
    if not (hasattr(source, "read") and hasattr(source, "seek")):
        raise TypeError(
            "a video must be a path, a URL, bytes, a 1-D uint8 tensor or array, a seekable binary file or a "
            f"TarMember; got {type(source).__name__}"
        )
    if getattr(getattr(source, "fs", None), "async_impl", False):
        # fsspec's remote files read megabytes ahead, and hang or fail after a fork.
        return _open_remote(partial(locate_file, source), getattr(source, "path", ""), source_name(source))
    return open_file_object(source, source_name(source))


def _open_location(location: str) -> Reader:
    if not is_url(location):
        return LocalReader(location, location)
    if location.startswith("file://"):
        return LocalReader(locate_url(location)[1], location)
    return _open_remote(partial(locate_url, location), location, source_name(location))


def _open_remote(locate: Locator, location: str, name: str) -> Reader:
    return (HttpReader if is_http(location) else RemoteReader)(locate, name)
