"""Which failures are tried again, and how long torchvid waits for storage that does not answer."""

import io
import logging
import random
import re
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TypeVar

from torchvid.errors import StorageError, VideoError
from torchvid.sources.kinds import without_secrets
from torchvid.sources.waiting import sleep

T = TypeVar("T")

DELAYS: tuple[float, ...] = (0.1, 0.4, 1.5, 4.0, 10.0)
"""The longest pause, in seconds, before each new attempt."""
MAX_RETRY_AFTER = 60.0
"""The most seconds that a server may add to one pause."""

_MISTAKES = (
    *(TypeError, AttributeError, NameError, LookupError, ArithmeticError, AssertionError),
    *(NotImplementedError, RecursionError, io.UnsupportedOperation),
)
_SPENT_QUOTA = re.compile(r"\br=0;\s*t=(\d+)")

_log = logging.getLogger("torchvid")
# Ranks that failed together must not return together, however the user seeded `random`.
_jitter = random.SystemRandom()


class Busy(OSError):
    """A server failed, and its ``headers`` may say when to come back."""

    def __init__(self, description: str, headers: Mapping[str, str]) -> None:
        super().__init__(description)
        self.seconds = min(max(_seconds_asked(headers), 0), MAX_RETRY_AFTER)


def retrying(name: str, attempt: Callable[[], T]) -> T:
    """The result of ``attempt``, tried until the delays run out.

    A ``VideoError`` or ``StorageError`` is final. So is a mistake in a program, which no waiting mends.
    """
    for delay in (*DELAYS, None):
        try:
            return attempt()
        except (VideoError, StorageError) as error:
            if _shows_secrets(error):
                raise error from None
            raise
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Storage clients share no base class for their failures.
            failure = without_secrets(f"{type(error).__name__}: {error}")
            asked = error.seconds if isinstance(error, Busy) else 0
            # Subclasses of ValueError are mostly about a garbled answer, such as JSON that was cut short.
            if isinstance(error, _MISTAKES) or type(error) is ValueError:
                if _shows_secrets(error):
                    raise StorageError(f"{name}: {failure}") from None
                error.add_note(f"while reading {name}")
                raise
        if delay is not None:
            pause = asked + delay * _jitter.uniform(0.5, 1)
            _log.info("%s: trying again in %.1f s after %s", name, pause, failure)
            sleep(pause)
    # Not chained: a client's own exception may quote a signed URL.
    raise StorageError(f"{name}: storage failed {len(DELAYS) + 1} times, last with {failure}")


def server_time(headers: Mapping[str, str]) -> float:
    """When an answer was sent, by the clock that the server judges by. Ours stands in if it does not say."""
    with suppress(ValueError):
        return parsedate_to_datetime(headers.get("date", "")).timestamp()
    return time.time()


def _seconds_asked(headers: Mapping[str, str]) -> float:
    after = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", after):
        return float(after)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(after).timestamp() - server_time(headers)
    quota = _SPENT_QUOTA.search(headers.get("ratelimit", ""))  # what the Hugging Face Hub sends instead
    return float(quota[1]) if quota else 0


def _shows_secrets(error: Exception) -> bool:
    """Whether the message of ``error``, or of one that led to it, holds a URL's credentials or query string."""
    # The parts that start with "File" quote source code, in which a question mark is no query string.
    messages = "".join(part for part in traceback.format_exception(error) if not part.startswith("  File "))
    return without_secrets(messages) != messages
