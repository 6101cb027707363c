"""Draw samplers.svg and transforms.svg from what the real samplers and transforms pick.

Run it as ``python docs/draw_figures.py``.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, indent

import numpy as np

from torchvid import samplers as s
from torchvid import transforms as t
from torchvid.timeline import Timeline

COLOURS = ["#1f6fb2", "#d9730d", "#2a9d62"]
INK, PALE, KEYFRAME = "#24292f", "#e4e8ec", "#9aa4af"
WIDTH = 900

VIDEO = Timeline(np.arange(60) / 10, 6.0, np.arange(0, 60, 15))
SAMPLERS: list[Callable[[Timeline, np.random.Generator], s.Selection]] = [
    s.RandomIndexClips(4, stride=3),
    s.RandomIndexClips(4, stride=3, keyframes=True),
    s.RegularIndexClips(4, stride=3),
    s.RegularIndexClips(4, stride=3, num_clips=3),
    s.RandomTimeClips(4, fps=5, num_clips=2),
    s.RegularTimeClips(4, fps=5, every=2),
    s.UniformFrames(6),
    s.UniformFrames(fps=2, jitter=True),
    s.UniformFrames(4, keyframes=True),
]

PICTURE_HEIGHT, PICTURE_WIDTH = 360, 640
CHAINS: dict[str, list[t.Transform]] = {
    "CenterCrop(224)": [t.CenterCrop(224)],
    "Resize(256), CenterCrop(224)": [t.Resize(256), t.CenterCrop(224)],
    "Resize(256), ThreeCrop(224)": [t.Resize(256), t.ThreeCrop(224)],
    "RandomCrop(224)": [t.RandomCrop(224)],
    "RandomResizedCrop(224)": [t.RandomResizedCrop(224)],
    "FitPixels(100_000, multiple_of=28)": [t.FitPixels(100_000, multiple_of=28)],
}


def shape(tag: str, **attributes: str | float) -> Element:
    text = {name: value if isinstance(value, str) else f"{value:.4g}" for name, value in attributes.items()}
    return Element(tag, {name.replace("_", "-"): value for name, value in text.items()})


def label(text: str, x: float, y: float) -> Element:
    element = shape("text", x=x, y=y, fill=INK, font_family="monospace", font_size=12)
    element.text = text
    return element


def call(sampler: object) -> str:
    """The sampler as it would be written, without its default arguments."""
    given = {name: value for name, value in vars(sampler).items() if value != getattr(type(sampler), name, None)}
    arguments = [str(value) if name == "num_frames" else f"{name}={value}" for name, value in given.items()]
    return f"{type(sampler).__name__}({', '.join(arguments)})"


def draw_samplers() -> Iterator[Element]:
    left, cell = 350, 9
    for frame in range(0, len(VIDEO), 10):
        yield label(f"{VIDEO.pts[frame]:g} s", left + frame * cell, 20)
    for row, sampler in enumerate(SAMPLERS):
        top = 30 + row * 28
        fills = [KEYFRAME if frame in VIDEO.keyframes else PALE for frame in range(len(VIDEO))]
        clips = np.atleast_2d(sampler(VIDEO, np.random.default_rng(0)).indices)
        for clip, colour in zip(clips, COLOURS, strict=False):
            for frame in clip:
                fills[frame] = colour
        yield label(call(sampler), 10, top + 14)
        for frame, fill in enumerate(fills):
            yield shape("rect", x=left + frame * cell, y=top, width=cell - 2, height=20, fill=fill)


def draw_transforms() -> Iterator[Element]:
    zoom = 0.42
    for panel, (title, chain) in enumerate(CHAINS.items()):
        x, y = 15 + panel % 3 * 300, 30 + panel // 3 * 215
        rng = np.random.default_rng(2)
        draws = [view for _ in COLOURS for view in t.fold(chain, PICTURE_HEIGHT, PICTURE_WIDTH, 1.0, 1, rng)]
        yield label(title, x, y - 9)
        yield shape("rect", x=x, y=y, width=PICTURE_WIDTH * zoom, height=PICTURE_HEIGHT * zoom, fill=PALE)
        for view, colour in zip(dict.fromkeys(draws), COLOURS, strict=False):
            top, left, height, width = (side * zoom for side in view.box)
            style: dict[str, str | float] = {"fill": colour, "fill_opacity": 0.15, "stroke": colour, "stroke_width": 2}
            yield shape("rect", x=x + left, y=y + top, width=width, height=height, **style)
        yield label("gives {} x {}".format(*draws[0].size), x, y + PICTURE_HEIGHT * zoom + 17)


def save(name: str, height: int, elements: Iterator[Element]) -> None:
    svg = shape("svg", xmlns="http://www.w3.org/2000/svg", width=WIDTH, height=height, viewBox=f"0 0 {WIDTH} {height}")
    svg.extend([shape("rect", width=WIDTH, height=height, fill="white"), *elements])
    indent(svg, space="")
    ElementTree(svg).write(Path(__file__).with_name(name))


if __name__ == "__main__":
    save("samplers.svg", 290, draw_samplers())
    save("transforms.svg", 425, draw_transforms())
