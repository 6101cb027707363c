"""Times shuffled epochs of a LeRobot dataset with two AV1 cameras, with and without the cache, beside TorchCodec."""

import argparse
import json
import os
import random
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import ours, peers
from benchmarks.checking import Sample, shrink
from benchmarks.clips import levels_of
from benchmarks.harness import announce, library, open_arena, timing_options
from benchmarks.timing import Outcome, clock, total
from benchmarks.videos import CORES, Spec, Video, make
from benchmarks.windows import add_contenders_and_interfaces
from benchmarks.workers import Batches, normalized
from benchmarks.workloads import KINETICS, MEAN, SIZE, STD, Box, Job, Request, Workload

CAMERAS = ("observation.images.top", "observation.images.wrist")
_FPS = 30
_JOINTS = 14
_BATCH = 64
_CACHE_BYTES = 16 << 30


def main() -> None:
    """Without a cache all epochs cost the same, so those contenders are timed on a part of one."""
    parser = timing_options(__doc__, seconds=2)
    parser.add_argument("--episodes", type=int, default=40, help="in the dataset")
    parser.add_argument("--frames", type=int, default=300, help="in each episode")
    parser.add_argument("--epochs", type=int, default=5, help="that the contender with the cache goes through")
    parser.add_argument("--height", type=int, default=480, help="of the cameras, which are 4:3")
    add_contenders_and_interfaces(
        parser, "torchvid", "torchvid-cached", "torchcodec", "torchcodec-filters", "torchcodec-cuda"
    )
    options = parser.parse_args()
    options.contenders = [name for name in options.contenders if options.device == "cuda" or not name.endswith("cuda")]
    count, size = options.episodes * options.frames, (options.height * 4 // 3, options.height)
    specs = [Spec(*size, 2500, count, group=2, codec="av1", fps=_FPS, scene=each.scene) for each in KINETICS[:2]]
    with open_arena(options, options.contenders) as arena, tempfile.TemporaryDirectory(dir=options.work) as root:
        videos = make(specs, options.footage, options.work)
        write_dataset(Path(root), videos, options.episodes, options.frames)
        entries = {name: partial(_measure, name, root, videos, options) for name in options.contenders}
        outcomes = arena.compare("lerobot", "rows/s", entries)
    best = max((outcome.rate for name, outcome in outcomes.items() if library(name) != "torchvid"), default=None)
    if best and (cached := outcomes.get("torchvid-cached")):
        ratios = {name: float(cached.details[name]) / best for name in ("first_epoch", "later_epochs")}
        announce(options, "lerobot cached, over the best peer", ratios)


def write_dataset(root: Path, videos: list[Video], episodes: int, frames: int) -> None:
    """Format v3.0, with all episodes of a camera in one file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    index, numbers, zeros = np.arange(episodes * frames), np.arange(episodes), np.zeros(episodes, np.int64)
    joints = pa.FixedSizeListArray.from_arrays(index.repeat(_JOINTS).astype(np.float32), _JOINTS)
    data = {"observation.state": joints, "action": joints, "timestamp": (index % frames / _FPS).astype(np.float32)}
    data |= {"frame_index": index % frames, "episode_index": index // frames, "index": index, "task_index": 0 * index}
    listing: dict[str, Any] = {
        "episode_index": numbers,
        "length": zeros + frames,
        "data/chunk_index": zeros,
        "data/file_index": zeros,
    }
    for key, video in zip(CAMERAS, videos, strict=True):
        os.symlink(video.path.resolve(), root / f"{key}.mp4")
        listing |= {f"videos/{key}/{name}": zeros for name in ("chunk_index", "file_index")}
        listing[f"videos/{key}/from_timestamp"] = numbers * frames / _FPS
    (root / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.table(data), root / "data.parquet", row_group_size=frames)
    pq.write_table(pa.table(listing), root / "meta/episodes/chunk-000/file-000.parquet")
    pq.write_table(pa.table({"task_index": [0], "task": ["pick up the cube"]}), root / "meta/tasks.parquet")
    info = {"codebase_version": "v3.0", "fps": _FPS, "total_episodes": episodes, "chunks_size": 1000}
    info |= {"data_path": "data.parquet", "video_path": "{video_key}.mp4"}
    (root / "meta/info.json").write_text(json.dumps(info | {"features": {key: {"dtype": "video"} for key in CAMERAS}}))


def _measure(name: str, root: str, videos: list[Video], options: argparse.Namespace) -> Outcome:
    if library(name) == "torchcodec":
        return _by_index(_torchcodec(name, videos, options), videos, options)
    if name == "torchvid-videodecoder":
        return _by_index(ours.video_decoder(_job(videos, options.device, options)), videos, options)
    return _by_rows(name, root, videos, options)


def _by_rows(name: str, root: str, videos: list[Video], options: argparse.Namespace) -> Outcome:
    import torchvid as tv
    from torchvid.transforms import Resize

    rows = tv.read_lerobot(root)
    look: dict[str, Any] = {} if options.device == "cpu" else {"dtype": torch.bfloat16, "mean": MEAN, "std": STD}

    def requests(num_samples: int | None) -> Any:
        pipe = tv.videos(rows, shuffle=True, num_samples=num_samples).transform_clips(Resize((SIZE, SIZE)), key=CAMERAS)
        return pipe.batch(_BATCH)

    def decoded(num_samples: int | None = None, cache_bytes: int = 0) -> Any:
        return requests(num_samples).decode_clips(device=options.device, cache_bytes=cache_bytes, **look)

    def epoch(batches: Iterable[dict[str, Any]]) -> dict[str, float]:
        with clock(options.device) as tally:
            count = 0
            for batch in batches:
                count += len(batch["index"])
        samples[:] = [_sample(video, int(batch["index"][0]), batch[key][:1]) for key, video in cameras]
        return tally | {"items": count}

    samples: list[Sample] = []
    cameras = list(zip(CAMERAS, videos, strict=True))
    steps, runs = _batches_for(epoch(tv.Loader(decoded(4 * _BATCH))), options), range(options.runs)
    if name == "torchvid":
        part = tv.Loader(decoded(steps * _BATCH))
        return Outcome([epoch(part) for _ in runs], samples)
    if name == "torchvid-dataloader":
        steps += -steps % CORES if options.device == "cpu" else 0  # All workers get equal shares.
        loader = ours.plain_dataloader(decoded(steps * _BATCH), options.device)
        epoch(loader)  # The workers start, and open the videos.
        return Outcome([epoch(loader) for _ in runs], samples)
    if name == "torchvid-decode":
        pipe, decode = requests(steps * _BATCH), partial(tv.decode, device=options.device, **look)
        return Outcome([epoch(map(decode, pipe)) for _ in runs], samples)
    cached = tv.Loader(decoded(cache_bytes=_CACHE_BYTES))
    first, *later = [epoch(cached) for _ in range(max(2, options.epochs))]
    after = Outcome([total(later)])
    details = {"first_epoch": Outcome([first]).rate, "later_epochs": after.rate}
    details |= {"later_cores": after.per("cpu_seconds", "seconds"), "cache_GB": cached.stats["cache_bytes"] / 1e9}
    return Outcome([total([first, *later])], samples, dict(details))


def _by_index(contender: AbstractContextManager[Batches], videos: list[Video], options: argparse.Namespace) -> Outcome:
    """The contender is given the frames' indices, and is spared the rows' other features."""
    frames = iter(lambda: random.randrange(options.episodes * options.frames), None)
    samples: list[Sample] = []

    def run(batches: Batches, count: int) -> dict[str, float]:
        chosen = islice(frames, count * _BATCH)
        requests = [Request(video.path, [frame], _whole(video)) for frame in chosen for video in videos]
        with clock(options.device) as tally:
            for batch in batches(requests):
                last = batch[-1]
        samples[:] = [_sample(videos[-1], requests[-1].indices[0], last)]
        return tally | {"items": count * _BATCH}

    random.seed(0)
    with contender as batches:
        run(batches, 1)  # Each worker opens its decoders.
        count = _batches_for(run(batches, 4), options)
        return Outcome([run(batches, count) for _ in range(options.runs)], samples)


@contextmanager
def _torchcodec(name: str, videos: list[Video], options: argparse.Namespace) -> Iterator[Batches]:
    """Decoders stay open: CUDA's in threads, or the CPU's in processes, whose batches then go to the device."""
    job = _job(videos, "cuda" if name.endswith("cuda") else "cpu", options)
    with peers.torchcodec(job, decoder_transforms=name.endswith("filters")) as batches:
        yield (
            batches
            if job.device == "cuda"
            else lambda requests: (normalized(batch.to(options.device)) for batch in batches(requests))
        )


def _job(videos: list[Video], device: str, options: argparse.Namespace) -> Job:
    workload = Workload([], num_frames=1, cameras=True)
    clips_per_worker = workload.clips_per_worker * len(videos) * _BATCH // workload.batch_size
    return Job(replace(workload, clips_per_worker=clips_per_worker), videos, device, options.work)


def _batches_for(trial: dict[str, float], options: argparse.Namespace) -> int:
    return max(1, round(options.seconds * trial["items"] / trial["seconds"] / _BATCH))


def _whole(video: Video) -> Box:
    return Box(0, 0, video.height, video.width)


def _sample(video: Video, frame: int, pixels: torch.Tensor) -> Sample:
    return Sample(video.path, [frame], _whole(video), shrink(levels_of(pixels)))


if __name__ == "__main__":
    main()
