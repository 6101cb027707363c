"""The native CPU library. The CUDA one is loaded on first use, by ``torchvid.kernel.cuda``."""

import torch  # noqa: F401  The library is linked against torch's, which must be loaded first.

try:
    from torchvid import _cpu as cpu
except ImportError as error:
    raise ImportError("torchvid's native library is missing; in its checkout, run: pip install -e .") from error

__all__ = ["cpu"]
