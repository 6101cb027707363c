"""Loads clips for a long time with every feature on, and prints what the process holds along the way.

Several loaders and one-off decoders take turns, on thousands of small videos of mixed codecs and kinds of source.
"""

import itertools
import logging
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import torchvid as tv
from benchmarks import frames, lerobot
from benchmarks.harness import announce, common_options
from benchmarks.resources import usage
from benchmarks.sound import with_sound
from benchmarks.videos import Spec, Video, make, unopened
from benchmarks.workloads import FRAME_TEMPLATE, MEAN, RECIPES, STD, Job, Workload
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import RandomResizedCrop, Resize

_FORMATS = [("h264", "mp4"), ("hevc", "mp4"), ("av1", "mkv"), ("vp9", "webm"), ("mpeg4", "avi"), ("h264", "ts")]
# Short groups keep clips cheap. Several sizes make the decoders reconfigure.
SPECS = [
    Spec(160 + 32 * number, 144 + 16 * number, 40, frames=32, group=8, codec=codec, container=container)
    for number, (codec, container) in enumerate(_FORMATS)
]
_SIZE, _BATCH = 64, 32
_STEPS_BETWEEN_RESUMES = 50
_CACHE_BYTES = 64 << 20


def main() -> None:
    """Runs the soak that the command line describes."""
    parser = common_options(__doc__)
    parser.add_argument("--clips", type=int, default=300_000, help="clips to load")
    parser.add_argument("--files", type=int, default=10_000, help="distinct video files")
    parser.add_argument("--reports", type=int, default=10, help="lines to print")
    options = parser.parse_args()
    logging.getLogger("torchvid").setLevel(logging.ERROR)  # Some rows are meant to fail, and each would be a warning.
    videos = make(SPECS, options.footage, options.work)
    videos += with_sound(Job(Workload([]), videos[:1], options.device, options.work)).videos
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.work)))
        originals = [videos[number % len(videos)].path for number in range(options.files)]
        paths = stack.enter_context(unopened(originals, options.work))
        loaders = _loaders(_rows(paths, videos, folder, options.work), _robot_rows(videos, folder), options.device)
        steps = [*map(_resumed_often, loaders), _one_off_reads(paths[len(videos) - 1 :: len(videos)], options.device)]
        announce(options, "soak", {"clips": 0, **usage(options.device)})
        reports, start = 0, time.perf_counter()
        for clips in itertools.accumulate(map(next, itertools.cycle(steps))):
            if clips * options.reports >= options.clips * (reports + 1):
                reports = clips * options.reports // options.clips
                counters = {key: sum(loader.stats[key] for loader in loaders) for key in ("replaced", "cached_frames")}
                progress = {"clips": clips, "seconds": time.perf_counter() - start, **counters}
                announce(options, "soak", progress | usage(options.device))
            if clips >= options.clips:
                break


def _rows(paths: Sequence[Path], videos: Sequence[Video], folder: Path, work: Path) -> tv.Rows:
    """Files, URLs, bytes, Parquet cells and a folder of frames, probed, with some files that are damaged later."""
    contents = [video.path.read_bytes() for video in videos]
    urls = [f"memory://soak/{video.path.name}" for video in videos]
    fsspec.filesystem("memory").pipe(dict(zip(urls, contents, strict=True)))
    pq.write_table(pa.table({"video": contents}), folder / "table.parquet")
    images = tv.ImageSequence(frames.folder_of(videos[0].path, work), template=FRAME_TEMPLATE, count=SPECS[0].frames)
    (damaged := folder / "damaged.mp4").write_bytes(contents[0])
    kinds = {"files": paths, "others": [*urls, *contents, images], "table": tv.read_parquet(folder / "table.parquet")}
    rows = tv.probe_rows(tv.concat({**kinds, "damaged": [damaged]}), cache=folder / "probed.parquet")
    damaged.write_bytes(contents[0][:500])
    return rows


def _robot_rows(videos: Sequence[Video], folder: Path) -> tv.Rows:
    lerobot.write_dataset(folder, [videos[0], videos[1]], episodes=2, frames=SPECS[0].frames // 2)
    return tv.read_lerobot(folder, delta_timestamps={camera: [-0.1, 0] for camera in lerobot.CAMERAS})


def _loaders(rows: tv.Rows, robot_rows: tv.Rows, device: str) -> list[tv.Loader]:
    """Augmented clips with sound from a weighted mixture; buckets; sliding windows; and cameras from the cache."""
    resize, augmentation = Resize((_SIZE, _SIZE)), RECIPES["both"](tv.transforms)
    weights = rows.weights("dataset", {"files": 80, "others": 10, "table": 8, "damaged": 2})
    mixture = (
        tv.videos(rows, shuffle=True, weights=weights)
        .sample_clips(RandomIndexClips(2, stride=4))
        .sample_audio(16_000, duration=0.25)
        .transform_clips(RandomResizedCrop(_SIZE), *augmentation, num_views=2)
        .batch(_BATCH)
    )
    buckets = [tv.Bucket(4, size, _BATCH) for size in ((_SIZE, _SIZE), (_SIZE * 3 // 4, _SIZE))]
    bucketed = tv.videos(rows, shuffle=True).bucket_clips(buckets, fps=15, fit="pad", allow_empty=True)
    windows = tv.videos(tv.windows(rows, 4, stride=2, hop=4)).transform_clips(resize).batch(_BATCH)
    cameras = tv.videos(robot_rows, shuffle=True).transform_clips(resize, key=lerobot.CAMERAS).batch(_BATCH)
    output: dict[str, Any] = {"device": device, "dtype": torch.bfloat16, "mean": MEAN, "std": STD}
    return [
        tv.Loader(mixture.decode_clips(on_error="replace", **output)),
        tv.Loader(bucketed.decode_clips(on_error="replace", **output)),
        tv.Loader(windows.decode_clips(on_error="mask", **output)),
        tv.Loader(cameras.decode_clips(cache_bytes=_CACHE_BYTES, **output)),
    ]


def _resumed_often(loader: tv.Loader) -> Iterator[int]:
    """The rows of each batch, without end. Passes are abandoned with batches in flight, and resumed."""
    while True:
        for batch in itertools.islice(loader, _STEPS_BETWEEN_RESUMES):
            yield len(batch["row"])
        loader.load_state_dict(loader.state_dict())


def _one_off_reads(paths: Sequence[Path], device: str) -> Iterator[int]:
    """A clip from each of the interfaces for one video, without end. The files must have sound."""
    rng = random.Random(0)
    for path in itertools.cycle(paths):
        start = rng.randrange(SPECS[0].frames - 4)
        list(itertools.islice(tv.VideoDecoder(path, device=device), 4))
        tv.decode([tv.Clip(path, range(start, start + 4))], device=device)
        tv.thumbnails(path, every=16, device=device)
        tv.AudioDecoder(path).get_samples_played_in_range(0.25, 0.5)
        yield 4


if __name__ == "__main__":
    main()
