"""The saved form of a position: what it holds, and when it may be loaded."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from torchvid.arguments import non_negative_whole
from torchvid.epochs.fingerprint import fingerprint, fingerprint_1
from torchvid.epochs.schedule import Position, Schedule
from torchvid.epochs.shared import SharedValue
from torchvid.epochs.stretches import restored
from torchvid.rows import Indexable

VERSION = 2

_MISMATCHES = {
    "size": "belongs to another dataset",
    "fingerprint": "belongs to another dataset",
    "windows": "belongs to other windows",
    "shuffle": "belongs to another order",
    "num_samples": "belongs to epochs of another length",
    "weights": "belongs to other weights",
    "buckets": "belongs to other buckets",
    "worker_layout": "is one worker's share, which needs the same [workers, ranks, batch size]",
}


class States:
    """Writes and reads the states of one pipeline."""

    def __init__(self) -> None:
        # By the number of rows. It is shared since StatefulDataLoader asks the new workers of every epoch for a state.
        self._fingerprints = SharedValue[dict[int, str]]({})

    def save(self, position: Position, dataset: Indexable, schedule: Schedule) -> dict[str, Any]:
        """``position`` as a dict of plain values."""
        seed, epoch, offsets, cuts = position
        state: dict[str, Any] = {"version": VERSION, "seed": seed, "epoch": epoch, "offset": sum(offsets)}
        if schedule.mixture.lane_of is not None:
            state["bucket_offsets"] = list(offsets or [0] * schedule.mixture.num_lanes)
        if cuts:
            state["cuts"] = list(map(list, cuts))
        return state | self._context(dataset, schedule, VERSION)

    def restore(self, state: Mapping[str, Any], dataset: Indexable, schedule: Schedule) -> Position:
        """The position in ``state``, if it was saved by a pipeline like the one that has ``schedule``."""
        if not isinstance(state, Mapping) or "version" not in state:
            raise ValueError(
                f"This is no state of a tv.Loader: {reprlib.repr(state)}. Pass what its state_dict() returned."
            )
        if state["version"] not in (1, VERSION):
            raise ValueError(
                f"This state has version {state['version']!r}, and torchvid reads up to {VERSION}. Upgrade torchvid."
            )
        context = self._context(dataset, schedule, state["version"])
        for key, problem in _MISMATCHES.items():
            if state.get(key) != context.get(key):
                raise ValueError(
                    f"This state {problem}: its {key} is {state.get(key)!r}, and here it is {context.get(key)!r}. "
                    "To start an epoch afresh, call set_epoch(epoch) in place of load_state_dict."
                )
        seed, epoch = (non_negative_whole(f"The state's {key}", state.get(key)) for key in ("seed", "epoch"))
        given, lengths = state.get("bucket_offsets", [state.get("offset")]), schedule.mixture.lengths
        offsets = tuple(non_negative_whole("The state's offset", offset) for offset in given)
        if len(offsets) != len(lengths) or np.greater(offsets, lengths).any():
            raise ValueError(f"The state's offsets, {list(offsets)}, lie beyond the {list(lengths)} rows of an epoch")
        return Position(seed, epoch, offsets, restored(state.get("cuts", ()), sum(offsets)))

    def _context(self, dataset: Indexable, schedule: Schedule, version: int) -> dict[str, Any]:
        context = {
            "size": schedule.mixture.size,
            "fingerprint": fingerprint_1(dataset) if version == 1 else self._fingerprint(dataset),
            "shuffle": schedule.shuffle,
            **schedule.mixture.identity,
        }
        if schedule.windowing is not None:
            context["windows"] = schedule.windowing
        if (worker := get_worker_info()) is not None:
            context["worker_layout"] = [worker.num_workers, schedule.world_size, *schedule.batch_sizes]
        return context

    def _fingerprint(self, dataset: Indexable) -> str:
        size = len(dataset)
        with self._fingerprints.edit() as known:
            if size in known:
                return known[size]
        found = fingerprint(dataset)  # outside the lock, which a fork in another thread would wait for
        with self._fingerprints.edit() as known:
            return known.setdefault(size, found)
