"""Folders of videos, with a subfolder for each class."""

import os
from collections.abc import Iterator, Sequence

from torchvid.annotations.files import VIDEO_EXTENSIONS, error_at
from torchvid.annotations.labels import Labels
from torchvid.annotations.videos import VideoFilter, videos_among
from torchvid.datasets import Rows
from torchvid.datasets.columns import TextColumn
from torchvid.sources.browsing import escape_under, list_url
from torchvid.sources.chains import join, split_chain
from torchvid.sources.kinds import Location, is_url


def read_folder(root: Location, *, classes: Sequence[str] | None = None, is_video: VideoFilter = None) -> Rows:
    """Rows for the videos under ``root``, in sorted order, each labelled by the subfolder of ``root`` that holds it.

    Args:
        root: A folder or an fsspec URL. If its videos lie directly in it, the rows have no label.
        classes: The names of the classes, in order. By default, those of the subfolders with videos, sorted
            by name or, if all are numbers, by value.
        is_video: Says which files are rows, given their paths from ``root``. By default, those with a video's
            extension, and one that may be a preview or a downloader's leftover is an error.
    """
    return rows_of_folder(root, find_videos(root, is_video), classes)


def rows_of_folder(root: Location, videos: list[str], classes: Sequence[str] | None) -> Rows:
    """``read_folder`` for videos that were already found."""
    folders = [video.partition("/")[0] if "/" in video else "" for video in videos]
    if "" in folders and any(folders):
        problem = f"{videos[folders.index('')]} lies beside the class folders"
        raise error_at(root, None, f"{problem}; move it into one, or leave it out with is_video=")
    if classes is None:
        classes = sorted(set(folders) - {""})
        if all(map(str.isdecimal, classes)):
            classes.sort(key=int)
    labels, names = Labels(folders).number(
        classes, lambda row, problem: error_at(join(os.fspath(root), folders[row]), None, problem)
    )
    return Rows({"video": paths_under(root, videos), **labels}, names)


def paths_under(root: Location, videos: list[str]) -> TextColumn:
    """The full paths of ``videos``."""
    before, path, after = split_chain(join(os.fspath(root), ""))
    return TextColumn(f"{before}{path}{video}{after}" for video in escape_under(root, videos))


def find_files(root: Location) -> list[str]:
    """The sorted paths, from ``root``, of the files at any depth under it that are not hidden."""
    location = os.fspath(root)
    return sorted(list_url(location) if is_url(location) else _walk(location, "", ()))


def find_videos(root: Location, is_video: VideoFilter = None) -> list[str]:
    """The sorted paths, from ``root``, of the videos at any depth under it. There is at least one."""
    videos = videos_among(root, find_files(root), is_video)
    if not videos:
        extensions = ", ".join(VIDEO_EXTENSIONS)
        raise error_at(root, None, f"it holds no file that counts as a video; by default, those end in {extensions}")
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
        elif "." not in entry.name and entry.is_symlink() and not os.path.exists(entry.path):
            raise error_at(entry.path, None, "this link leads nowhere, and may stand for a folder; mend or remove it")
        else:
            yield prefix + entry.name
