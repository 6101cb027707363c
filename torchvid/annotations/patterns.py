"""Datasets that come as many files."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias, TypeVar

from torchvid.annotations.files import error_at
from torchvid.sources.browsing import glob_url
from torchvid.sources.kinds import Location, is_url
from torchvid.sources.waiting import in_threads

T = TypeVar("T")
Patterns: TypeAlias = Location | Iterable[Location]
"""Paths or URLs, which may hold ``{000..099}``, ``{a,b}`` or ``*``."""

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_CONCURRENT_FILES = 16


def expand(patterns: Patterns) -> list[str]:
    """The files, in the order of the patterns, and sorted within each."""
    listed = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    return [path for pattern in listed for one in _expand_braces(os.fspath(pattern)) for path in _glob(one)]


def is_pattern(location: str) -> bool:
    """Whether ``location`` stands for anything but the one file of that name."""
    return expand(location) != [location]


def reading(read: Callable[[str], T], files: list[str]) -> AbstractContextManager[Iterator[T]]:
    """What ``read`` returns for each file, in order."""
    # Threads hide a network's latency, but on a local disk they only fight over the GIL.
    if any(map(is_url, files)):
        return in_threads(read, files, _CONCURRENT_FILES, "torchvid-annotations")
    return nullcontext(map(read, files))


def _expand_braces(pattern: str) -> Iterator[str]:
    if not (match := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, choices = match.groups()
    parts = choices.split(",") if choices else [str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)]
    if not parts:
        raise error_at(pattern, None, f"the range {match[0]} runs backwards")
    for part in parts:
        yield from _expand_braces(pattern[: match.start()] + part + pattern[match.end() :])


def _glob(pattern: str) -> list[str]:
    if not is_url(pattern):
        found = glob.glob(pattern, recursive=True) if not os.path.exists(pattern) else [pattern]
    elif "*" in pattern.partition("?")[0]:
        found = glob_url(pattern)
    else:
        found = [pattern]
    if not found:
        raise error_at(pattern, None, "no file matches")
    return sorted(found)
