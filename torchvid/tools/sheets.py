"""Contact sheets: what the model will see."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from torchvid.annotations import read_dataset
from torchvid.arguments import positive_whole
from torchvid.batches import decode
from torchvid.batches.audio import Audio
from torchvid.batches.clip import Clip
from torchvid.batches.sounds import SOUND_FACTS
from torchvid.datapipes import Videos
from torchvid.errors import VideoError
from torchvid.frames import FrameBatch, strips_of
from torchvid.samplers import RandomIndexClips, Sampler
from torchvid.sheet import Strip, caption, draw_sheet
from torchvid.sources import Source, source_name
from torchvid.sources.kinds import Location

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SHEET_FRAMES = 2048

_WAVEFORM_RATE = 16_000


def contact_sheet(frames: FrameBatch | Mapping[str, Any], key: str = "video") -> "Image":
    """A Pillow image of a ``FrameBatch``, or of the clips in ``batch[key]``, with each frame's index and time.

    Any device, dtype and layout will do. Normalised pixels are stretched back into the visible range.
    A clip that has sound gets its waveform.

    Args:
        frames: A ``FrameBatch``, or a batch from a pipeline or from ``decode``. At most 2,048 frames.
        key: The batch's field that holds the clips.
    """
    if isinstance(frames, FrameBatch):
        return _draw(strips_of(frames, MAX_SHEET_FRAMES + 1))
    clip_keys = [name for name in frames if f"{name}_pts" in frames]
    if key not in clip_keys:
        raise ValueError(f"the batch has no clips under {key!r}; pass key=, with one of its keys of clips: {clip_keys}")
    return _draw([strip for row in range(len(frames[key])) for strip in _strips(frames, key, row, f"clip {row}")])


def preview(
    data: Location,
    *,
    root: Location | None = None,
    sampler: Sampler | None = None,
    transforms: Sequence[object] = (),
    count: int = 6,
    seed: int = 0,
) -> "Image":
    """A contact sheet of clips from ``count`` random rows of a dataset, each under its file's name and its label.

    A bad video's error takes the place of its clip, and is listed in the image's ``info["errors"]``.

    Args:
        data: A folder, a list, a CSV file, Parquet or JSON Lines files, tar shards, a LeRobot dataset or one video.
        root: Where a list's relative paths start. By default, its own folder.
        sampler: Chooses each clip's frames. By default 8 frames, 4 apart, from a random start.
        transforms: What ``transform_clips`` would be given. By default, frames are shown whole.
        count: How many rows to show. A dataset with fewer is gone through again.
        seed: Chooses the rows, the frames and the transforms' draws.
    """
    rows = read_dataset(data, root)
    pipe = Videos(rows, shuffle=True, seed=seed, rank=0, world_size=1)
    pipe = pipe.sample_clips(sampler or RandomIndexClips(8, stride=4))
    if transforms:
        pipe = pipe.transform_clips(*transforms)
    passes = (row for _ in range(positive_whole("count", count)) for row in pipe)
    strips: list[Strip] = []
    errors = []
    for _, row in zip(range(count), passes, strict=False):
        title = source_name(row["video"].source)
        if isinstance(label := row.get("label"), int):
            title += f"   label {rows.classes[label] if 0 <= label < len(rows.classes) else label}"
        if "episode_index" in row and "task" in row:
            title += f"   episode {row['episode_index']}   {row['task']}"
        try:
            batch, first = decode([{"video": row["video"]}]), len(strips)
            strips += _strips(batch, "video", 0, title)
            for number, indices in enumerate(batch["video_indices"].flatten(0, -2), first):
                strips[number] = strips[number]._replace(sound=_sound_of(row["video"].source, indices))
        except VideoError as error:
            errors.append(str(error))
            strips.append(Strip(str(error), [], []))
        _check_size(strips)
    sheet = draw_sheet(strips)
    sheet.info["errors"] = errors
    return sheet


def _sound_of(source: Source, indices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sound during these frames. It is decoded by itself, so that the frames are shown even if it is damaged."""
    ends = Clip(source, [int(indices.min()), int(indices.max())])
    batch = decode([ends.with_audio(Audio(_WAVEFORM_RATE, 1, None))])
    return batch["video_audio"][0], batch["video_audio_is_pad"][0]


def _strips(batch: Mapping[str, Any], key: str, row: int, title: str) -> Iterator[Strip]:
    fields = [batch[key + suffix][row] for suffix in ("", "_pts", "_indices", "_is_pad", "_box", "_flip")]
    has_views = fields[-1].ndim == 1
    views = zip(*fields, strict=True) if has_views else [tuple(fields)]
    sound = [batch[f"{key}_{fact}"][row] for fact in SOUND_FACTS if f"{key}_{fact}" in batch]
    sounds = list(zip(*sound, strict=True)) if has_views else [tuple(sound)]
    for view, (clip, times, indices, is_pad, box, flip) in enumerate(views):
        if clip.ndim == 3:  # A frame with no time axis.
            clip, times, indices, is_pad = clip[None], times.view(1), indices.view(1), is_pad.view(1)
        is_channels_first = clip.shape[0] != len(times) or not {1, 3} & {clip.shape[1], clip.shape[3]}
        top, left, height, width = torch.round(box).long().tolist()
        notes = [title, f"view {view}" * has_views, f"box {width}x{height} at ({left}, {top})", "flipped" * bool(flip)]
        yield Strip(
            "   ".join(filter(None, notes)),
            clip.transpose(0, 1) if is_channels_first else clip,
            list(map(caption, times.tolist(), indices.tolist(), is_pad.tolist())),
            sounds[view] if sound else None,
        )


def _draw(strips: list[Strip]) -> "Image":
    if not strips:
        raise ValueError("there is no frame to draw")
    _check_size(strips)
    return draw_sheet(strips)


def _check_size(strips: list[Strip]) -> None:
    if sum(len(strip.frames) for strip in strips) > MAX_SHEET_FRAMES:
        raise ValueError(f"a contact sheet holds at most {MAX_SHEET_FRAMES} frames; choose fewer")
