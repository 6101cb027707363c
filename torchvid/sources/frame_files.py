"""Finds the files of an ``ImageSequence``.

The engine lists and reads local files itself. It asks Python for remote ones, and for any local one that it failed to
read, so that Python retries or raises the right error.
"""

import os
from fractions import Fraction
from functools import lru_cache

from torchvid.errors import MissingVideoError, NotAVideoError
from torchvid.sources.browsing import child_url, entries_at
from torchvid.sources.chains import join
from torchvid.sources.filesystems import local_path
from torchvid.sources.kinds import Source, is_url, source_name
from torchvid.sources.retry import retrying
from torchvid.sources.sequences import CellSequence, ImageSequence

_LARGEST_DENOMINATOR = 1_001_000  # enough to recover rates such as 30000/1001 from a float


def locate_frames(sequence: ImageSequence) -> tuple[object, ...]:
    """The sequence as csrc/storage/file.h takes it."""
    folder, paths, is_remote = sequence.folder, sequence.paths, False
    if isinstance(sequence, CellSequence):
        folder, is_remote = "", sequence.has_urls
    elif sequence.has_urls:
        folder, paths = folder and (local_path(folder) or ""), tuple(local_path(path) or "" for path in paths)
        is_remote = folder == "" or "" in paths
    return folder, paths, sequence.numbering, _rate(sequence.fps), is_remote


@lru_cache
def _rate(fps: float) -> tuple[int, int]:
    return Fraction(fps).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()


def frame_location(sequence: ImageSequence, index: int, name: str) -> Source:
    """The path, the URL or the cell of frame ``index``. ``name`` is its file's name, if the sequence is a folder."""
    if isinstance(sequence, CellSequence) and sequence.numbering:
        cell: Source = sequence.cells[sequence.numbering.first + index]
        return cell
    if sequence.folder is None:
        return sequence.paths[index]
    return child_url(sequence.folder, name) if is_url(sequence.folder) else join(sequence.folder, name)


def files_in(folder: str) -> list[str]:
    """The names of the files in a folder, without its subfolders. A bad folder raises a ``VideoError``."""
    name = source_name(folder)
    try:
        if is_url(folder):
            return [entry for entry, is_folder in entries_at(folder).items() if not is_folder]
        return retrying(name, lambda: _local_files(folder, name))
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise _refusal(name, error) from None


def _local_files(folder: str, name: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if not entry.is_dir()]
    except (FileNotFoundError, PermissionError, NotADirectoryError, ValueError) as error:
        raise _refusal(name, error) from None


def _refusal(name: str, error: Exception) -> Exception:
    if isinstance(error, NotADirectoryError):
        return NotAVideoError(name, "it is not a folder; give one image as it is, or several as a list")
    return MissingVideoError(name, getattr(error, "strerror", None) or str(error))
