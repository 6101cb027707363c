"""HTTP, over fsspec's session and settings.

fsspec's own calls hide the status and the headers, which tell an outage from a missing file and a range from a
whole file.
"""

import re
from typing import Any, NamedTuple

from torchvid.errors import ChangedVideoError, MissingVideoError, StorageError
from torchvid.sources.remote import RemoteReader

TIMEOUT = 30.0
"""Seconds of silence after which a request has failed."""
MAX_UNRANGED_SIZE = 256 << 20
"""The largest file that is taken whole from a server that ignores ``Range``."""

_ESCAPED_WITH_QUERY = re.compile(r"[!->@-~]+\?[!-~]+")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


class _Answer(NamedTuple):
    data: bytes
    offset: int
    file_size: int
    version: tuple[str, ...]


class HttpReader(RemoteReader):
    """Uses GET alone, since a signed URL allows no other method."""

    _whole_file: bytes | None = None

    def close(self) -> None:
        super().close()
        self._whole_file = None

    def _describe(self) -> tuple[int, tuple[str, ...]]:
        try:
            answer = self._get(0, 1)
        except PermissionError:
            raise MissingVideoError(self.name, "access is denied (HTTP 403)") from None
        if len(answer.data) == answer.file_size:
            self._whole_file = answer.data
        return answer.file_size, answer.version

    def _read_once(self, offset: int, size: int) -> bytes:
        if self._whole_file is not None:
            return self._whole_file[offset : offset + size]
        chunks = []
        while size:  # A server may send less than was asked for.
            answer = self._get(offset, size)
            self._require_same(answer.file_size, answer.version)
            chunk = answer.data[offset - answer.offset :][:size]
            if answer.offset > offset or not chunk:
                raise OSError(f"asked for byte {offset} and got {len(answer.data)} bytes from {answer.offset}")
            chunks.append(chunk)
            offset, size = offset + len(chunk), size - len(chunk)
        return b"".join(chunks)

    def _get(self, offset: int, size: int) -> _Answer:
        from fsspec.asyn import sync

        filesystem, url = self._locate()
        answer: _Answer = sync(filesystem.loop, self._request, filesystem, url, offset, size)
        return answer

    async def _request(self, filesystem: Any, url: str, offset: int, size: int) -> _Answer:
        from aiohttp import ClientTimeout
        from yarl import URL

        options = {"timeout": ClientTimeout(sock_connect=TIMEOUT, sock_read=TIMEOUT), **filesystem.kwargs}
        ranged = {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "identity"}
        options["headers"] = {**options.get("headers", {}), **ranged}
        session = await filesystem.set_session()
        # Normalising the escapes of a signed URL may break its signature.
        address = URL(url, encoded=True) if _ESCAPED_WITH_QUERY.fullmatch(url) else filesystem.encode_url(url)
        async with session.get(address, **options) as response:
            # Mirrors of one file agree on its ETag more often than on its date.
            tag = response.headers.get("ETag") or response.headers.get("Last-Modified")
            version = (tag,) if tag else ()
            if response.status == 206 and (match := _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))):
                return _Answer(await response.read(), int(match[1]), int(match[2]), version)
            if response.status == 200:
                data = await self._read_unranged(response)
                return _Answer(data, 0, len(data), version)
            if response.status == 416 and offset == 0:
                return _Answer(b"", 0, 0, version)
            raise self._failure(response.status, f"HTTP {response.status} {response.reason}")

    async def _read_unranged(self, response: Any) -> bytes:
        data = bytearray()
        async for chunk in response.content.iter_any():
            data += chunk
            if max(len(data), response.content_length or 0) > MAX_UNRANGED_SIZE:
                raise StorageError(
                    f"{self.name}: the server ignores Range requests and the file is over {MAX_UNRANGED_SIZE} bytes; "
                    "use a server that supports them, or download the file"
                )
        return bytes(data)

    def _failure(self, status: int, description: str) -> Exception:
        if status in (404, 410):
            return MissingVideoError(self.name, description)
        if status == 416:
            return ChangedVideoError(self.name, "the object became shorter after it was opened")
        if status == 401:
            return StorageError(f"{self.name}: the server wants credentials ({description})")
        return PermissionError(description) if status == 403 else OSError(description)
