"""What ``check`` and ``prepare`` both count as a bad video, and how they report it."""

from dataclasses import dataclass

from torchvid.engine import Video
from torchvid.engine.failures import error_of
from torchvid.errors import VideoError


@dataclass(frozen=True)
class BadVideo:
    """A video that a tool could not use."""

    video: str
    error: str
    """The name of the exception's class."""
    cause: str

    @classmethod
    def of(cls, error: VideoError) -> "BadVideo":
        """Without the traceback, which would keep the video's table alive."""
        return cls(error.source, type(error).__name__, error.cause)


def require_whole(video: Video) -> None:
    """Raise if the video's table shows that data is missing, even where every frame in it can be decoded."""
    for fault in video.table.description.faults:
        raise error_of(fault, video.source)
