"""What torchvid raises about a video, and how the names in its errors and log lines stay text and keep secrets."""

import logging
import re

# A pathlib path keeps only one of the two slashes.
_SCHEME = re.compile(r"\w\w://|https?:/")
# People paste passwords unescaped, with slashes and all. A colon starts one unless a port or a chained URL follows.
_USER_AND_PASSWORD = re.compile(r"(\w://|https?:/(?!/))(?:[^/?:\[\s]*:(?!\d*[/?]|:)[^@\n]*(?=@))?[^/?\s]*@")
# A query's values may hold spaces and quotes. But in "Why? A video.mp4", which an object may be called, there is none.
_QUERY = re.compile(r"\?(?:[^\s'\"]*=.*?(?=::\w+://|$)|[^\s'\"]+)", re.DOTALL)


def shown_location(location: str) -> str:
    """A path as it is, and a URL without its user, password and query string."""
    is_url = ":/" in location and _SCHEME.search(location)
    return _QUERY.sub("", without_passwords(location)) if is_url else location


def without_passwords(text: str) -> str:
    """``text`` without the users and passwords of the URLs in it."""
    return _USER_AND_PASSWORD.sub(r"\1", text)


def printable(text: str) -> str:
    """``text`` with Python's escapes for line breaks, a terminal's control codes and bytes that are not UTF-8.

    A file's name may hold any of them. Backslashes stay single, so text that passes twice comes out the same.
    """
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _printable_message(message: str) -> str:
    # DataLoader rebuilds a worker's exception from its whole traceback, whose lines must stay lines.
    is_rebuilt = "Traceback (most recent call last):\n" in message
    return "\n".join(map(printable, message.split("\n") if is_rebuilt else [message]))


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


logging.getLogger("torchvid").addFilter(_make_printable)


class VideoError(RuntimeError):
    """A video cannot give what was asked of it. ``source`` names the video and ``cause`` says why."""

    def __init__(self, source: str, cause: str = "") -> None:
        # DataLoader rebuilds a worker's exception from one string, so `cause` must be optional.
        super().__init__(source, cause)
        self.source = source
        self.cause = cause

    def __str__(self) -> str:
        return _printable_message(f"{self.source}: {self.cause}" if self.cause else self.source)


class MissingVideoError(VideoError):
    """The file does not exist, or may not be read."""


class NotAVideoError(VideoError):
    """The file is empty, or in no container or codec that torchvid reads."""


class NoVideoStreamError(NotAVideoError):
    """The container is intact but holds no video."""


class NoAudioStreamError(VideoError, ValueError):
    """The container is intact but holds no sound. It is also a ``ValueError``, as in TorchCodec."""


class DamagedVideoError(VideoError):
    """A wanted picture, one that it refers to, or a wanted stretch of sound is damaged."""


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

    def __str__(self) -> str:
        return _printable_message(super().__str__())
