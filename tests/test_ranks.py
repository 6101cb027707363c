"""``check`` and ``prepare`` under torchrun and SLURM."""

import errno
import fcntl
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from videos import write_video

import torchvid as tv
from torchvid.tools import sharing
from torchvid.tools.parallel import Crew

FORK = multiprocessing.get_context("fork")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """Works in a folder where ``data/all.txt`` names four good videos and a bad one."""
    monkeypatch.setenv("PYTHONPATH", str(Path(tv.__file__).parents[1]))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sharing, "PATIENCE_SECONDS", 60)
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_video(f"data/{number}.avi", 4, first=number)
    Path("data/4.avi").touch()
    Path("data/all.txt").write_text("".join(f"{number}.avi {number}\n" for number in range(5)))


def srun(count, function):
    """What ``function(rank)`` returns in each of that many processes, with srun's variables. None where one died."""

    def run(rank, results):
        os.environ.update(SLURM_PROCID=str(rank), SLURM_NTASKS=str(count), SLURM_STEP_NUM_TASKS=str(count))
        results.put((rank, function(rank)))

    results = FORK.SimpleQueue()
    ranks = [FORK.Process(target=run, args=(rank, results), daemon=True) for rank in range(count)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    found = dict(results.get() for rank in ranks if rank.exitcode == 0)
    return [found.get(rank) for rank in range(count)]


def test_torchrun_gives_one_report_one_list_and_the_status():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *launch, "-m", "torchvid", "prepare", "data", "out", "--json"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    report = json.loads(ended.stdout)
    assert (ended.returncode, report["ranks"], report["written"], len(report["bad"])) == (1, 2, 4, 1)
    assert Path("out/all.txt").read_text() == "".join(f"{number}.mp4 {number}\n" for number in range(4))
    assert sorted(os.listdir("out"))[1:] == ["0.mp4", "1.mp4", "2.mp4", "3.mp4", "all.txt"]  # After the list's note.


def test_every_rank_returns_the_whole_report_once_the_list_is_there():
    def check_twice(rank):
        first = tv.check("data/all.txt", deep=True, write_list="data/good.txt")
        return first, len(tv.read_list("data/good.txt")), tv.check("data/all.txt"), tv.check("data/all.txt")

    alone = tv.check("data/all.txt", deep=True)
    reports = [replace(alone, ranks=3, is_lead=rank == 0) for rank in range(3)]
    assert srun(3, check_twice) == [(report, 4, report, report) for report in reports]
    assert os.listdir("cache/torchvid") == []


def work(task, count):
    crew = Crew(2)
    with sharing.share_work(crew, Path("meeting"), "job") as ranks:
        return ranks.map(task, range(count), "test", tuple), ranks.once(os.getpid) == os.getpid()


@pytest.mark.parametrize("tasks_per_rank", [1024, 3])
def test_each_item_is_done_once_and_every_rank_does_some(monkeypatch, tasks_per_rank):
    monkeypatch.setattr(sharing, "_TASKS_PER_RANK", tasks_per_rank)
    everyone = FORK.Barrier(3)

    def take_part(rank):
        def task(item):
            Path(f"{item}.done").touch(exist_ok=False)
            return item, rank

        crew = Crew(2)
        with sharing.share_work(crew, Path("meeting"), "job") as ranks:
            # Otherwise a quick rank may rightly take over all of a slow one's share.
            met = ranks.map(lambda _: (everyone.wait(60), rank), range(3), "test", tuple)
            return met, ranks.map(task, range(100), "test", tuple)

    (met, done), *others = srun(3, take_part)
    assert sorted(rank for _, rank in met) == [0, 1, 2]
    assert [item for item, _ in done] == list(range(100))
    assert others == [(met, done)] * 2


@pytest.mark.parametrize("victim", [0, 1])
def test_the_others_finish_for_a_rank_that_dies(victim, monkeypatch):
    monkeypatch.setattr(sharing, "PATIENCE_SECONDS", 0)  # The victim may be gone before the other rank arrives.
    has_begun = Path("begun")  # An Event would stay locked if its owner died within a call.

    def take_part(rank):
        def task(item):
            if rank == victim:
                has_begun.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            while not has_begun.exists():
                time.sleep(0.01)
            return (item,)

        return work(task, 8)

    results = srun(2, take_part)
    assert results[victim] is None
    assert results[1 - victim] == ([(item,) for item in range(8)], True)


def test_results_of_a_killed_job_are_not_believed(monkeypatch):
    monkeypatch.setattr(sharing, "PATIENCE_SECONDS", 0)

    def die_at_the_end(item):
        return ("old",) if item % 2 == 0 else os.kill(os.getpid(), signal.SIGKILL)

    assert srun(2, lambda rank: rank or work(die_at_the_end, 4)) == [None, 1]
    assert os.listdir("meeting")
    assert srun(2, lambda rank: rank or work(lambda item: ("new",), 4)) == [([("new",)] * 4, True), 1]
    assert not os.listdir("meeting")


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"RANK": "0", "WORLD_SIZE": "8"}, 8),
        ({"RANK": "3", "WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, 4),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, 1),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"}, 1),
    ],
    ids=["training script", "torchrun under srun", "sbatch script", "srun --pty"],
)
def test_a_rank_that_calls_alone_does_everything(monkeypatch, variables, count):
    monkeypatch.setattr(sharing, "PATIENCE_SECONDS", 0)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert sharing.launched_as()[1] == count
    report = tv.prepare("data", "out")
    assert (report.written, report.ranks, report.is_lead, len(tv.read_list("out/all.txt"))) == (4, 1, True, 4)
    assert tv.check("data").videos == 5


def test_a_shard_is_obeyed_whatever_the_rank():
    reports = srun(2, lambda rank: tv.prepare("data", "out", shard=(rank, 2)))
    assert [(report.written, report.is_lead) for report in reports] == [(2, True), (2, True)]


def test_a_file_system_without_locks_costs_only_the_sharing(monkeypatch, caplog):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "lockf", refuse)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert tv.prepare("data", "out").written == 4
    assert "works alone" in caplog.text
