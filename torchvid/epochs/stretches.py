"""Ranks that each take a stretch of consecutive rows, and still resume on another number of ranks.

Offsets count turns, as they do when ranks interleave: the ranks take one row each, round after round. A cut shares
out the rows that are left as stretches, of which the first are longer by one if they do not divide evenly. Rounds keep
that shape, so only a change in the number of ranks needs a new cut.
"""

import itertools
from typing import Any, TypeAlias

Cuts: TypeAlias = tuple[tuple[int, int], ...]
"""For each number of ranks that has worked on the epoch: the offset at which it began, and that number."""


def recut(cuts: Cuts, offset: int, ranks: int) -> Cuts:
    """The cuts of a pass that begins at ``offset``."""
    earlier = tuple(cut for cut in cuts if cut[0] < offset)
    return earlier if earlier and earlier[-1][1] == ranks else (*earlier, (offset, ranks))


def place_of(turn: int, cuts: Cuts, length: int) -> int:
    """Where in the epoch the row of a turn stands. A rank whose stretch has run out repeats its last row."""
    offset, ranks = cuts[-1]
    rounds, rank = divmod(turn - offset, ranks)
    size, longer = divmod(length - offset, ranks)
    place = rank * size + min(rank, longer) + min(rounds, size - (rank >= longer))  # among the rows that were left
    for earlier, ranks in reversed(cuts[:-1]):
        size, longer = divmod(length - offset, ranks)
        rank = place // (size + 1) if place < longer * (size + 1) else (place - longer) // size
        place, offset = place + (rank + 1) * ((offset - earlier) // ranks), earlier
    return offset + place


def restored(saved: Any, offset: int) -> Cuts:
    """The cuts of a saved state, if whole rounds lead from each to the next, and from the last to ``offset``."""
    try:
        cuts = tuple((int(first), int(ranks)) for first, ranks in saved)
        steps = itertools.pairwise([*cuts, (offset, 1)])
        if all(0 <= first <= stop and ranks > 0 and (stop - first) % ranks == 0 for (first, ranks), (stop, _) in steps):
            return cuts
    except (TypeError, ValueError):
        pass
    raise ValueError(f"The state's cuts, {saved!r}, do not lead to its offset, {offset}")
