"""Draws rows of frames, with captions, as one picture."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from PIL.Image import Image

COLUMNS = 8

_TILE_SIDE = 192  # the longer one
_MIN_PITCH = 112  # room for a caption
_GAP, _LINE, _FONT_SIZE = 4, 18, 13
_WAVE_HEIGHT, _WAVE_COLOUR = 41, (96, 200, 255)
_BACKGROUND, _TITLE_COLOUR, _CAPTION_COLOUR = "#181818", "#ffffff", "#b8b8b8"


class Strip(NamedTuple):
    """A titled sequence of frames. It wraps after ``COLUMNS``."""

    title: str
    frames: Sequence[Tensor] | Tensor
    """Each is ``[C, H, W]`` or ``[H, W, C]``, with 3 channels or 1, and all have one shape."""
    captions: Sequence[str]
    sound: tuple[Tensor, Tensor] | None = None
    """Samples ``[C, S]`` to draw under the frames, and ``[S]`` whether each is padding."""


def caption(seconds: float, index: int | None, is_pad: bool = False) -> str:
    """What stands under a frame."""
    return f"{'' if index is None else f'#{index}  '}{seconds:.3f} s{'  pad' * is_pad}"


def draw_sheet(strips: Sequence[Strip]) -> "Image":
    """The strips, one under another."""
    from PIL import Image, ImageDraw, ImageFont  # only those who draw wait for Pillow

    tiles = [[_tile(frame) for frame in _as_bytes(strip.frames)] for strip in strips]
    pitch = max([_MIN_PITCH, *(tile.width for row in tiles for tile in row)]) + _GAP
    places, titles, waves, top = [], [], [], _GAP
    for strip, row in zip(strips, tiles, strict=True):
        titles.append(top)
        top += _LINE * bool(strip.title)
        for first in range(0, len(row), COLUMNS):
            line = zip(row[first : first + COLUMNS], strip.captions[first:], strict=False)
            places += [(_GAP + column * pitch, top, tile, text) for column, (tile, text) in enumerate(line)]
            top += row[0].height + _LINE + _GAP
        if strip.sound is not None and not strip.sound[1].all():
            waves.append((top, _waveform(*strip.sound, min(len(row), COLUMNS) * pitch - _GAP)))
            top += _WAVE_HEIGHT + _GAP
    font = ImageFont.load_default(_FONT_SIZE)
    # The built-in font has little beyond ASCII, and an escape says more than a blank box.
    texts = [strip.title.encode("unicode_escape").decode() for strip in strips]
    right = max([*(left + pitch for left, *_ in places), *(int(font.getlength(text)) + 2 * _GAP for text in texts)])
    sheet = Image.new("RGB", (right, top), _BACKGROUND)
    pen = ImageDraw.Draw(sheet)
    for top, text in zip(titles, texts, strict=True):
        pen.text((_GAP, top), text, _TITLE_COLOUR, font)
    for left, top, tile, text in places:
        sheet.paste(tile, (left, top))
        pen.text((left, top + tile.height + 1), text, _CAPTION_COLOUR, font)
    for top, wave in waves:
        sheet.paste(_WAVE_COLOUR, (_GAP, top), wave)
    return sheet


def _waveform(samples: Tensor, is_pad: Tensor, width: int) -> "Image":
    """A mask whose columns each reach as far as the loudest sample of their time. Full scale fills its height."""
    from PIL import Image

    levels = torch.where(is_pad, -1, samples.detach().float().abs().amax(0) * (_WAVE_HEIGHT // 2)).cpu()
    peaks = torch.nn.functional.adaptive_max_pool1d(levels[None], width)
    return Image.fromarray(((torch.arange(_WAVE_HEIGHT)[:, None] - _WAVE_HEIGHT // 2).abs() <= peaks).numpy())


def _as_bytes(frames: Sequence[Tensor] | Tensor) -> Sequence[Tensor]:
    """Floats count from 0 to 1. Normalised ones, which reach beyond, are stretched so that all of them show."""
    if not len(frames) or frames[0].dtype is torch.uint8:
        return list(frames)
    low = min(0.0, *(float(frame.detach().float().min()) for frame in frames))
    high = max(1.0, *(float(frame.detach().float().max()) for frame in frames))
    return [((frame.detach().float() - low) * (255 / (high - low))).round().to(torch.uint8) for frame in frames]


def _tile(frame: Tensor) -> "Image":
    from PIL import Image

    if 3 not in (frame.shape[0], frame.shape[-1]) and 1 in (frame.shape[0], frame.shape[-1]):
        frame = frame.squeeze(0 if frame.shape[0] == 1 else -1).expand(3, -1, -1)
    if 3 not in (frame.shape[0], frame.shape[-1]):
        raise ValueError(f"a frame to draw must be [3, H, W] or [H, W, 3], got {list(frame.shape)}")
    tile = Image.fromarray((frame.permute(1, 2, 0) if frame.shape[0] == 3 else frame).cpu().numpy())
    tile.thumbnail((_TILE_SIDE, _TILE_SIDE))
    return tile
