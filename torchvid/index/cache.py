"""Keeps the frame tables of recently used videos."""

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable

from torchvid.index.table import FrameTable

# An epoch sees each short clip once, so holding many would only cost memory. Long files are the ones used again.
_MAX_TABLES = 1024
_MAX_PACKETS = 12_000_000  # about 40 bytes each


class TableCache:
    """Forgets the table that has gone unused the longest."""

    def __init__(self) -> None:
        self._tables: OrderedDict[Hashable, FrameTable] = OrderedDict()
        self._packets = 0
        self._lock = lock = threading.Lock()
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def get(self, key: Hashable) -> FrameTable | None:
        with self._lock:
            if key in self._tables:
                self._tables.move_to_end(key)
            return self._tables.get(key)

    def put(self, key: Hashable, table: FrameTable) -> None:
        with self._lock:
            replaced = self._tables.pop(key, None)
            self._tables[key] = table
            self._packets += len(table.ranks) - (0 if replaced is None else len(replaced.ranks))
            while len(self._tables) > _MAX_TABLES or self._packets > _MAX_PACKETS:
                self._packets -= len(self._tables.popitem(last=False)[1].ranks)
