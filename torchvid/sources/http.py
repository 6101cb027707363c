"""HTTP, over fsspec's session and settings.

fsspec's own calls hide the status and the headers, which tell an outage from a missing file and a range from a
whole file.
"""

import re
import urllib.request
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from torchvid.errors import ChangedVideoError, StorageError
from torchvid.sources.filesystems import Locator
from torchvid.sources.reader import Range
from torchvid.sources.refusals import lost_access
from torchvid.sources.retry import Busy, server_time

TIMEOUT = 30.0
"""Seconds of silence after which a request has failed."""
MAX_UNRANGED_SIZE = 256 << 20
"""The largest video that is taken whole from a server that ignores ``Range``."""
MAX_REDIRECTS = 10

_ESCAPED = re.compile(r"[!-~]+")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_ERROR_PAGE = 16 << 10
# The only headers that follow a redirect to another server. Any other may be a credential, whatever its name.
_HARMLESS_HEADERS = {"host", "range", "accept", "accept-encoding", "accept-language", "user-agent", "referer"}


class Answer(NamedTuple):
    """Bytes from ``offset`` of a file. ``version`` changes when the file does; it is empty if the server gives none."""

    data: bytes
    offset: int
    file_size: int
    version: tuple[str, ...]
    media_type: str


class _Stop(NamedTuple):
    """The user's URL, or one that a redirect led to. ``url`` and ``proxy`` are ``yarl.URL`` objects."""

    url: Any
    proxy: Any
    is_home: bool
    """Whether it is on the server that the user named, which alone gets their credentials."""
    is_first: bool
    """Whether it is the user's own URL, with no redirect before it."""


class WebFile:
    """A file on a web server. It remembers where redirects led, until a request there fails.

    Uses GET alone, since a signed URL allows no other method.
    """

    def __init__(self, locate: Locator, name: str, headers: Mapping[str, str] | None = None) -> None:
        self.name = name
        self.locate = locate
        self._headers = headers or {}
        self._last_stop: _Stop | None = None

    def get(self, part: Range | None = None) -> Answer:
        """One attempt at ``part``, or at the whole file. The server may send more than that part, or less.

        Raises ``FileNotFoundError`` and ``PermissionError`` as a disk would.
        """
        from fsspec.asyn import sync

        filesystem, url = self.locate()
        answer: Answer = sync(filesystem.loop, self._get, filesystem, url, part)
        return answer

    async def _get(self, filesystem: Any, url: str, part: Range | None) -> Answer:
        if known := self._last_stop:
            try:
                return await self._follow(filesystem, url, known, part)
            except Exception as error:
                self._last_stop = None  # Redirects mostly lead to URLs that are signed for minutes.
                if known.is_first or isinstance(error, Busy):
                    raise
        return await self._follow(filesystem, url, None, part)

    async def _follow(self, filesystem: Any, url: str, stop: _Stop | None, part: Range | None) -> Answer:
        home = _parse(filesystem, url)
        stop = stop or _Stop(home, _proxy_for(home, filesystem), is_home=True, is_first=True)
        session = await filesystem.set_session()
        for _ in range(MAX_REDIRECTS + 1):
            async with session.get(stop.url, **self._options(filesystem, stop, part)) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    answer = await self._receive(response, part)
                    self._last_stop = stop
                    return answer
                stop = _next_stop(home, stop, response.headers["Location"], filesystem)
        raise StorageError(f"{self.name}: the server redirected more than {MAX_REDIRECTS} times")

    def _options(self, filesystem: Any, stop: _Stop, part: Range | None) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        options = {"timeout": ClientTimeout(sock_connect=TIMEOUT, sock_read=TIMEOUT), **filesystem.kwargs}
        ranged = {"Range": f"bytes={part[0]}-{sum(part) - 1}", "Accept-Encoding": "identity"} if part else {}
        middlewares = options.get("middlewares") or filesystem.client_kwargs.get("middlewares", ())
        return options | {
            "headers": {**options.get("headers", {}), **self._headers, **ranged},
            "params": options.get("params") if stop.is_first else None,
            "middlewares": (*middlewares, partial(_send, stop)),
            "allow_redirects": False,
            "raise_for_status": False,
        }

    async def _receive(self, response: Any, part: Range | None) -> Answer:
        # Mirrors of one file agree on its ETag more often than on its date.
        tag = response.headers.get("ETag") or response.headers.get("Last-Modified")
        answer = partial(Answer, version=(tag,) if tag else (), media_type=response.headers.get("Content-Type", ""))
        if (
            part
            and response.status == 206
            and (span := _CONTENT_RANGE.match(response.headers.get("Content-Range", "")))
        ):
            return answer(await response.read(), int(span[1]), int(span[2]))
        if response.status == 200:
            data = await (self._read_unranged(response) if part else response.read())
            return answer(data, 0, len(data))
        if part and response.status == 416:
            if part[0]:
                raise ChangedVideoError(self.name, "the object became shorter after it was opened")
            return answer(b"", 0, 0)
        page = await _read_up_to(response, _MAX_ERROR_PAGE)
        raise self._failure(response, f"HTTP {response.status} {response.reason}", page.decode(errors="replace"))

    async def _read_unranged(self, response: Any) -> bytes:
        if (response.content_length or 0) <= MAX_UNRANGED_SIZE:
            data = await _read_up_to(response, MAX_UNRANGED_SIZE)
            if len(data) <= MAX_UNRANGED_SIZE:
                return data
        raise StorageError(
            f"{self.name}: the server ignores Range requests and the file is over {MAX_UNRANGED_SIZE} bytes; "
            "use a server that supports them, or download the file"
        )

    def _failure(self, response: Any, description: str, page: str) -> Exception:
        status, headers = response.status, response.headers
        if status in (400, 401, 403, 410):
            words = f"{description} {headers.get('x-ms-error-code', '')} {page}"
            if cause := lost_access(words, response.url.raw_query_string, server_time(headers)):
                return StorageError(f"{self.name}: {cause} ({description})")
        if status in (401, 407):
            who = "server" if status == 401 else "proxy"
            return StorageError(f"{self.name}: the {who} wants credentials ({description})")
        if status in (404, 410):
            return FileNotFoundError(description)
        if status == 403 and "Retry-After" not in headers:  # Some servers throttle with a 403.
            return PermissionError(description)
        return Busy(description, headers) if status > 400 else OSError(description)


def _parse(filesystem: Any, url: str) -> Any:
    from yarl import URL

    try:
        # Normalising the escapes of a signed URL may break its signature.
        address = URL(url, encoded=True) if "?" in url and _ESCAPED.fullmatch(url) else filesystem.encode_url(url)
        if address.host and address.port:
            return address
    except ValueError:
        pass
    raise FileNotFoundError("it is not a valid URL")


def _next_stop(home: Any, stop: _Stop, location: str, filesystem: Any) -> _Stop:
    from yarl import URL

    url = stop.url.join(URL(location, encoded=bool(_ESCAPED.fullmatch(location))))
    is_upgrade = url.scheme == "https" and url.is_default_port() and home.is_default_port()
    is_home = url.host == home.host and (is_upgrade or (url.scheme, url.port) == (home.scheme, home.port))
    if is_home and home.user is not None:
        url = url.with_user(home.user).with_password(home.password)
    return _Stop(url, _proxy_for(url, filesystem), is_home, is_first=False)


def _proxy_for(url: Any, filesystem: Any) -> Any:
    """The proxy that the environment names for ``url``, if any.

    aiohttp's ``trust_env`` does the same, but hands the lookup to another thread for every request.
    """
    from yarl import URL

    proxy = urllib.request.getproxies().get(url.scheme) if filesystem.client_kwargs.get("trust_env", True) else None
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


async def _send(stop: _Stop, request: Any, handler: Any) -> Any:
    """Sets the proxy, and removes credentials from a request to any server but the user's own.

    It is the last of aiohttp's middlewares, so it sees every header that the session and the settings have added.
    """
    request.proxy = request.proxy or stop.proxy
    if not stop.is_home:
        for header in {name.lower() for name in request.headers} - _HARMLESS_HEADERS:
            del request.headers[header]
        # A cookie with a domain was set by a server, for the hosts that it chose. The user's have none.
        jar = request.session.cookie_jar
        given = {cookie.key for cookie in jar if not cookie["domain"]}
        if cookies := [cookie for cookie in jar.filter_cookies(stop.url).values() if cookie.key not in given]:
            request.headers["Cookie"] = "; ".join(f"{cookie.key}={cookie.coded_value}" for cookie in cookies)
    return await handler(request)


async def _read_up_to(response: Any, size: int) -> bytes:
    """The body, which is cut off once it is longer than ``size``."""
    data = bytearray()
    while len(data) <= size and (chunk := await response.content.readany()):
        data += chunk
    return bytes(data)
