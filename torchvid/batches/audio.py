"""Which sound is wanted with a clip. Like ``Clip``, it needs no file."""

from collections.abc import Mapping
from typing import NamedTuple

from torchvid import limits
from torchvid.arguments import positive_real, positive_whole, whole

Duration = float | Mapping[int, float] | None


class Audio(NamedTuple):
    """The arguments of ``sample_audio``."""

    sample_rate: int
    channels: int
    duration: float | tuple[tuple[int, float], ...] | None
    """Seconds, or pairs of a clip's number of frames and its seconds."""

    @classmethod
    def checked(cls, sample_rate: int, channels: int, duration: Duration) -> "Audio":
        rate = check_sample_rate(sample_rate)

        def check_seconds(seconds: float) -> float:
            if (seconds := positive_real("duration", seconds)) * rate < 1:
                raise ValueError(f"duration must be at least one sample, which is 1/{rate} s, got {seconds}")
            return seconds

        channels = check_channels("channels", channels)
        if isinstance(duration, Mapping):
            pairs = ((positive_whole("a key of duration", key), check_seconds(each)) for key, each in duration.items())
            return cls(rate, channels, tuple(pairs))
        return cls(rate, channels, None if duration is None else check_seconds(duration))

    def seconds_for(self, num_frames: int) -> float | None:
        """How long the sound of a clip of so many frames is, or None if it is as long as the clip."""
        if not isinstance(self.duration, tuple):
            return self.duration
        if num_frames not in (by_frames := dict(self.duration)):
            raise ValueError(
                f"sample_audio's duration is {by_frames}, which has none for a clip of {num_frames} frames"
            )
        return by_frames[num_frames]


def check_sample_rate(value: object) -> int:
    """``value``, if sound can be resampled to so many samples a second."""
    rate, (lowest, highest) = whole("sample_rate", value), limits.SAMPLE_RATES
    if not lowest <= rate <= highest:
        raise ValueError(f"sample_rate is in Hz, and must be from {lowest:,} to {highest:,}, got {rate}")
    return rate


def check_channels(name: str, value: object) -> int:
    """``value``, if sound can have so many channels."""
    if (channels := positive_whole(name, value)) > limits.MAX_CHANNELS:
        raise ValueError(f"{name} must be at most {limits.MAX_CHANNELS}, got {channels}")
    return channels
