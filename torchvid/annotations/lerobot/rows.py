"""``read_lerobot``: a row for each frame of a robot dataset."""

from collections.abc import Iterable, Mapping
from typing import Any

from torchvid.annotations.lerobot.columns import (
    CameraColumn,
    Neighbours,
    NeighboursColumn,
    NumbersColumn,
    PaddingColumn,
    TaskColumn,
)
from torchvid.annotations.lerobot.meta import Statistics
from torchvid.annotations.lerobot.recording import TOLERANCE, Recording
from torchvid.arguments import real
from torchvid.cached import cached_property
from torchvid.datasets import Rows
from torchvid.datasets.columns import Column
from torchvid.sources.kinds import Location

_MOST_STEPS = 1 << 40  # Beyond any episode, and within 64 bits.


class RobotRows(Rows):
    """``Rows`` with a LeRobot dataset's cameras, rate and statistics. Their slices and other subsets keep these."""

    cameras: list[str]
    """The fields that hold colour pictures."""
    depth_cameras: list[str]
    """The fields that hold pictures of one channel."""
    fps: float
    """The dataset's frames a second."""

    def __init__(self, columns: Mapping[str, Column], recording: Recording) -> None:
        super().__init__(columns)
        self._meta, self.fps = recording.meta, recording.meta.fps
        self.cameras = [key for key, camera in recording.cameras.items() if camera.lookup is None]
        self.depth_cameras = [key for key in recording.cameras if key not in self.cameras]

    @cached_property
    def stats(self) -> Statistics:
        """For each feature, its ``mean``, ``std``, ``min``, ``max`` and so on, over the whole dataset."""
        return self._meta.statistics()


def read_lerobot(
    root: Location,
    delta_timestamps: Mapping[str, Iterable[float]] | None = None,
    episodes: Iterable[int] | None = None,
    cameras: Iterable[str] | None = None,
    tolerance: float = TOLERANCE,
) -> RobotRows:
    """A row for each frame of a LeRobot dataset, v2.0, v2.1 or v3.0. Decoded as float32, it is LeRobot's own item.

    Args:
        root: The path or the URL of the folder that holds ``meta/info.json``.
        delta_timestamps: For some features or cameras, the seconds from the frame at which they are wanted. These
            gain a time axis, and a field such as ``action_is_pad`` that marks the times beyond the episode.
        episodes: The numbers of the only episodes to read.
        cameras: The only cameras to give.
        tolerance: The seconds by which a delta may miss the frame grid, or a picture its timestamp.
    """
    if not (tolerance := real("tolerance", tolerance)) >= 0:
        raise ValueError(f"tolerance must be 0 or more seconds, got {tolerance}")
    if not isinstance(delta_timestamps, Mapping | None):
        raise TypeError(f"delta_timestamps must be a dict, such as {{'action': [0, 0.1]}}, got {delta_timestamps!r}")
    recording = Recording(root, episodes, cameras)
    frames, fps = recording.frames, recording.meta.fps
    steps = {key: _steps(key, deltas, fps, tolerance) for key, deltas in (delta_timestamps or {}).items()}
    if unknown := [key for key in steps if key not in recording.cameras and key not in frames.numbers]:
        known = [*recording.cameras, *frames.numbers]
        raise ValueError(f"delta_timestamps has {unknown[0]!r}, but the cameras and numeric features are {known}")
    columns: dict[str, Column] = {
        key: CameraColumn(camera, frames.starts, steps.get(key), tolerance) for key, camera in recording.cameras.items()
    }
    for key, values in frames.numbers.items():
        columns[key] = own = NumbersColumn(values)
        if key in steps:
            neighbours = Neighbours(frames.starts, steps[key])
            columns |= {key: NeighboursColumn(neighbours, own), f"{key}_is_pad": PaddingColumn(neighbours)}
    task = TaskColumn(recording.task_indices, recording.tasks)
    return RobotRows({**columns, **frames.others, "task": task}, recording)


def _steps(key: str, deltas: Any, fps: float, tolerance: float) -> list[int]:
    """Seconds, as whole frames."""
    name = f"delta_timestamps[{key!r}]"
    if not isinstance(deltas, Iterable) or not (seconds := [real(f"each of {name}", delta) for delta in deltas]):
        raise ValueError(f"{name} must be a list of one or more times in seconds, got {deltas!r}")
    for delta in seconds:
        if not (abs(delta * fps) < _MOST_STEPS and abs(delta * fps - round(delta * fps)) / fps <= tolerance):
            raise ValueError(
                f"{name} has {delta:g}, which is no whole number of frames: at {fps:g} frames a second, "
                f"a delta must be a multiple of 1/{fps:g} s, to within tolerance={tolerance:g}"
            )
    return [round(delta * fps) for delta in seconds]
