"""Reading a video forwards in pieces, without decoding any group of pictures twice."""

from collections.abc import Callable, Sequence

from torchvid.engine.native import cpu
from torchvid.engine.requests import Request, Slot
from torchvid.engine.video import FrameTable


class Onward:
    """Whole groups go to any engines. A piece that ends inside a group keeps its decoder, for the next to carry on."""

    def __init__(self, table: FrameTable, first: int) -> None:
        self.table = table
        self.passed = first
        """The frames before this one can no longer be asked for."""
        self._bookmark: cpu.Bookmark | None = None

    @property
    def keeps_decoder(self) -> bool:
        """If so, the latest requests must end before the next are submitted."""
        return self._bookmark is not None

    def group_of(self, frame: int) -> range:
        """The frames from the keyframe at or before this one up to the next. Past the last frame it is empty."""
        keyframes, length = self.table.timeline.keyframes, len(self.table)
        if frame >= length:
            return range(length, length)
        count = int(keyframes.searchsorted(frame, "right"))
        return range(
            keyframes.item(count - 1) if count else 0, keyframes.item(count) if count < len(keyframes) else length
        )

    def advance(self, stop: int, slots_in: Callable[[int, int], Sequence[Slot]]) -> list[Request]:
        """Requests, to submit together, for the frames up to ``stop``. ``slots_in(first, stop)`` are those with any."""
        requests: list[Request] = []

        def ask(end: int, bookmark: "cpu.Bookmark | None", is_new: bool = False) -> bool:
            first, self.passed = self.passed, end
            if slots := slots_in(first, end):
                requests.append((self.table.handle, slots, 1, bookmark, is_new, (first, end)))
            return bool(slots)

        if self._bookmark is not None and self.passed < stop:
            end = self.group_of(self.passed).stop
            ask(min(stop, end), self._bookmark)
            self._bookmark = self._bookmark if stop < end else None
        if self.passed < (keyframe := self.group_of(stop).start):
            ask(keyframe, None)
        if self.passed < stop and ask(stop, bookmark := cpu.make_bookmark(), is_new=True):
            self._bookmark = bookmark
        return requests
