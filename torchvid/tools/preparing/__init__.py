"""Re-encodes a dataset into the layout that torchvid decodes fastest."""

from torchvid.tools.preparing.dataset import PrepareReport, prepare

__all__ = ["PrepareReport", "prepare"]
