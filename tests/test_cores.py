"""Each process's share of the cores: on described machines, and under real launchers."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

import torchvid
from torchvid.engine import cores, share_of_cores

V2_MOUNT = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
TORCHRUN = "TORCHELASTIC_RUN_ID=none LOCAL_RANK=1 WORLD_SIZE=16 LOCAL_WORLD_SIZE=4"
LIGHTNING = "LOCAL_RANK=1 NODE_RANK=0 WORLD_SIZE=4 MASTER_ADDR=127.0.0.1"
SRUN = "SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_CPUS_ON_NODE=32"
SBATCH = "SLURM_TASKS_PER_NODE=8 SLURM_NTASKS=8 SLURM_NODEID=0 SLURM_CPUS_ON_NODE=32"


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in cores._VARIABLES:
        monkeypatch.delenv(name, raising=False)
    cores._part_of_node.cache_clear()
    yield
    cores._part_of_node.cache_clear()


@pytest.fixture
def share(tmp_path, monkeypatch):
    """The share on a machine of 64 cores. ``others`` has the affinities of other processes, by pid."""

    def share(variables="", files=None, affinity=64, others=None, gpus=0, place=None):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        for pair in variables.split():
            monkeypatch.setenv(*pair.split("="))
        if place:
            group = SimpleNamespace(rank=lambda: place[0], size=lambda: place[1])
            monkeypatch.setattr(cores, "dist", SimpleNamespace(group=SimpleNamespace(WORLD=group)))
        monkeypatch.setattr(cores, "_ROOT", tmp_path)
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(others[pid] if pid else affinity))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        return share_of_cores()

    return share


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


def v2(path, files):
    return {"proc/self/cgroup": f"0::{path}", "proc/self/mountinfo": V2_MOUNT, **under("sys/fs/cgroup", files)}


def v1(path, top, files):
    """With an empty v2 hierarchy beside it, as systemd mounts them."""
    mounts = [
        f"37 36 0:33 {top} /sys/fs/cgroup/cpu,cpuacct rw master:9 - cgroup cgroup rw,cpu,cpuacct",
        f"39 36 0:35 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset",
        "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
    ]
    memberships = f"4:memory:/other\n3:cpuset:{path}\n2:cpu,cpuacct:{path}\n0::/"
    return {"proc/self/cgroup": memberships, "proc/self/mountinfo": "\n".join(mounts), **under("sys/fs/cgroup", files)}


def v1_quota(folder, quota):
    return under(f"cpu,cpuacct/{folder}", {"cpu.cfs_quota_us": str(quota), "cpu.cfs_period_us": "50000"})


@pytest.mark.parametrize(
    ("variables", "machine", "expected"),
    [
        pytest.param("", {}, 64, id="alone"),
        pytest.param("", {"affinity": 6}, 6, id="alone under taskset"),
        pytest.param(TORCHRUN, {}, 16, id="torchrun"),
        pytest.param(TORCHRUN, {"affinity": 16}, 16, id="pinned"),
        pytest.param(TORCHRUN, {"affinity": 4}, 4, id="pinned to fewer"),
        pytest.param(TORCHRUN, {"affinity": 32}, 16, id="two ranks to a NUMA node"),
        pytest.param("LOCAL_WORLD_SIZE=100", {}, 1, id="more ranks than cores"),
        pytest.param("LOCAL_WORLD_SIZE= WORLD_SIZE=x SLURM_STEP_TASKS_PER_NODE=0", {}, 64, id="no counts"),
        pytest.param(LIGHTNING, {"gpus": 1}, 16, id="Lightning"),
        pytest.param(LIGHTNING, {"affinity": 16}, 16, id="Lightning, pinned"),
        pytest.param("LOCAL_RANK=1 MASTER_ADDR=127.0.0.1", {"place": (1, 4)}, 16, id="ddp_spawn"),
        pytest.param(f"{LIGHTNING} MASTER_ADDR=head", {"place": (1, 16), "gpus": 8}, 8, id="first of two nodes"),
        pytest.param(f"{LIGHTNING} MASTER_ADDR=head", {"gpus": 8}, 16, id="some of a named node's GPUs"),
        pytest.param(f"{LIGHTNING} MASTER_ADDR=head NODE_RANK=2", {"place": (9, 16), "gpus": 8}, 16, id="third node"),
        pytest.param("WORLD_SIZE=8 MASTER_ADDR=head", {"place": (3, 8)}, 64, id="a machine for each rank"),
        pytest.param(f"{SRUN} SLURM_NODEID=1", {}, 8, id="srun"),
        pytest.param(f"{SRUN} SLURM_NODEID=2", {}, 16, id="srun, last node"),
        pytest.param(f"{SRUN} SLURM_NODEID=0", {"affinity": 8}, 8, id="srun, bound"),
        pytest.param(f"{SRUN} LOCAL_WORLD_SIZE=4", {}, 8, id="srun, with torchrun's variable exported"),
        pytest.param(f"{SRUN} SLURM_NODEID=2 {TORCHRUN}", {}, 4, id="two torchruns on a node"),
        pytest.param(f"{SRUN} SLURM_PTY_PORT=4000", {}, 32, id="srun's terminal"),
        pytest.param(f"{SRUN} SLURM_STEP_TASKS_PER_NODE=1 {LIGHTNING}", {}, 8, id="Lightning in one task"),
        pytest.param(SBATCH, {}, 32, id="sbatch"),
        pytest.param(f"{SBATCH} {TORCHRUN}", {"affinity": 32}, 8, id="torchrun in sbatch"),
        pytest.param("OMPI_COMM_WORLD_LOCAL_SIZE=8 SLURM_STEP_TASKS_PER_NODE=1(x2)", {}, 8, id="mpirun"),
    ],
)
def test_launchers(share, variables, machine, expected):
    assert share(variables, **machine) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param(v2("/", {"cpu.max": "750000 100000"}), 4, id="v2 container"),
        pytest.param(v2("/a", {"a/cpu.max": "max 100000"}), 32, id="v2 without a limit"),
        pytest.param(
            v2("/a/b/c", {"a/cpu.max": "600 100", "a/b/cpu.max": "2000 100", "a/b/c/cpu.max": "max 100"}),
            3,
            id="v2 ancestor",
        ),
        pytest.param(v2("/a", {"a/cpu.max": "400 100", "cpu.max": "800 100", "b/cpu.max": "1 100"}), 2, id="v2 leaf"),
        pytest.param(v2("/../a", {"cpu.max": "800 100", "../a/cpu.max": "1 100"}), 4, id="v2 outside its namespace"),
        pytest.param(
            v2("/a/b", {"cpuset.cpus.effective": "0-63", "a/cpuset.cpus.effective": "0-7,9,32-34"}), 6, id="v2 cpuset"
        ),
        pytest.param(v1("/a/b", "/", v1_quota("a", 500000) | v1_quota("a/b", -1)), 5, id="v1 ancestor"),
        pytest.param(v1("/docker/1f", "/docker/1f", v1_quota("", 300000)), 3, id="v1 container"),
        pytest.param(v1("/a", "/", v1_quota("a", -1) | {"cpuset/a/cpuset.effective_cpus": "8-15"}), 4, id="v1 cpuset"),
    ],
)
def test_two_ranks_divide_their_cgroup(share, files, expected):
    assert share("LOCAL_WORLD_SIZE=2", files) == expected


def test_a_cpuset_of_one_slurm_task_is_not_divided_again(share):
    files = v2("/step_0/user/task_1", {"step_0/user/task_1/cpuset.cpus.effective": "8-15"})
    assert share(SRUN, files, affinity=8) == 8


def test_pinned_ranks_share_a_quota(share):
    assert share(TORCHRUN, v2("/", {"cpu.max": "800 100"}), affinity=16) == 2


@pytest.mark.parametrize(("torchrun", "rank", "expected"), [(16, 16, 4), (16, 4, 4), (64, 16, 16)])
def test_ranks_divide_the_affinity_of_torchrun_and_not_of_a_wrapper(share, torchrun, rank, expected):
    as_rank = "A=1\0TORCHELASTIC_RUN_ID=none\0"
    files = under(f"proc/{os.getpid()}", {"environ": as_rank, "stat": "1 (python) S 9000002 1"})
    files |= under("proc/9000002", {"environ": as_rank, "stat": "9000002 (a) b.sh) S 9000001 1"})
    files |= {"proc/9000001/environ": "A=1\0"}
    assert share(TORCHRUN, files, affinity=rank, others={9000001: torchrun, 9000002: rank}) == expected


def test_it_follows_the_environment_the_affinity_and_the_process_group(share):
    assert share() == 64
    assert share("MASTER_ADDR=localhost", place=(0, 2)) == 32
    assert share("LOCAL_WORLD_SIZE=4") == 16
    assert share(affinity=3) == 3


def test_forked_workers_read_the_files_again_and_divide_the_share(share):
    assert share("LOCAL_WORLD_SIZE=2") == 32
    assert share(files=v2("/", {"cpu.max": "1600 100"})) == 32
    workers = DataLoader(range(2), num_workers=2, collate_fn=lambda _: share_of_cores(), multiprocessing_context="fork")
    assert list(workers) == [4, 4]


def test_a_repeated_call_reads_no_file(share):
    assert share(files=v2("/", {"cpu.max": "1600 100"})) == 16
    assert share(files=v2("/", {"cpu.max": "800 100"})) == 16


RANK = """
import os
import sys
from pathlib import Path

from torchvid.engine import cores, share_of_cores

# Each core counts four times, since on two cores most mistakes would give the right answer of 1.
affinity = os.sched_getaffinity
os.sched_getaffinity = lambda pid: range(4 * len(affinity(pid)))
cores._cpuset_cores, cores._quotas = lambda: int(sys.argv[1]), list


def report():
    rank, unpinned = int(os.environ["LOCAL_RANK"]), share_of_cores()
    os.sched_setaffinity(0, [sorted(affinity(0))[rank]])
    cores._part_of_node.cache_clear()  # as if it had been pinned from the start
    Path(f"{rank}.txt").write_text(f"{unpinned} {share_of_cores()}")
"""
TRAINER = """
import lightning
import torch


class Model(lightning.LightningModule):
    def predict_step(self, batch):
        report()


if __name__ == "__main__":
    share_of_cores()
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=sys.argv[2], barebones=True)
    trainer.predict(Model(), torch.utils.data.DataLoader(range(2)), return_predictions=False)
"""


def shares_of_two_ranks(folder, script, *arguments):
    """Each rank's share before and after it pins itself, with the launcher held to two cores."""
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    if len(two_cores) < 2:
        pytest.skip("needs two cores")
    (folder / "rank.py").write_text(script)
    command = ["taskset", "-c", ",".join(map(str, two_cores)), sys.executable, *arguments]
    environment = os.environ | {"PYTHONPATH": str(Path(torchvid.__file__).parents[1])}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return [(folder / f"{rank}.txt").read_text() for rank in range(2)]


def test_torchrun_under_taskset(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert shares_of_two_ranks(tmp_path, RANK + "report()", *torchrun, "rank.py", "64") == ["4 4"] * 2


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning(tmp_path, strategy):
    assert shares_of_two_ranks(tmp_path, RANK + TRAINER, "rank.py", "8", strategy) == ["4 4"] * 2
