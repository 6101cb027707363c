"""WebDataset-style shards: uncompressed tars in which a video and its side files share a name."""

import glob
import json
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeAlias

from torchvid.annotations.files import AnnotationError, error_at, is_animation, stems, videos_among
from torchvid.annotations.labels import Labels
from torchvid.annotations.table import Annotations, Column, TextColumn
from torchvid.annotations.tar_index import Entry, index_tar
from torchvid.sources import TarMember
from torchvid.sources.kinds import Location, is_url
from torchvid.sources.remote import ask_storage

_Sample: TypeAlias = dict[str, Entry]

_TEXT_EXTENSIONS = (".txt", ".json", ".cls")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_CONCURRENT_SHARDS = 16


def read_tars(shards: Location | Iterable[Location], *, classes: Sequence[str] | None = None) -> Annotations:
    """A row for each video in some uncompressed tars. Only their headers and text files are read.

    A row has ``video`` (a ``TarMember``), ``key`` (its name without the extension) and a field for each side file,
    named by what follows the key: ``txt`` is text, ``json`` is parsed, ``cls`` becomes ``label``, and any other is a
    ``TarMember``. A side file that a video lacks is None.

    Args:
        shards: Paths or URLs, which may hold ``{000..099}``, ``{a,b}`` or ``*``.
        classes: The names of the classes, in order. By default, numbers are kept and names are sorted.
    """
    patterns = [shards] if isinstance(shards, str | os.PathLike) else shards
    archives = [path for pattern in patterns for one in _expand_braces(os.fspath(pattern)) for path in _glob(one)]
    if not archives:
        raise AnnotationError("read_tars was given no shards")
    videos, labels, keys = _MemberColumn(archives), Labels(), TextColumn()
    sides: dict[str, _MemberColumn] = defaultdict(partial(_MemberColumn, archives))
    # Threads hide a network's latency, but on a local disk they only fight over the GIL.
    with ThreadPoolExecutor(_CONCURRENT_SHARDS if any(map(is_url, archives)) else 1) as pool:
        for shard, samples in enumerate(pool.map(_read_samples, archives)):
            labels.extend([_text(archives[shard], sample.pop("cls", None)).strip() for sample in samples])
            for row, sample in enumerate(samples, len(keys)):
                for field, entry in sample.items():
                    (videos if field == "video" else sides[field]).put(row, shard, entry)
            keys.extend(os.path.splitext(sample["video"].name)[0] for sample in samples)
    label, names = labels.number(classes, lambda row, problem: error_at(videos[row], None, problem))
    columns: dict[str, Column] = {"video": videos, **label, "key": keys}
    columns |= {field: column for field, column in sides.items() if field not in columns}
    return Annotations(columns, range(len(keys)), names)


def _expand_braces(pattern: str) -> Iterator[str]:
    if not (match := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, choices = match.groups()
    parts = choices.split(",") if choices else [str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)]
    if not parts:
        raise error_at(pattern, None, f"the range {match[0]} runs backwards")
    for part in parts:
        yield from _expand_braces(pattern[: match.start()] + part + pattern[match.end() :])


def _glob(pattern: str) -> list[str]:
    if not is_url(pattern):
        found = glob.glob(pattern, recursive=True) if not os.path.exists(pattern) else [pattern]
    elif "*" in pattern.partition("?")[0]:
        found = ask_storage(pattern, lambda system, path: list(map(system.unstrip_protocol, system.glob(path))))
    else:
        found = [pattern]
    if not found:
        raise error_at(pattern, None, "no file matches")
    return sorted(found)


def _read_samples(archive: str) -> list[_Sample]:
    samples: list[_Sample] = []
    sides: list[Entry] = []
    # a.left.mp4 and a.right.mp4 each own their side files, and share a.json.
    owners: dict[str, list[_Sample]] = defaultdict(list)
    entries = list(index_tar(archive, lambda name: name.lower().endswith(_TEXT_EXTENSIONS)))
    videos = set(videos_among(entry.name for entry in entries))
    keys = {stem for video in videos if not is_animation(video) for stem in stems(video)}
    for entry in entries:
        if entry.name in videos and (not is_animation(entry.name) or keys.isdisjoint(stems(entry.name))):
            samples.append({"video": entry})
            for stem in stems(entry.name):
                owners[stem].append(samples[-1])
        else:
            sides.append(entry)
    if not samples:
        raise error_at(archive, None, "it holds no videos")
    for entry in sides:
        if stem := next((stem for stem in stems(entry.name) if stem in owners), ""):
            field = entry.name[len(stem) + 1 :].lower()
            # Where a name comes twice in one tar, the first side file goes to the first video.
            waiting = {sample["video"].name: sample for sample in reversed(owners[stem]) if field not in sample}
            for sample in waiting.values():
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


class _MemberColumn:
    """One file for each row: the content of a text file, or the place of any other."""

    def __init__(self, archives: list[str]) -> None:
        self._archives = archives
        self._slots = array("i")  # -1 for a row without the file.
        self._places = array("q")  # Shard, offset and size.
        self._texts = TextColumn()  # The content, or else the name.
        self._kind = ""

    def put(self, row: int, shard: int, entry: Entry) -> None:
        self._slots.extend([-1] * (row - len(self._slots)) + [len(self._texts)])
        if entry.content is None:
            self._places.extend((shard, entry.offset, entry.size))
            self._texts.extend([entry.name])
        else:
            self._kind = entry.name.rpartition(".")[2].lower()
            self._texts.extend([_text(self._archives[shard], entry)])

    def __getitem__(self, row: int) -> Any:
        slot = self._slots[row] if row < len(self._slots) else -1
        if slot < 0:
            return None
        if self._kind:
            return json.loads(self._texts[slot]) if self._kind == "json" else self._texts[slot]
        shard, offset, size = self._places[3 * slot : 3 * slot + 3]
        return TarMember(self._archives[shard], offset, size, self._texts[slot])
