"""Video files to PyTorch training batches, on NVDEC or the CPU."""

from torchvid import datapipes, samplers, transforms
from torchvid.annotations import (
    AnnotationError,
    read_csv,
    read_folder,
    read_jsonl,
    read_kinetics,
    read_lerobot,
    read_list,
    read_parquet,
    read_rawframes,
    read_ssv2,
    read_tars,
    read_ucf101,
)
from torchvid.batches import decode
from torchvid.batches.clip import Clip
from torchvid.datapipes import Videos as videos
from torchvid.datasets import Rows, concat, probe_rows, windows
from torchvid.decoders import AudioDecoder, AudioMetadata, AudioSamples, VideoDecoder, VideoMetadata, probe, thumbnails
from torchvid.engine import empty_cache
from torchvid.epochs.buckets import Bucket
from torchvid.errors import (
    ChangedVideoError,
    DamagedVideoError,
    MissingVideoError,
    NoAudioStreamError,
    NotAVideoError,
    NoVideoStreamError,
    SamplingError,
    StorageError,
    TruncatedVideoError,
    VideoError,
    VideoLimitError,
)
from torchvid.frames import Frame, FrameBatch
from torchvid.loader import Loader
from torchvid.sources import ImageSequence, TarMember
from torchvid.tools import bench, check, contact_sheet, prepare, preview

__all__ = [
    "AnnotationError",
    "AudioDecoder",
    "AudioMetadata",
    "AudioSamples",
    "Bucket",
    "ChangedVideoError",
    "Clip",
    "DamagedVideoError",
    "Frame",
    "FrameBatch",
    "ImageSequence",
    "Loader",
    "MissingVideoError",
    "NoAudioStreamError",
    "NoVideoStreamError",
    "NotAVideoError",
    "Rows",
    "SamplingError",
    "StorageError",
    "TarMember",
    "TruncatedVideoError",
    "VideoDecoder",
    "VideoError",
    "VideoLimitError",
    "VideoMetadata",
    "bench",
    "check",
    "concat",
    "contact_sheet",
    "datapipes",
    "decode",
    "empty_cache",
    "prepare",
    "preview",
    "probe",
    "probe_rows",
    "read_csv",
    "read_folder",
    "read_jsonl",
    "read_kinetics",
    "read_lerobot",
    "read_list",
    "read_parquet",
    "read_rawframes",
    "read_ssv2",
    "read_tars",
    "read_ucf101",
    "samplers",
    "thumbnails",
    "transforms",
    "videos",
    "windows",
]
