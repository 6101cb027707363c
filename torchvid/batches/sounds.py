"""The sound beside a batch's clips: the stretch that each gets, the tensors that hold them, and filling those."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from torchvid.batches.audio import Audio
from torchvid.batches.clip import Resolved
from torchvid.batches.outputs import check_output_size
from torchvid.engine import FrameTable, Request, Route, Spares, Stats, Work, get_device
from torchvid.engine.native import cpu
from torchvid.engine.sounds import SoundRequest, SoundSlot
from torchvid.sources import Source
from torchvid.timeline import Timeline

SOUND_FACTS = ("audio", "audio_is_pad")

_HOST = torch.device("cpu")
# The most error in a clip's length, which comes from three times that may each be rounded to the millisecond.
_ROUNDING_SECONDS = 1.5e-3
_HALF_A_SAMPLE = 0.5001  # a little more, so that float64's errors decide no tie


class _Memory(NamedTuple):
    samples: torch.Tensor
    is_pad: torch.Tensor
    shape: tuple[int, ...]
    """Of one clip's samples: ``[(V,) C, S]``."""
    name: str
    """Of the video that it was allocated for."""


WantedSound = tuple[Audio, list[SoundSlot], _Memory]
"""One clip's sound: its format, its slots, and the owner of their memory."""


class SoundField:
    """The sound of one clip field, in the host's memory. The first row to be placed sets the shape."""

    def __init__(self, size: int, is_ragged: bool, spares: Spares | None) -> None:
        self._size, self._is_ragged, self._spares = size, is_ragged, spares
        self._memories: dict[int, _Memory] = {}
        """By position if the clips are ragged. Otherwise they share the one at 0."""
        self._rates: dict[int, int] = {}

    @property
    def nbytes(self) -> int:
        return sum(memory.samples.nbytes + memory.is_pad.nbytes for memory in self._memories.values())

    def place(self, position: int, name: str, audio: Audio, clip: Resolved, table: FrameTable) -> WantedSound:
        """The slots that the sound of a row's clip is to fill."""
        starts, count = _stretches(name, audio, clip, table.timeline, cpu.stated_fps(table.handle))
        memory, row = self._find_memory(position, name, _shape_of(audio, clip, count))
        self._rates[position] = audio.sample_rate
        crops, slots = len(clip.framings[0]), []
        for number, start in enumerate(starts, row * len(starts)):
            before = number * crops * count  # The crops of a clip have the same sound.
            address = memory.samples.data_ptr() + before * audio.channels * torch.float32.itemsize
            slots += [(start, count, crops, address, memory.is_pad.data_ptr() + before)]
        return audio, slots, memory

    def mask(self, position: int, audio: Audio, typical: Resolved, timeline: Timeline) -> None:
        """Make a row's sound zeros, and all of it padding. If nothing has set its shape, a typical clip does."""
        memory, row = self._memories.get(0), position
        if memory is None or self._is_ragged:
            first_view = np.minimum(typical.indices[:1], len(timeline) - 1)
            _, count = _stretches("", audio, typical._replace(indices=first_view), timeline, None)
            memory, row = self._find_memory(position, "a masked row", _shape_of(audio, typical, count))
        memory.samples[row], memory.is_pad[row], self._rates[position] = 0, True, audio.sample_rate

    def finish(self, key: str) -> dict[str, Any]:
        """The batch's fields, or none if no sound was asked for."""
        if not self._rates:
            return {}
        if len(self._rates) < self._size or len(set(self._rates.values())) > 1:
            raise ValueError(f"all clips under {key!r} must go through sample_audio with one sample_rate, or none may")
        if self._is_ragged:
            memories = [self._memories[position] for position in range(self._size)]
            values: Any = [each.samples[0] for each in memories], [each.is_pad[0] for each in memories]
        else:
            values = self._memories[0][:2]
        return {f"{key}_{fact}": value for fact, value in zip(SOUND_FACTS, values, strict=True)}

    def _find_memory(self, position: int, name: str, shape: tuple[int, ...]) -> tuple[_Memory, int]:
        place, rows, row = (position, 1, 0) if self._is_ragged else (0, self._size, position)
        memory = self._memories.get(place)
        if memory is None or (rows == 1 and memory.shape != shape):
            check_output_size(name, (rows, *shape), torch.float32)
            allocate = partial(get_device(_HOST).allocate, spares=self._spares)
            tensors = allocate((rows, *shape), torch.float32), allocate((rows, *shape[:-2], shape[-1]), torch.bool)
            memory = self._memories[place] = _Memory(*tensors, shape, name)
        if memory.shape != shape:
            raise ValueError(
                f"the sounds of a batch must have one shape, but {name} gives {shape} and {memory.name} gives "
                f"{memory.shape}. Pass sample_audio a duration in seconds, or pass ragged=True for a list of them."
            )
        return memory, row


def _shape_of(audio: Audio, clip: Resolved, count: int) -> tuple[int, ...]:
    views = (len(clip.framings) * len(clip.framings[0]),) if clip.has_views else ()
    return *views, audio.channels, count


def _stretches(
    name: str, audio: Audio, clip: Resolved, timeline: Timeline, fps: float | None
) -> tuple[list[float], int]:
    """When the sound of each of the C clips starts, and how many samples each has."""
    starts, counts, duration = [], set(), audio.seconds_for(clip.indices.shape[1])
    for indices in clip.indices.tolist():
        first, stop = min(indices), max(indices) + 1
        start = timeline.pts.item(first)
        seconds = (timeline.pts.item(stop) if stop < len(timeline.pts) else timeline.end) - start
        # Clips of one steady rate are equally long, however the container has rounded their times.
        if fps and abs((stop - first) / fps - seconds) < _ROUNDING_SECONDS:
            seconds = (stop - first) / fps
        starts.append(start if duration is None else start + (seconds - duration) / 2)
        counts.add(math.floor((duration or seconds) * audio.sample_rate + _HALF_A_SAMPLE))
    if len(counts) > 1:
        raise ValueError(
            f"the views of a clip must have equally long sounds, but those of {name} have {sorted(counts)} samples. "
            "Pass sample_audio a duration in seconds."
        )
    return starts, counts.pop()


class JobWithSound:
    """The job that decodes some videos' pictures, and one for their sound. A video's part fails if either does.

    ``videos``, ``wanted`` and ``sources`` each have an entry for each part of ``pictures``.
    """

    def __init__(
        self,
        pictures: Work,
        videos: Sequence[Request],
        wanted: Sequence[Sequence[WantedSound]],
        sources: Sequence[Source],
        route: Route,
        stats: Stats,
    ) -> None:
        self._pictures = pictures
        self._parts: list[int] = []  # for each part of the sound's job, the part of the pictures' job
        requests: list[SoundRequest] = []
        for part, sounds in enumerate(wanted):
            by_form: dict[tuple[int, int], list[SoundSlot]] = defaultdict(list)
            for audio, slots, _ in sounds:
                by_form[audio.sample_rate, audio.channels] += slots
            requests += [(cpu.sound_of(videos[part].video), *form, slots) for form, slots in by_form.items()]
            self._parts += [part] * len(by_form)
        outputs = [memory for sounds in wanted for _, _, memory in sounds]
        self._sound = route.submit_sounds(requests, [sources[part] for part in self._parts], outputs, stats)

    @property
    def is_done(self) -> bool:
        return self._pictures.is_done and self._sound.is_done

    def errors(self) -> dict[int, BaseException]:
        try:
            errors = self._pictures.errors()
        except BaseException:
            self._sound.close()
            raise
        return {self._parts[part]: error for part, error in self._sound.errors().items()} | errors

    def cancel(self) -> None:
        self._pictures.cancel()
        self._sound.cancel()

    def close(self) -> None:
        self._pictures.close()
        self._sound.close()
