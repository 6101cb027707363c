"""How many cores this process may keep busy.

Each limit on the cores is divided among the ranks that share it, and the smallest part counts. A process's own affinity
is not divided, since nothing in it says whether it is a rank's own or one that all ranks inherited.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

import torch
import torch.distributed as dist
from torch.utils.data import get_worker_info

_ROOT = Path("/")
_SET_BY_TORCHRUN = "TORCHELASTIC_RUN_ID"
_VARIABLES = (
    _SET_BY_TORCHRUN,
    "LOCAL_WORLD_SIZE",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "NODE_RANK",
    "MASTER_ADDR",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "SLURM_STEP_TASKS_PER_NODE",
    "SLURM_NODEID",
    "SLURM_CPUS_ON_NODE",
    "SLURM_PTY_PORT",
)
_HAS_DISTRIBUTED = dist.is_available()


def share_of_cores() -> int:
    """This rank's part of the node's cores, divided among its DataLoader workers. Cheap enough for every request."""
    group = dist.group.WORLD if _HAS_DISTRIBUTED else None
    place = None if group is None else (group.rank(), group.size())
    part = _part_of_node(os.getpid(), tuple(map(os.environ.get, _VARIABLES)), place)
    affinity = len(os.sched_getaffinity(0))
    worker = get_worker_info()
    return max(1, min(part, affinity) // (worker.num_workers if worker else 1))


@lru_cache(1)
def _part_of_node(pid: int, values: tuple[str | None, ...], place: tuple[int, int] | None) -> int:
    """``place`` is the rank and the size of the process group. With ``pid`` in the key, a forked child looks again."""
    variables = {name: value for name, value in zip(_VARIABLES, values, strict=True) if value}
    declared, tasks = _whole(variables.get("LOCAL_WORLD_SIZE")), _tasks_on_node(variables)
    # SLURM's count comes before the cpuset, which may be one task's own, or the whole node where jobs are not confined.
    cores = _whole(variables.get("SLURM_CPUS_ON_NODE")) or _cpuset_cores() or os.cpu_count() or 1
    cores = min([cores, *_quotas()])
    if declared and _SET_BY_TORCHRUN in variables:  # each task is a torchrun
        return min(cores // tasks, _torchrun_cores(pid) or cores) // declared
    return cores // (declared or (tasks if tasks > 1 else _undeclared_ranks(variables, place)))


def _tasks_on_node(variables: Mapping[str, str]) -> int:
    """How many processes mpirun or srun started here. SLURM_TASKS_PER_NODE is also set where srun started none."""
    if tasks := _whole(variables.get("OMPI_COMM_WORLD_LOCAL_SIZE")):
        return tasks
    if "SLURM_PTY_PORT" in variables:  # of the tasks of `srun --pty bash`, only one has a terminal to take commands
        return 1
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables.get("SLURM_STEP_TASKS_PER_NODE", ""))  # "4(x2),3" is 4, 4, 3
    by_node = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    node = _whole(variables.get("SLURM_NODEID"))
    return max(1, by_node[node]) if node < len(by_node) else 1


def _undeclared_ranks(variables: Mapping[str, str], place: tuple[int, int] | None) -> int:
    """The node's ranks under Lightning's launchers, which do not state them. ``ddp_spawn`` sets no WORLD_SIZE."""
    rank, world_size = place or (0, _whole(variables.get("WORLD_SIZE")) or 1)
    node, local_rank = _whole(variables.get("NODE_RANK")), _whole(variables.get("LOCAL_RANK"))
    address = variables.get("MASTER_ADDR", "")
    if node and rank > local_rank:  # rank = node * ranks + local_rank
        return max(1, (rank - local_rank) // node)
    if not node and (address in ("localhost", "::1") or address.startswith("127.")):  # no other node could join
        return world_size
    if "LOCAL_RANK" not in variables:
        return 1
    most = world_size // (node + 1)
    return max(local_rank + 1, min(most, torch.cuda.device_count() or most))


def _torchrun_cores(pid: int) -> int | None:
    """The affinity of the torchrun that started ``pid``: the nearest ancestor that was not itself started as a rank."""
    ancestor = pid
    with suppress(OSError):
        while f"\0{_SET_BY_TORCHRUN}=".encode() in b"\0" + (_ROOT / f"proc/{ancestor}/environ").read_bytes():
            ancestor = int((_ROOT / f"proc/{ancestor}/stat").read_bytes().rpartition(b")")[2].split()[1])
        if ancestor != pid:
            return len(os.sched_getaffinity(ancestor))
    return None


def _cpuset_cores() -> int | None:
    for folder in _cgroups("cpuset"):
        if cpus := _read(folder / "cpuset.cpus.effective") or _read(folder / "cpuset.effective_cpus"):
            spans = re.findall(r"(\d+)(?:-(\d+))?", cpus)
            return sum(int(last or first) - int(first) + 1 for first, last in spans)
    return None


def _quotas() -> Iterator[int]:
    """In cores. A container often sees every core of its host, and is throttled if it uses them."""
    for folder in _cgroups("cpu"):
        limit = _read(folder / "cpu.max") or " ".join(_read(folder / f"cpu.cfs_{n}_us") for n in ("quota", "period"))
        quota, _, period = limit.partition(" ")
        if _whole(quota) and _whole(period):  # no limit is "max" in v2, and -1 in v1
            yield math.ceil(int(quota) / int(period))


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and then of its visible ancestors, in v1's hierarchy and in v2's."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)$", _read(_ROOT / "proc/self/cgroup"), re.MULTILINE)
    path_of = {name: PurePosixPath(path) for names, path in memberships for name in names.split(",")}
    mounts = _read(_ROOT / "proc/self/mountinfo")
    for top, point, is_v2, options in re.findall(r"^(?:\S+ ){3}(\S+) /(\S*) .* - cgroup(2?) \S+ (\S+)$", mounts, re.M):
        path = path_of.get("" if is_v2 else controller)
        if path and (is_v2 or controller in options.split(",")):
            # A container's mount may begin at its own cgroup, while the path begins at the host's root.
            is_visible = path.is_relative_to(top) and ".." not in path.parts
            below = path.relative_to(top) if is_visible else PurePosixPath()
            yield from (_ROOT / point / folder for folder in (below, *below.parents))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""


def _whole(text: str | None) -> int:
    """0 for what is missing or is no count."""
    return int(text) if text and text.isdecimal() else 0
