"""How Parquet writes its structures (Thrift's compact protocol) and its small numbers (runs and packed bits)."""

import io
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_MAX_DEPTH = 16


class FormatError(Exception):
    """The bytes are not what Parquet allows."""


class Struct(dict[int, Any]):
    """A structure's fields, by their numbers in parquet.thrift. Text and bytes are skipped, and are None."""

    def count(self, field: int) -> int:
        """A field that must be there, and be a size, an offset or a code."""
        if not isinstance(value := self.get(field), int) or value < 0:
            raise FormatError("a size or an offset is missing")
        return value

    def part(self, field: int) -> "Struct":
        """A field that is a structure; an empty one if it is not there."""
        return value if isinstance(value := self.get(field), Struct) else Struct()

    def parts(self, field: int) -> list["Struct"]:
        """A field that must be a list of structures."""
        if not isinstance(values := self.get(field), list) or not all(isinstance(each, Struct) for each in values):
            raise FormatError("a list is missing")
        return values


def read_struct(file: IO[bytes], depth: int = 0) -> Struct:
    """The structure at the file's position."""
    fields, number = Struct(), 0
    while header := _exactly(file, 1)[0]:
        number = number + (header >> 4) if header >> 4 else _value(file, _I16, depth)
        kind = header & 15
        fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else _value(file, kind, depth + 1)
    return fields


def _value(file: IO[bytes], kind: int, depth: int) -> Any:
    if kind in (_I16, _I32, _I64):
        zigzag = read_varint(file)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if depth > _MAX_DEPTH:
        raise FormatError("its structures are nested too deeply")
    if kind == _STRUCT:
        return read_struct(file, depth)
    if kind in (_LIST, _SET):
        size, element = divmod(_exactly(file, 1)[0], 16)
        return [_value(file, element, depth + 1) for _ in range(read_varint(file) if size == 15 else size)]
    if kind == _BINARY:  # Statistics may hold two whole videos.
        file.seek(read_varint(file) & 0xFFFFFFFF, io.SEEK_CUR)
    elif kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        _exactly(file, 8 if kind == _DOUBLE else 1)
    else:
        raise FormatError(f"a field has the unknown type {kind}")
    return None


def read_varint(file: IO[bytes]) -> int:
    """A number that is written seven bits at a time, lowest first."""
    number = 0
    for shift in range(0, 70, 7):
        byte = _exactly(file, 1)[0]
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise FormatError("a number is too long")


def varint(number: int) -> bytes:
    """The inverse of ``read_varint``."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def unpack_runs(data: bytes, width: int, count: int) -> NDArray[np.int64]:
    """``count`` numbers of ``width`` bits, from a mixture of repeats and of packed groups of eight."""
    if width > 32:
        raise FormatError(f"its numbers have {width} bits")
    file, numbers, done = io.BytesIO(data), np.empty(count, np.int64), 0
    while done < count:
        length, is_packed = divmod(read_varint(file), 2)
        taken = min(length * 8 if is_packed else length, count - done)
        if is_packed:
            bits = np.unpackbits(np.frombuffer(_exactly(file, (taken * width + 7) // 8), np.uint8), bitorder="little")
            numbers[done : done + taken] = bits[: taken * width].reshape(taken, width) @ (1 << np.arange(width))
        else:
            numbers[done : done + taken] = int.from_bytes(_exactly(file, (width + 7) // 8), "little")
        done += taken
    return numbers


def _exactly(file: IO[bytes], size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise FormatError("it ends too soon")
    return data
