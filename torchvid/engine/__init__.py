"""The engines that decode runs, NVDEC and FFmpeg, and the scheduler that shares runs out between them."""

from torchvid.engine.cores import share_of_cores
from torchvid.engine.scheduler import Engine, Scheduler, get_scheduler
from torchvid.engine.work import Work

__all__ = ["Engine", "Scheduler", "Work", "get_scheduler", "share_of_cores"]
