"""Reading and editing a dataset whose format is not known beforehand."""

import codecs
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from itertools import islice, repeat
from typing import NamedTuple, TextIO

from torchvid.annotations.csvs import read_csv
from torchvid.annotations.files import error_at, is_video_name, open_bytes, open_text
from torchvid.annotations.folders import find_videos, paths_under, rows_of_folder
from torchvid.annotations.headers import (
    VIDEO_COLUMNS,
    Header,
    find_header,
    find_header_above_videos,
    find_video_column,
)
from torchvid.annotations.jsonl import read_jsonl, read_jsonl_file, rename_in_jsonl
from torchvid.annotations.labels import NotClassesError
from torchvid.annotations.lerobot import Recording, is_lerobot
from torchvid.annotations.lines import is_row, rename_in_list, scan_list, unquote
from torchvid.annotations.lists import SeveralFieldsError, read_list
from torchvid.annotations.parquet import copy_parquet, read_parquet, read_parquet_file
from torchvid.annotations.patterns import is_pattern
from torchvid.annotations.rawframes import as_video_line, find_numbering, lists_frames, read_rawframes, scan_rawframes
from torchvid.annotations.records import rename_in_csv, scan_csv
from torchvid.annotations.tars import read_tars, rows_of_tars
from torchvid.annotations.typed import TableFile, video_column_of
from torchvid.annotations.windows import ColumnChoice, UnclearWindowError
from torchvid.datasets import Rows
from torchvid.sources import ImageSequence, source_name
from torchvid.sources.browsing import is_folder_url
from torchvid.sources.chains import split_chain
from torchvid.sources.kinds import Cell, Location, is_url
from torchvid.sources.sequences import is_image_name

UNREAD_FIELDS = "unread_fields"
"""The field that holds what follows a list's path, where that is more than a label."""


class _Format(NamedTuple):
    read: Callable[..., Rows]
    read_file: Callable[[str], TableFile]


_PARQUET, _JSONL = _Format(read_parquet, read_parquet_file), _Format(read_jsonl, read_jsonl_file)
_FORMATS = {".parquet": _PARQUET, ".pq": _PARQUET, ".jsonl": _JSONL, ".ndjson": _JSONL}


class Kind(Enum):
    """What a dataset's path names."""

    TARS = auto()
    FOLDER = auto()
    LEROBOT = auto()
    """A folder with LeRobot's ``meta/info.json``."""
    VIDEO = auto()
    """One video, one image, or a local folder of frames."""
    LIST = auto()
    """One list, CSV, JSON Lines or Parquet file."""
    TABLES = auto()
    """A pattern for JSON Lines or Parquet files."""


def kind_of(location: str) -> Kind:
    """How ``read_dataset`` takes a path or a URL."""
    name = _bare_name(location)
    if _typed_format(location) and is_pattern(location):
        return Kind.TABLES
    if name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return Kind.TARS
    if is_folder_url(location) if is_url(location) else os.path.isdir(location):
        return Kind.LEROBOT if is_lerobot(location) else Kind.VIDEO if _holds_frames(location) else Kind.FOLDER
    return Kind.VIDEO if is_video_name(name) or is_image_name(name) else Kind.LIST


def _holds_frames(location: str) -> bool:
    """Whether it is a local folder with images, and with no video and no other folder."""
    if not os.path.isdir(location):
        return False
    has_images = False
    with os.scandir(location) as entries:
        for entry in entries:
            if is_video_name(entry.name) or (entry.is_dir() and not entry.name.startswith(".")):
                return False
            has_images |= is_image_name(entry.name)
    return has_images


def _bare_name(location: Location) -> str:
    """Without a URL's query, or the archive that holds the file."""
    return split_chain(source_name(location))[1]


def _typed_format(location: Location) -> _Format | None:
    return _FORMATS.get(os.path.splitext(_bare_name(location).lower().removesuffix(".gz"))[1])


def is_embedded(video: object) -> bool:
    """Whether a row's video lies within its table."""
    return isinstance(video, Cell) and bool(video)


def require_same_format(path: Location, copy: Location) -> None:
    """Raise if a copy of ``path`` would be read as something else under the name ``copy``."""
    if _typed_format(path) is not _typed_format(copy):
        extension = os.path.splitext(_bare_name(path))[1]
        raise ValueError(f"the list is a copy of {source_name(path)!r}, so give its name the extension {extension!r}")


def read_dataset(path: Location, root: Location | None = None) -> Rows:
    """Rows from a folder, tar shards, Parquet or JSON Lines files, a CSV file, a list (of frames too) or one video.

    Where labels are unclear, partly missing or no classes, the rows come without ``label``. ``root`` is where the
    relative paths in a file start. A LeRobot dataset gives a row for each camera of each episode.
    """
    return _read(path, root, has_windows=True)[0]


def read_with_warnings(path: Location, root: Location | None) -> tuple[Rows, list[str]]:
    """``read_dataset`` for work on whole videos: unclear windows stay text too. It says why it kept any text."""
    try:
        return _read(path, root, has_windows=True)
    except UnclearWindowError as error:
        rows, warnings = _read(path, root, has_windows=False)
        return rows, [f"the windows were not read: {error}", *warnings]


def _read(path: Location, root: Location | None, has_windows: bool) -> tuple[Rows, list[str]]:
    location = os.fspath(path)
    kind = kind_of(location)
    bounds: ColumnChoice = None if has_windows else False
    if form := _typed_format(path):
        read = partial(form.read, path, root, start_column=bounds, end_column=bounds)
        rows, warnings = _with_classes_or_text(read, partial(read, label_column=False))
        _require_single_videos(form, path, rows.column("video"))
        return rows, warnings
    if kind is Kind.LEROBOT:
        return Recording(path).takes(), []
    if kind is Kind.FOLDER:
        videos = find_videos(path)
        has_classes = all("/" in video for video in videos)
        return rows_of_folder(path, videos, None) if has_classes else Rows({"video": paths_under(path, videos)}), []
    if kind is Kind.VIDEO:
        return Rows({"video": [ImageSequence(location) if os.path.isdir(location) else location]}), []
    if kind is Kind.TARS:
        return _with_classes_or_text(partial(read_tars, path), partial(rows_of_tars, path, None, None, None))
    with open_text(path) as text:
        if lists_frames(text):
            read = partial(read_rawframes, path, root, *find_numbering(path, root))
            return _with_classes_or_text(read, partial(read, label_separator=" "))
        table = _csv_layout(path, text)
    if table:
        header, column = table
        read = partial(read_csv, path, root, video_column=header.names[column], start_column=bounds, end_column=bounds)
        return _with_classes_or_text(read, partial(read, label_column=False))
    read = partial(read_list, path, root)
    try:
        return _with_classes_or_text(read, partial(read, columns=["label_text"]))
    except SeveralFieldsError:
        return read(columns=[UNREAD_FIELDS]), []


def _require_single_videos(form: _Format, path: Location, videos: Iterable[object]) -> None:
    if any(isinstance(video, list) for video in videos):
        problem = "its rows hold lists of videos, and the tools take one video from each row"
        raise error_at(path, None, f"{problem}; give them the videos' folder, and read it with {form.read.__name__}")


def _with_classes_or_text(with_classes: Callable[[], Rows], with_text: Callable[[], Rows]) -> tuple[Rows, list[str]]:
    try:
        return with_classes(), []
    except NotClassesError as error:
        warning = f"the labels were not read as classes: {error}"
    return with_text(), [warning]  # Outside the handler, whose traceback holds the first attempt's rows.


def written_videos(path: Location) -> list[str]:
    """The path in each row of a file, as it is written, or "" if it is null. The other fields may be malformed."""
    if form := _typed_format(path):
        return _typed_videos(form, path)[2]
    with open_text(path) as text:
        return [row.video for row in _scan(path, text)]


def copy_annotations(path: Location, destination: Location, edit: Callable[[int, str], str | None]) -> None:
    """Copy a list or a table of paths, leaving out or renaming some videos.

    Every other byte of a list or a CSV file stays as it is, every other line of JSON Lines, and every other value of a
    Parquet file.

    Args:
        path: The file to copy.
        destination: A local file, which must not exist.
        edit: Called with each row's index in ``read_dataset(path)`` and its video's path as the file has it.
            Returns the path to write, or None to leave the row out.
    """
    if _typed_format(path) is _PARQUET:
        column = _typed_videos(_PARQUET, path)[1]
        with open(destination, "xb") as table, _removed_on_failure(destination):
            return copy_parquet(path, table, column, edit)
    with open_bytes(path) as raw:
        encoding = "utf-8-sig" if raw.read(3) == codecs.BOM_UTF8 else "utf-8"
    with (
        open_text(path) as text,
        open_text(path) as lines,
        open(destination, "x", encoding=encoding, newline="") as out,
        _removed_on_failure(destination),
    ):
        out.writelines(_edited(_scan(path, text), lines, edit))


@contextmanager
def _removed_on_failure(path: Location) -> Iterator[None]:
    try:
        yield
    except BaseException:
        os.unlink(path)
        raise


def _typed_videos(form: _Format, path: Location) -> tuple[TableFile, str, list[str]]:
    """A file, its column of videos, and the paths in it."""
    if not (file := form.read_file(os.fspath(path))).length:
        raise error_at(path, None, "it names no videos")
    column = video_column_of(file, form.read.__name__)
    videos = file.videos_in(column, file.place("video"), None).values(range(file.length))
    _require_single_videos(form, path, videos)
    if any(map(is_embedded, videos)):
        raise error_at(path, None, "it holds the videos themselves, so it cannot be copied as a list of them")
    return file, column, [video or "" for video in videos]


class _Row(NamedTuple):
    first_line: int
    last_line: int
    video: str
    rename: Callable[[str, str], str]
    """Gives the row's text with another path."""


def _edited(rows: Iterator[_Row], lines: TextIO, edit: Callable[[int, str], str | None]) -> Iterator[str]:
    copied = 0
    for index, row in enumerate(rows):
        yield from islice(lines, row.first_line - 1 - copied)
        record = "".join(islice(lines, row.last_line - row.first_line + 1))
        copied = row.last_line
        if (video := edit(index, row.video)) is not None:
            yield record if video == row.video else row.rename(record, video)
    yield from lines


def _scan(path: Location, text: TextIO) -> Iterator[_Row]:
    if _typed_format(path) is _JSONL:
        file, key, videos = _typed_videos(_JSONL, path)
        assert file.lines is not None
        yield from map(_Row, file.lines, file.lines, videos, repeat(partial(rename_in_jsonl, key)))
    elif lists_frames(text):
        yield from (_Row(line, line, folder, as_video_line) for line, folder in scan_rawframes(path, text))
    elif table := _csv_layout(path, text):
        header, column = table
        rename = partial(rename_in_csv, header, column)
        for first_lines, last_lines, columns in scan_csv(text, header, column):
            yield from map(_Row, first_lines, last_lines, columns[column], repeat(rename))
    else:
        for lines, paths, _ in scan_list(path, text):
            yield from map(_Row, lines, lines, map(unquote, paths), repeat(rename_in_list))


def _csv_layout(path: Location, text: TextIO) -> tuple[Header, int] | None:
    """The header and the column of videos, or None for a list."""
    header = find_header(path, text, VIDEO_COLUMNS)
    # Under a single name, the rows may go on after the path, as a list's do.
    if header and sum(map(bool, header.names)) > 1:
        return header, find_video_column(header)
    if found := find_header_above_videos(path, text):
        return found
    if not any(map(is_row, text)):
        remedy = (
            "if it has ids instead, as Kinetics and Something-Something do, give the folder of videos; "
            "if it is a table, call its column of paths 'video'"
        )
        raise error_at(path, None, f"it is not a list or a CSV file of video paths; {remedy}")
    text.seek(0)
    return None
