"""The saved form of a position: what it holds, and when it may be loaded."""

import hashlib
import os
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from torch.utils.data import get_worker_info

from torchvid.batches.clip import Clip
from torchvid.epochs.cursor import non_negative
from torchvid.epochs.schedule import Position, Schedule
from torchvid.rows import Indexable, Row, as_row
from torchvid.sources import TarMember, source_name

VERSION = 1

# Reading a row of a map-style dataset can be slow; reading one of a list is not.
_ROWS_OF_A_SEQUENCE = 1024
_ROWS_OF_A_DATASET = 16


def fingerprint(dataset: Indexable) -> str:
    """A digest of evenly spread rows, which stays the same when their files move to another root.

    It covers the names of the videos. For a sequence it covers the numeric fields and the clips' windows too, which a
    map-style dataset might draw at random.
    """
    size, is_sequence = len(dataset), isinstance(dataset, Sequence)
    count = min(size, _ROWS_OF_A_SEQUENCE if is_sequence else _ROWS_OF_A_DATASET)
    rows = [as_row(dataset[step * (size - 1) // max(count - 1, 1)]) for step in range(count)]
    keys = {key for row in rows for key in _video_keys(row, is_sequence)}
    columns = [_without_root([_name(row.get(key)) for row in rows]) for key in sorted(keys, key=str)]
    digest = hashlib.sha256()
    for row, *names in zip(rows, *columns, strict=True):
        digest.update(ascii((*names, _numbers(row) if is_sequence else [])).encode())
    return digest.hexdigest()[:16]


def _video_keys(row: Row, is_sequence: bool) -> list[str]:
    """Without a ``video``, any text may be a path. A map-style dataset's may also be a caption drawn at random."""
    kinds = (Clip,) if "video" in row else (Clip, TarMember, os.PathLike, *[str] * is_sequence)
    return [key for key, value in row.items() if key == "video" or isinstance(value, kinds)]


def _numbers(row: Row) -> list[tuple[str, float]]:
    fields = list(row.items())
    for key, clip in row.items():
        if isinstance(clip, Clip):
            fields += [(f"{key}.start", clip.start), (f"{key}.end", clip.end)]
    return sorted((str(key), float(value)) for key, value in fields if isinstance(value, Real))


def _without_root(names: list[str]) -> list[str]:
    root = os.path.commonprefix([*filter(None, names)]).rfind("/") + 1  # noqa: RUF071 (commonpath knows no URLs)
    return [name[root:] for name in names]


def _name(video: object) -> str:
    if isinstance(video, Clip):
        return _name(video.source)
    if isinstance(video, TarMember):
        return video.name
    # A signed URL changes its query from run to run.
    return source_name(video) if isinstance(video, str | os.PathLike | bytes) else ""


def save(position: Position, schedule: Schedule, digest: str) -> dict[str, Any]:
    """``position`` as a dict of plain values."""
    return {"version": VERSION, **position._asdict(), **_context(schedule, digest)}


def restore(state: Mapping[str, Any], schedule: Schedule, digest: str) -> Position:
    """The position in ``state``, if it was saved by a pipeline like the one that has ``schedule``."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError(
            f"This is no state of a tv.Loader: {reprlib.repr(state)}. Pass what its state_dict() returned."
        )
    if state["version"] != VERSION:
        raise ValueError(
            f"This state has version {state['version']!r}, and torchvid reads {VERSION}. Upgrade torchvid."
        )
    context = _context(schedule, digest)
    for key, problem in _MISMATCHES.items():
        if state.get(key) != context.get(key):
            raise ValueError(
                f"This state {problem}: its {key} is {state.get(key)!r}, and here it is {context.get(key)!r}. "
                "To start an epoch afresh, call set_epoch(epoch) in place of load_state_dict."
            )
    position = Position(*(non_negative(f"The state's {key}", state.get(key)) for key in Position._fields))
    if position.offset > schedule.size:
        raise ValueError(f"The state's offset, {position.offset}, lies beyond the {schedule.size} rows of the dataset")
    return position


_MISMATCHES = {
    "size": "belongs to another dataset",
    "fingerprint": "belongs to another dataset",
    "shuffle": "belongs to another order",
    "worker_layout": "is one worker's share, which needs the same [workers, ranks, batch size]",
}


def _context(schedule: Schedule, digest: str) -> dict[str, Any]:
    context = {"size": schedule.size, "fingerprint": digest, "shuffle": schedule.shuffle}
    if (worker := get_worker_info()) is not None:
        context["worker_layout"] = [worker.num_workers, schedule.world_size, schedule.batch_size]
    return context
