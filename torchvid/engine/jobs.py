"""Work that the engine does in the background, and waiting for it."""

import atexit
from collections.abc import Sequence
from typing import Protocol

from torchvid.engine import errands
from torchvid.engine.failures import error_of
from torchvid.engine.native import cpu
from torchvid.engine.records import video_limits
from torchvid.engine.stats import Stats
from torchvid.sources import Source
from torchvid.sources.opening import locate
from torchvid.sources.waiting import NAP_SECONDS

# The pictures that are shown before an entry come within this many packets of it.
_LEADING_PACKETS = 32
_EXIT_PATIENCE_SECONDS = 2.0


class Work(Protocol):
    """A ``Job``, or something made of several that behaves as one."""

    @property
    def is_done(self) -> bool: ...
    def errors(self) -> dict[int, BaseException]: ...
    def cancel(self) -> None: ...
    def close(self) -> None: ...


class Job:
    """Work with one part for each of ``sources``. A part's failure does not affect the others.

    Dropping a job cancels it, and waits until it can write no more frames.
    """

    def __init__(self, handle: "cpu.Job", sources: Sequence[Source]) -> None:
        self.handle, self._sources = handle, sources

    @property
    def is_done(self) -> bool:
        return cpu.is_done(self.handle)

    def errors(self) -> dict[int, BaseException]:
        """Wait, and take the error of each part that failed. Nothing is written after this, even after Ctrl-C."""
        try:
            while not (cpu.is_done(self.handle) or cpu.wait(self.handle, NAP_SECONDS)):
                pass
        except BaseException:
            self.close()
            raise
        return {part: error_of(failure, self._sources[part]) for part, failure in cpu.take_failures(self.handle)}

    def finish(self) -> None:
        """Wait, and raise the first part's error."""
        if errors := self.errors():
            raise errors.pop(min(errors))  # Held in a variable, it would form a cycle with its traceback.

    def cancel(self) -> None:
        """Stop as soon as possible. Any thread may call this."""
        cpu.cancel(self.handle)

    def close(self) -> None:
        """Cancel, and return once nothing more will be written. That waits for no storage."""
        self.cancel()
        cpu.await_writers(self.handle)


class Bell:
    """Wakes one sleeper, or else the next to come. The engine can ring it too."""

    def __init__(self) -> None:
        self.handle = cpu.make_bell()

    def ring(self) -> None:
        cpu.ring(self.handle)

    def wait(self, gpu: "cpu.Gpu | None" = None) -> None:
        """Sleep until it rings, or for ``NAP_SECONDS``. Meanwhile ``gpu`` may create the decoders that it needs."""
        cpu.listen(self.handle, NAP_SECONDS, gpu)


def opening_rules(stream_index: int | None, briefly: bool, distrusts_index: bool) -> tuple[object, ...]:
    """Mirrors csrc/index/opening.h."""
    return stream_index, briefly, distrusts_index, video_limits(), _LEADING_PACKETS


def start_opening(
    sources: Sequence[Source],
    stats: Stats,
    stream_index: int | None = None,
    briefly: bool = True,
    distrusts_index: bool = False,
    bell: Bell | None = None,
    starts_when_awaited: bool = False,
) -> Job:
    """Start opening videos and finding their frame tables. ``FrameTable.each_from`` takes the result.

    Args:
        briefly: Each will serve only one request, so its file may be closed meanwhile, or read whole if it is small.
        distrusts_index: Learn the tables from the packets, as after a ``TableMismatch``.
        bell: Rings when the job ends.
        starts_when_awaited: The caller waits for it at once. It then starts only when the GIL has been given up.
    """
    errands.attend()
    rules = opening_rules(stream_index, briefly, distrusts_index)
    watcher = bell.handle if bell else None
    return Job(cpu.open(list(map(locate, sources)), rules, stats.counters, watcher, starts_when_awaited), sources)


@atexit.register
def _stop() -> None:
    """A thread that is still in FFmpeg or CUDA when the interpreter ends can abort the process."""
    cpu.stop(_EXIT_PATIENCE_SECONDS)
    errands.join(_EXIT_PATIENCE_SECONDS)
