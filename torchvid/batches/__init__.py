"""Clips in, tensors out: resolving what each row wants, and collating the batch."""

from torchvid.batches.batch import BatchJob
from torchvid.batches.one_batch import decode, hand_over
from torchvid.batches.options import DecodeOptions
from torchvid.batches.thumbnails import ThumbnailChoice

__all__ = ["BatchJob", "DecodeOptions", "ThumbnailChoice", "decode", "hand_over"]
