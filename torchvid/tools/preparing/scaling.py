"""Brings pictures of any size and format to one size of 4:2:0, without changing what their samples mean."""

from operator import mul

import av
from av.filter import Graph

from torchvid.engine.records import HLG_TRANSFER, LEFT_CHROMA, PQ_TRANSFER, RGB_MATRIX, UNSPECIFIED, PictureFormat

_BT709, _BT601, _BT2020 = 1, 5, 9
# The matrices that swscale knows. Any other passes through it unchanged, under BT.601's name on both sides.
_MATRICES = {_BT709: _BT709, 4: 4, 7: 7, _BT2020: _BT2020}

Box = tuple[float, float, float, float]
"""Top, left, height and width, as shares of a picture."""
_WHOLE = (0, 0, 1, 1)


def prepared_format(source: PictureFormat, width: int, height: int) -> PictureFormat:
    """The source's colour in 4:2:0, with 10 bits for HDR and 8 otherwise. RGB becomes BT.709."""
    is_hdr = source.colour.transfer in (PQ_TRANSFER, HLG_TRANSFER)
    colour = source.colour._replace(matrix=_BT709, full_range=False) if source.is_rgb else source.colour
    if colour.matrix == RGB_MATRIX:  # on YUV, where the kernel takes it for no tag
        colour = colour._replace(matrix=UNSPECIFIED)
    pixel_format, depth = ("yuv420p10le", 10) if is_hdr else ("yuv420p", 8)
    return PictureFormat(width, height, pixel_format, depth, False, colour, LEFT_CHROMA)


class Scaler:
    """Converts ``box`` to ``target``. It believes the frame table's tags, as the kernel does."""

    def __init__(self, target: PictureFormat, box: Box) -> None:
        self._target, self._box = target, box
        self._source: PictureFormat | None = None
        self._graph: Graph

    def __call__(self, picture: av.VideoFrame, tags: PictureFormat) -> av.VideoFrame:
        picture.color_primaries = picture.color_trc = picture.colorspace = UNSPECIFIED
        picture.color_range = av.video.reformatter.ColorRange.UNSPECIFIED
        source = tags._replace(width=picture.width, height=picture.height, pixel_format=picture.format.name)
        if source != self._source:
            self._source, self._graph = source, _graph(source, self._target, self._box)
        self._graph.vpush(picture)
        return self._graph.vpull()


def _graph(source: PictureFormat, target: PictureFormat, box: Box) -> Graph:
    """The resize is bilinear, like ``Resize``. Chroma is then halved sharply, as enlarging it again will blur it."""
    graph = Graph()
    graph.threads = 1
    size = f"{source.width}x{source.height}"
    nodes = [graph.add("buffer", video_size=size, pix_fmt=source.pixel_format, time_base="1/1")]

    def convert(method: str, result: PictureFormat) -> PictureFormat:
        options = {"flags": f"{method}+accurate_rnd+full_chroma_inp", **_tags("in", source), **_tags("out", result)}
        nodes.append(graph.add("scale", w=str(result.width), h=str(result.height), **options))
        nodes.append(graph.add("format", result.pixel_format))
        return result

    full_chroma = target._replace(pixel_format=target.pixel_format.replace("420", "444"))
    if box != _WHOLE:  # which may start between two chroma samples
        source = convert("bilinear", full_chroma._replace(width=source.width, height=source.height))
        y, x, height, width = map(round, map(mul, box, 2 * (source.height, source.width)))
        source = source._replace(width=max(width, 1), height=max(height, 1))
        nodes.append(graph.add("crop", x=str(x), y=str(y), w=str(source.width), h=str(source.height)))
    if source[:2] != target[:2]:
        source = convert("bilinear", full_chroma)
    convert("lanczos", target)
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    return graph


def _tags(side: str, picture: PictureFormat) -> dict[str, str]:
    if picture.is_rgb:
        return {}
    return {
        f"{side}_color_matrix": str(_MATRICES.get(picture.colour.matrix, _BT601)),
        f"{side}_range": "full" if picture.colour.full_range else "limited",
        f"{side}_chroma_loc": str(picture.chroma_location + 1),  # FFmpeg counts from 1
    }
