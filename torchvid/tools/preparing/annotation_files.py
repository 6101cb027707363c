"""Copies a dataset's annotation files into the target, with the prepared videos' names.

A list is rewritten row by row, and in JSON the strings that are paths are replaced. Any other file is copied as it is,
or left out with a warning if it may name a video that was renamed.
"""

import hashlib
import json
import os
import posixpath
import re
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from torchvid.annotations.benchmarks import UCF101_CLASSES
from torchvid.annotations.copying import copy_annotations, written_videos
from torchvid.annotations.files import (
    AnnotationError,
    error_at,
    folder_of,
    is_video_name,
    mentions_video,
    read_bytes,
    stems,
)
from torchvid.annotations.folders import find_files
from torchvid.annotations.lines import require_no_backslash
from torchvid.datasets.columns import resolve
from torchvid.drafts import whole_file
from torchvid.errors import printable
from torchvid.sources import source_name
from torchvid.sources.browsing import escape_under
from torchvid.sources.chains import join
from torchvid.sources.kinds import Location
from torchvid.tools.preparing.names import as_path, canonical
from torchvid.tools.preparing.record import digest, read_record

_LISTS = (".txt", ".csv", ".tsv", ".list", ".lst")
_JSON = (".json", ".jsonl")
_OTHERS = (".cls", ".srt", ".vtt", ".xml", ".yaml", ".yml", ".parquet", ".arrow", ".xlsx", ".xls", ".pkl")
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NOTE_VERSION = 1


class ListCopy:
    """A list or a table of paths, whose copy has the new names and only the rows of prepared videos.

    Two datasets may have lists of one name, even for the same videos, and a list has no room to say where it came
    from. So a hidden note beside the copy holds a digest of the list's path and one of its content. As with a video, a
    later run may replace the copy if either is the same, so the list may be edited or moved between two runs. A
    copy without a note may be replaced only if it has exactly this list's rows for the videos in the target.

    Args:
        path: The list.
        name: Its copy's path in the target.
        start: The folder of the target at which the copy's paths start.
        videos: The location of each row's video.
        names: Each video's path in the target, by its location.
    """

    def __init__(self, path: str, name: str, start: str, videos: list[str], names: Mapping[str, str]) -> None:
        self.path, self.name, self.start, self.videos = path, name, start, videos
        self.content = self._rewritten(names)
        """The copy, if no video turns out to be bad."""
        self._names = names
        self._earlier: bytes | None = None  # the earlier copy that was found when the run began
        self._origin, self._sha256 = digest(source_name(canonical(path))), hashlib.sha256(self.content).hexdigest()

    def require_replaceable(self, target: Path) -> None:
        """Raise if writing the copy would replace anything but an earlier copy of this list."""
        if not (copy := target / self.name).exists() or (found := copy.read_bytes()) in (self.content, self._earlier):
            return
        is_ours = self._is_noted(copy, target) if _note_of(copy).exists() else found == self._of_videos_in(target)
        if is_ours:
            self._earlier = found
            return
        remedy = "delete it if it is an old copy, or else choose another target or give this list another name"
        raise _in_the_way(copy, f"may be another dataset's list, and not a copy of {source_name(self.path)}", remedy)

    def write(self, target: Path, kept: Mapping[str, str]) -> None:
        """Write the copy, with the rows whose videos have a name in ``kept``."""
        self.require_replaceable(target)  # Another dataset may have been prepared while this one's videos were.
        # The note comes first, so that neither another shard nor the run after a crash finds the copy without it.
        with whole_file(_note_of(target / self.name)) as draft:
            draft.write_text(json.dumps({"version": _NOTE_VERSION, "origin": self._origin, "sha256": self._sha256}))
        with whole_file(target / self.name) as draft:
            draft.write_bytes(self._rewritten(kept))

    def _is_noted(self, copy: Path, target: Path) -> bool:
        """Whether the note is this list's, and the file beside it is still a list of prepared videos."""
        with suppress(ValueError, TypeError, KeyError, AnnotationError):
            note = json.loads(_note_of(copy).read_bytes())
            if note["version"] == _NOTE_VERSION and (note["origin"] == self._origin or note["sha256"] == self._sha256):
                return any(read_record(target / self.start / video) for video in written_videos(str(copy)))
        return False

    def _of_videos_in(self, target: Path) -> bytes:
        """The copy with only the rows whose videos have already been prepared into the target."""
        records = {video: read_record(target / self._names[video]) for video in self._names.keys() & self.videos}
        done = [video for video, record in records.items() if record and record.origin == digest(video)]
        return self._rewritten({video: self._names[video] for video in done})

    def _rewritten(self, names: Mapping[str, str]) -> bytes:
        paths = [require_no_backslash(_relative(names[v], self.start)) if v in names else None for v in self.videos]
        with tempfile.TemporaryDirectory(prefix="torchvid-") as folder:
            copy_annotations(self.path, copy := Path(folder, "list"), lambda row, _: paths[row])
            return copy.read_bytes()


@dataclass(frozen=True)
class FileCopy:
    """Any other annotation file. A dataset may have one for each video, so its content is not held in memory."""

    path: str
    name: str
    """Its copy's path in the target."""
    side_of: Collection[str] = ()
    """If it is a side file, the locations of the videos that it is named after."""
    new_strings: Mapping[bytes, bytes] = field(default_factory=dict)
    """For each JSON string that is a video's path, what it becomes."""

    @property
    def content(self) -> bytes:
        """The copy."""
        content, new = read_bytes(self.path), self.new_strings
        return _JSON_STRING.sub(lambda match: new.get(match[0], match[0]), content) if new else content

    def require_replaceable(self, target: Path, names: Mapping[str, str]) -> None:
        """Raise if a different file is in the copy's place, unless that is the side file of a prepared video."""
        copy = target / self.name
        is_ours = not copy.exists() or any(read_record(target / names[video]) for video in self.side_of)
        if not is_ours and copy.read_bytes() != self.content:
            raise _in_the_way(copy, f"differs from {source_name(self.path)}", "move it away")

    def write(self, target: Path) -> None:
        """Write the copy."""
        with whole_file(target / self.name) as draft:
            draft.write_bytes(self.content)


@dataclass
class Copies:
    """What goes into the target besides the videos, and warnings about what cannot."""

    lists: list[ListCopy] = field(default_factory=list)
    files: list[FileCopy] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def names(self) -> dict[str, str]:
        """Each file's path in the target, by its location."""
        return {copy.path: copy.name for copies in (self.lists, self.files) for copy in copies}


def copies_of_list(path: str, videos: list[str], names: Mapping[str, str]) -> Copies:
    """A list, and the file of classes that ``read_ucf101`` looks for beside it."""
    copies = Copies([ListCopy(path, os.path.basename(as_path(path)), "", videos, names)])
    with suppress(OSError):  # Storage may answer for a missing file with a refusal.
        read_bytes(classes := join(folder_of(path), UCF101_CLASSES))
        copies.files.append(FileCopy(classes, UCF101_CLASSES))
    return copies


def copies_of_folder(folder: str, root: Location | None, names: Mapping[str, str]) -> Copies:
    """The annotation files at any depth of a folder, whose videos get ``names``."""
    source, copies = _SourceFolder(folder, root, names), Copies()
    files = [name for name in find_files(folder) if name.lower().endswith((*_LISTS, *_JSON, *_OTHERS))]
    for name, written in zip(files, escape_under(folder, files), strict=True):
        try:
            copy = source.copy_of(join(folder, written), name)
        except (AnnotationError, FileNotFoundError, PermissionError) as error:
            copies.warnings.append(f"not copied: {error}")
            continue
        if isinstance(copy, FileCopy):
            copies.files.append(copy)
        else:
            copies.lists.append(copy)
            if strays := [video for video in copy.videos if video not in names]:
                problem = f"{len(strays)} of its rows, such as {source_name(strays[0])}, lead to no video in the folder"
                copies.warnings.append(f"rows left out: {source_name(copy.path)}: {problem}")
        is_rewritten = isinstance(copy, ListCopy) or (copy.new_strings and not copy.side_of)
        if is_rewritten and source.may_name_renamed_video(copy.content):
            problem = "besides the paths that were rewritten, it may name a renamed video, as in a second column"
            copies.warnings.append(f"old names left: {source_name(copy.path)}: {problem}")
    return copies


class _SourceFolder:
    """Finds the videos of a folder that its other files name, or are named after."""

    def __init__(self, folder: str, root: Location | None, names: Mapping[str, str]) -> None:
        self._names, self._top = names, as_path(canonical(folder))
        self._root = "." if root is None else posixpath.relpath(as_path(canonical(os.fspath(root))), self._top)
        self._videos = {as_path(location): location for location in names}
        self._videos_by_stem: dict[str, list[str]] = {}
        for path, location in self._videos.items():
            for stem in (path, posixpath.splitext(path)[0]):
                self._videos_by_stem.setdefault(stem, []).append(location)
        renamed = (path for path, location in self._videos.items() if not path.endswith(f"/{names[location]}"))
        self._old_extensions = "|".join({re.escape(posixpath.splitext(path)[1]) for path in renamed})

    def may_name_renamed_video(self, content: bytes) -> bool:
        """Whether a name in a file ends as some renamed video's did. A NUL marks a binary file, which may hide one."""
        old_name = rf"(?i)[^\s*(`](?:{self._old_extensions})\b(?!\.mp4)".encode()  # a.avi.mp4 is a new name.
        return bool(self._old_extensions) and (b"\0" in content or re.search(old_name, content) is not None)

    def copy_of(self, path: str, name: str) -> ListCopy | FileCopy:
        """Raises if the file may name a renamed video and cannot be rewritten, unless it is a side file."""
        absolute = posixpath.join(self._top, name)
        stem = next((stem for stem in stems(absolute) if stem in self._videos_by_stem), "")
        side_of, content = self._videos_by_stem.get(stem, []), read_bytes(path)
        if stem in self._videos:  # b.webm.json follows b.webm to its new name.
            name = self._names[self._videos[stem]] + absolute[len(stem) :]
        is_outdated = self.may_name_renamed_video(content)
        failure = error_at(path, None, "prepare does not rewrite the names in this format")
        try:
            if name.lower().endswith(_LISTS) and (is_outdated or _has_video_name(content)):
                return ListCopy(path, name, *self._locate(path, name, written_videos(path)), self._names)
            if name.lower().endswith(_JSON) and _has_video_name(content):
                return FileCopy(path, name, side_of, self._new_strings(path, name, content))
        except AnnotationError as error:
            failure = error
        if is_outdated and not side_of:
            raise failure
        return FileCopy(path, name, side_of)

    def _locate(self, path: str, name: str, written: Collection[str]) -> tuple[str, list[str]]:
        """The folder at which a file's paths start, and where they lead from there.

        That is the file's own folder, one above it or the root: the nearest from which the most paths lead to videos.
        """
        best, most = None, 0
        for start in dict.fromkeys([*map(str, PurePosixPath(name).parents), self._root]):
            paths = (as_path(canonical(resolve(posixpath.join(self._top, start), video))) for video in written)
            videos = [self._videos.get(each, each) for each in paths]
            if not start.startswith("..") and (count := sum(video in self._names for video in videos)) > most:
                best, most = (start, videos), count
        if best is None:
            raise error_at(path, None, "none of its paths leads to a video in this folder; give their start as root")
        return best

    def _new_strings(self, path: str, name: str, content: bytes) -> dict[bytes, bytes]:
        try:
            texts = {token: json.loads(token) for token in _JSON_STRING.findall(content) if _has_video_name(token)}
        except ValueError as error:
            raise error_at(path, None, f"this is not JSON ({error})") from None
        written = {token: text for token, text in texts.items() if is_video_name(text)}
        start, videos = self._locate(path, name, written.values())
        return {
            token: json.dumps(_relative(self._names[video], start)).encode()
            for token, video in zip(written, videos, strict=True)
            if video in self._names
        }


def _has_video_name(content: bytes) -> bool:
    return mentions_video(content.decode(errors="replace"))


def _relative(name: str, start: str) -> str:
    return name if start in ("", ".") else posixpath.relpath(f"/{name}", f"/{start}")


def _note_of(copy: Path) -> Path:
    return copy.with_name(f".torchvid-list-{digest(copy.name)}")


def _in_the_way(copy: Path, problem: str, remedy: str) -> FileExistsError:
    return FileExistsError(printable(f"{copy} {problem}, and would be replaced; {remedy}"))
