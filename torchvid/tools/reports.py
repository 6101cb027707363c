"""What the reports of ``check`` and ``prepare`` have in common: bad videos, summaries and warnings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from torchvid.datasets import Rows
from torchvid.engine import Video
from torchvid.engine.failures import error_of
from torchvid.errors import VideoError

_ITEMS_SHOWN = 5


@dataclass(frozen=True)
class BadVideo:
    """A video that a tool could not use."""

    video: str
    """Its path or URL."""
    error: str
    """The name of the exception's class."""
    cause: str
    """What is wrong with it."""

    @classmethod
    def of(cls, error: VideoError) -> "BadVideo":
        """The facts of ``error``. The exception is not kept, since its traceback would keep the video open."""
        return cls(error.source, type(error).__name__, error.cause)


@dataclass(frozen=True)
class Spread:
    """How a quantity varies over the videos."""

    min: float
    median: float
    max: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        """The spread of one or more values."""
        return cls(*np.quantile(list(values), [0, 0.5, 1]).tolist())


def require_whole(video: Video) -> None:
    """Raise if the video's table shows that data is missing, even where every frame in it can be decoded."""
    if faults := video.table.description.faults:
        raise error_of(faults[0], video.source)


def lost_class_warnings(name: str, rows: Rows, is_kept: Iterable[bool], *, is_folder: bool = False) -> list[str]:
    """A warning if the copy ``name`` keeps no row of some class, so that the later classes would get other numbers.

    A list whose labels are numbers gets none, since it is not numbered afresh when it is read.
    """
    if not rows.classes or (not is_folder and rows.classes == list(map(str, range(len(rows.classes))))):
        return []
    labels = compress(rows.column("label").tolist() if "label" in rows.fields else (), is_kept)
    kept = {label for each in labels for label in (each if isinstance(each, list) else [each])}
    lost = [repr(text) for label, text in enumerate(rows.classes) if label not in kept]
    remedy = "to keep the numbering of the labels, read it with the original's classes as classes="
    return [f"{name} has no video left of the class {first_few(lost)}; {remedy}"] if lost else []


def first_few(items: Sequence[str]) -> str:
    """Such as ``a, b, c, d, e and 7 more``."""
    more = f" and {len(items) - _ITEMS_SHOWN} more" if len(items) > _ITEMS_SHOWN else ""
    return ", ".join(items[:_ITEMS_SHOWN]) + more
