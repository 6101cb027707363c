"""A small value that one process shares with its DataLoader workers, and with nobody else."""

import fcntl
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd
from typing import Any, Generic, TypeVar

from torch.utils.data import get_worker_info

T = TypeVar("T")

# A file lock keeps out only other processes. This one keeps out other threads.
_thread_lock = threading.RLock()
_instances: "weakref.WeakSet[SharedValue[Any]]" = weakref.WeakSet()


class SharedValue(Generic[T]):
    """A mutable, picklable value that forked, spawned and persistent workers edit together with their parent.

    Workers get a copy of the pipeline, so without this each epoch's workers would start at epoch 0, and persistent ones
    would miss ``set_epoch``. A shared tensor does not serve: DataLoader pickles datapipes with plain ``pickle``, which
    copies it, and forked ranks would share one count of epochs.

    So the value moves into a nameless temporary file when a child process starts, and the child inherits the
    descriptor. A child that is not a worker, such as another rank, lets go of the file and continues from its own copy.
    So does any other copy or pickle.
    """

    def __init__(self, value: T) -> None:
        self._value = value
        self._file: int | None = None
        self._owner = os.getpid()
        with _thread_lock:
            _instances.add(self)

    @contextmanager
    def edit(self) -> Iterator[T]:
        """The current value, to read or change in place while everyone else waits."""
        with _thread_lock:
            if self._owner != os.getpid() and get_worker_info() is None:
                self._owner, self._file = os.getpid(), None
            if self._file is None:
                yield self._value
                return
            fcntl.lockf(self._file, fcntl.LOCK_EX)
            try:
                self._value = pickle.loads(os.pread(self._file, os.fstat(self._file).st_size, 0))
                yield self._value
                os.pwrite(self._file, pickle.dumps(self._value), 0)
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _share(self) -> int:
        """Moves the value into its file, and returns the descriptor for a child to inherit."""
        with self.edit() as value:
            if self._file is not None:
                return self._file
            with tempfile.TemporaryFile() as file:
                os.pwrite(file.fileno(), pickle.dumps(value), 0)
                return self._adopt(os.dup(file.fileno()))

    def _adopt(self, descriptor: int) -> int:
        self._file = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def __getstate__(self) -> tuple[T, int, Any]:
        launch = get_spawning_popen()
        if launch is None:
            with self.edit() as value:
                return value, os.getpid(), None
        # One launch may pickle this twice, and refuses to pass on the same descriptor twice.
        descriptor = os.dup(self._share())
        weakref.finalize(launch, os.close, descriptor)
        return self._value, self._owner, DupFd(descriptor)

    def __setstate__(self, state: tuple[T, int, Any]) -> None:
        value, owner, inherited = state
        SharedValue.__init__(self, value)
        if inherited is not None:
            self._owner = owner
            self._adopt(inherited.detach())


def _before_fork() -> None:
    _thread_lock.acquire()
    for instance in list(_instances):
        instance._share()


os.register_at_fork(before=_before_fork, after_in_parent=_thread_lock.release, after_in_child=_thread_lock.release)
