"""Work on whole datasets: what the command line calls."""

from torchvid.tools.benching import BenchReport, Gain, bench
from torchvid.tools.checking import CheckReport, check
from torchvid.tools.preparing import PrepareReport, prepare
from torchvid.tools.reports import BadVideo, Spread
from torchvid.tools.sheets import contact_sheet, preview
from torchvid.tools.speed import Speed

__all__ = [
    "BadVideo",
    "BenchReport",
    "CheckReport",
    "Gain",
    "PrepareReport",
    "Speed",
    "Spread",
    "bench",
    "check",
    "contact_sheet",
    "prepare",
    "preview",
]
