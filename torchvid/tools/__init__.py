"""Work on whole datasets: what the command line calls."""

from torchvid.tools.preparing import PrepareReport, prepare

__all__ = ["PrepareReport", "prepare"]
