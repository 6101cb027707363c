"""Reading a video forwards in pieces, without decoding any group of pictures twice."""

from collections.abc import Callable, Sequence

from torchvid.engine.native import cpu
from torchvid.engine.requests import Request, Slot
from torchvid.engine.video import FrameTable


class Onward:
    """Makes the requests for one piece after another.

    Whole groups of pictures may go to any engine. A piece that ends inside a group keeps its decoder, and the next
    piece carries on with it.
    """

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
        """The requests for the frames from ``passed`` up to ``stop``, which must be submitted together.

        ``slots_in(first, stop)`` gives the slots that want any of the frames in that range.
        """
        requests: list[Request] = []

        def ask(end: int, bookmark: "cpu.Bookmark | None", is_new: bool = False) -> bool:
            first, self.passed = self.passed, end
            if slots := slots_in(first, end):
                requests.append(Request(self.table.handle, slots, 1, bookmark, is_new, (first, end)))
            return bool(slots)

        # Up to three: the rest of the group that was begun, whole groups, and the start of another.
        if self._bookmark is not None and self.passed < stop:
            end = self.group_of(self.passed).stop
            ask(min(stop, end), self._bookmark)
            self._bookmark = self._bookmark if stop < end else None
        if self.passed < (keyframe := self.group_of(stop).start):
            ask(keyframe, None)
        if self.passed < stop and ask(stop, bookmark := cpu.make_bookmark(), is_new=True):
            self._bookmark = bookmark
        return requests
