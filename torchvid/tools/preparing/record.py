"""What a prepared file says, in its comment tag, of how it was made. It appears with the file, or not at all."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Any

from torchvid.engine.demuxer import BlockFile, open_stream
from torchvid.errors import VideoError
from torchvid.sources import Reader, open_source
from torchvid.sources.kinds import Location
from torchvid.tools.preparing.recipe import Recipe

VERSION = 1
_PREFIX = "torchvid prepare "
_BLOCK_SIZE = 4 << 20


@dataclass(frozen=True)
class Record:
    """How a file was prepared. Later versions may add fields, but must go on reading these."""

    origin: str
    """A digest of where the source was."""
    stamp: str
    """A digest of its size, times and the like. While that is the same, the source need not be read again."""
    sha256: str
    """Of the source's bytes."""
    recipe: dict[str, Any]
    is_fitted: bool | None = None
    """Whether the recipe's quality was chosen for this file. None from release 0.1.0, which never chose one."""

    def follows(self, recipe: Recipe, fits: bool) -> bool:
        """Whether the file is what ``recipe`` asks for. ``fits`` leaves the quality to be chosen for each file."""
        if fits and self.is_fitted:
            return self.recipe | {"quality": recipe.quality} == asdict(recipe)
        return self.recipe == asdict(recipe) and not (fits and self.is_fitted is False)

    def as_comment(self) -> str:
        return _PREFIX + json.dumps({"version": VERSION, **asdict(self)})

    @classmethod
    def from_comment(cls, comment: str) -> "Record | None":
        """None unless it is a record that this release understands."""
        try:
            fields = json.loads(comment.removeprefix(_PREFIX))
            if comment.startswith(_PREFIX) and fields["version"] == VERSION:
                return cls(
                    fields["origin"], fields["stamp"], fields["sha256"], fields["recipe"], fields.get("is_fitted")
                )
        except (ValueError, TypeError, KeyError):
            pass
        return None


def read_record(path: Location) -> Record | None:
    """None unless ``prepare`` wrote the file."""
    try:
        with open_source(path) as reader, open_stream(reader.name, BlockFile(reader), None) as stream:
            return Record.from_comment(stream.container.metadata.get("comment", ""))
    except VideoError:
        return None


def digest(value: object) -> str:
    """A short name for a value, which gives away no path or password."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def content_hash(reader: Reader) -> str:
    """The SHA-256 of the whole source."""
    total = hashlib.sha256()
    for offset in range(0, reader.size, _BLOCK_SIZE):
        total.update(reader.read(offset, _BLOCK_SIZE))
    return total.hexdigest()
