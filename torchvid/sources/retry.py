"""How long torchvid waits for storage that does not answer."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from torchvid.errors import StorageError, VideoError
from torchvid.sources.kinds import without_secrets

T = TypeVar("T")

DELAYS: tuple[float, ...] = (0.1, 0.4, 1.5, 4.0, 10.0)
"""The longest pause, in seconds, before each new attempt."""

_log = logging.getLogger("torchvid")
# Ranks that failed together must not return together, however the user seeded `random`.
_jitter = random.SystemRandom()


def retrying(name: str, attempt: Callable[[], T]) -> T:
    """The result of ``attempt``, tried until the delays run out. A ``VideoError`` or ``StorageError`` is final."""
    for delay in (*DELAYS, None):
        try:
            return attempt()
        except (VideoError, StorageError, ImportError, MemoryError):
            raise
        except Exception as error:  # Storage clients share no base class for their failures.
            failure = without_secrets(f"{type(error).__name__}: {error}")
        if delay is not None:
            _log.info("%s: trying again after %s", name, failure)
            time.sleep(delay * _jitter.uniform(0.5, 1))
    # Not chained: a client's own exception may quote a signed URL.
    raise StorageError(f"{name}: storage failed {len(DELAYS) + 1} times, last with {failure}")
