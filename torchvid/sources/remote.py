"""Objects in storage that fsspec reaches. fsspec is imported when the first URL is opened."""

import errno
import os
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from torchvid.errors import ChangedVideoError, MissingVideoError, NotAVideoError, StorageError
from torchvid.sources.kinds import source_name, without_secrets
from torchvid.sources.reader import Reader
from torchvid.sources.retry import retrying

T = TypeVar("T")
Locator: TypeAlias = Callable[[], tuple[Any, str]]
"""Gives a file system and a path in it. It is called for each request: a file system serves one process only."""

# What the backends call the fields of `info` that change with the content.
_VERSION_FIELDS = ("ETag", "etag", "generation", "sha256", "LastModified", "last_modified", "mtime")

# fsspec drops its file systems in a forked child. Their finalizers would then wait on the parent's event loop, and
# take the parent's connections out of the epoll set that both processes share.
_kept_alive: dict[int, Any] = {}


def _keep_alive(filesystem: Any) -> Any:
    if filesystem.async_impl and filesystem.cachable:
        _kept_alive[id(filesystem)] = filesystem
    return filesystem


def locate_url(url: str) -> tuple[Any, str]:
    """This process's file system for ``url``, set up by ``fsspec.config``, and the path in it."""
    import fsspec

    try:
        filesystem, path = fsspec.url_to_fs(url)
    except ValueError as error:
        raise StorageError(f"{source_name(url)}: {without_secrets(str(error))}") from None
    return _keep_alive(filesystem), path


def ask_storage(url: str, question: Callable[[Any, str], T]) -> T:
    """The answer to ``question(filesystem, path)``, for what is not a video. It is retried as a video's reads are.

    What is missing or forbidden raises as it would on a disk, and no error shows the secrets in ``url``.
    """
    name, (filesystem, path) = source_name(url), locate_url(url)

    def attempt() -> T | OSError:
        try:
            return question(filesystem, path)
        except FileNotFoundError:
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
            return type(error)(f"{name}: {without_secrets(str(error))}")

    if isinstance(answer := retrying(name, attempt), OSError):
        raise answer
    return answer


def locate_file(file: Any) -> tuple[Any, str]:
    """This process's twin of the file system that opened ``file``, and the path in it."""
    original = _keep_alive(file.fs)
    return _keep_alive(type(original)(*original.storage_args, **original.storage_options)), file.path


class RemoteReader(Reader):
    """Makes one ranged request for each read."""

    is_remote = True

    def __init__(self, locate: Locator, name: str) -> None:
        self.name = name
        self._locate = locate
        self.size, self._version = retrying(name, self._describe)
        self.identity = (name, locate()[1], self.size, self._version) if self._version else None

    def _fetch(self, offset: int, size: int) -> bytes:
        return retrying(self.name, lambda: self._read_once(offset, size))

    def _describe(self) -> tuple[int, tuple[str, ...]]:
        """The size, and whatever tells this content from the next."""
        try:
            filesystem, path = self._locate()
            filesystem.invalidate_cache(path)  # A listing from earlier may describe an older object.
            info = filesystem.info(path)
        except (FileNotFoundError, NotADirectoryError):
            raise MissingVideoError(self.name, "no such object") from None
        except PermissionError:
            raise self._explain_refusal() from None
        if info["type"] == "directory":
            raise NotAVideoError(self.name, "it is a folder, not a file")
        return int(info["size"]), tuple(str(info[field]) for field in _VERSION_FIELDS if info.get(field))

    def _explain_refusal(self) -> Exception:
        """One forbidden object is a bad file, but bad credentials are an outage. S3 says which only to a GET."""
        try:
            filesystem, path = self._locate()
            filesystem.cat_file(path, start=0, end=1)
        except PermissionError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", "AccessDenied")
            if code != "AccessDenied":
                return StorageError(f"{self.name}: the storage refused the credentials ({code})")
        return MissingVideoError(self.name, "access is denied")

    def _read_once(self, offset: int, size: int) -> bytes:
        filesystem, path = self._locate()
        try:
            data = bytes(filesystem.cat_file(path, start=offset, end=offset + size))
            if len(data) != size:
                raise OSError(f"asked for {size} bytes and got {len(data)}")
        except OSError:
            self._require_same(*self._describe())
            raise
        return data

    def _require_same(self, size: int, version: tuple[str, ...]) -> None:
        if (size, version) != (self.size, self._version):
            raise ChangedVideoError(self.name, "the object was replaced after it was opened")
