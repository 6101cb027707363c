"""Video files to PyTorch training batches, on NVDEC or the CPU."""

from torchvid import datapipes, samplers, transforms
from torchvid.annotations import (
    AnnotationError,
    read_csv,
    read_folder,
    read_kinetics,
    read_list,
    read_ssv2,
    read_tars,
    read_ucf101,
)
from torchvid.clip import Clip
from torchvid.datapipes import Videos as videos
from torchvid.frames import Frame, FrameBatch
from torchvid.loader import Loader
from torchvid.sources import TarMember

__all__ = [
    "AnnotationError",
    "Clip",
    "Frame",
    "FrameBatch",
    "Loader",
    "TarMember",
    "datapipes",
    "read_csv",
    "read_folder",
    "read_kinetics",
    "read_list",
    "read_ssv2",
    "read_tars",
    "read_ucf101",
    "samplers",
    "transforms",
    "videos",
]
