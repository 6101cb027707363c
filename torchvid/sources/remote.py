"""Readers of objects in remote storage."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torchvid.errors import ChangedVideoError, MissingVideoError, NotAVideoError, StorageError
from torchvid.sources.filesystems import Locator, locate_url
from torchvid.sources.http import WebFile
from torchvid.sources.hub import HubFile, is_hub
from torchvid.sources.kinds import is_http, source_name
from torchvid.sources.reader import Reader
from torchvid.sources.refusals import lost_access
from torchvid.sources.retry import Busy, retrying

# What the backends call the fields of `info` that change with the content.
_VERSION_FIELDS = ("ETag", "etag", "generation", "sha256", "LastModified", "last_modified", "mtime")
# S3 refuses one object with these. The second is for an object in an archive tier.
_S3_CODES_OF_ONE_OBJECT = ("AccessDenied", "InvalidObjectState", "403")
# For clients whose threads share a pool of connections. In the others each thread connects, and logs in, anew.
_POOLED_REQUESTS = 64


def web_file(locate: Locator, url: str, name: str) -> WebFile | None:
    """The file at ``url`` if it is on a web server or the Hub, whose requests torchvid makes itself. Otherwise None."""
    if is_http(url):
        return WebFile(locate, name)
    return HubFile(*locate(), name) if url.startswith("hf://") and is_hub(locate()[0]) else None


@contextmanager
def plain_failures(url: str) -> Iterator[None]:
    """Turns what fsspec's backends raise into what ``WebFile`` does.

    That is ``PermissionError`` for one forbidden object, ``StorageError`` for lost access, and ``Busy``.
    """
    name = source_name(url)
    try:
        yield
    except StorageError:
        raise
    except Exception as error:
        last_link = url.rpartition("::")[2]
        if last_link != url and is_http(last_link) and not is_http(url):
            _blame_web_server(error, WebFile(partial(locate_url, last_link), name))
        s3_answer = getattr(error.__cause__, "response", None)
        s3_answer = s3_answer if isinstance(s3_answer, dict) else {}
        code = s3_answer.get("Error", {}).get("Code")
        # gcsfs and huggingface_hub have no exception for either status.
        status = getattr(error, "code", None) or getattr(getattr(error, "response", None), "status_code", None)
        if status == 401:
            raise StorageError(f"{name}: the storage wants other credentials (HTTP 401)") from None
        if isinstance(error, PermissionError) or status == 403 or str(error).startswith("Forbidden: "):
            if code and code not in _S3_CODES_OF_ONE_OBJECT:
                raise StorageError(f"{name}: the storage refused the credentials ({code})") from None
            if cause := lost_access(str(error)):
                raise StorageError(f"{name}: {cause}") from None
            raise PermissionError(code or "forbidden") from None
        if "retry-after" in (headers := s3_answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})):
            raise Busy(str(error), headers) from None
        raise


@contextmanager
def asking_why(filesystem: Any, path: str) -> Iterator[None]:
    """Follows a refusal with a GET, since S3's answer to a HEAD has no room for the reason."""
    try:
        yield
    except PermissionError:
        filesystem.cat_file(path, start=0, end=1)
        raise


def _blame_web_server(error: Exception, file: WebFile) -> None:
    """Raises the real cause if the web server at the end of a chained URL is what failed.

    In a chain, fsspec makes the requests, and reports any failure as a missing file. Asking again directly tells a
    missing file from an outage.
    """
    from aiohttp import ClientError

    file.get((0, 1))
    if isinstance(error.__cause__, ClientError | OSError):
        raise OSError(f"the server failed with {error.__cause__}") from None


class _ObjectReader(Reader):
    """What is the same for all remote storage. Subclasses raise as ``plain_failures`` does."""

    is_remote = True

    def __init__(self, address: str, name: str) -> None:
        self.name = name
        self._has_read = False
        self.size, self.version = retrying(name, self._open_once)
        self.identity = (address, self.size, self.version) if self.version else None

    @abstractmethod
    def _describe(self) -> tuple[int, tuple[str, ...]]:
        """The object's size and its version, such as an ETag. The version is empty if the storage gives none."""

    @abstractmethod
    def _read_once(self, offset: int, size: int) -> bytes:
        """One attempt at ``_fetch``."""

    def _open_once(self) -> tuple[int, tuple[str, ...]]:
        with self._as_video():
            return self._describe()

    def _fetch(self, offset: int, size: int) -> bytes:
        def attempt() -> bytes:
            with self._as_video():
                return self._read_once(offset, size)

        data = retrying(self.name, attempt)
        self._has_read = True
        return data

    @contextmanager
    def _as_video(self) -> Iterator[None]:
        """Turns a missing or forbidden object into ``MissingVideoError``, which is not retried."""
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise MissingVideoError(self.name, self._why_missing(error)) from None
        except PermissionError as error:
            if self._has_read:  # Then the file is not at fault: access was lost meanwhile.
                raise
            raise MissingVideoError(self.name, f"access is denied ({error})") from None

    def _why_missing(self, error: OSError) -> str:
        return "no such object"

    def _require_same(self, size: int, version: tuple[str, ...]) -> None:
        if (size, version) != (self.size, self.version):
            raise ChangedVideoError(self.name, "the object was replaced after it was opened")


class RemoteReader(_ObjectReader):
    """Makes one ranged request for each read, through a file system of fsspec."""

    def __init__(self, locate: Locator, url: str, name: str) -> None:
        self._locate, self._url = locate, url
        super().__init__(url, name)

    def _describe(self) -> tuple[int, tuple[str, ...]]:
        with plain_failures(self._url):
            filesystem, path = self._locate()
            if filesystem.async_impl:
                self.max_requests = _POOLED_REQUESTS
            filesystem.invalidate_cache(path)  # A listing from earlier may describe an older object.
            with asking_why(filesystem, path):
                info = filesystem.info(path)
        if info["type"] == "directory":
            raise NotAVideoError(self.name, "it is a folder, not a file")
        return int(info["size"]), tuple(str(info[field]) for field in _VERSION_FIELDS if info.get(field))

    def _read_once(self, offset: int, size: int) -> bytes:
        try:
            with plain_failures(self._url):
                filesystem, path = self._locate()
                data = bytes(filesystem.cat_file(path, start=offset, end=offset + size))
            if len(data) != size:
                raise OSError(f"asked for {size} bytes and got {len(data)}")
        except (StorageError, Busy):
            raise
        except OSError:
            self._require_same(*self._describe())
            raise
        return data


class HttpReader(_ObjectReader):
    """Makes ranged GET requests. It learns the size by asking for the first byte, since a signed URL allows no HEAD."""

    max_requests = _POOLED_REQUESTS
    _whole_file: bytes | None = None

    def __init__(self, file: WebFile) -> None:
        self._file = file
        super().__init__(file.locate()[1], file.name)
        self._has_read = True

    def close(self) -> None:
        super().close()
        self._whole_file = None

    def _describe(self) -> tuple[int, tuple[str, ...]]:
        answer = self._file.get((0, 1))
        if len(answer.data) == answer.file_size:
            self._whole_file = answer.data
        return answer.file_size, answer.version

    def _read_once(self, offset: int, size: int) -> bytes:
        if self._whole_file is not None:
            return self._whole_file[offset : offset + size]
        chunks = []
        while size:  # A server may send less than was asked for.
            answer = self._file.get((offset, size))
            self._require_same(answer.file_size, answer.version)
            chunk = answer.data[offset - answer.offset :][:size]
            if answer.offset > offset or not chunk:
                raise OSError(f"asked for byte {offset} and got {len(answer.data)} bytes from {answer.offset}")
            chunks.append(chunk)
            offset, size = offset + len(chunk), size - len(chunk)
        return b"".join(chunks)

    def _why_missing(self, error: OSError) -> str:
        return str(error)
