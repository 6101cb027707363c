"""Measures what rows cost: reading a long list, fetching a row, probing videos, and loading them from the cache."""

import itertools
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torchvid as tv
from benchmarks.harness import announce, common_options
from benchmarks.resources import peak_megabytes
from benchmarks.videos import make, unopened
from benchmarks.workloads import KINETICS

_CLASSES = 400
_FETCHES = 10_000
_LINKS_PER_FILE = 30_000  # File systems limit them.


def main() -> None:
    """Prints a line for each measurement. Seconds are the CPU time of all threads, unless they are called wall."""
    parser = common_options(__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="lines of the list")
    parser.add_argument("--probed", type=int, default=2000, help="videos to probe")
    parser.add_argument("--cached", type=int, default=1_000_000, help="distinct files to find in the cache")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    videos = [video.path for video in make(KINETICS, options.footage, options.work)]
    # A process for each step, so that none finds memory or frame tables that another has left.
    with (
        tempfile.TemporaryDirectory(dir=options.work) as name,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        folder = Path(name)
        announce(options, "read", pool.submit(_read, _write_list(folder / "long.txt", options.rows)).result())
        announce(options, "probe", pool.submit(_probe, videos, options.probed, folder).result())
        listing = _write_list(folder / "linked.txt", options.cached)
        pool.submit(_link_and_probe, listing, videos[0]).result()
        announce(options, "cached", pool.submit(_load, listing).result())


def _write_list(path: Path, count: int) -> Path:
    with path.open("w") as file:
        file.writelines(f"{n % _CLASSES:03}/{n:08}.mp4 {n % _CLASSES}\n" for n in range(count))
    return path


def _seconds(work: Callable[[], object]) -> tuple[float, float]:
    """CPU time, and wall time."""
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return time.process_time() - cpu, time.perf_counter() - wall


def _read(listing: Path) -> dict[str, float]:
    before, start = peak_megabytes(), time.process_time()
    rows = tv.read_list(listing)
    figures = {"rows": len(rows), "seconds": time.process_time() - start, "peak_MB": peak_megabytes() - before}
    seconds, _ = _seconds(lambda: [rows[n * 7919 % len(rows)] for n in range(_FETCHES)])
    return figures | {"us/fetch": 1e6 * seconds / _FETCHES}


def _probe(videos: Sequence[Path], count: int, work: Path) -> dict[str, float]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    tv.probe_rows(videos)  # Imports pyarrow, and starts the threads.
    with unopened(list(itertools.islice(itertools.cycle(videos), count)), work) as copies:
        rows = tv.Rows({"video": list(map(str, copies))})
        cpu, wall = _seconds(lambda: tv.probe_rows(rows))
    return {"videos": count, "ms/video": 1000 * cpu / count, "wall_ms/video": 1000 * wall / count}


def _link_and_probe(listing: Path, video: Path) -> None:
    rows = tv.read_list(listing)
    for number, path in enumerate(map(Path, rows.column("video"))):
        path.parent.mkdir(exist_ok=True)
        if number % _LINKS_PER_FILE:
            path.hardlink_to(video)
        else:
            video = Path(shutil.copyfile(video, path))
    assert tv.probe_rows(rows, listing.with_suffix(".parquet")).metadata.ok.all()


def _load(listing: Path) -> dict[str, float]:
    rows, cache = tv.read_list(listing), listing.with_suffix(".parquet")
    cpu, wall = _seconds(lambda: tv.probe_rows(rows, cache))
    return {"rows": len(rows), "seconds": cpu, "wall_seconds": wall, "cache_MB": cache.stat().st_size / 1e6}


if __name__ == "__main__":
    main()
