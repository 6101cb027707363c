"""Requests in, tensors out: a batch of rows, or frames of one video."""

from torchvid.decoding.batch import BatchJob, decode, hand_over
from torchvid.decoding.options import DecodeOptions
from torchvid.decoding.thumbnails import ThumbnailChoice
from torchvid.stats import Stats

__all__ = ["BatchJob", "DecodeOptions", "Stats", "ThumbnailChoice", "decode", "hand_over"]
