"""Pipelines for Hugging Face's ``Trainer``, and batches for its video processors.

Importing this does not import transformers.
"""

from torchvid.hf.processors import processor_inputs
from torchvid.hf.trainer import TrainerMixin

__all__ = ["TrainerMixin", "processor_inputs"]
