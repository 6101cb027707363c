"""``decode``, which makes one batch without a pipeline, and the last step of every batch."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from torchvid.batches.batch import BatchJob
from torchvid.batches.clip import Clip
from torchvid.batches.collate import tensors_in
from torchvid.batches.contents import Out
from torchvid.batches.options import DecodeOptions
from torchvid.engine import Stats, get_device


def hand_over(batch: dict[str, Any], options: DecodeOptions) -> None:
    """Make a finished batch safe for the calling thread's stream to use and then drop."""
    if options.device.type != "cpu":
        get_device(options.device).hand_over(tensors_in(batch))


def decode(rows: Sequence[Any], out: Out = None, **options: Any) -> dict[str, Any]:
    """Decode one batch now. With ``functools.partial`` this is a ``collate_fn``.

    Args:
        rows: Dicts in which each ``Clip`` is replaced by its frames, or bare clips or sources.
        out: The tensor to fill, which may be a view; a dict of them if rows have several clips.
        options: ``device``, ``dtype``, ``mean``, ``std``, ``layout``, ``ragged``, ``on_error``, ``engine``, ``hdr`` and
            ``num_threads``, as ``decode_clips`` takes them. ``on_error="replace"`` needs a pipeline.

    Returns:
        A dict with the pixels under each clip's key, such as ``"video"``, the facts about them under keys such as
        ``"video_pts"``, ``"valid"``, ``"row"``, and the rows' other fields, collated.
    """
    if isinstance(rows, str | os.PathLike | bytes | Mapping | Clip):
        raise TypeError(f"decode takes a list of rows, but got one {type(rows).__name__}; put it in a list")
    settings = DecodeOptions(**options)
    if settings.on_error == "replace":
        raise ValueError("on_error='replace' needs other rows to draw from; use decode_clips, or on_error='mask'")
    settings.check_process()
    job = BatchJob(rows, settings, Stats(), hurry=True, out=out, alone=True)
    try:
        failures = job.failures()
    except BaseException:
        job.close()
        raise
    if failures and settings.on_error == "raise":
        raise failures[min(failures)]
    for position, error in failures.items():
        logging.getLogger("torchvid").warning("Row %d is masked: %s", position, error)
    hand_over(batch := job.finish(), settings)
    return batch
