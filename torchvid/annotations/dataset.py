"""Reading a dataset whose format is not known beforehand."""

import os
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, TextIO

from torchvid.annotations.csvs import read_csv
from torchvid.annotations.files import error_at, is_video_name, open_text
from torchvid.annotations.folders import find_videos, paths_under, rows_of_folder
from torchvid.annotations.headers import VIDEO_COLUMNS, Header, find_header, find_header_above_videos, find_video_column
from torchvid.annotations.jsonl import read_jsonl, read_jsonl_file
from torchvid.annotations.labels import NotClassesError
from torchvid.annotations.lerobot import Recording, is_lerobot
from torchvid.annotations.lines import is_row
from torchvid.annotations.lists import SeveralFieldsError, read_list
from torchvid.annotations.parquet import read_parquet, read_parquet_file
from torchvid.annotations.patterns import is_pattern
from torchvid.annotations.rawframes import find_numbering, lists_frames, read_rawframes
from torchvid.annotations.tars import read_tars, rows_of_tars
from torchvid.annotations.typed import TableFile
from torchvid.annotations.windows import ColumnChoice, UnclearWindowError
from torchvid.datasets import Rows
from torchvid.sources import ImageSequence, source_name
from torchvid.sources.browsing import is_folder_url
from torchvid.sources.chains import split_chain
from torchvid.sources.kinds import Cell, Location, is_url
from torchvid.sources.sequences import is_image_name

UNREAD_FIELDS = "unread_fields"
"""The field that holds what follows a list's path, where that is more than a label."""


class TypedFormat(NamedTuple):
    """A format whose files state their columns' types, and its readers for a dataset and for one file."""

    read: Callable[..., Rows]
    read_file: Callable[[str], TableFile]


PARQUET, JSONL = TypedFormat(read_parquet, read_parquet_file), TypedFormat(read_jsonl, read_jsonl_file)
_FORMATS = {".parquet": PARQUET, ".pq": PARQUET, ".jsonl": JSONL, ".ndjson": JSONL}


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
    name = bare_name(location)
    if typed_format(location) and is_pattern(location):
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


def bare_name(location: Location) -> str:
    """The path without a URL's query, and without the archive that holds the file."""
    return split_chain(source_name(location))[1]


def typed_format(location: Location) -> TypedFormat | None:
    """The format that a file's extension states, if it is Parquet or JSON Lines."""
    return _FORMATS.get(os.path.splitext(bare_name(location).lower().removesuffix(".gz"))[1])


def is_embedded(video: object) -> bool:
    """Whether a row's video lies within its table."""
    return isinstance(video, Cell) and bool(video)


def read_dataset(path: Location, root: Location | None = None) -> Rows:
    """Rows from a folder, tar shards, Parquet or JSON Lines files, a CSV file, a list (of frames too) or one video.

    Where labels are unclear, partly missing or no classes, the rows come without ``label``. A LeRobot dataset gives a
    row for each camera of each episode.

    Args:
        path: A path or a URL. For tars, Parquet and JSON Lines it may hold ``{000..099}``, ``{a,b}`` or ``*``.
        root: Where the relative paths in a file start. By default, the folder of the file.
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
    if form := typed_format(path):
        read = partial(form.read, path, root, start_column=bounds, end_column=bounds)
        rows, warnings = _with_classes_or_text(read, partial(read, label_column=False))
        require_single_videos(form, path, rows.column("video"))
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
        table = csv_layout(path, text)
    if table:
        header, column = table
        read = partial(read_csv, path, root, video_column=header.names[column], start_column=bounds, end_column=bounds)
        return _with_classes_or_text(read, partial(read, label_column=False))
    read = partial(read_list, path, root)
    try:
        return _with_classes_or_text(read, partial(read, columns=["label_text"]))
    except SeveralFieldsError:
        return read(columns=[UNREAD_FIELDS]), []


def require_single_videos(form: TypedFormat, path: Location, videos: Iterable[object]) -> None:
    """Raise if a row has a list of videos."""
    if any(isinstance(video, list) for video in videos):
        problem = "its rows hold lists of videos, and the tools take one video from each row"
        raise error_at(path, None, f"{problem}; give them the videos' folder, and read it with {form.read.__name__}")


def _with_classes_or_text(with_classes: Callable[[], Rows], with_text: Callable[[], Rows]) -> tuple[Rows, list[str]]:
    try:
        return with_classes(), []
    except NotClassesError as error:
        warning = f"the labels were not read as classes: {error}"
    # This is outside the handler, whose traceback would keep the first attempt's rows in memory.
    return with_text(), [warning]


def csv_layout(path: Location, text: TextIO) -> tuple[Header, int] | None:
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
