"""Open sound tracks, and how Python says which stretches it wants. These mirror the structs of csrc/sound/."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from torchvid.engine import errands
from torchvid.engine.jobs import Job
from torchvid.engine.native import cpu
from torchvid.engine.records import Claims, video_limits
from torchvid.sources import ImageSequence, Source
from torchvid.sources.opening import locate

SoundSlot: TypeAlias = tuple[float, int, int, int, int]
"""A start in seconds, a count of samples, a number of copies, and the addresses of the samples and of their padding."""

SoundRequest: TypeAlias = "tuple[cpu.Sound, int, int, Sequence[SoundSlot]]"
"""Slots to fill from one track, after their rate and their number of channels."""


class SoundTrack(NamedTuple):
    """One track, as its first packet decodes. It keeps its file open."""

    handle: "cpu.Sound"
    codec: str
    rate: int
    channels: int
    sample_format: str
    begin: float
    """When its first sample plays, on the file's clock."""
    length: int
    """In samples, with any gaps."""
    claims: Claims


def open_sound(source: Source, stream_index: int | None = None) -> SoundTrack | None:
    """A file's sound, or None if it has none."""
    if isinstance(source, ImageSequence):
        return None
    errands.attend()
    job, handle = cpu.open_sound(locate(source), (stream_index, video_limits()))
    Job(job, [source]).finish()
    if (description := cpu.describe_sound(handle)) is None:
        return None
    return SoundTrack._make((handle, *description[:-1], Claims.from_native(description[-1])))
