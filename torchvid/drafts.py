"""Files that appear whole or not at all."""

import atexit
import hashlib
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_DRAFT = re.compile(r"\.(\w{16})-\w{8}\.partial")

_unfinished: set[Path] = set()
os.register_at_fork(after_in_child=_unfinished.clear)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A hidden path to write, which becomes ``path`` once the block has ended well and the disk has the data."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{_key(path)}-{secrets.token_hex(4)}.partial")
    _unfinished.add(draft)
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        if error.filename in (None, str(draft), str(draft.absolute())) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
        _unfinished.discard(draft)


@atexit.register
def discard_drafts() -> None:
    """Delete what this process is still writing, before it ends with threads that are stuck."""
    for draft in list(_unfinished):
        draft.unlink(missing_ok=True)


def remove_drafts(paths: Iterable[Path]) -> None:
    """Delete what killed writers of ``paths`` left. Drafts of other files may be another machine's, and stay."""
    keys = defaultdict(set)
    for path in paths:
        keys[path.parent].add(_key(path))
    for folder in keys:
        for draft in folder.glob(".*.partial"):
            if (match := _DRAFT.fullmatch(draft.name)) and match[1] in keys[folder]:
                draft.unlink(missing_ok=True)


def _key(path: Path) -> str:
    """A digest of the file's name, which may itself be too long to fit in its draft's."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
