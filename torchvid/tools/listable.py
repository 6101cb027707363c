"""Whether a list can name a file."""

from torchvid.annotations.lines import rename_in_list, unwritable
from torchvid.sources.kinds import is_url


def require_literal(path: str) -> str:
    """``path``, unless the readers of lists would take it for another, as they take a backslash for Windows's slash."""
    if "\\" in path and not is_url(path):
        raise unwritable(path, "a backslash")
    return path


def list_line(path: str, label: str | None) -> str:
    """A list's row. Raises for a path that no list can hold."""
    return rename_in_list("video.mp4\n" if label is None else f"video.mp4 {label}\n", require_literal(path))
