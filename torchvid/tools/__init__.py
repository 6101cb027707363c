"""Work on whole datasets: what the command line calls."""

from torchvid.tools.benching import BenchReport, bench
from torchvid.tools.checking import CheckReport, check
from torchvid.tools.faults import BadVideo
from torchvid.tools.preparing import PrepareReport, prepare
from torchvid.tools.sheets import contact_sheet, preview

__all__ = [
    "BadVideo",
    "BenchReport",
    "CheckReport",
    "PrepareReport",
    "bench",
    "check",
    "contact_sheet",
    "prepare",
    "preview",
]
