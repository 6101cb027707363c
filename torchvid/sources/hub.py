"""Files on the Hugging Face Hub, read over plain HTTP.

huggingface_hub's file system is avoided because it lists a file's folder to open it, reads megabytes ahead, and asks
the Hub again for every range.
"""

from functools import partial
from typing import Any
from urllib.parse import quote

from torchvid.errors import StorageError
from torchvid.sources.filesystems import has_protocol, locate_url
from torchvid.sources.http import WebFile


def is_hub(filesystem: Any) -> bool:
    """Whether ``filesystem`` is the Hub's, from a huggingface_hub that can parse a path without asking the Hub."""
    if not has_protocol(filesystem, "hf"):
        return False
    import huggingface_hub

    return hasattr(huggingface_hub, "parse_hf_uri")


class HubFile(WebFile):
    """The file at ``path``, with the endpoint and the token of the Hub's ``filesystem``."""

    def __init__(self, filesystem: Any, path: str, name: str) -> None:
        from huggingface_hub import constants, hf_hub_url, parse_hf_uri
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined, unused-ignore]

        if constants.HF_HUB_OFFLINE:
            raise StorageError(f"{name}: HF_HUB_OFFLINE forbids asking the Hub")
        try:
            uri, endpoint = parse_hf_uri(f"hf://{path}"), filesystem.endpoint
        except ValueError as error:
            raise StorageError(f"{name}: {error}") from None
        if uri.is_bucket:
            url = f"{endpoint}/buckets/{uri.id}/resolve/{quote(uri.path_in_repo)}"
        else:
            url = hf_hub_url(uri.id, uri.path_in_repo, repo_type=uri.type, revision=uri.revision, endpoint=endpoint)
        super().__init__(partial(locate_url, url), name, build_hf_headers(token=filesystem.token))

    def _failure(self, response: Any, description: str, page: str) -> Exception:
        failure, code = super()._failure(response, description, page), response.headers.get("X-Error-Code")
        # The Hub grants access to a whole repository or to none of it, and calls a private one absent.
        if isinstance(failure, PermissionError) or code in ("GatedRepo", "RepoNotFound", "RevisionNotFound"):
            remedy = "check its name and revision, and that you are logged in and have access"
            return StorageError(f"{self.name}: the Hub refused the repository ({code or description}); {remedy}")
        return failure
