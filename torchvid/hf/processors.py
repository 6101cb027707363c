"""A batch as the arguments of one of transformers' video processors."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

_FACTS = ("pts", "indices", "is_pad", "fps", "num_frames", "first_pts")
_DIGITS = 4  # of a number of frames, so that one that is whole but for float64's rounding comes out whole


def processor_inputs(batch: Mapping[str, Any], key: str = "video") -> dict[str, Any]:
    """The arguments that give a processor the batch's clips as they are, and when their frames were shown.

    Use it as ``processor(text=prompts, **processor_inputs(batch))``. The processor then neither samples nor resizes,
    so the clips must have a size that it can cut into patches. The videos go row by row, and in a row's own order.

    Args:
        batch: From ``decode_clips`` or ``tv.decode``, as uint8 and with the time axis first. It may be ragged.
        key: The field that holds the clips.
    """
    names = [key, *[f"{key}_{fact}" for fact in _FACTS]]
    if missing := [name for name in names if name not in batch]:
        raise KeyError(
            f"processor_inputs takes a batch from decode_clips, but this one has no {missing[0]!r}, only "
            f"{list(batch)}. Name the video's field with key=..."
        )
    videos, metadata = [], []
    for video, pts, *facts in _clips(key, *[batch[name] for name in names]):
        videos.append(_checked(video, pts))
        height, width = videos[-1].shape[-2:]
        metadata.append({"height": height, "width": width, **_timing(pts, *facts)})
    if not videos:
        return {}
    return {"videos": videos, "video_metadata": metadata, "do_resize": False, "do_sample_frames": False}


def _clips(key: str, *fields: Any) -> Iterator[tuple[Any, ...]]:
    """Each clip with its facts."""
    for row in zip(*fields, strict=True):
        videos, pts, indices, is_pad, *about_source = row
        is_list = isinstance(videos, list)
        try:
            # A row's own field of one of these names is in the batch in place of ours.
            numbers = [np.broadcast_to(_numbers(each), len(videos) if is_list else 1) for each in about_source]
        except (TypeError, ValueError):
            raise ValueError(
                f"{key}_fps, {key}_num_frames and {key}_first_pts must be numbers, but a row has {about_source}. "
                "Rename the rows' own field, so that the batch has the video's."
            ) from None
        own = (videos, pts, indices, is_pad)
        yield from zip(*(own if is_list else [[each] for each in own]), *numbers, strict=True)


def _numbers(value: Any) -> Any:
    numbers = np.asarray(value.cpu() if isinstance(value, torch.Tensor) else value, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError
    return numbers


def _checked(video: torch.Tensor, pts: torch.Tensor) -> torch.Tensor:
    """``video`` as ``[T, C, H, W]``."""
    if video.dtype != torch.uint8:
        raise ValueError(
            f"A processor scales and normalises the pixels itself, but these are {video.dtype}. "
            "Drop dtype, mean and std from decode_clips."
        )
    if pts.ndim == 0:
        raise ValueError("A processor takes a time axis, which a bare number leaves out. Put the number in a list.")
    if pts.ndim > 1:
        raise ValueError("A processor takes no view axis. Drop num_clips, num_views and ThreeCrop.")
    if len(video) != len(pts) or 3 not in (video.shape[1], video.shape[3]):
        raise ValueError(f"A processor takes frames, but a clip has shape {tuple(video.shape)}. Drop layout='CTHW'.")
    return video if video.shape[1] == 3 else video.permute(0, 3, 1, 2)


def _timing(
    pts: torch.Tensor, indices: torch.Tensor, is_pad: torch.Tensor, fps: float, num_frames: float, first_pts: float
) -> dict[str, Any]:
    """The fields of ``VideoMetadata`` from which transformers works out times.

    It takes a frame to be shown at ``index / fps``, and the clip to have ``fps * frames / total_num_frames`` frames a
    second. That holds only for a whole video of constant rate. So the indices given here are the true times, in frames
    of the average length, and the total is the stretch that the clip stands for.
    """
    fps = float(fps) if fps > 0 else 1.0  # A masked row has no rate.
    places = (pts.numpy(force=True) - first_pts) * fps
    real = np.flatnonzero(~is_pad.numpy(force=True))
    total = float(len(places))
    if real.size and (reach := np.ptp(places[real])) > 0:
        # Frames that go from a video's first to its last stand for all of it, as in the models' own training.
        is_whole = np.ptp(indices.numpy(force=True)) == num_frames - 1
        count = np.ptp(real) + 1
        parts = num_frames if is_whole else count
        total *= reach * parts / (parts - 1) / count
    return {
        "fps": fps,
        "frames_indices": places.round(_DIGITS).tolist(),
        "total_num_frames": round(float(total), _DIGITS),
        "duration": float(total) / fps,
    }
