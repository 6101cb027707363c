"""Results that threads share, up to a number of bytes."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """A cache that drops the least recently used value, but always keeps the newest, however large.

    When several threads want the same missing key, one makes the value and the others wait for it.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.clear()
        os.register_at_fork(after_in_child=self.clear)  # Another thread may have held a lock.

    def clear(self) -> None:
        """Forget everything. No other thread may be using it."""
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._turns: weakref.WeakValueDictionary[Hashable, threading.RLock] = weakref.WeakValueDictionary()
        self._guard, self._bytes = threading.Lock(), 0

    def get(self, key: Hashable, make: Callable[[], T], weigh: Callable[[T], int]) -> T:
        """What is kept for ``key``, or else what ``make`` returns."""
        with self._guard:
            turn = self._turns.setdefault(key, threading.RLock())
        with turn:
            with self._guard:
                if key in self._entries:
                    self._entries.move_to_end(key)
                    kept: T = self._entries[key][0]
                    return kept
            value = make()
            with self._guard:
                self._entries[key] = value, (size := weigh(value))
                self._bytes += size
                while self._bytes > self._max_bytes and len(self._entries) > 1:
                    self._bytes -= self._entries.popitem(last=False)[1][1]
            return value
