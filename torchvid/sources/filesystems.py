"""Which of fsspec's file systems serves a URL. fsspec is imported when the first remote URL is opened."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeAlias
from urllib.parse import unquote

from torchvid.errors import StorageError
from torchvid.sources.kinds import is_url, source_name, without_secrets

Locator: TypeAlias = Callable[[], tuple[Any, str]]
"""Gives a file system and a path in it. It is called for each request: a file system serves one process only."""

S3_CONNECTIONS = 128
"""For each process. botocore's own 10 would leave most of the storage threads waiting for one."""

_FILE_URL = re.compile(r"file:(?://localhost(?=/)|//)", re.IGNORECASE)

# fsspec drops its cached file systems in a forked child. Their finalizers would then wait on the parent's event loop,
# and take the parent's connections out of the epoll set that both processes share. A reference here prevents that.
_kept_alive: dict[int, Any] = {}


def local_path(location: str) -> str | None:
    """The path that a path or a ``file://`` URL stands for, and None for any other URL."""
    if not is_url(location):
        return location
    if not (scheme := _FILE_URL.match(location)):
        return None
    path = os.path.join(os.getcwd(), os.path.expanduser(location[scheme.end() :]))
    if "%" not in path:
        return path
    # A URL is often a percent-encoded root with a plain name joined to it. So each part is decoded separately, and is
    # kept as written if only that name exists.
    found = "/"
    for part in path.split("/"):
        decoded, literal = os.path.join(found, unquote(part, errors="surrogateescape")), os.path.join(found, part)
        found = literal if not os.path.lexists(decoded) and os.path.lexists(literal) else decoded
    return found


def locate_url(url: str) -> tuple[Any, str]:
    """This process's file system for ``url``, set up by ``fsspec.config``, and the path in it."""
    import fsspec

    links = [f"file://{path}" if is_url(link) and (path := local_path(link)) else link for link in url.split("::")]
    try:
        protocols = {link.partition("://")[0] for link in links if is_url(link)}
        kinds = {protocol: fsspec.get_filesystem_class(protocol) for protocol in protocols}
    except ValueError as error:
        raise StorageError(f"{source_name(url)}: {without_secrets(str(error))}") from None
    settings = {protocol: _defaults(kind, {}, len(kinds) > 1) for protocol, kind in kinds.items()}
    filesystem, path = fsspec.url_to_fs("::".join(links), **settings)
    return _keep_alive(filesystem), path


def locate_file(file: Any) -> tuple[Any, str]:
    """A file system for this process with the settings of the one that opened fsspec's ``file``, and the path in it."""
    original = _keep_alive(file.fs)
    options = original.storage_options | _defaults(type(original), original.storage_options, is_chained=False)
    return _keep_alive(type(original)(*original.storage_args, **options)), file.path


def has_protocol(filesystem: Any, *protocols: str) -> bool:
    """Whether a file system, or its class, serves one of ``protocols``."""
    own = getattr(filesystem, "protocol", ())
    return not set(protocols).isdisjoint([own] if isinstance(own, str) else own)


def _defaults(kind: Any, given: dict[str, Any], is_chained: bool) -> dict[str, Any]:
    """The settings in which torchvid departs from a backend's defaults. The user's own come first."""
    from fsspec.config import apply_config

    if has_protocol(kind, "s3"):
        group, setting = "config_kwargs", {"max_pool_connections": S3_CONNECTIONS}
    elif has_protocol(kind, "gs") and _has_proxy():
        group, setting = "session_kwargs", {"trust_env": True}
    elif has_protocol(kind, "http") and is_chained and _has_proxy():  # Then fsspec makes the requests, not http.py.
        group, setting = "client_kwargs", {"trust_env": True}
    else:
        return {}
    return {group: setting | (apply_config(kind, given).get(group) or {})}


def _has_proxy() -> bool:
    """aiohttp's ``trust_env`` costs each request two trips to a thread, so it is set only where it is needed."""
    return any(map(os.environ.get, ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")))


def _keep_alive(filesystem: Any) -> Any:
    if filesystem.async_impl and filesystem.cachable:
        _kept_alive[id(filesystem)] = filesystem
    return filesystem
