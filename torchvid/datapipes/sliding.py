"""Prefetching for sliding windows, where a batch cannot be decoded until the batches after it are known."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, cast

from torchvid.batches.relay import Relay, RelayedBatch
from torchvid.datapipes.in_flight import InFlight
from torchvid.datapipes.prefetch import Prefetcher, Started
from torchvid.engine import Device, Spares

# However small the batches are, each look at those in flight takes time for every one of them.
_MAX_BATCHES = 1024


class _RoomForGroups(InFlight):
    """Allows more batches than usual, since one engine needs all those of a group of pictures to stay busy."""

    _allowance = 2

    def is_full(self) -> bool:
        """Whether no more batches can be planned until the consumer takes one."""
        if self.has_unplanned:
            return not self.may_plan(self._jobs[-self._unplanned])
        return not self.may_open() and (self._batches is not None or not self._holds(len(self) + 1))

    def _holds(self, batches: int) -> bool:
        return batches <= _MAX_BATCHES and super()._holds(batches)


class SlidingPrefetcher(Prefetcher):
    """Plans the batches in order, and passes each on when the relay has submitted all its frames."""

    _in_flight: _RoomForGroups

    def __init__(
        self,
        relay: Relay,
        batches: int | None,
        device: Device,
        spares: Mapping[str, Spares],
        finish: Callable[[Iterator[Started]], Iterator[dict[str, Any]]],
    ) -> None:
        in_flight = _RoomForGroups(relay.options.runs_ahead, batches)
        super().__init__(in_flight, device, partial(RelayedBatch, relay=relay, spares=spares), finish)
        self._relay = relay
        self._held: deque[Started] = deque()

    def take(self) -> dict[str, Any] | None:
        batch = super().take()
        if len(self._held) == self._in_flight.planned:
            self._opening.bell.ring()
        return batch

    def _plan_all(self) -> Iterator[Started]:
        try:
            while True:
                yield from self._released()
                waiting = self._opening.items
                if not waiting:
                    self._relieve_or_wait()
                elif not isinstance(first := waiting[0], Started):
                    break
                elif self._plan_one([first.job]):
                    self._held.append(first)
                    waiting.popleft()
                else:
                    self._relieve_or_wait()
            if not self._closed:
                self._relay.flush()
                yield from self._released()
            self._opening.get()  # the end, or an error
        finally:
            self._held.clear()
            self._relay.clear()

    def _released(self) -> Iterator[Started]:
        while self._held and not cast("RelayedBatch", self._held[0].job).is_held:
            self._held[0].job.min_runs = self._relay.take_runs()
            yield self._held.popleft()

    def _relieve_or_wait(self) -> None:
        """If the bound on memory keeps out the batches that the held ones wait for, decoding starts without them."""
        with self._lock:
            held, planned = len(self._held), self._in_flight.planned
            is_crowded = not self._closed and 2 * held > planned and self._in_flight.is_full()
            if held == planned and self._in_flight.may_open():
                self._room.notify()
        if is_crowded:
            oldest = cast("RelayedBatch", self._held[0].job)
            self._relay.catch_up()
            if oldest.is_held and held == planned:  # The consumer has nothing to take, so no room will come.
                self._relay.flush()
            if not oldest.is_held:
                return
        self._opening.bell.wait()
