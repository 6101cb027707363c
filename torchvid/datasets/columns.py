"""The fields of a dataset. Each is a few flat buffers, which forked workers share, and makes its values on demand."""

import json
import math
from abc import ABC, abstractmethod
from array import array
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from torchvid.sources.chains import join
from torchvid.sources.kinds import TarMember, is_url

if TYPE_CHECKING:
    import pyarrow as pa

Positions: TypeAlias = range | NDArray[np.int64]
"""Some rows of a column, in any order and perhaps repeated. None is negative."""

UNLABELLED = -1
ABSENT: dict[str, Any] = {"label": UNLABELLED, "start": 0.0, "end": math.inf}
"""What a row has for a field that only other rows bring. For any other field it is None."""

# A file name that the operating system could not decode holds lone surrogates. Arrow's strings refuse them, so text is
# stored as bytes.
_ENCODING = "utf-8", "surrogatepass"

_ARRAYS = torch.Tensor, np.ndarray


class Column(ABC):
    """One field of every row."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, position: int, /) -> Any: ...

    def values(self, positions: Positions) -> NDArray[Any]:
        """Numbers in their own dtype, and anything else as objects."""
        return objects(map(self.__getitem__, positions))

    def arrow(self, positions: Positions) -> "pa.ChunkedArray | None":
        """What is stored, with text as ``large_binary``, or None if that is Python objects."""
        return None


class ObjectColumn(Column):
    """Values that Arrow cannot hold, such as clips and file objects."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, position: int) -> Any:
        return self._values[position]

    def values(self, positions: Positions) -> NDArray[Any]:
        values = super().values(positions)
        kinds = set(map(type, values))
        if any(issubclass(kind, _ARRAYS) for kind in kinds) and all(getattr(each, "ndim", 0) == 0 for each in values):
            values = objects(value.item() if isinstance(value, _ARRAYS) else value for value in values)
            kinds = set(map(type, values))
        are_numbers = all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds)
        return np.array(values.tolist()) if are_numbers else values


class ArrowColumn(Column):
    """Numbers, lists or any other type of Arrow's."""

    def __init__(self, values: "pa.Array | pa.ChunkedArray") -> None:
        import pyarrow as pa

        self._array = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, position: int) -> Any:
        return self._array[position].as_py()

    def values(self, positions: Positions) -> NDArray[Any]:
        import pyarrow as pa

        taken = self.arrow(positions)
        return np.asarray(taken.to_numpy()) if pa.types.is_primitive(taken.type) else objects(taken.to_pylist())

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        return _take(self._array, positions)


class TextColumn(Column):
    """Strings, or None."""

    def __init__(self, values: "Iterable[str | None] | pa.Array | pa.ChunkedArray" = ()) -> None:
        self._chunks: list[pa.Array] = []
        self._joined: pa.ChunkedArray | None = None
        self._length = 0
        self.extend(values)

    def extend(self, values: "Iterable[str | None] | pa.Array | pa.ChunkedArray") -> None:
        """Append a block of values, which becomes one chunk."""
        import pyarrow as pa

        block = values.cast(pa.binary()) if isinstance(values, pa.Array | pa.ChunkedArray) else encoded(list(values))
        self._chunks += block.chunks if isinstance(block, pa.ChunkedArray) else [block]
        self._joined, self._length = None, self._length + len(block)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        text = (self._joined or self._join())[position].as_py()
        return text if text is None else text.decode(*_ENCODING)

    def values(self, positions: Positions) -> NDArray[Any]:
        import pyarrow as pa

        try:
            return np.asarray(self.arrow(positions).cast(pa.large_string()).to_numpy())
        except pa.ArrowInvalid:  # Some text has a lone surrogate.
            return super().values(positions)

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        # `take` joins the chunks into one array, which needs 64-bit offsets once they pass 2 GB together.
        return _take(self._join().cast("large_binary"), positions)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._join(),)

    def _join(self) -> "pa.ChunkedArray":
        import pyarrow as pa

        self._joined = pa.chunked_array(self._chunks, pa.binary())
        return self._joined


class JsonColumn(TextColumn):
    """Documents that are held as text, and parsed at each lookup."""

    def __getitem__(self, position: int) -> Any:
        text = super().__getitem__(position)
        return text if text is None else json.loads(text)

    def values(self, positions: Positions) -> NDArray[Any]:
        return Column.values(self, positions)


def resolve(root: str, written: str) -> str:
    """The path or URL that ``written`` stands for."""
    return written if is_url(written) else join(root, written.replace("\\", "/"))


class PathColumn(Column):
    """Paths as they were written, joined to ``root`` when they are looked up."""

    def __init__(self, written: TextColumn, root: str) -> None:
        self._written, self._root = written, root
        # What `resolve` puts around any plain relative path. Adding these directly takes a tenth of its time.
        self._before, _, self._after = resolve(root, "\0").partition("\0")

    def __len__(self) -> int:
        return len(self._written)

    def __getitem__(self, position: int) -> str:
        return self._resolved(self._written[position])

    def values(self, positions: Positions) -> NDArray[Any]:
        return objects(map(self._resolved, self._written.values(positions)))

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        return self._written.arrow(positions)

    def _resolved(self, written: str) -> str:
        if ":" in written or "\\" in written or written[:1] == "/":
            return resolve(self._root, written)
        return f"{self._before}{written}{self._after}"


class MemberColumn(Column):
    """Files in tars. ``shards`` holds positions in ``archives``, and a row without a name has no file."""

    def __init__(
        self, archives: list[str], shards: ArrayLike, offsets: ArrayLike, sizes: ArrayLike, names: TextColumn
    ) -> None:
        self._archives, self._names = archives, names
        self._places = np.column_stack([np.asarray(numbers, np.int64) for numbers in (shards, offsets, sizes)])

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, position: int) -> TarMember | None:
        if (name := self._names[position]) is None:
            return None
        shard, offset, size = self._places[position].tolist()
        return TarMember(self._archives[shard], offset, size, name)

    def arrow(self, positions: Positions) -> "pa.ChunkedArray":
        return self._names.arrow(positions)


def as_column(values: Any) -> Column:
    """The most compact column that gives ``values`` back as they are."""
    import pyarrow as pa

    if isinstance(values, Column):
        return values
    if isinstance(values, str | bytes):
        raise TypeError(f"a column holds one value for each row; got the single value {values!r}")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return TextColumn(values) if values.type in (pa.string(), pa.large_string()) else ArrowColumn(values)
    if isinstance(values, torch.Tensor) and values.ndim == 1:
        values = values.tolist()
    if isinstance(values, np.ndarray | array):
        numbers = np.asarray(values)
        if numbers.ndim == 1 and numbers.dtype.kind in "biuf":
            return ArrowColumn(pa.array(numbers))
    listed = list(values)
    kinds = set(map(type, listed))
    if kinds <= {str, np.str_, type(None)}:
        return TextColumn(listed)
    if kinds in ({bool}, {int}, {float}):
        with suppress(OverflowError):  # An int may pass 64 bits.
            return ArrowColumn(pa.array(listed))
    return ObjectColumn(listed)


def encoded(texts: Sequence[str | None]) -> "pa.Array | pa.ChunkedArray":
    """``texts`` as Arrow's ``binary``."""
    import pyarrow as pa

    pool = pa.system_memory_pool()  # Arrow's default pool keeps the array's spare capacity, a third more memory.
    try:
        return pa.array(texts, pa.binary(), memory_pool=pool)
    except UnicodeEncodeError:
        return pa.array([text and text.encode(*_ENCODING) for text in texts], pa.binary(), memory_pool=pool)


def objects(values: Iterable[Any]) -> NDArray[Any]:
    """A 1-D array, even of values that are sequences themselves."""
    return np.fromiter(values, object)


def grouped(values: Iterable[Hashable]) -> tuple[list[Any], NDArray[np.int64]]:
    """The distinct values, and the position of each value among them."""
    listed = list(values)
    if len(set(listed)) == len(listed):  # Usual for videos, and quicker to test than numbering them is.
        return listed, np.arange(len(listed))
    numbers: dict[Hashable, int] = {}
    groups = np.array([numbers.setdefault(value, len(numbers)) for value in listed], np.int64)
    return list(numbers), groups


def as_array(positions: Positions) -> NDArray[np.int64]:
    """``positions``, written out."""
    return np.arange(positions.start, positions.stop, positions.step) if isinstance(positions, range) else positions


def picked(positions: Positions, indices: NDArray[np.int64]) -> NDArray[np.int64]:
    """``positions[indices]``, without writing out a range that may be far longer. No index is negative."""
    return positions.start + positions.step * indices if isinstance(positions, range) else positions[indices]


def _take(values: "pa.ChunkedArray", positions: Positions) -> "pa.ChunkedArray":
    if isinstance(positions, range) and positions.step == 1:
        return values.slice(positions.start, len(positions))
    return values.take(as_array(positions))
