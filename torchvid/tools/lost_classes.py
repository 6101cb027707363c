"""Leaving out rows may leave out a class, and so change the numbers of those after it."""

from collections.abc import Iterable
from itertools import compress

from torchvid.datasets import Rows

_MAX_NAMED = 5


def lost_class_warnings(name: str, rows: Rows, is_kept: Iterable[bool], *, is_folder: bool = False) -> list[str]:
    """A warning if some class has none of its rows kept in ``name``, unless that is a list of class numbers."""
    if not rows.classes or (not is_folder and rows.classes == list(map(str, range(len(rows.classes))))):
        return []
    labels = compress(rows.column("label").tolist() if "label" in rows.fields else (), is_kept)
    kept = {label for each in labels for label in (each if isinstance(each, list) else [each])}
    lost = [repr(text) for label, text in enumerate(rows.classes) if label not in kept]
    named = ", ".join(lost[:_MAX_NAMED]) + (f" and {len(lost) - _MAX_NAMED} more" if len(lost) > _MAX_NAMED else "")
    remedy = "to keep the numbering of the labels, read it with the original's classes as classes="
    return [f"{name} has no video left of the class {named}; {remedy}"] if lost else []
