"""The stages of a pipeline. Each is an ``IterDataPipe``, and importing them registers their functional names."""

from torchvid.datapipes.buckets import BucketClips
from torchvid.datapipes.clips import SampleClips, TransformClips
from torchvid.datapipes.decode import DecodeClips, SampleThumbnails
from torchvid.datapipes.sounds import SampleAudio
from torchvid.datapipes.stage import Batch, MapBatches, MapRows
from torchvid.datapipes.videos import Videos

__all__ = [
    "Batch",
    "BucketClips",
    "DecodeClips",
    "MapBatches",
    "MapRows",
    "SampleAudio",
    "SampleClips",
    "SampleThumbnails",
    "TransformClips",
    "Videos",
]
