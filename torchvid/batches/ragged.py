"""A clip field under ``ragged=True``, where each row holds one clip or a list of any number."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torchvid.batches.clip import Clip
from torchvid.batches.fields import FACTS, SOURCE_FACTS, ClipField
from torchvid.batches.options import DecodeOptions
from torchvid.batches.sounds import SOUND_FACTS
from torchvid.engine import Spares

Place = tuple[ClipField, int, Clip]
"""A clip, after the field and the slot that it fills."""


class _Share(NamedTuple):
    """Where the clips of one row are."""

    field: ClipField
    first: int
    clips: Sequence[Clip]
    is_list: bool


class RaggedField:
    """Lays the clips of all rows end to end in one ``ClipField``, and hands each row its share of the result.

    A row that replaces another may hold another number of clips, so it gets a ``ClipField`` of its own.
    """

    def __init__(self, key: str, values: Sequence[Any], options: DecodeOptions, spares: Spares | None) -> None:
        self.key = key
        self._options, self._spares = options, spares
        self._fields: list[ClipField] = []
        self._shares = self._add(values)

    @property
    def tensors(self) -> list[Any]:
        return [tensor for field in self._fields for tensor in field.tensors]

    @property
    def nbytes(self) -> int:
        return sum(field.nbytes for field in self._fields)

    def places(self, position: int) -> list[Place]:
        """Those of a row's clips."""
        field, first, clips, _ = self._shares[position]
        return [(field, slot, clip) for slot, clip in enumerate(clips, first)]

    def replace(self, position: int, value: Any) -> None:
        """Gives a row other clips."""
        for field, slot, clip in self.places(position):
            field.mask(slot, clip)  # A field can be finished only once each of its slots is settled.
        (self._shares[position],) = self._add([value])

    def finish(self) -> dict[str, Any]:
        """The pixels and their facts, each with an entry for each row. That of a list has one for each clip."""
        results = {field: field.finish() for field in self._fields if field.tensors}
        has_lists = any(share.is_list for share in self._shares)
        if len(self._fields) == 1 and not has_lists:
            return results[self._fields[0]]
        batch: dict[str, Any] = defaultdict(list)
        sounds = SOUND_FACTS if any(f"{self.key}_audio" in result for result in results.values()) else ()
        for name in [self.key, *[f"{self.key}_{fact}" for fact in FACTS + SOURCE_FACTS + sounds]]:
            for field, first, clips, is_list in self._shares:
                values = results[field][name] if clips else []
                batch[name].append(values[first : first + len(clips)] if is_list else values[first])
            if not has_lists and all(isinstance(result[name], torch.Tensor) for result in results.values()):
                batch[name] = torch.stack(batch[name])
        return batch

    def _add(self, values: Sequence[Any]) -> list[_Share]:
        lists = [value if isinstance(value, list) else [value] for value in values]
        field = ClipField(self.key, sum(map(len, lists)), self._options, None, self._spares)
        self._fields.append(field)
        shares, first = [], 0
        for value, clips in zip(values, lists, strict=True):
            shares.append(_Share(field, first, clips, clips is value))
            first += len(clips)
        return shares
