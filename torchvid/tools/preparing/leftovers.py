"""Removes the output that a source left behind when it moved, such as to another class."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from torchvid.sources.kinds import is_url
from torchvid.tools.preparing.owners import Owner
from torchvid.tools.preparing.record import Record


class Output(NamedTuple):
    """From the record of a file that is up to date."""

    origin: str
    sha256: str


def remove_leftovers(
    owner: Owner, candidates: Sequence[str], outputs: Mapping[str, Output], is_folder: bool
) -> tuple[list[str], list[str]]:
    """Delete each candidate that was prepared from this dataset, from the same bytes as one of ``outputs``.

    All are names in the target. Returns the paths that were deleted, and those that seem to have lost their source
    but stay, as they are the only copy or may be another dataset's.
    """
    twins = defaultdict(list)
    for name, output in outputs.items():
        twins[output.sha256].append(name)
    records = owner.records(candidates)
    places = {name: owner.former_source(name, record) for name, record in records.items()}
    # Once the whole dataset has moved, its old origins lead nowhere, just as those of another dataset do.
    has_moved = is_folder and any(output.origin not in owner.origins for output in outputs.values())
    may_be_shared = any(not places[name] and not twins[record.sha256] for name, record in records.items())

    def has_left(name: str, record: Record) -> bool:
        if place := places[name]:
            # A video that a list does not name may be another list's.
            return is_folder or not (is_url(place) or os.path.lexists(place))
        return has_moved and has_new_origin(record, twins[record.sha256])

    def has_new_origin(record: Record, names: Iterable[str]) -> bool:
        return not owner.origins.isdisjoint({outputs[name].origin for name in names} - {record.origin})

    removed, kept = [], []
    for name, record in records.items():
        path = owner.target / name
        # A link, or a file system that ignores case, gives one file two names.
        if not has_left(name, record) or any(path.samefile(owner.target / twin) for twin in twins[record.sha256]):
            continue
        namesakes = (twin for twin in twins[record.sha256] if posixpath.basename(twin) == posixpath.basename(name))
        is_ours = places[name] or (not may_be_shared and has_new_origin(record, namesakes))
        if not (twins[record.sha256] and is_ours):
            kept.append(str(path))
            continue
        path.unlink(missing_ok=True)
        removed.append(str(path))
        with suppress(OSError):  # Some readers would take an empty folder for a class.
            for folder in PurePosixPath(name).parents[:-1]:
                (owner.target / folder).rmdir()
    return removed, kept
