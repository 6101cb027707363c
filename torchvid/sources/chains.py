"""Paths within fsspec's chained URLs. In ``simplecache::zip://data::v.zip``, the path is ``data``, inside ``v.zip``."""

import os
import re

from torchvid.sources.kinds import is_url

# As in fsspec, "::" separates the links, and the first link that has a path holds the innermost one.
_CHAIN = re.compile(r"(.*?://)(.*?)(::.*)?", re.DOTALL)


def split_chain(location: str) -> tuple[str, str, str]:
    """What comes before the innermost path, that path, and what follows it. A local path has nothing around it."""
    match = _CHAIN.fullmatch(location) if is_url(location) else None
    return ("", location, "") if match is None else (match[1], match[2], match[3] or "")


def join(root: str, relative: str) -> str:
    """``os.path.join`` for paths and URLs, chained ones too."""
    if "::" not in root or os.path.isabs(relative):
        return os.path.join(root, relative)
    before, path, after = split_chain(root)
    return before + os.path.join(path, relative) + after
