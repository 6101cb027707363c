"""How many cores this process may keep busy."""

import math
import os
from functools import cache
from pathlib import Path

from torch.utils.data import get_worker_info


def share_of_cores() -> int:
    """The usable cores, divided among the node's ranks and this rank's DataLoader workers."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    worker = get_worker_info()
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) * (worker.num_workers if worker else 1)
    return max(1, int(min(cores, _container_quota())) // processes)


@cache
def _container_quota() -> float:
    """A container often sees every core of its host, and is throttled if it uses them."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return math.inf
