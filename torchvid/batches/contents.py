"""What a batch holds: its rows, the fields that their clips fill, and the dict that they become."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from torchvid.batches.clip import Clip
from torchvid.batches.collate import await_own_work, collate, moved
from torchvid.batches.fields import FACTS, ClipField
from torchvid.batches.intake import Paths, nested_again, take_in
from torchvid.batches.options import DecodeOptions
from torchvid.batches.outputs import check_out
from torchvid.batches.ragged import RaggedField
from torchvid.batches.seeds import seeds_of
from torchvid.batches.sounds import SOUND_FACTS
from torchvid.engine import Spares, get_device
from torchvid.rows import ClipList, Row

Out = torch.Tensor | Mapping[str, torch.Tensor] | None


class Member(NamedTuple):
    """One clip of a batch, and where its frames go."""

    position: int
    """Of its row in the batch."""
    field: ClipField
    slot: int
    """Its place in ``field``. It differs from ``position`` where rows hold lists of clips."""
    clip: Clip


class Contents:
    """Checks that the rows can make one batch. It opens no video, and allocates nothing until a clip is placed."""

    def __init__(
        self, rows: Iterable[Any], options: DecodeOptions, out: Out, spares: Mapping[str, Spares] | None
    ) -> None:
        self._paths: Paths = {}
        self._rows = take_in(rows, self._paths)
        if not self._rows:
            raise ValueError("a batch needs at least one row")
        self.size = len(self._rows)
        self._options, self._device = options, get_device(options.device)
        self._keys = self._find_keys()
        self._check(self._rows)
        self._fields = self._make_fields(out, spares)

    @property
    def nbytes(self) -> int:
        """The memory that has been allocated so far."""
        return sum(field.nbytes for field in self._fields)

    def tensors(self) -> list[torch.Tensor | None]:
        """The pixels that have been allocated so far."""
        return [tensor for field in self._fields for tensor in field.tensors]

    def members(self, positions: Iterable[int]) -> list[Member]:
        """The clips of these rows."""
        members: list[Member] = []
        for position in positions:
            for field in self._fields:
                if isinstance(field, RaggedField):
                    members += [Member(position, *place) for place in field.places(position)]
                else:
                    members.append(Member(position, field, position, self._rows[position][field.key]))
        return members

    def replace(self, position: int, row: Any) -> None:
        """Put another row in place of one."""
        (self._rows[position],) = take_in([row], self._paths)
        self._check([self._rows[position]])
        for field in self._fields:
            if isinstance(field, RaggedField):
                field.replace(position, self._rows[position][field.key])

    def collated(self, failed: Collection[int]) -> dict[str, Any]:
        """The batch, on its device. The rows at the positions ``failed`` are zeroed and not valid."""
        for member in self.members(failed):
            member.field.mask(member.slot, member.clip)
        batch: dict[str, Any] = {}
        for field in self._fields:
            batch |= field.finish()
            batch[f"{field.key}_seed"] = seeds_of(self._rows, field.key)
        tickets = [row.ticket for row in self._rows]
        batch["valid"] = collate([n not in failed and (not ticket or ticket.valid) for n, ticket in enumerate(tickets)])
        batch["row"] = collate([ticket.row if ticket else n for n, ticket in enumerate(tickets)])
        # A field of the rows replaces one of the batch's of the same name, such as video_fps. _check has refused the
        # names that must not be replaced.
        for key in dict.fromkeys([key for row in self._rows for key in row if key not in self._keys]):
            if key in batch and key.endswith(SOUND_FACTS):
                raise ValueError(f"sample_audio gives the batch its field {key!r}; give the rows' field another name")
            batch[key] = collate([row.get(key) for row in self._rows])
            await_own_work(batch[key])
        return nested_again(moved(batch, self._device), self._paths)

    def clear(self) -> None:
        """Let go of the rows and the pixels."""
        self._rows, self._fields = [], []

    def _find_keys(self) -> list[str]:
        """The fields that hold clips. In a ragged batch the first row may have an empty list, so all are looked at."""
        rows = self._rows if self._options.ragged else self._rows[:1]
        keys = [key for row in rows for key in row if isinstance(row[key], (Clip, ClipList))]
        if not keys:
            raise ValueError(f"a row needs a 'video' or a Clip, but this one has only {list(self._rows[0])}")
        return list(dict.fromkeys(keys))

    def _check(self, rows: Sequence[Row]) -> None:
        keys = set(self._keys)
        reserved = {"valid", "row", *[f"{key}_{fact}" for key in keys for fact in FACTS]}
        kinds = {kind for kind in {type(row[key]) for row in rows for key in row} if issubclass(kind, Clip | ClipList)}
        if ClipList in kinds and not self._options.ragged:
            key = next(key for row in rows for key in row if type(row[key]) is ClipList)
            raise TypeError(
                f"the field {key!r} has clips in a list, whose length may differ from row to row; pass ragged=True, "
                "or give each clip a key of its own"
            )
        for row in rows:
            if clashes := row.keys() & reserved:
                raise ValueError(f"a batch has its own field {min(clashes)!r}; give the rows' field another name")
            own = {key for key in row if type(row[key]) in kinds}
            if own != keys and self._options.ragged:
                own |= {key for key in keys if type(row.get(key)) is list and not row[key]}
            if own != keys:
                raise ValueError(f"the rows of a batch must have clips under the same keys, but one has {sorted(own)}")

    def _make_fields(self, out: Out, spares: Mapping[str, Spares] | None) -> list[ClipField | RaggedField]:
        options, keys = self._options, self._keys
        outs = {} if out is None else dict(out) if isinstance(out, Mapping) else {keys[0]: out}
        if outs and (options.ragged or set(outs) != set(keys)):
            raise ValueError(f"out must be a tensor, or a dict of one for each of {keys}, and ragged must be False")
        dtypes = {key: (self._rows[0][key].lookup or options.look).dtype for key in outs}
        outs = {key: check_out(tensor, dtypes[key], options.device) for key, tensor in outs.items()}
        if outs:
            self._device.claim()
        lenders = {key: None if spares is None else spares[key] for key in keys}
        if options.ragged:
            return [RaggedField(key, [row[key] for row in self._rows], options, lenders[key]) for key in keys]
        return [ClipField(key, self.size, options, outs.get(key), lenders[key]) for key in keys]
