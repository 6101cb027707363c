"""What a prepared video looks like: its size, its quality and the structure of its groups of pictures."""

from dataclasses import dataclass

from torchvid.arguments import whole

DEFAULT_SHORT_SIDE = 256
BEST_QUALITY = 13
"""The CRF of every file that need not be made smaller."""

_QUALITIES = range(1, 52)  # 0 would be lossless, in a profile that NVDEC and most players refuse
_CHROMA_OFFSET = -5  # Encoders give colour few bits since the eye forgives that, but a model sees R, G and B alike.


@dataclass(frozen=True)
class Recipe:
    """Users choose the first two fields. The others are the winners of ``python -m benchmarks.layouts``."""

    short_side: int = DEFAULT_SHORT_SIDE
    quality: int = BEST_QUALITY
    codec: str = "h264"
    group: int = 33
    """Frames from one IDR picture to the next."""
    b_frames: int = 15
    """Droppable pictures between two references."""
    cabac: bool = False
    """H.264's tighter entropy coder, which takes a CPU twice as long at these bit rates."""

    def __post_init__(self) -> None:
        for name in ("short_side", "quality"):
            object.__setattr__(self, name, whole(name, getattr(self, name)))
        if self.short_side < 16:
            raise ValueError(f"short_side must be at least 16, got {self.short_side}")
        if self.quality not in _QUALITIES:
            raise ValueError(f"quality is a CRF from 1 (best) to 51 (smallest), got {self.quality}")

    def size_for(self, width: int, height: int) -> tuple[int, int]:
        """The prepared width and height: even, as 4:2:0 needs, and no larger than these unless they are 1."""
        scale = min(1.0, self.short_side // 2 * 2 / min(width, height))
        width, height = (2 * max(1, min(round(side * scale / 2), side // 2)) for side in (width, height))
        return width, height

    def encoder(self, is_hdr: bool, threads: int) -> tuple[str, dict[str, str]]:
        """An encoder's name and options. HDR needs 10 bits, which NVDEC and players take only in HEVC."""
        structure = f"keyint={self.group}:bframes={self.b_frames}:b-adapt=0:b-pyramid=0:scenecut=0:open-gop=0"
        options = {"crf": str(self.quality), "tune": "psnr"}
        if is_hdr or self.codec == "hevc":
            chroma = f"cbqpoffs={_CHROMA_OFFSET}:crqpoffs={_CHROMA_OFFSET}"
            params = f"{structure}:{chroma}:rc-lookahead=20:pools={threads}:frame-threads=1:log-level=none:info=0"
            return "libx265", options | {"preset": "veryfast", "x265-params": params}
        # Threads that shared a picture would cut it into slices, which cost bits, and time in every decoder.
        threading = f"threads={threads}:sliced-threads=0"
        # x264's AVX-512 rate control reads uninitialised memory, so that one source would give different files.
        params = f"{structure}:{threading}:cpu-independent=1:chroma-qp-offset={_CHROMA_OFFSET}:cabac={self.cabac:d}"
        # A keyframe with its own parameter sets can be decoded without a look at those before it.
        params += ":repeat-headers=1"
        return "libx264", options | {"preset": "faster", "x264-params": params}
