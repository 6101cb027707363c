"""The exceptions that stand for the failures of csrc/failure.h."""

from concurrent.futures import CancelledError

from torchvid import errors
from torchvid.sources import Source, source_name

Failure = tuple[int, str, BaseException | None]
"""A kind, a cause, and the exception that Python raised, if that is what it carries."""


class TableMismatch(Exception):
    """The packets are not what the container claimed. Ask again, with a table that is learnt from them."""


_KINDS: tuple[type[BaseException], ...] = (
    errors.NotAVideoError,
    errors.DamagedVideoError,
    errors.TruncatedVideoError,
    errors.ChangedVideoError,
    errors.VideoLimitError,
    errors.SamplingError,
    TableMismatch,
    CancelledError,
    MemoryError,
    RuntimeError,
)


def error_of(failure: Failure, source: Source) -> BaseException:
    """The exception for a failure with this video."""
    kind, cause, raised = failure
    if raised is not None:
        return raised
    error, name = _KINDS[kind], source_name(source)
    if issubclass(error, errors.VideoError):
        return error(name, cause)
    return error(errors.printable(f"{name}: {cause}" if cause else name))


def failure_of(error: BaseException) -> Failure:
    """The failure that carries an exception through the engine."""
    return len(_KINDS), "", error
