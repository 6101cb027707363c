"""Folders of videos, with a subfolder for each class."""

import os
from collections.abc import Iterator, Sequence
from urllib.parse import quote, unquote

from torchvid.annotations.files import VIDEO_EXTENSIONS, error_at, videos_among
from torchvid.annotations.labels import Labels
from torchvid.annotations.table import Annotations, TextColumn
from torchvid.sources.kinds import Location, is_http, is_url
from torchvid.sources.remote import ask_storage


def read_folder(root: Location, *, classes: Sequence[str] | None = None) -> Annotations:
    """Rows for the videos under ``root``, in sorted order, each labelled by the subfolder of ``root`` that holds it.

    Args:
        root: A folder or an fsspec URL. If its videos lie directly in it, the rows have no label.
        classes: The names of the classes, in order. By default, those of the subfolders with videos, sorted
            by name or, if all are numbers, by value.
    """
    return rows_of_folder(root, find_videos(root), classes)


def rows_of_folder(root: Location, videos: list[str], classes: Sequence[str] | None) -> Annotations:
    """``read_folder`` for videos that were already found."""
    folders = [video.partition("/")[0] if "/" in video else "" for video in videos]
    if "" in folders and any(folders):
        raise error_at(root, None, f"{videos[folders.index('')]} lies beside the class folders; move it into one")
    if classes is None:
        classes = sorted(set(folders) - {""})
        if all(map(str.isdecimal, classes)):
            classes.sort(key=int)
    labels, names = Labels(folders).number(
        classes, lambda row, problem: error_at(os.path.join(root, folders[row]), None, problem)
    )
    return Annotations({"video": paths_under(root, videos), **labels}, range(len(videos)), names)


def paths_under(root: Location, videos: list[str]) -> TextColumn:
    """The full paths of ``videos``."""
    prefix = os.path.join(root, "")
    return TextColumn(prefix + video for video in escaped(root, videos))


def escaped(root: Location, names: list[str]) -> list[str]:
    """Paths from ``root``, as they must be written after it."""
    return [quote(name, errors="surrogateescape") for name in names] if is_http(root) else names


def find_files(root: Location) -> list[str]:
    """The sorted paths, from ``root``, of the files at any depth under it that are not hidden."""
    location = os.fspath(root)
    return sorted(_list_url(location) if is_url(location) else _walk(location, "", ()))


def find_videos(root: Location) -> list[str]:
    """The sorted paths, from ``root``, of the videos at any depth under it. There is at least one."""
    videos = videos_among(find_files(root))
    if not videos:
        raise error_at(root, None, f"it holds no file that ends in {', '.join(VIDEO_EXTENSIONS)}")
    return videos


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link that leads back up.
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".")]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
        else:
            yield prefix + entry.name


def _list_url(url: str) -> Iterator[str]:
    folder, paths = ask_storage(url, lambda filesystem, folder: (folder, filesystem.find(folder)))
    for path in paths:
        relative = path.removeprefix(folder).lstrip("/")
        if is_http(url):
            relative = unquote(relative, errors="surrogateescape")
        if "/." not in f"/{relative}":
            yield relative
