"""What kind of dataset a path is."""

from enum import Enum, auto

from torchvid.annotations.dataset import _is_folder
from torchvid.annotations.files import is_video_name


class Kind(Enum):
    TARS = auto()
    FOLDER = auto()
    VIDEO = auto()
    LIST = auto()
    """A list or a CSV file."""


def kind_of(location: str) -> Kind:
    """How ``read_dataset`` will take it."""
    if location.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return Kind.TARS
    if _is_folder(location):
        return Kind.FOLDER
    return Kind.VIDEO if is_video_name(location) else Kind.LIST
