"""Seeds: the generators that clips draw from, and the numbers that a batch offers for the user's own augmentation."""

import hashlib
import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

from torchvid.rows import ClipList, Row, Ticket

Seed = tuple[int, ...]

_USERS_CHOICES = -2  # takes the place of a stage's number in the seed, so that no stage has the same one
_calls = itertools.count()


class _HashedSeed(tuple[int, ...], ISeedSequence):
    """Stands in for ``SeedSequence``, which is several times slower, refuses negatives, and takes (1, 0) for (1,)."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[Any]:
        return np.frombuffer(hashlib.blake2b(b"%d," * len(self) % self).digest(), dtype, n_words)


def generator_of(seed: Seed) -> np.random.Generator:
    """A generator whose draws depend on nothing but ``seed``."""
    return np.random.Generator(np.random.PCG64(_HashedSeed(seed)))


def seeds_of(rows: Sequence[Row], key: str) -> Any:
    """A seed for each clip under ``key``: one tensor, or an entry for each row if any holds a list of clips.

    For rows from outside a pipeline they follow from torch's seed and the count of calls, so torch's generator is
    left as it is.
    """
    field = zlib.crc32(ascii(key).encode())
    tickets = [row.ticket for row in rows]
    if None in tickets:
        seed, call = torch.initial_seed(), next(_calls)
        tickets = [ticket or Ticket(seed, call, position) for position, ticket in enumerate(tickets)]
    if {type(row[key]) for row in rows}.isdisjoint((list, ClipList)):
        return _hashed(tickets, field)
    return [_of_row(row[key], ticket, field) for row, ticket in zip(rows, tickets, strict=True)]


def _of_row(value: Any, ticket: Any, field: int) -> Any:
    if not isinstance(value, list):
        return _hashed([ticket], field)[0]
    return _hashed([ticket._replace(part=part) for part in range(len(value))], field) if value else []


def _hashed(tickets: Sequence[Any], field: int) -> torch.Tensor:
    """They have 32 bits, which is all that ``np.random.seed`` takes."""
    seeds = [ticket.seed_for(_USERS_CHOICES, field) for ticket in tickets]
    digests = [hashlib.blake2b(b"%d," * len(seed) % seed, digest_size=4).digest() for seed in seeds]
    return torch.from_numpy(np.frombuffer(b"".join(digests), "<u4").astype(np.int64))
