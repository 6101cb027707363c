"""Requests in, tensors out: a batch of rows, or frames of one video."""

from torchvid.batches.batch import BatchJob, decode, hand_over
from torchvid.batches.options import DecodeOptions
from torchvid.batches.thumbnails import ThumbnailChoice
from torchvid.stats import Stats

__all__ = ["BatchJob", "DecodeOptions", "Stats", "ThumbnailChoice", "decode", "hand_over"]
