"""What a prepared video looks like: its size, its quality and the structure of its groups of pictures."""

from dataclasses import dataclass

from torchvid.arguments import whole

DEFAULT_SHORT_SIDE = 256
DEFAULT_QUALITY = 18
QUALITIES = range(1, 52)  # 0 would be lossless, in a profile that NVDEC and most players refuse


@dataclass(frozen=True)
class Recipe:
    """Users choose the first two fields. The others are the winners of ``python -m benchmarks.layouts``."""

    short_side: int = DEFAULT_SHORT_SIDE
    quality: int = DEFAULT_QUALITY
    codec: str = "h264"
    group: int = 33
    """Frames from one IDR picture to the next."""
    b_frames: int = 15
    """Droppable pictures between two references."""

    def __post_init__(self) -> None:
        if whole("short_side", self.short_side) < 16:
            raise ValueError(f"short_side must be at least 16, got {self.short_side}")
        if whole("quality", self.quality) not in QUALITIES:
            raise ValueError(f"quality is a CRF from 1 (best) to 51 (smallest), got {self.quality}")

    def size_for(self, width: int, height: int) -> tuple[int, int]:
        """The prepared width and height: even, as 4:2:0 needs, and no larger than these unless they are 1."""
        scale = min(1.0, self.short_side // 2 * 2 / min(width, height))
        width, height = (2 * max(1, min(round(side * scale / 2), side // 2)) for side in (width, height))
        return width, height

    def encoder(self, is_hdr: bool) -> tuple[str, dict[str, str]]:
        """An encoder's name and options. HDR needs 10 bits, which NVDEC and players take only in HEVC."""
        structure = f"keyint={self.group}:bframes={self.b_frames}:b-adapt=0:b-pyramid=0:scenecut=0:open-gop=0"
        options = {"crf": str(self.quality)}
        if is_hdr or self.codec == "hevc":
            params = f"{structure}:rc-lookahead=20:log-level=none:pools=none:frame-threads=1:info=0"
            return "libx265", options | {"preset": "veryfast", "tune": "psnr", "x265-params": params}
        return "libx264", options | {"preset": "faster", "tune": "psnr", "x264-params": structure}
