"""WebDataset-style shards: uncompressed tars in which a video and its side files share a name."""

import json
import os
from array import array
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from torchvid.annotations.files import AnnotationError, error_at, is_animation, is_video_name, stems
from torchvid.annotations.labels import Labels, Separator
from torchvid.annotations.patterns import Patterns, expand, reading
from torchvid.annotations.tar_index import Entry, index_tar
from torchvid.annotations.videos import VideoFilter, videos_among
from torchvid.datasets import Rows
from torchvid.datasets.columns import Column, JsonColumn, MemberColumn, TextColumn

_Sample: TypeAlias = dict[str, Entry]

_TEXT_EXTENSIONS = (".txt", ".json", ".cls")


def read_tars(
    shards: Patterns,
    *,
    classes: Sequence[str] | None = None,
    label_separator: Separator = None,
    is_video: VideoFilter = None,
) -> Rows:
    """A row for each video in some uncompressed tars. Only their headers and text files are read.

    A row has ``video`` (a ``TarMember``), ``key`` (its name without the extension) and a field for each side file,
    named by what follows the key: ``txt`` is text, ``json`` is parsed, ``cls`` becomes ``label``, and any other is a
    ``TarMember``. A side file that a video lacks is None.

    Args:
        shards: Paths or URLs, which may hold ``{000..099}``, ``{a,b}`` or ``*``.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
        label_separator: What stands between the labels in a ``cls`` file; ``label`` is then a list. False says that
            each holds one label, even if it looks like several.
        is_video: Says which files are rows, given their names in the tar. By default, those with a video's
            extension, and one that may be a preview or a downloader's leftover is an error.
    """
    return rows_of_tars(shards, classes, Labels(separator=label_separator), is_video)


def rows_of_tars(shards: Patterns, classes: Sequence[str] | None, labels: Labels | None, is_video: VideoFilter) -> Rows:
    """``read_tars``. Without ``labels`` to gather them, the ``cls`` files stay text."""
    archives = expand(shards)
    if not archives:
        raise AnnotationError("read_tars was given no shards")
    keys = TextColumn()
    fields: dict[str, _Files] = defaultdict(partial(_Files, archives))
    with reading(partial(_read_samples, is_video), archives) as results:
        for shard, samples in enumerate(results):
            if labels is not None:
                labels.extend([_text(archives[shard], sample.pop("cls", None)).strip() for sample in samples])
            for field in dict.fromkeys(field for sample in samples for field in sample):
                fields[field].put(len(keys), shard, [sample.get(field) for sample in samples])
            keys.extend(os.path.splitext(sample["video"].name)[0] for sample in samples)
    sides = {field: files.column(len(keys)) for field, files in fields.items()}
    videos = sides.pop("video")
    label, names = (labels or Labels()).number(classes, lambda row, problem: error_at(videos[row], None, problem))
    return Rows({"video": videos, **label, "key": keys, **sides}, names)


def _read_samples(is_video: VideoFilter, archive: str) -> list[_Sample]:
    parts = index_tar(archive, lambda name: name.lower().endswith(_TEXT_EXTENSIONS))
    samples = [sample for entries in parts for sample in _group(archive, entries, is_video)]
    if not samples:
        raise error_at(archive, None, "it holds no videos")
    return samples


def _group(archive: str, entries: list[Entry], is_video: VideoFilter) -> list[_Sample]:
    """Give each video the files that are named after it."""
    names = [entry.name for entry in entries]
    if is_video is None:  # An animation in the sample of another video is a side file.
        keys = {stem for name in names if is_video_name(name) and not is_animation(name) for stem in stems(name)}
        names = [name for name in names if not is_animation(name) or keys.isdisjoint(stems(name))]
    videos = set(videos_among(archive, names, is_video))
    samples: list[_Sample] = []
    # A name may come several times in one tar, so each has a list.
    copies: dict[str, list[_Sample]] = defaultdict(list)
    sides: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.name in videos:
            samples.append({"video": entry})
            copies[entry.name].append(samples[-1])
        else:
            sides[entry.name].append(entry)
    # a.left.mp4 and a.right.mp4 each own their side files, and share a.json, unless one has a.left.json.
    owners: dict[str, list[str]] = defaultdict(list)
    for video in copies:
        for stem in stems(video):
            owners[stem].append(video)
    for name, files in sorted(sides.items(), key=lambda item: item[0].count(".")):
        stem = next((stem for stem in stems(name) if stem in owners), "")
        field = name[len(stem) + 1 :].lower()
        field += "_file" * (field in ("video", "label", "key"))
        for video in owners.get(stem, []):
            if len(files) != len(copies[video]):
                problem = f"it holds {len(copies[video])} of {video} and {len(files)} of {name}, which do not pair up"
                raise error_at(archive, None, f"{problem}; pack it again with a name of its own for each sample")
            for sample, entry in zip(copies[video], files, strict=True):
                sample[field] = entry
    return samples


def _text(archive: str, entry: Entry | None) -> str:
    if entry is None or entry.content is None:
        return ""
    try:
        text = entry.content.decode("utf-8-sig")
        if entry.name.lower().endswith(".json"):
            json.loads(text)  # Fails now, and not hours into training.
    except ValueError as error:
        raise error_at(archive, None, f"{entry.name} is malformed ({error})") from None
    return text


class _Files:
    """Gathers one field: for each row the content of a text file, the place of any other file, or nothing."""

    def __init__(self, archives: list[str]) -> None:
        self._archives = archives
        self._places = array("q")  # Shard, offset and size.
        self._texts = TextColumn()  # The content, or else the name.
        self._is_text = False

    def put(self, first_row: int, shard: int, entries: list[Entry | None]) -> None:
        """Add the files of one shard, at least one of which is there."""
        example = next(filter(None, entries))
        self._is_text = example.content is not None
        if not len(self._texts) and example.name.lower().endswith(".json"):
            self._texts = JsonColumn()
        self._pad(first_row)
        if self._is_text:
            self._texts.extend(_text(self._archives[shard], entry) if entry else None for entry in entries)
        else:
            self._texts.extend(entry.name if entry else None for entry in entries)
            for entry in entries:
                self._places.extend((shard, entry.offset, entry.size) if entry else (0, 0, 0))

    def column(self, num_rows: int) -> Column:
        """The field of all the rows."""
        self._pad(num_rows)
        if self._is_text:
            return self._texts
        shards, offsets, sizes = (self._places[start::3] for start in range(3))
        return MemberColumn(self._archives, shards, offsets, sizes, self._texts)

    def _pad(self, num_rows: int) -> None:
        if missing := num_rows - len(self._texts):
            self._texts.extend([None] * missing)
            self._places.extend([] if self._is_text else [0, 0, 0] * missing)
