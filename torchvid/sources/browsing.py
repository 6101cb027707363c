"""Reads annotation files and lists folders at URLs.

Failures are retried as they are for videos. A missing or forbidden file raises the ``OSError`` that it would on a disk.
Folders are walked here, because fsspec's own walk, which ``find`` and ``glob`` use, takes a folder that fails to answer
for an empty one, and so would drop its videos silently.
"""

import errno
import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from html.parser import HTMLParser
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

from torchvid.sources.chains import join
from torchvid.sources.filesystems import locate_url
from torchvid.sources.http import WebFile
from torchvid.sources.kinds import Location, is_http, source_name
from torchvid.sources.remote import asking_why, plain_failures, web_file
from torchvid.sources.retry import retrying

T = TypeVar("T")

_AS_ON_A_DISK = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}
# A URL's folder up to its first wildcard, the pattern from there, and its query string or the rest of its chain.
_PATTERN = re.compile(r"(.*?://(?:[^/*]*/)?(?:[^/*?\[]*/)*)(.*?)(::.*|(?<=.)\?[^/]*=.*)?", re.DOTALL)


def read_url(url: str) -> bytes:
    """The content of a file."""
    if file := web_file(partial(locate_url, url), url, source_name(url)):
        return _persist(url, file.get).data
    return _ask(url, _read_whole)


def is_folder_url(url: str) -> bool:
    """Whether ``url`` is a folder. On a web server, that is one that ends in a slash."""
    if is_http(url):
        return url.partition("?")[0].endswith("/")
    try:
        return bool(_ask(url, lambda filesystem, path: filesystem.info(path)["type"] == "directory"))
    except FileNotFoundError:
        return False
    except PermissionError:  # A policy may allow listing a prefix, and not asking for an object of that name.
        return bool(entries_at(url))


def list_url(url: str) -> list[str]:
    """The sorted paths, from the folder ``url``, of the files at any depth under it that are not hidden."""
    return sorted(path for path in _files_under(url) if "/." not in f"/{path}")


def glob_url(pattern: str) -> list[str]:
    """The sorted URLs of the files that match. ``**`` stands for any number of folders."""
    match = _PATTERN.fullmatch(pattern)
    assert match is not None  # Every URL matches.
    folder, wildcards, tail = match.groups("")
    parts = (unquote(wildcards) if is_http(pattern) else wildcards).split("/")
    return [folder + path + tail for path in escape_under(folder, sorted(set(_matches(folder + tail, parts))))]


def escape_under(root: Location, names: list[str]) -> list[str]:
    """``names``, which are relative to ``root``, percent-encoded as far as that kind of URL needs."""
    if is_http(root):
        return [quote(name, errors="surrogateescape") for name in names]
    return [name.replace("%", "%25") for name in names] if os.fspath(root).startswith("file://") else names


def _persist(url: str, action: Callable[[], T]) -> T:
    """The result of ``action``, with retries. A missing or forbidden file is final, and raises as on a disk."""

    def attempt() -> T | OSError:
        try:
            return action()
        except tuple(_AS_ON_A_DISK) as error:
            code = next(code for kind, code in _AS_ON_A_DISK.items() if isinstance(error, kind))
            return OSError(code, os.strerror(code), source_name(url))

    if isinstance(answer := retrying(source_name(url), attempt), OSError):
        raise answer
    return answer


def _ask(url: str, question: Callable[[Any, str], T]) -> T:
    """The result of ``question(filesystem, path)``, with retries.

    fsspec's cache of listings is cleared before, so that the answer is current, and after, since fsspec would
    otherwise call a video missing if it was added later than its folder was listed.
    """

    def action() -> T:
        with plain_failures(url):
            filesystem, path = locate_url(url)
            filesystem.invalidate_cache()
            try:
                return question(filesystem, path)
            finally:
                filesystem.invalidate_cache()

    return _persist(url, action)


def _read_whole(filesystem: Any, path: str) -> bytes:
    with asking_why(filesystem, path):
        return bytes(filesystem.cat_file(path))


def child_url(url: str, name: str) -> str:
    """The URL of ``name`` in the folder ``url``, with the same query."""
    folder, mark, query = url.partition("?") if is_http(url) else (url, "", "")
    return join(folder, *escape_under(folder, [name])) + mark + query


def _files_under(url: str) -> Iterator[str]:
    if not is_http(url) and (files := _ask(url, _find_at_once)) is not None:
        yield from files
        return
    for name, is_folder in entries_at(url).items():
        if not is_folder:
            yield name
        elif not name.startswith("."):
            yield from (f"{name}/{path}" for path in _files_under(child_url(url, name)))


def _find_at_once(filesystem: Any, folder: str) -> list[str] | None:
    """The files at any depth, from an object store that lists them without a walk. None from other storage."""
    from fsspec.asyn import AbstractFileSystem, AsyncFileSystem

    method, walks = ("_find", AsyncFileSystem._find) if filesystem.async_impl else ("find", AbstractFileSystem.find)
    if getattr(type(filesystem), method) is walks or hasattr(filesystem, "fs"):  # A wrapper may hide a walk.
        return None
    return [name for path in filesystem.find(folder) if (name := _relative(path, folder)) and not path.endswith("/")]


def _relative(path: str, folder: str) -> str:
    return path.strip("/").removeprefix(folder.strip("/")).lstrip("/")


def _matches(url: str, parts: list[str]) -> Iterator[str]:
    first, *rest = parts
    if first == "**":
        from fsspec.utils import glob_translate

        yield from filter(re.compile(glob_translate("/".join(parts))).match, list_url(url))
        return
    for name, is_folder in entries_at(url).items():
        if is_folder == bool(rest) and fnmatch.fnmatchcase(name, first) and (first[0] == "." or name[0] != "."):
            yield from (f"{name}/{path}" for path in _matches(child_url(url, name), rest)) if rest else [name]


def entries_at(url: str) -> dict[str, bool]:
    """The names in one folder, and whether each is a folder."""
    if is_http(url):
        return _linked_entries(child_url(url, ""))
    folder, entries = _ask(url, lambda filesystem, path: (path, filesystem.ls(path, detail=True)))
    return {name: entry["type"] == "directory" for entry in entries if (name := _relative(entry["name"], folder))}


def _linked_entries(url: str) -> dict[str, bool]:
    """A web server's folder is the links on its page that lead further down."""
    page = _persist(url, WebFile(partial(locate_url, url), source_name(url)).get)
    links, folder, entries = _Links(), urlsplit(url), {}
    if page.media_type.partition(";")[0] in ("text/html", ""):
        links.feed(page.data.decode(errors="surrogateescape"))
    prefix = unquote(folder.path, errors="surrogateescape")
    for target in (urlsplit(urljoin(url, link)) for link in links.targets):
        path = unquote(target.path, errors="surrogateescape")
        if target.hostname == folder.hostname and path.startswith(prefix) and (name := path[len(prefix) :].strip("/")):
            entries[name] = path.endswith("/")
    return entries


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for key, value in attrs if (tag, key) == ("a", "href") and value]
