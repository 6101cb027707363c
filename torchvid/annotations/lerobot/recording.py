"""Some episodes of a dataset: their features, and where each camera has each of their frames."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchvid.annotations.files import error_at
from torchvid.annotations.lerobot import depth
from torchvid.annotations.lerobot.frames import Frames
from torchvid.annotations.lerobot.meta import Episode, Meta
from torchvid.annotations.parquet import read_parquet_file
from torchvid.annotations.patterns import reading
from torchvid.arguments import whole
from torchvid.batches.clip import Clip
from torchvid.batches.lookups import Lookup
from torchvid.datasets import Rows
from torchvid.datasets.columns import Column
from torchvid.sources import Source, source_name
from torchvid.sources.kinds import Location
from torchvid.sources.sequences import CellSequence

TOLERANCE = 1e-4
"""LeRobot's own, in seconds."""


class Take(NamedTuple):
    """One camera's pictures of one episode.

    The window reaches half a frame beyond the first and the last of them, so no rounding moves a picture across it.
    """

    source: Source
    name: str
    """From the dataset's root."""
    start: float
    end: float
    shift: float
    """What to add to a frame's timestamp for its time from ``start``."""


class Camera(NamedTuple):
    """One camera's pictures, with a take for each episode, in order."""

    takes: list[Take]
    timestamps: NDArray[Any]
    """Of every frame, in seconds."""
    lookup: Lookup | None
    is_video: bool


class Recording:
    """Reads the ``meta`` folder and the Parquet files, and opens no video."""

    def __init__(
        self, root: Location, episodes: Iterable[int] | None = None, cameras: Iterable[str] | None = None
    ) -> None:
        self.meta = meta = Meta(root)
        keys = _chosen_cameras(meta, cameras)
        videos = [key for key in keys if meta.cameras[key]["dtype"] == "video"]
        self.episodes = _chosen_episodes(meta, meta.episodes(videos), episodes)
        self.frames = Frames(meta, self.episodes)
        self.task_indices = self.frames.numbers["task_index"].ravel()
        self.tasks = meta.tasks()
        if unknown := set(np.unique(self.task_indices).tolist()) - self.tasks.keys():
            raise error_at(meta.root, None, f"a frame has the task_index {min(unknown)}, which its list of tasks lacks")
        if not np.isfinite(self.frames.numbers["timestamp"]).all():
            raise error_at(meta.root, None, "a frame's timestamp is not a finite number")
        self.cameras = {key: self._filmed(key) if key in videos else self._photographed(key) for key in keys}

    def takes(self) -> Rows:
        """A row for each camera of each episode, as a dataset of videos has them."""
        keys, count = list(self.cameras), len(self.episodes)
        if not keys:
            raise error_at(self.meta.info_path, None, "the dataset has no camera")
        takes = [self.cameras[key].takes[position] for position in range(count) for key in keys]
        tasks = [self.tasks[index] for index in self.task_indices[self.frames.starts[:-1]].tolist()]
        return Rows(
            {
                "video": [take.source for take in takes],
                "start": [max(take.start, 0.0) for take in takes],
                "end": [take.end for take in takes],
                "camera": keys * count,
                "episode_index": [episode.number for episode in self.episodes for _ in keys],
                "task": [task for task in tasks for _ in keys],
            }
        )

    def frames_of(self, row: int) -> range:
        """The positions of the frames that a row of ``takes`` shows."""
        position = row // len(self.cameras)
        return range(*self.frames.starts[position : position + 2])

    def clip_of(self, row: int) -> Clip:
        """All the frames of a row of ``takes``."""
        position, number = divmod(row, len(self.cameras))
        camera, frames = list(self.cameras.values())[number], self.frames_of(row)
        source, _, start, end, shift = camera.takes[position]
        times = camera.timestamps[frames.start : frames.stop].astype(np.float64) + shift
        return Clip(source, times=times, start=start, end=end, tolerance=TOLERANCE)

    def _filmed(self, key: str) -> Camera:
        meta, starts, margin = self.meta, np.array(self.frames.starts), 0.5 / self.meta.fps
        timestamps = self.frames.numbers["timestamp"].ravel()
        bounds = zip(timestamps[starts[:-1]].tolist(), timestamps[starts[1:] - 1].tolist(), strict=True)
        path_of, takes = cache(meta.path), []
        for episode, (first, last) in zip(self.episodes, bounds, strict=True):
            name, offset = episode.videos[key]
            takes.append(Take(path_of(name), name, offset + first - margin, offset + last + margin, margin - first))
        try:
            # Releases that read v2 decode every video as colour.
            is_depth = meta.shares_files and depth.is_depth(meta.cameras[key])
            return Camera(takes, timestamps, depth.depth_of_video(meta.cameras[key]) if is_depth else None, True)
        except (ValueError, TypeError, AttributeError) as error:
            raise error_at(meta.info_path, None, f"the encoding of {key!r} makes no sense ({error})") from None

    def _photographed(self, key: str) -> Camera:
        """An episode's images become a video at the dataset's rate, since they go by their rows and not by time."""
        fps, margin, feature = self.meta.fps, 0.5 / self.meta.fps, self.meta.cameras[key]
        paths = list(dict.fromkeys(path for path, _ in self.frames.origins.values()))
        with reading(lambda path: _images_in(path, key, self.meta.root), paths) as columns:
            cells = dict(zip(paths, columns, strict=True))
        takes = []
        for position, episode in enumerate(self.episodes):
            path, first = self.frames.origins[position]
            name = f"episode {episode.number} in column {key!r} of {source_name(path)}"
            images = CellSequence(name, cells[path], first, episode.length, fps)
            takes.append(Take(images, episode.data, -margin, episode.length / fps - margin, margin))
        timestamps = np.concatenate([np.arange(episode.length) / fps for episode in self.episodes])
        path, first = self.frames.origins[0]
        is_grey = depth.is_depth(feature) or depth.has_one_channel(feature)
        return Camera(takes, timestamps, depth.values_of_images(key, cells[path][first]) if is_grey else None, False)


def _images_in(path: str, key: str, root: str) -> Column:
    file = read_parquet_file(path, [key])
    return file.videos_in(key, file.place(key), root)


def _chosen_cameras(meta: Meta, cameras: Iterable[str] | None) -> list[str]:
    if isinstance(cameras, str):
        raise TypeError(f"cameras must be a list of names, such as [{cameras!r}]")
    keys = list(dict.fromkeys(meta.cameras if cameras is None else cameras))
    for key in keys:
        if key not in meta.cameras:
            raise ValueError(f"{source_name(meta.root)} has no camera {key!r}; it has {list(meta.cameras)}")
    return keys


def _chosen_episodes(meta: Meta, listed: list[Episode], wanted: Iterable[int] | None) -> list[Episode]:
    """In LeRobot's order: as they are stored in v3.0, and as they are asked for in v2."""
    episodes = {episode.number: episode for episode in listed}
    if not listed or len(episodes) < len(listed):
        raise error_at(meta.root, None, "it lists an episode twice" if listed else "it lists no episode")
    if wanted is None:
        return listed
    numbers = [whole("each of episodes", number) for number in wanted]
    if not numbers or len(set(numbers)) < len(numbers):
        raise ValueError("episodes must name at least one episode, and none twice")
    for number in numbers:
        if number not in episodes:
            known = f"its {len(episodes)} are numbered from {min(episodes)} to {max(episodes)}"
            raise ValueError(f"{source_name(meta.root)} has no episode {number}; {known}")
    return [episodes[number] for number in (sorted(numbers) if meta.shares_files else numbers)]
