"""Where the files of an uncompressed tar lie, found by reading its headers alone."""

import io
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

from torchvid.annotations.files import error_at
from torchvid.sources import open_source
from torchvid.sources.views import ReaderFile

# One request then brings a sample's side files and the header of the next video.
_READ_AHEAD = 16 << 10
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PK\3\4": "zip"}


class Entry(NamedTuple):
    """One file of a tar."""

    name: str
    offset: int
    size: int
    content: bytes | None


def index_tar(archive: str, wants_content: Callable[[str], bool]) -> Iterator[list[Entry]]:
    """The files of ``archive`` in order, with the content of those whose names ``wants_content`` accepts.

    There is a list for each tar that was joined into it, as ``cat`` does.
    """
    with open_source(archive) as reader, io.BufferedReader(ReaderFile(reader), _READ_AHEAD) as file:
        while True:
            yield list(_entries(archive, file, wants_content))
            if not _skip_padding(file):
                return


def _skip_padding(file: IO[bytes]) -> bool:
    """Move past the zeros after an end mark, and say whether anything follows."""
    for block in iter(partial(file.read, tarfile.BLOCKSIZE), b""):
        if block.strip(b"\0"):
            file.seek(-len(block), io.SEEK_CUR)
            return True
    return False


def _entries(archive: str, file: IO[bytes], wants_content: Callable[[str], bool]) -> Iterator[Entry]:
    places: dict[str, tuple[int, int]] = {}
    for member in _members(archive, file):
        if member.isdir():
            continue
        if member.isfile() and not member.issparse():
            places[member.name] = (member.offset_data, member.size)
        elif member.islnk() and member.linkname in places:
            places[member.name] = places[member.linkname]
        else:
            remedy = "make the archive with `tar --dereference` and without --sparse"
            raise error_at(archive, None, f"{member.name} is not stored as a plain file; {remedy}")
        offset, size = places[member.name]
        content = None
        if wants_content(member.name):
            file.seek(offset)
            content = file.read(size)
        yield Entry(member.name, offset, size, content)


def _members(archive: str, file: IO[bytes]) -> Iterator[tarfile.TarInfo]:
    """Those of the tar that starts at the file's position, which is left after its end mark."""
    begin = file.tell()
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            yield from iter(tar.next, None)
            # tarfile takes a damaged or missing header for the end of the archive.
            file.seek(tar.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no header or end mark at byte {tar.offset}")
    except tarfile.TarError as error:
        file.seek(begin)
        start = file.read(8)
        for magic, compression in _COMPRESSIONS.items():
            if start.startswith(magic):
                problem = f"it is compressed with {compression}, so its videos cannot be read in place"
                raise error_at(archive, None, f"{problem}; decompress it to a plain tar") from None
        what = f"what follows an end mark, from byte {begin}," if begin else "it"
        raise error_at(archive, None, f"{what} is cut short, damaged or not a tar ({error})") from None
