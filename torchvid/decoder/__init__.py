"""One video at a time, under TorchCodec's names."""

from torchvid.decoder.metadata import VideoMetadata, probe
from torchvid.decoder.thumbnails import thumbnails
from torchvid.decoder.video_decoder import VideoDecoder

__all__ = ["VideoDecoder", "VideoMetadata", "probe", "thumbnails"]
