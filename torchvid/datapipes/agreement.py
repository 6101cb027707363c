"""Notices ranks that train together on different epochs, as after an extra pass on one. It makes no collective.

A rank that is an epoch ahead may only be faster, so time proves nothing. But every rank counts the same collectives
of the default group. Passes that begin at one count and then make a collective are therefore one pass of the job, and
each compares its position with the first that was left under that count in the group's store. A pass that one rank
makes alone holds no collective, and is compared with nothing.
"""

import os
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import torch.distributed as dist
from torch.utils.data import get_worker_info

from torchvid.datapipes.hosts import count_collectives
from torchvid.epochs.schedule import Schedule

PATIENCE = timedelta(seconds=30)
"""How long a suspect rank waits, before it raises, for slower ones to report an unfinished pass too."""

_REMEDY = "That repeats some rows and loses others. Call set_epoch(epoch) on every rank before each pass."

# Pipelines that are zipped begin their passes at one count, in the same order on every rank.
_passes_at: Counter[str] = Counter()


class Agreement:
    """The check of one pass whose order is random and shared out.

    A pass that follows an unfinished one is suspect. It raises unless the other ranks turn out to be at its position,
    or to have left their last pass unfinished too.
    """

    def __init__(self, schedule: Schedule, follows_unfinished: bool) -> None:
        self._schedule, self._is_suspect = schedule, follows_unfinished
        self._group = _group_of(schedule)
        if self._group is None:
            self._raise_if_suspect()
            return
        self._store = self._group.get_group_store()
        self._began_at = count_collectives(self._group)
        # torchrun keeps its store when it restarts the ranks, whose counts then start again.
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        self._name = f"torchvid/{restart}/{schedule.mixture.size}/{self._began_at}"
        self._suspects = f"{self._name}/after an unfinished pass/{schedule.start.position.epoch}"
        if follows_unfinished:
            self._store.set(f"{self._suspects}/{schedule.rank}", "yes")

    def check(self) -> None:
        """Compares with the other ranks, once, as soon as this pass has held a collective."""
        if self._group is None or count_collectives(self._group) == self._began_at:
            return
        self._group, self._is_suspect = None, False
        _passes_at[self._name] += 1
        key = f"{self._name}/{_passes_at[self._name]}"
        schedule = self._schedule
        seed, epoch, offsets, _ = schedule.start.position
        own = f"epoch {epoch} of seed {seed}, from row {sum(offsets)} of {'+'.join(map(str, schedule.mixture.lengths))}"
        rank, _, first = self._store.compare_set(key, "", f"{schedule.rank} {own}").decode().partition(" ")
        if self._store.add(f"{key}/seen", 1) == schedule.world_size:
            self._store.delete_key(key)
            self._store.delete_key(f"{key}/seen")
        if first != own:
            raise RuntimeError(
                f"Rank {schedule.rank} is on {own}, but rank {rank} is on {first}, perhaps after an extra pass. "
                f"{_REMEDY} All need the same rows, seed and loaded state too."
            )

    def conclude(self) -> None:
        """At the end of a pass that held no collective, it is enough that all ranks left the one before unfinished."""
        if self._is_suspect:
            keys = [f"{self._suspects}/{rank}" for rank in range(self._schedule.world_size)]
            with suppress(RuntimeError):  # which each kind of store raises in its own way when time is up
                self._store.wait(keys, PATIENCE)
                self._is_suspect = False
        self._raise_if_suspect()

    def _raise_if_suspect(self) -> None:
        if self._is_suspect:
            raise RuntimeError(
                f"Rank {self._schedule.rank} left its last pass unfinished, so it may now be on another epoch than the "
                f"other ranks. {_REMEDY}"
            )


def _group_of(schedule: Schedule) -> "dist.ProcessGroup | None":
    """The default group, if its ranks are those of the pass. A forked worker has only a dead copy of it."""
    if get_worker_info() is not None or not (dist.is_available() and dist.is_initialized()):
        return None
    return dist.group.WORLD if dist.get_world_size() == schedule.world_size else None
