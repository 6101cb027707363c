"""A dataset's ``meta`` folder: its features, its episodes and their files, its tasks and its statistics."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from torchvid.annotations.files import AnnotationError, error_at, open_text, read_bytes, read_json
from torchvid.annotations.parquet import batches_of
from torchvid.arguments import positive_real, positive_whole
from torchvid.sources.browsing import child_url
from torchvid.sources.kinds import Location, is_url

Statistics: TypeAlias = dict[str, dict[str, NDArray[Any]]]

_VERSIONS = ("v2.0", "v2.1", "v3.0")
_INFO = "meta/info.json"


class Episode(NamedTuple):
    """Its files are named from the dataset's root."""

    number: int
    length: int
    data: str
    videos: dict[str, tuple[str, float]]
    """For each camera, the file, and the second in it at which the episode starts."""


def is_lerobot(folder: str) -> bool:
    """Whether a folder says that it is such a dataset, of whatever version."""
    try:
        return b'"codebase_version"' in read_bytes(_under(folder, _INFO))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
        return False


def _under(root: str, name: str) -> str:
    return child_url(root, name) if is_url(root) else os.path.join(root, name)


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Turns what a missing file or an unexpected content raises into an ``AnnotationError``."""
    try:
        yield
    except AnnotationError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise error_at(path, None, "a LeRobot dataset needs this file, and it does not exist") from None
    except KeyError as error:
        raise error_at(path, None, f"it lacks {error}") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise error_at(path, None, f"it is not as LeRobot writes it ({error})") from None


class Meta:
    """Making one reads ``info.json`` alone. The rest is read when it is asked for."""

    def __init__(self, root: Location) -> None:
        self.root = os.fspath(root)
        self.info_path = self.path(_INFO)
        with _blaming(self.info_path):
            info = self._info = read_json(self.info_path)
            self.version: str = info["codebase_version"]
            if self.version not in _VERSIONS:
                problem = f"its format is {self.version!r}, and torchvid reads {', '.join(_VERSIONS)}"
                raise error_at(self.info_path, None, problem)
            if (storage := info.get("storage_format") or "lerobot") != "lerobot":
                raise error_at(self.info_path, None, f"it is stored as {storage!r}, and torchvid reads Parquet and MP4")
            self.fps = positive_real("fps", info["fps"])
            features = info["features"].items()
            self.cameras: dict[str, Any] = {key: each for key, each in features if each["dtype"] in ("video", "image")}
            """What ``info.json`` says of each."""

    @property
    def shares_files(self) -> bool:
        """Whether a file may hold several episodes."""
        return self.version == "v3.0"

    def path(self, name: str) -> str:
        """The path or the URL of a file of the dataset."""
        return _under(self.root, name)

    def episodes(self, videos: list[str]) -> list[Episode]:
        """All of them, with the files of the cameras in ``videos``."""
        return list(self._episodes_3(videos) if self.shares_files else self._episodes_2(videos))

    def tasks(self) -> dict[int, str]:
        """The text for each ``task_index``."""
        with _blaming(path := self.path("meta/tasks.parquet" if self.shares_files else "meta/tasks.jsonl")):
            if not self.shares_files:
                return {int(task["task_index"]): task["task"] for task in _read_lines(path)}
            # The texts are the index of a DataFrame, which has no name in older datasets. They go by their position.
            rows = [row for batch in batches_of(path, lambda name: True) for row in batch.to_pylist()]
            return dict(enumerate(str(row.get("__index_level_0__", row.get("task"))) for row in rows))

    def statistics(self) -> Statistics:
        """Of the whole dataset. Empty if it has none."""
        by_episode = self.version == "v2.1"
        with _blaming(path := self.path("meta/episodes_stats.jsonl" if by_episode else "meta/stats.json")):
            try:
                if by_episode:
                    return _combined([episode["stats"] for episode in _read_lines(path)])
                stored = read_json(path).items()
            except FileNotFoundError:
                return {}
            return {key: {name: np.atleast_1d(values) for name, values in each.items()} for key, each in stored}

    def _named(self, template: str, **fields: object) -> str:
        try:
            return str(self._info[template].format(**fields))
        except (LookupError, AttributeError, ValueError):
            problem = f"{template} must be a template of {', '.join(fields)}, but is {self._info.get(template)!r}"
            raise error_at(self.info_path, None, problem) from None

    def _count(self, name: str) -> int:
        with _blaming(self.info_path):
            return positive_whole(name, self._info[name])

    def _episodes_2(self, videos: list[str]) -> Iterator[Episode]:
        chunk_size = self._count("chunks_size")
        with _blaming(path := self.path("meta/episodes.jsonl")):
            for number, length in sorted((each["episode_index"], each["length"]) for each in _read_lines(path)):
                place = {"episode_chunk": number // chunk_size, "episode_index": number}
                files = {key: (self._named("video_path", video_key=key, **place), 0.0) for key in videos}
                yield Episode(number, positive_whole("length", length), self._named("data_path", **place), files)

    def _episodes_3(self, videos: list[str]) -> Iterator[Episode]:
        """The files are numbered without gaps, so no folder is listed, which a web server might not allow."""
        missing, chunk_size, files_read = self._count("total_episodes"), self._count("chunks_size"), 0
        while missing > 0:
            chunk, file = divmod(files_read, chunk_size)
            with _blaming(path := self.path(f"meta/episodes/chunk-{chunk:03}/file-{file:03}.parquet")):
                for batch in batches_of(path, lambda name: name != "tasks" and not name.startswith("stats/")):
                    yield from (self._episode_3(row, videos) for row in batch.to_pylist())
                    missing -= len(batch)
            files_read += 1

    def _episode_3(self, row: dict[str, Any], videos: list[str]) -> Episode:
        def place(prefix: str) -> dict[str, int]:
            return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}

        files = {}
        for key in videos:
            name = self._named("video_path", video_key=key, **place(f"videos/{key}"))
            files[key] = name, float(row[f"videos/{key}/from_timestamp"])
        length = positive_whole("length", row["length"])
        return Episode(int(row["episode_index"]), length, self._named("data_path", **place("data")), files)


def _read_lines(path: str) -> list[Any]:
    with open_text(path) as text:
        return [json.loads(line) for line in text if line.strip()]


def _combined(episodes: list[dict[str, Any]]) -> Statistics:
    """The statistics of all frames, from those of each episode."""
    combined = {}
    for key in dict.fromkeys(key for episode in episodes for key in episode):
        parts = [episode[key] for episode in episodes if key in episode]
        low, high, means, stds, counts = (
            np.array([part[name] for part in parts]) for name in ("min", "max", "mean", "std", "count")
        )
        mean = np.average(means, 0, counts.ravel())
        std = np.sqrt(np.average(stds**2 + (means - mean) ** 2, 0, counts.ravel()))
        combined[key] = {"min": low.min(0), "max": high.max(0), "mean": mean, "std": std, "count": counts.sum(0)}
    return combined
