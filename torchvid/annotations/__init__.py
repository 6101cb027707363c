"""Rows from the annotation files, folders and archives that datasets come as."""

from torchvid.annotations.benchmarks import read_kinetics, read_ssv2, read_ucf101
from torchvid.annotations.copying import copy_annotations
from torchvid.annotations.csvs import read_csv
from torchvid.annotations.dataset import read_dataset
from torchvid.annotations.files import AnnotationError
from torchvid.annotations.folders import read_folder
from torchvid.annotations.jsonl import read_jsonl
from torchvid.annotations.lerobot import read_lerobot
from torchvid.annotations.lists import read_list
from torchvid.annotations.parquet import read_parquet
from torchvid.annotations.rawframes import read_rawframes
from torchvid.annotations.tars import read_tars

__all__ = [
    "AnnotationError",
    "copy_annotations",
    "read_csv",
    "read_dataset",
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
]
