"""The seeds that a batch offers for the user's own augmentation."""

import hashlib
import itertools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchvid.rows import ClipList, Row, Ticket

_USERS_CHOICES = -2  # in the seed, where a stage has its number
_calls = itertools.count()


def seeds_of(rows: Sequence[Row], key: str) -> Any:
    """A seed for each clip under ``key``: one tensor, or an entry for each row if any holds a list of clips.

    Without a ticket they follow from torch's seed and the count of calls, which leaves torch's generator as it is.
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
