"""Positional reads from paths, memory, file objects, URLs and members of tar files."""

from torchvid.sources.kinds import Source, TarMember, source_key, source_name
from torchvid.sources.opening import open_source
from torchvid.sources.reader import Reader
from torchvid.sources.sequences import ImageSequence

__all__ = ["ImageSequence", "Reader", "Source", "TarMember", "open_source", "source_key", "source_name"]
