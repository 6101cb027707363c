"""The stage that asks for each clip's sound."""

from collections.abc import Iterable
from typing import Any

from torch.utils.data import functional_datapipe

from torchvid.batches.audio import Audio, Duration
from torchvid.batches.clip import Clip
from torchvid.datapipes.clips import ClipStage, Keys
from torchvid.rows import Ticket


@functional_datapipe("sample_audio")
class SampleAudio(ClipStage):
    """Adds ``video_audio``, float32 ``[B, (V,) C, S]``, and ``video_audio_is_pad``, ``[B, (V,) S]``, to the batch.

    The sound runs from the start of the clip's first frame to the end of its last. Where the file has none, it is
    zeros, and marked as padding. The stage may stand anywhere before ``batch`` or ``bucket_clips``.

    Args:
        datapipe: Rows, whose ``key`` is a source or a ``Clip``.
        sample_rate: In Hz.
        channels: FFmpeg mixes the track's own into so many.
        duration: Seconds of sound, centred on the clip, which clips of unequal length need to share a batch.
            For buckets, a dict of the seconds for each number of frames.
        key: The field that holds the video, or a list of them.
    """

    draws = False

    def __init__(
        self,
        datapipe: Iterable[Any],
        sample_rate: int,
        channels: int = 1,
        duration: Duration = None,
        key: Keys = "video",
    ) -> None:
        self.audio = Audio.checked(sample_rate, channels, duration)
        super().__init__(datapipe, key)

    def change(self, clip: Clip, row: dict[str, Any], ticket: Ticket) -> Clip:
        return clip.with_audio(self.audio)
