"""Rows held column by column, so that ten million of them are a few flat buffers."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, Protocol, overload

from torchvid.annotations.files import resolve


class Column(Protocol):
    """One field of every row."""

    def __getitem__(self, index: int, /) -> Any: ...


class TextColumn:
    """Strings, back to back."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._data = bytearray()
        self._bounds = array("q", [0])
        self.extend(values)

    def extend(self, values: Iterable[str]) -> None:
        """Append ``values``."""
        # surrogatepass lets through the file names that the operating system could not decode.
        encoded = [value.encode("utf-8", "surrogatepass") for value in values]
        self._bounds.extend(islice(accumulate(map(len, encoded), initial=len(self._data)), 1, None))
        self._data += b"".join(encoded)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: int) -> str:
        return self._data[self._bounds[index] : self._bounds[index + 1]].decode("utf-8", "surrogatepass")


class PathColumn:
    """Paths as they were written, joined to ``root`` when they are looked up."""

    def __init__(self, written: TextColumn, root: str) -> None:
        self._written = written
        self._root = root

    def __getitem__(self, index: int) -> str:
        return resolve(self._root, self._written[index])


class Annotations(Sequence[dict[str, Any]]):
    """A read-only sequence of rows. Each lookup makes a new dict, and a slice shares its parent's memory."""

    classes: list[str]
    """The name of each label; empty without labels. Pass it as ``classes=`` when reading another split."""

    def __init__(self, columns: Mapping[str, Column], positions: Sequence[int], classes: Iterable[str] = ()) -> None:
        self._columns = columns
        self._positions = positions
        self.classes = list(classes)

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Annotations": ...
    def __getitem__(self, index: int | slice) -> "dict[str, Any] | Annotations":
        if isinstance(index, slice):
            return Annotations(self._columns, self._positions[index], self.classes)
        position = self._positions[index]
        return {name: column[position] for name, column in self._columns.items()}

    def __repr__(self) -> str:
        return f"<Annotations: {len(self)} rows of {', '.join(self._columns)}; {len(self.classes)} classes>"
