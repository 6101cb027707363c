"""One video at a time, under TorchCodec's names."""

from torchvid.decoders.audio_decoder import AudioDecoder, AudioMetadata, AudioSamples
from torchvid.decoders.metadata import VideoMetadata, probe
from torchvid.decoders.thumbnails import thumbnails
from torchvid.decoders.video_decoder import VideoDecoder

__all__ = ["AudioDecoder", "AudioMetadata", "AudioSamples", "VideoDecoder", "VideoMetadata", "probe", "thumbnails"]
