"""Reads the source of ``prepare``, and decides what each of its files is called in the target."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchvid.annotations.dataset import Kind, is_embedded, kind_of, read_with_warnings
from torchvid.annotations.files import excerpt, mentions_video, root_of
from torchvid.cached import cached_property
from torchvid.datasets import Rows
from torchvid.datasets.columns import resolve
from torchvid.errors import printable
from torchvid.sources import ImageSequence, Source, source_name
from torchvid.sources.kinds import Location
from torchvid.tools.preparing.annotation_files import Copies, copies_of_folder, copies_of_list
from torchvid.tools.preparing.names import canonical, output_names
from torchvid.tools.preparing.record import digest

_REFUSALS = {
    Kind.TARS: "prepare writes plain files and would lose the labels; unpack it first",
    Kind.LEROBOT: "prepare does not write LeRobot datasets; to re-encode its videos alone, give their folder",
    Kind.TABLES: "prepare copies one list with the videos; run it on each file in turn",
}


@dataclass(frozen=True)
class Survey:
    """What a source holds. A video goes by its location: its canonical path or URL."""

    is_folder: bool
    rows: Rows
    root: str
    """Where its relative paths start."""
    sources: dict[str, Source]
    """What to open for each location: itself, or the frames in that folder."""
    names: dict[str, str]
    """Each video's path in the target."""
    copies: Copies

    @cached_property
    def origins(self) -> set[str]:
        """The digests of the locations, as the records of their outputs hold them."""
        return set(map(digest, self.names))

    def require_nothing_is_lost(self, target: Path) -> None:
        """Raise if preparing into ``target`` would replace an original, or an annotation file from elsewhere."""
        names = self.names | self.copies.names
        originals = set(map(os.path.realpath, names))
        for output in (target / name for name in names.values()):
            if os.path.realpath(output) in originals:
                problem = f"{output} is one of the originals, and would be replaced; choose another target"
                raise ValueError(printable(problem))
        for listing in self.copies.lists:
            listing.require_replaceable(target)
        for file in self.copies.files:
            file.require_replaceable(target, self.names)


def survey_of(source: str, root: Location | None) -> Survey:
    """Raises for a kind of dataset that ``prepare`` cannot write."""
    if (kind := kind_of(source)) in _REFUSALS:
        raise ValueError(f"{source_name(source)}: {_REFUSALS[kind]}")
    rows = read_with_warnings(source, root)[0]
    if any(map(is_embedded, videos := rows.column("video"))):
        remedy = "write the videos out as files, and prepare a table of their paths"
        raise ValueError(f"{source_name(source)}: prepare does not rewrite the videos within a table; {remedy}")
    locations, sources = [], dict[str, Source]()
    for video in videos:
        if not video:
            raise ValueError(printable(f"{video.name}: the video is null; check --write-list makes a copy without it"))
        is_sequence = isinstance(video, ImageSequence)
        locations.append(location := canonical(video.folder if is_sequence else video))
        if sources.setdefault(location, video if is_sequence else location) != video and is_sequence:
            raise ValueError(f"{source_name(source)}: {video.name} is listed in two ways; give it one name and count")
    start = source if kind is Kind.FOLDER else root_of(source, root)
    names = output_names(locations, start)
    if kind is Kind.FOLDER:
        copies = copies_of_folder(source, root, names)
    elif kind is Kind.LIST:
        copies = copies_of_list(source, locations, names)
        copies.warnings += _other_column_warnings(source, rows, start, names)
    else:
        copies = Copies()
    return Survey(kind is Kind.FOLDER, rows, start, sources, names, copies)


def _other_column_warnings(source: str, rows: Rows, root: str, names: Mapping[str, str]) -> Iterator[str]:
    """One for each other column with a video's path that does not lead to that video's output in the copy.

    Such videos are not simply prepared too, since they may be masks or depth, which encoding would spoil.
    """

    def is_left(text: str) -> bool:
        return mentions_video(text) and names.get(canonical(resolve(root, text))) != posixpath.normpath(text)

    for field in (field for field in rows.fields if field != "video"):
        stored = rows.arrow(field)
        has_text = stored is not None and re.search("binary|string", str(stored.type))
        cells = list(rows.column(field)) if has_text else rows.classes if field == "label" else []
        if left := next(filter(is_left, _texts(cells)), None):
            problem = f"the column {field!r} is copied as it is, so {excerpt(left)} does not lead to its prepared video"
            remedy = "to prepare the videos of all columns, give their folder as the source"
            yield printable(f"other videos left: {source_name(source)}: {problem}; {remedy}")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
