"""The sound of one file, under TorchCodec's names."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import torch

from torchvid.arguments import real, whole
from torchvid.batches.audio import check_channels, check_sample_rate
from torchvid.batches.options import DecodeOptions
from torchvid.batches.outputs import check_output_size
from torchvid.engine import Stats
from torchvid.engine.sounds import SoundTrack, open_sound
from torchvid.errors import NoAudioStreamError
from torchvid.sources import Source, source_name


@dataclass(eq=False, repr=False)
class AudioSamples:
    """A stretch of sound. It unpacks as ``data, pts_seconds, duration_seconds, sample_rate``."""

    data: torch.Tensor
    """float32, ``[channels, samples]``."""
    pts_seconds: float
    """When the stretch starts, on the file's own clock."""
    duration_seconds: float
    sample_rate: int

    def __post_init__(self) -> None:
        if self.data.ndim != 2:
            raise ValueError(f"the data of AudioSamples must have 2 dimensions, got shape {tuple(self.data.shape)}")
        self.pts_seconds, self.sample_rate = float(self.pts_seconds), int(self.sample_rate)

    def __iter__(self) -> Iterator[torch.Tensor | float]:
        return iter((self.data, self.pts_seconds, self.duration_seconds, self.sample_rate))

    def __repr__(self) -> str:
        times = f"pts_seconds={self.pts_seconds:g}, duration_seconds={self.duration_seconds:g}"
        return f"AudioSamples(data={list(self.data.shape)}, {times}, sample_rate={self.sample_rate})"

    def pin_memory(self) -> "AudioSamples":
        """A copy in page-locked memory, as ``DataLoader(pin_memory=True)`` asks for."""
        return replace(self, data=self.data.pin_memory())


@dataclass(frozen=True)
class AudioMetadata:
    """A sound track as it is stored. Fields ``_from_header`` are the container's claims; the others are exact."""

    stream_index: int
    codec: str
    sample_rate: int
    num_channels: int
    sample_format: str
    num_samples: int
    """In each channel, with any gaps."""
    begin_stream_seconds: float
    duration_seconds: float
    time_base: Fraction
    bit_rate: float | None
    begin_stream_seconds_from_header: float | None
    duration_seconds_from_header: float | None
    media_type: str = "audio"


class AudioDecoder:
    """Decodes any stretch of a sound track, in a video or in a file of its own. Threads may share it.

    Args:
        source: The file: anything that ``VideoDecoder`` takes.
        stream_index: Counted over all streams of the file. By default, the track that FFmpeg would play.
        sample_rate: Resample to this many samples a second. By default, the track's own rate.
        num_channels: Mix to this many channels. By default, the track's own number.

    Raises:
        NoAudioStreamError: The file has no sound.
    """

    def __init__(
        self,
        source: Source,
        *,
        stream_index: int | None = None,
        sample_rate: int | None = None,
        num_channels: int | None = None,
    ) -> None:
        rate = None if sample_rate is None else check_sample_rate(sample_rate)
        channels = None if num_channels is None else check_channels("num_channels", num_channels)
        track = open_sound(source, None if stream_index is None else whole("stream_index", stream_index))
        if track is None:
            raise NoAudioStreamError(source_name(source), "it has no sound")
        self.metadata = _metadata_of(track)
        self.stream_index = track.claims.stream_index
        self._source, self._track = source, track
        self._rate, self._channels = rate or track.rate, channels or track.channels
        self._length = -(-track.length * self._rate // track.rate)

    def __reduce__(self) -> tuple[object, ...]:
        return _reopened, (self._source, self.stream_index, self._rate, self._channels)

    def get_all_samples(self) -> AudioSamples:
        """The whole track."""
        return self._decode(0, self._length, self._track.begin)

    def get_samples_played_in_range(
        self, start_seconds: float = 0.0, stop_seconds: float | None = None
    ) -> AudioSamples:
        """The sound of a range of time, to the nearest samples. A range that reaches beyond the track is cut to fit.

        Args:
            start_seconds: The start of the range, on the file's own clock.
            stop_seconds: Its end, which is not part of it. By default, the end of the track.

        Raises:
            ValueError: The range runs backwards, or lies wholly outside the track.
        """
        start = real("start_seconds", start_seconds)
        stop = math.inf if stop_seconds is None else real("stop_seconds", stop_seconds)
        if start > stop:
            raise ValueError(f"start_seconds={start_seconds} must not be after stop_seconds={stop_seconds}")
        begin, first = self._track.begin, self._sample_at(start)
        if start < stop and (first == self._length or stop <= begin):
            raise ValueError(
                f"{source_name(self._source)}: there is no sound from start_seconds={start_seconds} to stop_seconds="
                f"{stop_seconds}; it plays from {begin:g} to {begin + self.metadata.duration_seconds:g} s"
            )
        return self._decode(first, self._sample_at(stop), max(start, begin))

    def _sample_at(self, seconds: float) -> int:
        return math.floor(min(max((seconds - self._track.begin) * self._rate + 0.5, 0), self._length))

    def _decode(self, first: int, stop: int, pts_seconds: float) -> AudioSamples:
        shape, route = (self._channels, stop - first), DecodeOptions(device="cpu").route()
        check_output_size(source_name(self._source), shape, torch.float32)
        data = route.device.allocate(shape, torch.float32)
        if stop > first:
            slot = self._track.begin + first / self._rate, stop - first, 1, data.data_ptr(), 0
            request = self._track.handle, self._rate, self._channels, [slot]
            route.submit_sounds([request], [self._source], data, Stats()).finish()
        return AudioSamples(data, pts_seconds, (stop - first) / self._rate, self._rate)


def _reopened(source: Source, stream_index: int, rate: int, channels: int) -> AudioDecoder:
    return AudioDecoder(source, stream_index=stream_index, sample_rate=rate, num_channels=channels)


def _metadata_of(track: SoundTrack) -> AudioMetadata:
    return AudioMetadata(
        stream_index=track.claims.stream_index,
        codec=track.codec,
        sample_rate=track.rate,
        num_channels=track.channels,
        sample_format=track.sample_format,
        num_samples=track.length,
        begin_stream_seconds=track.begin,
        duration_seconds=track.length / track.rate,
        time_base=track.claims.time_base,
        bit_rate=track.claims.bit_rate,
        begin_stream_seconds_from_header=track.claims.begin,
        duration_seconds_from_header=track.claims.duration,
    )
