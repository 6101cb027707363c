"""Rows as a batch needs them: each clip in a field of its own, and with a seed for whatever it leaves to chance."""

import functools
import zlib
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import torch

from torchvid.batches.clip import Clip
from torchvid.batches.fields import FACTS, SOURCE_FACTS
from torchvid.batches.sounds import SOUND_FACTS
from torchvid.rows import ClipList, Row, as_row

Paths = dict[str, tuple[Any, ...]]
"""For each field that has been lifted out of a dict, such as ``"observation.top"``, the keys that led to it."""

_BESIDE_A_CLIP = (*FACTS, *SOURCE_FACTS, *SOUND_FACTS, "seed")
_MAX_DEPTH = 8  # of the dicts and lists that are searched for clips. One might hold itself.
_OWN_CHOICES = -1  # takes the place of a stage's number in the seed, so that no stage has the same one


def take_in(items: Iterable[Any], paths: Paths) -> list[Row]:
    """The rows for ``items``, which are left as they are. Adds to ``paths``."""
    rows = [item if type(item) is Row else as_row(item) for item in items]
    if _hold_clips(_contents([row[key] for row in rows for key in row])):
        rows = [_lifted(row, paths) for row in rows]
    rows = [row if "video" not in row or type(row["video"]) is Clip else _with_clip(row) for row in rows]
    values = [row[key] for row in rows for key in row]
    values += [clip for value in values if type(value) is ClipList for clip in value]
    kinds = {kind for kind in set(map(type, values)) if issubclass(kind, Clip)}
    if [clip for clip in values if type(clip) in kinds and clip.seed is None and (clip.sampler or clip.transforms)]:
        return list(map(_seeded, rows))
    return rows


def nested_again(batch: dict[str, Any], paths: Paths) -> dict[str, Any]:
    """``batch``, with the lifted fields back in their dicts, and the facts about each clip beside it."""
    for key, (*parents, name) in paths.items():
        holder = batch
        for parent in parents:
            holder = holder.setdefault(parent, {})
        if key in batch:  # Only a row that was replaced may have had it.
            holder[name] = batch.pop(key)
        facts = [fact for fact in _BESIDE_A_CLIP if f"{key}_{fact}" in batch and f"{key}_{fact}" not in paths]
        holder.update({f"{name}_{fact}": batch.pop(f"{key}_{fact}") for fact in facts})
    return batch


def _with_clip(row: Row) -> Row:
    """If a row has no clip at all, its ``video`` becomes a clip of all the frames in the row's window."""
    if not any(isinstance(each, Clip | ClipList) for each in row.values()):
        row, video = as_row(row), row["video"]
        whole = functools.partial(Clip, start=row.get("start"), end=row.get("end"))
        row["video"] = ClipList(map(whole, video)) if type(video) is list else whole(video)
    return row


def _seeded(row: Row) -> Row:
    """Clips that name their own sampler or transforms draw from the row's ticket, or without one from torch."""

    def with_seed(key: str, clip: Any, part: int = 0) -> Any:
        if not (isinstance(clip, Clip) and clip.seed is None and (clip.sampler or clip.transforms)):
            return clip
        if row.ticket:
            seed = row.ticket._replace(part=part).seed_for(_OWN_CHOICES, zlib.crc32(ascii(key).encode()))
        else:
            seed = (int(torch.randint(1 << 62, (), device="cpu")),)
        return clip.within(row).with_seed(seed)

    seeded = as_row(row)
    for key, value in row.items():
        if type(value) is ClipList:
            seeded[key] = ClipList(with_seed(key, clip, part) for part, clip in enumerate(value))
        else:
            seeded[key] = with_seed(key, value)
    return seeded


def _contents(values: list[Any]) -> list[Any]:
    """What the dicts, lists and tuples among ``values`` hold."""
    kinds = set(map(type, values))
    dicts = {kind for kind in kinds if issubclass(kind, Mapping)}
    containers = dicts | {kind for kind in kinds if issubclass(kind, list | tuple)}
    if not containers:
        return []
    return list(chain(*[each.values() if type(each) in dicts else each for each in values if type(each) in containers]))


def _hold_clips(values: list[Any], depth: int = _MAX_DEPTH) -> bool:
    if not (values and depth):
        return False
    return any(issubclass(kind, Clip) for kind in set(map(type, values))) or _hold_clips(_contents(values), depth - 1)


def _lifted(row: Row, paths: Paths) -> Row:
    """``row`` with the dicts that hold clips flattened into fields with dotted names, which are added to ``paths``."""
    lifted = Row(ticket=row.ticket)

    def lift(path: tuple[Any, ...], value: Any) -> None:
        key = ".".join(map(str, path)) if len(path) > 1 else path[0]
        if type(value) is list and value and all(isinstance(each, Clip) for each in value):
            value = ClipList(value)
        if type(value) is not ClipList and _hold_clips(_contents([value]), _MAX_DEPTH + 1 - len(path)):
            if not isinstance(value, Mapping):
                raise TypeError(
                    f"the field {key!r} has clips in a {type(value).__name__}, where they cannot be decoded; "
                    "give each a key in a dict, or use a list of nothing but clips, with ragged=True"
                )
            for name, item in value.items():
                lift((*path, name), item)
        elif key in lifted:
            raise ValueError(f"a row has {key!r} both as a field and as a place in a dict of clips; rename one")
        else:
            lifted[key] = value
            if len(path) > 1:
                paths[key] = path

    for key, value in row.items():
        lift((key,), value)
    return lifted
