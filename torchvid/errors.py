"""What torchvid raises about a video."""


class VideoError(RuntimeError):
    """A video cannot give what was asked of it. ``source`` names the video and ``cause`` says why."""

    def __init__(self, source: str, cause: str = "") -> None:
        # DataLoader rebuilds a worker's exception from one string, so `cause` must be optional.
        super().__init__(source, cause)
        self.source = source
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}" if self.cause else self.source


class MissingVideoError(VideoError):
    """The file does not exist, or may not be read."""


class NotAVideoError(VideoError):
    """The file is empty, or in no container or codec that torchvid reads."""


class NoVideoStreamError(NotAVideoError):
    """The container is intact but holds no video."""


class DamagedVideoError(VideoError):
    """A wanted picture, or one that it refers to, is damaged."""


class TruncatedVideoError(DamagedVideoError):
    """The file ends before the data that a request needs."""


class ChangedVideoError(VideoError):
    """The file was rewritten while it was being read."""


class VideoLimitError(VideoError):
    """The video or the request is beyond one of the limits in ``torchvid.limits``."""


class SamplingError(VideoError):
    """The video is intact but lacks the frames or the pixels that a clip asks for."""


class StorageError(OSError):
    """Storage did not answer. It is no ``VideoError``, so ``on_error`` never mistakes an outage for a bad file."""
