"""Benchmarks of torchvid beside TorchCodec and PyNvVideoCodec. Start with ``python -m benchmarks --help``."""
