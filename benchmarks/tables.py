"""Measures videos within Parquet files against plain files: memory, and the bytes and CPU time for each clip."""

import importlib
import multiprocessing
import random
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import torchvid as tv
from benchmarks.harness import announce, common_options
from benchmarks.resources import peak_megabytes
from benchmarks.videos import make
from benchmarks.workloads import KINETICS
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import RandomResizedCrop

_WRITERS = ("files", "datasets", "snappy", "zstd")
_ROWS_PER_SHARD, _ROWS_PER_GROUP = 500, 100


def main() -> None:
    """Prints a line for each way of storing the same videos, from two shuffled epochs in a new process."""
    parser = common_options(__doc__)
    parser.add_argument("--rows", type=int, default=1000, help="videos in the dataset")
    parser.add_argument("--writers", nargs="+", choices=_WRITERS, default=_WRITERS, help="the last two are pyarrow's")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    videos = [video.path for video in make(KINETICS, options.footage, options.work)]
    for writer in options.writers:
        with (
            tempfile.TemporaryDirectory(dir=options.work) as name,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            size = _write(writer, videos, options.rows, Path(name))
            figures = pool.submit(_measure, Path(name), options.device).result()
        announce(options, writer, {"rows": options.rows, "kB/video": size / options.rows / 1e3, **figures})


def _write(writer: str, videos: Sequence[Path], count: int, folder: Path) -> int:
    """Returns the bytes of all the videos."""
    size = 0
    for first in range(0, count, _ROWS_PER_SHARD):
        # A box of padding makes each copy differ, or a dictionary would hold only the originals.
        numbers = range(first, min(first + _ROWS_PER_SHARD, count))
        contents = [videos[n % len(videos)].read_bytes() + b"\0\0\0\x10free" + n.to_bytes(8) for n in numbers]
        random.Random(first).shuffle(contents)
        cells = [{"bytes": content, "path": f"{n}.mp4"} for n, content in zip(numbers, contents, strict=True)]
        table, path = pa.table({"video": cells}), folder / f"{first}.parquet"
        if writer == "files":
            for n, content in zip(numbers, contents, strict=True):
                (folder / f"{n}.mp4").write_bytes(content)
            pq.write_table(pa.table({"video": [cell["path"] for cell in cells]}), path)
        elif writer == "datasets":
            datasets = importlib.import_module("datasets")
            datasets.Dataset(table).cast_column("video", datasets.Video()).to_parquet(path)
        else:
            pq.write_table(table, path, row_group_size=_ROWS_PER_GROUP, compression=writer)
        size += sum(map(len, contents))
    return size


def _bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def _measure(folder: Path, device: str) -> dict[str, float]:
    tv.read_parquet(folder / "0.parquet")  # Imports what it needs.
    memory, read = peak_megabytes(), _bytes_read()
    rows = tv.read_parquet(folder / "*.parquet")
    figures = {"listing_kB": (_bytes_read() - read) / 1e3}
    clips = tv.videos(rows, shuffle=True).sample_clips(RandomIndexClips(4)).transform_clips(RandomResizedCrop(112))
    pipe = clips.batch(8).decode_clips(device=device)
    for epoch in (1, 2):
        read, start = _bytes_read(), time.process_time()
        count = sum(len(batch["video"]) for batch in pipe)
        figures[f"kB/clip_{epoch}"] = (_bytes_read() - read) / count / 1e3
        figures[f"ms/clip_{epoch}"] = 1000 * (time.process_time() - start) / count
    return figures | {"peak_MB": peak_megabytes() - memory}


if __name__ == "__main__":
    main()
