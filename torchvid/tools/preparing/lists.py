"""Copies a dataset's annotation files into the target, with the prepared files' names."""

import json
import os
import posixpath
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from torchvid.annotations import AnnotationError, copy_annotations
from torchvid.annotations.benchmarks import UCF101_CLASSES
from torchvid.annotations.dataset import written_videos
from torchvid.annotations.files import VIDEO_EXTENSIONS, error_at, folder_of, is_video_name, open_bytes, stems
from torchvid.annotations.folders import find_files
from torchvid.datasets.columns import resolve
from torchvid.drafts import whole_file
from torchvid.errors import printable
from torchvid.sources import source_name
from torchvid.sources.browsing import escape_under
from torchvid.sources.chains import join
from torchvid.sources.kinds import Location, is_url
from torchvid.tools.listable import require_literal
from torchvid.tools.preparing.names import as_path, canonical
from torchvid.tools.preparing.owners import Owner, origin_of_list, read_note, write_note
from torchvid.tools.preparing.record import read_record

_LISTS = (".txt", ".csv", ".tsv", ".list", ".lst")
_JSON = (".json", ".jsonl")
_TEXT = (*_LISTS, *_JSON, ".cls", ".srt", ".vtt", ".xml", ".yaml", ".yml")
_BINARY = (".parquet", ".arrow", ".xlsx", ".xls", ".pkl")
_VIDEO_NAME = re.compile(rf"[^\s*(`](?:{'|'.join(map(re.escape, VIDEO_EXTENSIONS))})\b".encode(), re.IGNORECASE)
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


class ListCopy(NamedTuple):
    """A list or a CSV file, whose copy has the new names and only the rows of prepared videos."""

    path: str
    name: str
    """In the target, like ``start``, the folder at which the copy's paths start."""
    start: str
    videos: list[str]
    """Of each row."""
    is_source: bool = False
    """Whether it is the dataset itself, and not one of a folder's files."""

    def earlier_videos(self, target: Path) -> list[str]:
        """The names, in the target, of the videos in the list that is now at the copy's place."""
        try:
            paths = [resolve(self.start, video) for video in written_videos(target / self.name)]
        except (AnnotationError, FileNotFoundError):
            return []
        names = (posixpath.normpath(path) for path in paths if not is_url(path) and not posixpath.isabs(path))
        return [name for name in dict.fromkeys(names) if not name.startswith("../")]

    def stamp(self, target: Path) -> int:
        """A number that changes when a list is written at the copy's place."""
        return copy.stat().st_mtime_ns if (copy := target / self.name).exists() else 0

    def check(self, owner: Owner, names: Mapping[str, str]) -> None:
        """Raise if the copy cannot hold the new names, or would replace anything but an earlier copy of this list."""
        with tempfile.TemporaryDirectory(prefix="torchvid-") as folder:
            self._copy(trial := Path(folder, "list"), names)
            lines = set(trial.read_bytes().splitlines())
        if not (copy := owner.target / self.name).exists():
            return
        videos = self.earlier_videos(owner.target)
        if not any(read_record(owner.target / video) for video in videos):
            raise _in_the_way(copy, "is not a list of prepared videos")
        if not self._is_earlier_copy(owner, videos, lines):
            remedy = "choose another target, give this list another name, or delete that one if it is out of date"
            raise _in_the_way(copy, "is the list of another dataset", remedy)

    def _is_earlier_copy(self, owner: Owner, videos: list[str], new_lines: set[bytes]) -> bool:
        copy = owner.target / self.name
        if origin := read_note(copy):
            if origin == origin_of_list(self.path):
                return True
            if not new_lines.issuperset(copy.read_bytes().splitlines()):  # A list that has only moved loses no line.
                return False
        elif self._lies_above_its_videos():
            # No other list of this name is in that folder, so one video from there settles it.
            for video in videos:
                if (record := read_record(owner.target / video)) and owner.former_source(video, record):
                    return True
        return owner.has_all(owner.records(videos))

    def _lies_above_its_videos(self) -> bool:
        folder = posixpath.join(posixpath.dirname(as_path(canonical(self.path))), "")
        return not self.is_source or all(as_path(video).startswith(folder) for video in self.videos)

    def write(self, target: Path, names: Mapping[str, str]) -> None:
        """Rows whose video has no entry in ``names`` are left out."""
        with whole_file(target / self.name) as draft:
            self._copy(draft, names)
        write_note(target / self.name, origin_of_list(self.path) if self.is_source else None)

    def _copy(self, path: Path, names: Mapping[str, str]) -> None:
        new = {video: require_literal(_relative(names[video], self.start)) for video in self.videos if video in names}
        copy_annotations(self.path, path, lambda row, _: new.get(self.videos[row]))


class FileCopy(NamedTuple):
    """Any other annotation file, which is copied whole."""

    path: str
    name: str
    owners: list[str]
    """The videos that it is named after, if it is a side file."""
    strings: dict[bytes, bytes]
    """The JSON strings that name videos, and what they become."""

    def check_replaceable(self, target: Path, names: Mapping[str, str]) -> None:
        """Raise if another file is there, unless it is the side file of a prepared video."""
        copy = target / self.name
        is_ours = not copy.exists() or any(read_record(target / names[video]) for video in self.owners)
        if not is_ours and copy.read_bytes() != self._content():
            raise _in_the_way(copy, f"differs from {source_name(self.path)}")

    def write(self, target: Path) -> None:
        """Write the copy."""
        with whole_file(target / self.name) as draft:
            draft.write_bytes(self._content())

    def _content(self) -> bytes:
        content = _read(self.path)
        return (
            _JSON_STRING.sub(lambda match: self.strings.get(match[0], match[0]), content) if self.strings else content
        )


class Copies(NamedTuple):
    """What goes into the target besides the videos."""

    lists: list[ListCopy]
    files: list[FileCopy]
    warnings: list[str]


def copies_of_list(path: str, videos: list[str]) -> Copies:
    """A list, and the file of classes that ``read_ucf101`` looks for beside it."""
    copies = Copies([ListCopy(path, os.path.basename(as_path(path)), "", videos, is_source=True)], [], [])
    classes = join(folder_of(path), UCF101_CLASSES)
    with suppress(OSError):  # Storage may answer for a missing file with a refusal.
        _read(classes)
        copies.files.append(FileCopy(classes, UCF101_CLASSES, [], {}))
    return copies


def copies_of_folder(folder: str, root: Location | None, names: Mapping[str, str]) -> Copies:
    """The annotation files at any depth, and a warning for each one whose copy would name the wrong files."""
    finder, copies = _Finder(folder, root, names), Copies([], [], [])
    files = [name for name in find_files(folder) if name.lower().endswith((*_TEXT, *_BINARY))]
    for name, written in zip(files, escape_under(folder, files), strict=True):
        try:
            copy = finder.copy_of(join(folder, written), name)
        except (AnnotationError, FileNotFoundError, PermissionError) as error:
            copies.warnings.append(f"not copied: {error}")
            continue
        if isinstance(copy, FileCopy):
            copies.files.append(copy)
            continue
        copies.lists.append(copy)
        if strays := [video for video in copy.videos if video not in names]:
            problem = f"{len(strays)} of its rows, such as {source_name(strays[0])}, lead to no video in the folder"
            copies.warnings.append(f"rows left out: {source_name(copy.path)}: {problem}")
    return copies


class _Finder:
    """Finds the videos of a folder that its other files name, or are named after."""

    def __init__(self, folder: str, root: Location | None, names: Mapping[str, str]) -> None:
        self._names = names
        self._top = as_path(canonical(folder))
        self._roots = [] if root is None else [posixpath.relpath(as_path(canonical(os.fspath(root))), self._top)]
        self._videos = {as_path(location): location for location in names}
        renamed = (path for path, location in self._videos.items() if not path.endswith(f"/{names[location]}"))
        self._old_extensions = {os.fsencode(posixpath.splitext(path)[1]) for path in renamed}
        self._owners: dict[str, list[str]] = {}
        for path, location in self._videos.items():
            for stem in (path, posixpath.splitext(path)[0]):
                self._owners.setdefault(stem, []).append(location)

    def copy_of(self, path: str, name: str) -> ListCopy | FileCopy:
        """Raises if the file may name a video that is renamed, and cannot be rewritten."""
        whole = posixpath.join(self._top, name)
        stem = next((stem for stem in stems(whole) if stem in self._owners), "")
        owners, suffix = self._owners.get(stem, []), posixpath.splitext(name)[1].lower()
        if stem in self._videos:  # b.webm.json follows b.webm to its new name.
            name = self._names[self._videos[stem]] + whole[len(stem) :]
        content = _read(path)
        searchable = content.replace(b"\0", b"")  # So that UTF-16 can be searched too.
        try:
            if suffix in _BINARY or _VIDEO_NAME.search(searchable):
                if suffix in _LISTS:
                    return ListCopy(path, name, *self._locate(path, name, written_videos(path)))
                if suffix in _JSON:
                    return FileCopy(path, name, owners, self._new_strings(path, name, content))
                raise error_at(path, None, "prepare does not rewrite the names in this format")
        except AnnotationError:
            if not owners and any(suffix in _BINARY or old in searchable for old in self._old_extensions):
                raise
        return FileCopy(path, name, owners, {})

    def _locate(self, path: str, name: str, written: Collection[str]) -> tuple[str, list[str]]:
        """The nearest folder from which the most paths lead to videos, and where they lead."""
        starts = [*map(str, PurePosixPath(name).parents), *(root for root in self._roots if not root.startswith(".."))]
        best = max((self._from(start, written) for start in starts), key=lambda found: self._count(found[1]))
        if not self._count(best[1]):
            raise error_at(path, None, "none of its paths leads to a video in this folder; give their start as root")
        return best

    def _from(self, start: str, written: Iterable[str]) -> tuple[str, list[str]]:
        paths = (as_path(canonical(resolve(posixpath.join(self._top, start), video))) for video in written)
        return start, [self._videos.get(path, path) for path in paths]

    def _count(self, videos: list[str]) -> int:
        return sum(video in self._names for video in videos)

    def _new_strings(self, path: str, name: str, content: bytes) -> dict[bytes, bytes]:
        try:
            texts = {token: json.loads(token) for token in _JSON_STRING.findall(content) if _VIDEO_NAME.search(token)}
        except ValueError as error:
            raise error_at(path, None, f"this is not JSON ({error})") from None
        written = {token: text for token, text in texts.items() if is_video_name(text)}
        start, videos = self._locate(path, name, written.values())
        return {
            token: json.dumps(_relative(self._names[video], start)).encode()
            for token, video in zip(written, videos, strict=True)
            if video in self._names
        }


def _in_the_way(copy: Path, problem: str, remedy: str = "move it away") -> FileExistsError:
    return FileExistsError(printable(f"{copy} {problem}, and would be replaced; {remedy}"))


def _relative(name: str, start: str) -> str:
    return name if start in ("", ".") else posixpath.relpath(f"/{name}", f"/{start}")


def _read(path: str) -> bytes:
    with open_bytes(path) as file:
        return file.read()
