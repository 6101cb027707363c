"""Draw samplers.svg, transforms.svg and images/pixel-transforms.jpg with the real samplers and transforms.

Run it as ``python docs/draw_figures.py``.
"""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, indent

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

import torchvid as tv
from torchvid import samplers as s
from torchvid import transforms as t
from torchvid.cli.chains import parse_chain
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

TILE, SEED = 104, 1
PIXEL_CHAINS = [
    "ResizeToCover(104)",
    "Letterbox(104, fill=60), RandomHorizontalFlip()",
    "ColorJitter(0.4, 0.4, 0.4, 0.1)",
    "RandomGrayscale(0.5)",
    "RandomSolarize(128)",
    "GaussianBlur(13, sigma=(0.1, 4))",
    "RandomRotation(30, 'bilinear')",
    "RandomAffine(10, (0.2, 0.2), (0.6, 1.2), shear=20)",
    "RandAugment(4, 7)",
    "RandAugment.from_timm('rand-m7-n4-mstd0.5-inc1')",
    "RandomErasing(1, value='random')",
    "RandomApply([RandomGrayscale(1), GaussianBlur(9, 2)])",
]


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


def scene() -> bytes:
    """A video of one frame: a house under a sky."""
    sky = np.linspace((60, 120, 210), (225, 225, 215), 312).astype(np.uint8)
    picture = Image.fromarray(sky[:, None].repeat(416, axis=1))
    pen = ImageDraw.Draw(picture)
    pen.ellipse((270, 30, 340, 100), "#f5cd46")
    pen.ellipse((-150, 200, 300, 480), "#4f9a4a")
    pen.ellipse((120, 225, 600, 480), "#35773d")
    pen.rectangle((100, 150, 230, 255), "#e6d7b9")
    pen.polygon([(82, 150), (165, 80), (248, 150)], "#b5402f")
    pen.rectangle((118, 185, 152, 255), "#5a3a28")
    pen.rectangle((175, 178, 212, 215), "#2f5f96")
    for x in range(246, 416, 20):
        pen.rectangle((x, 222, x + 8, 268), "#f0f0e8")
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 1, {"crf": "10"}, width=picture.width, height=picture.height)
        container.mux([*stream.encode(av.VideoFrame.from_image(picture)), *stream.encode(None)])
    return file.getvalue()


def draw_pixel_transforms() -> Image.Image:
    """Four draws of each chain."""
    video, panel_width, panel_height = scene(), WIDTH // 2, TILE + 34
    figure = Image.new("RGB", (WIDTH, panel_height * len(PIXEL_CHAINS) // 2 + 8), "white")
    for panel, text in enumerate(PIXEL_CHAINS):
        x, y = 11 + panel % 2 * panel_width, 30 + panel // 2 * panel_height
        chain = parse_chain(text)
        fit = [] if isinstance(chain[0], t.Letterbox) else [t.ResizeToCover(TILE)]
        rows = tv.videos([video], seed=SEED).transform_clips(*fit, *chain, num_views=4)
        for view, (frame,) in enumerate(tv.decode(list(rows), layout="THWC")["video"][0]):
            figure.paste(Image.fromarray(frame.numpy()), (x + view * (TILE + 4), y))
        ImageDraw.Draw(figure).text((x, y - 20), text, INK, ImageFont.load_default(14))
    return figure


def save(name: str, height: int, elements: Iterator[Element]) -> None:
    svg = shape("svg", xmlns="http://www.w3.org/2000/svg", width=WIDTH, height=height, viewBox=f"0 0 {WIDTH} {height}")
    svg.extend([shape("rect", width=WIDTH, height=height, fill="white"), *elements])
    indent(svg, space="")
    ElementTree(svg).write(Path(__file__).with_name(name))


if __name__ == "__main__":
    save("samplers.svg", 290, draw_samplers())
    save("transforms.svg", 425, draw_transforms())
    draw_pixel_transforms().save(Path(__file__).with_name("images") / "pixel-transforms.jpg", quality=75, optimize=True)
