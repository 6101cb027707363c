"""Digests that tell one dataset from another, and stay the same when its files move to another root."""

import hashlib
import io
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torchvid.batches.clip import Clip
from torchvid.datasets import Rows
from torchvid.datasets.columns import encoded
from torchvid.rows import Indexable, Row, as_row
from torchvid.sources import ImageSequence, TarMember, source_name
from torchvid.sources.kinds import BUFFER_TYPES, Cell

if TYPE_CHECKING:
    import pyarrow as pa

# Reading a row of a dataset that computes it can be slow, so only so many are read.
_ROWS_OF_A_SEQUENCE = 1024
_ROWS_OF_A_DATASET = 16

_NO_TEXT = (Clip, TarMember, Cell, ImageSequence, os.PathLike)
_SOURCES = (*_NO_TEXT, str, list, io.IOBase, *BUFFER_TYPES)

_BLOCK = 1 << 16  # rows that are held at once
# A URL's user, password and query, which signing changes from run to run. This pattern is part of the saved format, so
# it must not follow `errors.shown_location`, which is free to hide more. Arrow also runs it on a whole column at once.
_VOLATILE_PARTS = rb"(://)[^/\s]*@|\?.*"


def digest(parts: Iterable[Any]) -> str:
    """A short text for some buffers."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()[:16]


def fingerprint(dataset: Indexable) -> str:
    """A digest of every row of ``Rows`` or of a list, and of evenly spread rows of any other dataset.

    It covers the names of the videos, or their bytes if they are in memory. For a sequence it covers the numeric
    fields and what its clips ask for too, which a map-style dataset might draw at random.
    """
    is_stored = isinstance(dataset, Rows | list | tuple | np.ndarray)
    rows: Any = dataset if is_stored else _spread(dataset)
    is_sequence = is_stored or isinstance(dataset, Sequence)
    has_video = "video" in as_row(dataset[0])
    digests: dict[str, _Names | _Numbers] = {}
    for first in range(0, len(rows), _BLOCK):
        for field, values in _columns(rows[first : first + _BLOCK]):
            # Without a `video`, any text may be a path. A map-style dataset's may also be a caption drawn at random.
            sources = _SOURCES if field == "video" else (Clip,) if has_video else _SOURCES if is_sequence else _NO_TEXT
            for aspect, array in _aspects(values, sources, is_sequence):
                kind = _Numbers if isinstance(array, np.ndarray) else _Names
                digests.setdefault(ascii((field, aspect)), kind()).add(array)
    return digest(f"{key}{digests[key].result()}".encode() for key in sorted(digests))


class _Numbers:
    def __init__(self) -> None:
        self._blocks: list[bytes] = []

    def add(self, numbers: Any) -> None:
        self._blocks.append(hashlib.sha256(np.nan_to_num(numbers.astype(np.float64), nan=-np.pi)).digest())

    def result(self) -> str:
        return digest(self._blocks)


class _Names:
    """Each block's names are hashed without their common folder, and in the end those folders without theirs."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._folders: list[str] = []

    def add(self, names: Any) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
        if pc.any(pc.match_substring(names, "://")).as_py():
            names = pc.replace_substring_regex(names, _VOLATILE_PARTS, rb"\1")
        folder = _common_folder([name.decode("latin-1") for name in pc.min_max(names).as_py().values() if name])
        names = pc.binary_replace_slice(names, 0, len(folder), b"").fill_null(b"")
        lengths = pc.binary_length(names).to_numpy().astype(np.int64)
        text = memoryview(names.buffers()[2] or b"")[: lengths.sum()]
        self._blocks.append(digest([lengths, text]).encode())
        self._folders.append(folder)

    def result(self) -> str:
        return digest([*self._blocks, ascii(_without_root(self._folders)).encode()])


def _columns(rows: Any) -> Iterator[tuple[Any, "list[Any] | pa.ChunkedArray"]]:
    if isinstance(rows, Rows):
        for field in rows.fields:
            stored = rows.arrow(field)
            yield field, rows.column(field).tolist() if stored is None else stored
        return
    dicts = [row if type(row) is dict else as_row(row) for row in rows]
    for field in set().union(*dicts):
        yield field, [row.get(field) for row in dicts]


def _aspects(values: Any, sources: tuple[type, ...], takes_numbers: bool) -> Iterator[tuple[str, Any]]:
    """What counts of a column: the names of those values that are ``sources``, and perhaps the numbers."""
    import pyarrow as pa

    if not isinstance(values, list) and list in sources and isinstance(values.type, pa.ListType | pa.LargeListType):
        values = values.to_pylist()
    if not isinstance(values, list):
        if values.type in (pa.large_binary(), pa.binary()) and str in sources:
            yield "names", values.cast(pa.large_binary())
        elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or values.type == pa.bool_():
            yield "numbers", values.cast(pa.float64(), safe=False).to_numpy()
        return
    kinds = set(map(type, values))
    if any(issubclass(kind, sources) for kind in kinds):
        yield "names", encoded(values if kinds == {str} else list(map(_identity, values)))
    if takes_numbers and (numeric := {kind for kind in kinds if issubclass(kind, Real)}):
        yield "numbers", np.array([value if type(value) in numeric else np.nan for value in values], np.float64)
    if takes_numbers and any(issubclass(kind, Clip) for kind in kinds):
        wanted = [(clip.start, clip.end, clip.indices, clip.times) for clip in values if isinstance(clip, Clip)]
        yield "clips", np.array([zlib.crc32(repr(wanted).encode())])


def _identity(video: Any) -> str | None:
    if isinstance(video, Clip):
        return _identity(video.source)
    if isinstance(video, list):  # Only the start of a name loses its folder later, so the others lose theirs now.
        names = [_identity(each) or "" for each in video if not isinstance(each, list)]
        return " ".join([*names[:1], *map(os.path.basename, names[1:])]) or None
    if isinstance(video, io.BytesIO):
        return _identity(video.getvalue())
    if isinstance(video, bytes | bytearray):
        return f"{zlib.crc32(video):x}"
    if isinstance(video, torch.Tensor):
        return _identity(video.numpy(force=True)) if video.dtype == torch.uint8 else None
    if isinstance(video, memoryview | np.ndarray):
        return _identity(video.tobytes()) if np.asarray(video).dtype == np.uint8 else None
    return source_name(video) if hasattr(video, "read") else _name(video) or None


def fingerprint_1(dataset: Indexable) -> str:
    """The digest in a state of version 1, which read only evenly spread rows of any dataset."""
    rows, is_sequence = _spread(dataset), isinstance(dataset, Sequence)
    keys = {key for row in rows for key in _video_keys(row, is_sequence)}
    columns = [_without_root([_name(row.get(key)) for row in rows]) for key in sorted(keys, key=str)]
    return digest(
        ascii((*names, _numbers(row) if is_sequence else [])).encode()
        for row, *names in zip(rows, *columns, strict=True)
    )


def _spread(dataset: Indexable) -> list[Row]:
    size = len(dataset)
    count = min(size, _ROWS_OF_A_SEQUENCE if isinstance(dataset, Sequence) else _ROWS_OF_A_DATASET)
    return [as_row(dataset[step * (size - 1) // max(count - 1, 1)]) for step in range(count)]


def _video_keys(row: Row, is_sequence: bool) -> list[str]:
    kinds = (Clip,) if "video" in row else (*_NO_TEXT, *[str] * is_sequence)
    return [key for key, value in row.items() if key == "video" or isinstance(value, kinds)]


def _numbers(row: Row) -> list[tuple[str, float]]:
    fields = list(row.items())
    for key, clip in row.items():
        if isinstance(clip, Clip):
            fields += [(f"{key}.start", clip.start), (f"{key}.end", clip.end)]
    return sorted((str(key), float(value)) for key, value in fields if isinstance(value, Real))


def _common_folder(names: list[str]) -> str:
    prefix = os.path.commonprefix([*filter(None, names)])  # noqa: RUF071 (commonpath knows no URLs)
    return prefix[: prefix.rfind("/") + 1]


def _without_root(names: list[str]) -> list[str]:
    root = len(_common_folder(names))
    return [name[root:] for name in names]


def _name(video: object) -> str:
    if isinstance(video, Clip):
        return _name(video.source)
    if isinstance(video, TarMember | ImageSequence):
        return video.name
    if isinstance(video, Cell):
        return video.mark
    return source_name(video) if isinstance(video, str | os.PathLike | bytes) else ""
