"""Tells a dataset's own earlier outputs from everything else that a target holds."""

import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from torchvid.annotations.files import VIDEO_EXTENSIONS
from torchvid.drafts import whole_file
from torchvid.engine.sequences import open_bytes_of
from torchvid.errors import VideoError
from torchvid.sources import Source, source_name
from torchvid.sources.browsing import escape_under
from torchvid.sources.chains import join
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.names import canonical
from torchvid.tools.preparing.record import Record, content_hash, digest, read_record

_NOTE_VERSION = 1


class Owner:
    """One dataset, as the records in ``target`` know it. ``names`` gives each of its videos' names there."""

    def __init__(
        self, base: str, names: Mapping[str, str], sources: Mapping[str, Source], target: Path, crew: Crew
    ) -> None:
        self.target = target
        self.origins = set(map(digest, names))
        self._base, self._crew = base, crew
        self._sources = {name: sources[location] for location, name in names.items()}

    def records(self, names: Sequence[str]) -> dict[str, Record]:
        """Those of the target's files that ``prepare`` wrote."""
        found = self._crew.map(lambda name: read_record(self.target / name), names, "compare")
        return {name: record for name, record in zip(names, found, strict=True) if record}

    def former_source(self, name: str, record: Record) -> str | None:
        """The place in this dataset's folder from which a file was prepared, if it was. Records hold only a digest."""
        paths = escape_under(self._base, [*_source_names(name)])
        places = (canonical(join(self._base, path)) for path in paths)
        return next((place for place in places if digest(place) == record.origin), None)

    def has_all(self, records: Mapping[str, Record]) -> bool:
        """Whether each of these files was prepared from one of the dataset's videos, wherever that was at the time."""
        strangers = [(name, record) for name, record in records.items() if record.origin not in self.origins]
        if any(name not in self._sources for name, _ in strangers):
            return False
        return all(self._crew.map(lambda stranger: self._has_same_bytes(*stranger), strangers, "compare"))

    def _has_same_bytes(self, name: str, record: Record) -> bool:
        try:
            with open_bytes_of(self._sources[name]) as reader:
                return content_hash(reader) == record.sha256
        except VideoError:
            return False


def _source_names(name: str) -> Iterator[str]:
    """What ``output_names`` may have turned into ``name``."""
    stem = posixpath.splitext(name)[0]
    yield from (name, stem)
    yield from (stem + spelling for extension in VIDEO_EXTENSIONS for spelling in (extension, extension.upper()))


def origin_of_list(path: str) -> str:
    """A digest of where a list is, which a URL's signature does not change."""
    return digest(source_name(canonical(path)))


def read_note(copy: Path) -> str | None:
    """The origin of the list that ``copy`` was made from, if that was noted."""
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        fields = json.loads(_note_of(copy).read_bytes())
        if fields["version"] == _NOTE_VERSION:
            return str(fields["origin"])
    return None


def write_note(copy: Path, origin: str | None) -> None:
    """Two lists may name the same videos, and a list has no place for a record. So a hidden file holds its origin."""
    if origin is None:
        _note_of(copy).unlink(missing_ok=True)
        return
    with whole_file(_note_of(copy)) as draft:
        draft.write_text(json.dumps({"version": _NOTE_VERSION, "origin": origin}))


def _note_of(copy: Path) -> Path:
    return copy.with_name(f".torchvid-list-{digest(copy.name)}")
