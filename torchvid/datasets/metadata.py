"""What probing has found of each row's video."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False, repr=False)
class RowsMetadata:
    """Read-only arrays with an entry for each row. They describe the whole video, whatever the row's window.

    The names mean what they do in ``VideoMetadata``. A video that cannot be opened has zeros and NaNs.
    """

    width: NDArray[np.int64]
    height: NDArray[np.int64]
    num_frames: NDArray[np.int64]
    num_keyframes: NDArray[np.int64]
    max_keyframe_spacing: NDArray[np.int64]
    begin_stream_seconds: NDArray[np.float64]
    end_stream_seconds: NDArray[np.float64]
    duration_seconds: NDArray[np.float64]
    average_fps: NDArray[np.float64]
    pixel_aspect_ratio: NDArray[np.float64]
    rotation: NDArray[np.float64]
    """0 where there is none."""
    bit_rate: NDArray[np.float64]
    """NaN where the container does not say."""
    aspect_ratio: NDArray[np.float64]
    """Width over height as the video is shown: after rotation, and with square pixels."""
    has_audio: NDArray[np.bool_]
    error: NDArray[Any]
    """Empty for a good video, and otherwise the error's class and cause, as in ``"NotAVideoError: ..."``."""

    def __post_init__(self) -> None:
        for values in vars(self).values():
            values.flags.writeable = False

    @property
    def ok(self) -> NDArray[np.bool_]:
        """Whether the video could be opened."""
        return np.asarray(self.error == "")

    def __len__(self) -> int:
        return len(self.error)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "RowsMetadata":
        return RowsMetadata(**{name: values[rows] for name, values in vars(self).items()})

    def __repr__(self) -> str:
        return f"<RowsMetadata: {len(self)} rows, {len(self) - self.ok.sum()} with errors; {', '.join(vars(self))}>"

    @classmethod
    def joined(cls, parts: Sequence["RowsMetadata"]) -> "RowsMetadata":
        """The rows of ``parts``, one after another."""
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})


_DTYPES: dict[Any, type[Any]] = {
    NDArray[np.int64]: np.int64,
    NDArray[np.float64]: np.float64,
    NDArray[np.bool_]: np.bool_,
}
NUMBERS = {field.name: _DTYPES[field.type] for field in fields(RowsMetadata) if field.name != "error"}
"""The dtype of each field but ``error``."""
