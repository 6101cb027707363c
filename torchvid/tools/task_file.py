"""The file in which ranks claim tasks and post their results. ``sharing.py`` says how they use it."""

import errno
import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from torchvid.sources.waiting import NAP_SECONDS

VERSION = 1
# The bytes that are locked: one for the file itself, then one for each rank that is present, then one for each task.
_FILE, _FIRST_RANK, _FIRST_TASK = 0, 1, 1 << 24


class TaskFile:
    """Lines of JSON: a rank that has come, or a task's number and result. It lasts while some rank is present.

    NFS shows a client the others' writes only when it takes a lock, so the file is never touched without one.
    """

    def __init__(self, path: Path, rank: int) -> None:
        self.results: dict[int, Any] = {}
        self._path, self._rank = path, rank
        self._ranks: set[int] = set()
        self._turn = threading.Lock()  # The system's locks do not keep a process's own threads apart.
        path.parent.mkdir(parents=True, exist_ok=True)
        while not self._join():
            time.sleep(NAP_SECONDS)

    def refresh(self) -> set[int]:
        """Read what is new. Returns the ranks that have come."""
        with self._held():
            return self._ranks

    def attempt(self, number: int, task: Callable[[], object]) -> bool:
        """Run a task, unless it has a result or another rank is at it. Returns whether it now has a result."""
        if number in self.results:
            return True
        with self._held():
            if number in self.results or not self._lock(_FIRST_TASK + number):
                return number in self.results
        result = task()  # If it raises, `leave` drops the lock, and another rank takes the task.
        with self._held():
            self._append([number, result])
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _FIRST_TASK + number)
        return True

    def is_lowest(self) -> bool:
        """Whether no rank below this one is present."""
        with self._held():
            return self._rank == 0 or self._are_absent(self._rank)

    def leave(self) -> None:
        """Drop every lock. The last to leave deletes the file."""
        with suppress(OSError), self._file, self._held():
            # This must happen while the file is held, or two ranks that leave together could each see the other.
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _FIRST_RANK + self._rank)
            if self._are_absent():
                self._path.unlink()

    def _join(self) -> bool:
        """False if the file belongs to an earlier call, which some rank has yet to finish."""
        self._file = open(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "a+b", buffering=0)  # noqa: SIM115
        self._offset, has_joined = 0, False
        try:
            with self._held():
                if self._are_absent():  # What is there was left by a job that was killed.
                    self._file.truncate(0)
                    self._offset, self._ranks, self.results = 0, set(), {}
                is_deleted = os.fstat(self._file.fileno()).st_nlink == 0
                if not is_deleted and self._rank not in self._ranks and self._lock(_FIRST_RANK + self._rank):
                    self._append(self._rank)
                    has_joined = True
        finally:
            if not has_joined:
                self._file.close()
                self._ranks, self.results = set(), {}
        return has_joined

    @contextmanager
    def _held(self) -> Iterator[None]:
        """Lock the file against other ranks and threads, and read what they have appended."""
        with self._turn:
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, _FILE)
            try:
                self._read()
                yield
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _FILE)

    def _read(self) -> None:
        self._file.seek(self._offset)
        data = self._file.readall()
        self._offset += len(data)
        for line in data.split(b"\n"):
            with suppress(ValueError):  # An empty line, or one that a rank was writing when it died.
                match json.loads(line):
                    case [int(number), result]:
                        self.results[number] = result
                    case int(rank):
                        self._ranks.add(rank)

    def _append(self, entry: object) -> None:
        line = f"\n{json.dumps(entry, default=astuple)}\n".encode()
        self._file.seek(0, os.SEEK_END)
        while line:
            line = line[self._file.write(line) :]
        self._read()

    def _lock(self, start: int, count: int = 1) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, count, start)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    def _are_absent(self, count: int = _FIRST_TASK - _FIRST_RANK) -> bool:
        """Whether no other process is present as one of the first ``count`` ranks."""
        if are_absent := self._lock(_FIRST_RANK, count):
            fcntl.lockf(self._file, fcntl.LOCK_UN, count, _FIRST_RANK)
        return are_absent
