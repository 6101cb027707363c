"""The native CPU library, bound to PyAV's FFmpeg. The CUDA one is loaded on first use, by ``torchvid.engine.cuda``."""

import os

import av
import av.packet
import torch  # noqa: F401  The library is linked against torch's, which must be loaded first.

try:
    from torchvid import _cpu as cpu
except ImportError as error:
    raise ImportError("torchvid's native library is missing; in its checkout, run: pip install -e .") from error

# FFmpeg's functions are looked up through one of PyAV's extension modules, which is linked against its libraries.
if not cpu.adopt_ffmpeg(os.fsencode(av.packet.__file__)):
    raise ImportError(f"torchvid cannot drive the FFmpeg of PyAV {av.__version__}; run: pip install 'av>=19.2,<20'")

__all__ = ["cpu"]
