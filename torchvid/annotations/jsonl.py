"""JSON Lines: an object on each line."""

import json
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TextIO, Unpack

from torchvid import limits
from torchvid.annotations.files import BOM, error_at, excerpt, open_text
from torchvid.annotations.patterns import Patterns
from torchvid.annotations.typed import TableFile, TableOptions, read_typed
from torchvid.datasets import Rows
from torchvid.datasets.cells import ListsColumn, Place, column_of_videos
from torchvid.datasets.columns import ArrowColumn, Column, JsonColumn, TextColumn, encoded
from torchvid.sources.kinds import Location

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_PER_BLOCK = 8192
_COMPRESSED = re.compile(r"\.(?:gz|zst|bz2|xz|zip)$", re.IGNORECASE)


def read_jsonl(paths: Patterns, root: Location | None = None, **options: Unpack[TableOptions]) -> Rows:
    """Rows from files that have a JSON object on each line. Values keep their types, and a missing key is null.

    A video is a path or ``{"path": ...}``, or a list of those.

    Args:
        paths: Paths or URLs, which may hold ``{000..099}``, ``{a,b}`` or ``*``.
        root: Where relative paths start. By default, the folder of each file.
        **options: ``classes``, ``video_column``, ``label_column``, ``label_separator``, ``start_column``,
            ``end_column``, ``duration_column``, ``time_unit`` and ``fps``, as for ``read_csv``.
    """
    return read_typed("read_jsonl", read_jsonl_file, paths, root, options)


def read_jsonl_file(path: str) -> TableFile:
    """One file's columns. No more than a block of its rows are Python objects at a time."""
    if _COMPRESSED.search(path):
        raise error_at(path, None, "it is compressed; unpack it first")
    lines, blocks = array("q"), dict[str, _Blocks]()
    with open_text(path) as text:
        objects = _scan(path, text)
        while block := dict(islice(objects, _ROWS_PER_BLOCK)):
            for line, row in block.items():
                if not row.keys() <= blocks.keys():
                    blocks |= {key: _Blocks(len(lines)) for key in row if key not in blocks}
                if len(blocks) > limits.MAX_JSON_KEYS:
                    problem = f"the rows have more than {limits.MAX_JSON_KEYS} different keys (limits.MAX_JSON_KEYS)"
                    raise error_at(path, line, f"{problem}; put those that vary into one object within each row")
            for key, column in blocks.items():
                column.add([row.get(key) for row in block.values()])
            lines.extend(block)
    columns = {key: column.finish() for key, column in blocks.items()}
    numbers = range(1, len(lines) + 1) if lines and lines[-1] == len(lines) else lines  # A range takes no room.

    def videos_in(name: str, place: Place, root: str | None) -> Column:
        if type(cells := columns[name]) is TextColumn:
            return column_of_videos(place, cells, root)
        paths = [_paths_in(path, line, name, cells[row]) for row, line in enumerate(numbers)]
        if any(isinstance(each, list) for each in paths):
            return ListsColumn(place, cells, root)
        return column_of_videos(place, TextColumn(paths), root)

    return TableFile(path, len(numbers), columns, videos_in, numbers)


def rename_in_jsonl(key: str, line: str, video: str) -> str:
    """A row's line with another path."""
    row = json.loads(line.lstrip(BOM))
    row[key] = row[key] | {"path": video} if isinstance(row.get(key), dict) else video
    text = json.dumps(row, ensure_ascii=False).encode(errors="backslashreplace").decode()  # Escapes lone surrogates.
    return text + line[len(line.rstrip()) :]


def _scan(path: str, text: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row with its line."""
    decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode
    for number, whole in enumerate(iter(partial(text.readline, limits.MAX_JSON_LINE + 1), ""), 1):
        if len(whole) > limits.MAX_JSON_LINE:
            raise error_at(path, number, f"it has more than {limits.MAX_JSON_LINE} characters (limits.MAX_JSON_LINE)")
        if not (line := whole.lstrip(BOM).strip()):
            continue
        try:
            row = decode(line)
        except json.JSONDecodeError as error:
            row, cause = None, f" ({error.msg.removesuffix(' at')} at character {error.pos + 1})"
        except RecursionError:
            raise error_at(path, number, "its values are nested too deeply") from None
        except ValueError as error:
            raise error_at(path, number, str(error)) from None
        else:
            cause = ""
        if not isinstance(row, dict):
            remedy = 'each line must be a whole row, such as {"video": "a.mp4"}, with no array around the rows'
            raise error_at(path, number, f"{excerpt(line)} is not a JSON object{cause}; {remedy}")
        yield number, row


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {excerpt(key)} comes twice; remove one")
            seen.add(key)
    return fields


def _paths_in(path: str, line: int, name: str, value: Any) -> Any:
    """A cell's path or list of them, or None."""
    if isinstance(value, list) and not any(isinstance(each, list) for each in value):
        return [_paths_in(path, line, name, each) for each in value]
    if isinstance(value, dict) and value.keys() <= {"path", "bytes"}:
        if value.get("bytes") is not None:
            raise error_at(path, line, "JSON cannot hold a video's bytes; give only its path, or use a Parquet file")
        value = value.get("path")
    if value is not None and not isinstance(value, str):
        remedy = "to use another key, pass video_column= to read_jsonl"
        raise error_at(path, line, f"{name} is {excerpt(json.dumps(value))}, which is not a path; {remedy}")
    return value


class _Blocks:
    """Gathers one key's values: as text, booleans or numbers if all are, and otherwise as JSON."""

    def __init__(self, rows_above: int) -> None:
        import pyarrow as pa

        self._blocks: list[tuple[bool, pa.Array]] = [(False, pa.nulls(rows_above))]
        """The values, a block of rows at a time, each with whether it holds them as JSON text."""

    def add(self, values: list[Any]) -> None:
        import pyarrow as pa

        kinds = set(map(type, values)) - {type(None)}
        if kinds == {str}:
            return self._blocks.append((False, encoded(values)))
        if kinds == {bool} or kinds <= {int, float}:
            with suppress(OverflowError, pa.ArrowInvalid):  # A whole number may not fit.
                return self._blocks.append((False, pa.array(values)))
        return self._blocks.append((True, encoded([None if value is None else json.dumps(value) for value in values])))

    def finish(self) -> Column:
        import pyarrow as pa

        kinds = {"json" if is_json else block.type for is_json, block in self._blocks} - {pa.null()}
        if kinds <= {pa.binary()}:
            column = TextColumn()
            for _, block in self._blocks:
                column.extend(block)
            return column
        if kinds == {pa.bool_()} or kinds <= {pa.int64(), pa.float64()}:
            kind = kinds.pop() if len(kinds) == 1 else pa.float64()
            with suppress(pa.ArrowInvalid):
                return ArrowColumn(pa.chunked_array([block.cast(kind) for _, block in self._blocks]))
        column = JsonColumn()
        for is_json, block in self._blocks:
            values = () if is_json else _values_of(block)
            column.extend(block if is_json else (None if value is None else json.dumps(value) for value in values))
        return column


def _values_of(block: "pa.Array") -> list[Any]:
    import pyarrow as pa

    return list(TextColumn(block).values(range(len(block))) if block.type == pa.binary() else block.to_pylist())
