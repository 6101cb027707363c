"""Brings pictures of any size and format to one size of 4:2:0, without changing what their samples mean."""

import av
from av.filter import Graph

from torchvid.index import PictureFormat
from torchvid.index.formats import LEFT_CHROMA, UNSPECIFIED
from torchvid.kernel.colour import HLG_TRANSFER, PQ_TRANSFER

_BT709, _BT601, _BT2020 = 1, 5, 9
# The matrices that swscale knows. Any other passes through it unchanged, under BT.601's name on both sides.
_MATRICES = {_BT709: _BT709, 4: 4, 7: 7, _BT2020: _BT2020, 10: _BT2020}


def prepared_format(source: PictureFormat, width: int, height: int) -> PictureFormat:
    """The source's colour in 4:2:0, with 10 bits for HDR and 8 otherwise. RGB becomes BT.709."""
    is_hdr = source.colour.transfer in (PQ_TRANSFER, HLG_TRANSFER)
    colour = source.colour._replace(matrix=_BT709, full_range=False) if source.is_rgb else source.colour
    if colour.matrix == 0:  # YUV that claims to be RGB, which decodes as BT.601
        colour = colour._replace(matrix=UNSPECIFIED)
    pixel_format, depth = ("yuv420p10le", 10) if is_hdr else ("yuv420p", 8)
    return PictureFormat(width, height, pixel_format, depth, False, colour, LEFT_CHROMA)


class Scaler:
    """Converts to ``target``. It believes the frame table's tags, as the kernel does, and not the pictures' own."""

    def __init__(self, target: PictureFormat) -> None:
        self._target = target
        self._input: object = None
        self._graph: Graph

    def __call__(self, picture: av.VideoFrame, source: PictureFormat) -> av.VideoFrame:
        picture.color_primaries = picture.color_trc = picture.colorspace = UNSPECIFIED
        picture.color_range = 0
        if (current := (picture.width, picture.height, picture.format.name, source)) != self._input:
            self._input, self._graph = current, self._build(picture, source)
        self._graph.vpush(picture)
        return self._graph.vpull()

    def _build(self, picture: av.VideoFrame, source: PictureFormat) -> Graph:
        target, graph = self._target, Graph()
        graph.threads = 1
        size = f"{picture.width}x{picture.height}"
        options = {"flags": "bilinear+accurate_rnd+full_chroma_inp", **_tags("in", source), **_tags("out", target)}
        graph.link_nodes(
            graph.add("buffer", video_size=size, pix_fmt=picture.format.name, time_base="1/1"),
            graph.add("scale", w=str(target.width), h=str(target.height), **options),
            graph.add("format", target.pixel_format),
            graph.add("buffersink"),
        ).configure()
        return graph


def _tags(side: str, picture: PictureFormat) -> dict[str, str]:
    if picture.is_rgb:
        return {}
    return {
        f"{side}_color_matrix": str(_MATRICES.get(picture.colour.matrix, _BT601)),
        f"{side}_range": "full" if picture.colour.full_range else "limited",
        f"{side}_chroma_loc": str(picture.chroma_location + 1),  # FFmpeg counts from 1
    }
