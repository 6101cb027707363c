"""Gives each source its own name in the target folder."""

import os
import posixpath
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from urllib.parse import unquote

from torchvid.sources import source_name
from torchvid.sources.chains import split_chain
from torchvid.sources.kinds import is_http, is_url


def canonical(location: str) -> str:
    """One spelling for each path. Links are not followed: their names are the dataset's."""
    return location if is_url(location) else os.path.abspath(location)


def output_names(locations: Iterable[str], base: str) -> dict[str, str]:
    """For each canonical location, its path from ``base`` with the extension ``.mp4``.

    If some lie outside ``base``, paths start at the deepest folder that holds them all. Where two would be equal,
    even on a file system that ignores case, a file that needs no new name keeps it and the others get longer ones.
    """
    paths = {location: as_path(location) for location in locations}
    start = posixpath.commonpath(map(posixpath.dirname, paths.values()))
    if posixpath.commonpath([start, as_path(canonical(base))]) == as_path(canonical(base)):
        start = as_path(canonical(base))
    relative = {location: path[len(start) :].lstrip("/") for location, path in paths.items()}
    stems = Counter(_folded(posixpath.splitext(name)[0]) for name in relative.values())
    taken = {_folded(folder) for name in relative.values() for folder in _folders(name)}
    names = {}
    for location in sorted(relative, key=lambda location: (not _is_mp4(relative[location]), location)):
        name = relative[location]
        stem = posixpath.splitext(name)[0]
        choices = _choices(name, stem if _is_mp4(name) or stems[_folded(stem)] == 1 else name)
        names[location] = next(choice for choice in choices if _folded(choice) not in taken)
        taken.add(_folded(names[location]))
    return dict(sorted(names.items()))


def as_path(location: str) -> str:
    """A canonical location as an absolute path. A URL's host is its first folder, and an archive is one too."""
    if not is_url(location):
        return location
    _, inner, archive = split_chain(source_name(location))
    path = f"{as_path(archive.removeprefix('::'))}/{inner}"
    if is_http(location):
        path = unquote(path, errors="surrogateescape")
    return posixpath.normpath("/" + path.lstrip("/"))


def _choices(name: str, stem: str) -> Iterator[str]:
    yield name if _is_mp4(name) else f"{stem}.mp4"
    yield from (f"{stem}-{number}.mp4" for number in count(2))


def _folders(name: str) -> Iterator[str]:
    while name := posixpath.dirname(name):
        yield name


def _is_mp4(name: str) -> bool:
    return name.lower().endswith(".mp4")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
