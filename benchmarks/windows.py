"""Times sliding windows over long videos, beside one pass of TorchCodec and ``unfold``.

Every window has 16 frames at stride 2, resized to 224x224, and one starts every 8 frames. Opening is included.
"""

import argparse
import importlib
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

import torchvid as tv
from benchmarks.checking import Sample, shrink
from benchmarks.harness import add_contenders, installed, open_arena, timing_options
from benchmarks.ours import Passes, plain_dataloader
from benchmarks.timing import Outcome, Tally, clock, finish, total
from benchmarks.videos import CORES, Spec, Video, make, unopened
from benchmarks.workers import resize
from benchmarks.workloads import SIZE, Box
from torchvid.transforms import Resize

FRAMES, STRIDE, HOP, BATCH = 16, 2, 8, 32

Reader = Callable[[list[Path], str], tuple[Tally, torch.Tensor]]
"""Gives its counts, and the last window of the last video."""


def main() -> None:
    """Prints a row for each number of videos."""
    parser = timing_options(__doc__, seconds=1)
    parser.add_argument("--videos", type=int, nargs="+", default=[16, 1], help="how many are read together")
    parser.add_argument("--frames", type=int, default=3600, help="in each video; a multiple of 600")
    add_contenders_and_interfaces(parser, "torchvid", "torchcodec")
    options = parser.parse_args()
    with open_arena(options, options.contenders) as arena, tempfile.NamedTemporaryFile(dir=options.work) as file:
        passes = Passes(Path(file.name), partial(_decoded, device=options.device))
        (video,) = make(
            [Spec(340, 256, 600, frames=options.frames, scene="mmaction2_demo.mp4")], options.footage, options.work
        )
        for count in options.videos:
            entries = {name: partial(_measure, name, passes, video, count, options) for name in options.contenders}
            arena.compare(f"windows x{count}", "windows/s", entries)


def add_contenders_and_interfaces(parser: argparse.ArgumentParser, *defaults: str) -> None:
    """``add_contenders``, with torchvid's other interfaces as further choices."""
    add_contenders(parser, *defaults, "torchvid-dataloader", "torchvid-decode", "torchvid-videodecoder")
    parser.set_defaults(contenders=installed(defaults))


def _readers(name: str, passes: Passes, device: str) -> list[Reader]:
    """A contender's ways to read. A ``DataLoader``'s workers last as long as its reader."""
    readers: dict[str, list[Reader]] = {
        "torchvid": [_loader],
        "torchvid-dataloader": [partial(_dataloader, plain_dataloader(passes, device), passes)],
        "torchvid-decode": [_decode],
        "torchvid-videodecoder": [_video_decoder],
        "torchcodec": [partial(_torchcodec, in_decoder) for in_decoder in {False, device == "cpu"}],
    }
    return readers[name]


def _measure(name: str, passes: Passes, video: Video, count: int, options: argparse.Namespace) -> Outcome:
    """Every way to read gets a warm-up and one run, and the fastest gets the other runs."""

    def call(read: Reader) -> tuple[Tally, torch.Tensor]:
        with unopened([video.path] * count, options.work) as paths, clock(options.device) as tally:
            counts, last = read(paths, options.device)
        return tally | counts, last

    def run(read: Reader) -> Tally:
        tally: Tally = {}
        while not tally or tally["seconds"] < options.seconds / 2:
            tally = total([tally, call(read)[0]])
        return tally

    def trial(read: Reader) -> tuple[Reader, Outcome]:
        indices = range(len(video.times) - FRAMES * STRIDE, len(video.times), STRIDE)
        sample = Sample(video.path, indices, Box(0, 0, video.height, video.width), shrink(call(read)[1]))
        return read, Outcome([run(read)], [sample])

    best, outcome = max(map(trial, _readers(name, passes, options.device)), key=lambda tried: tried[1].rate)
    outcome.runs += [run(best) for _ in range(options.runs - 1)]
    if "pictures" in outcome.runs[0]:
        outcome.details["pictures/window"] = outcome.per("pictures", "items")
    return outcome


def _loader(paths: list[Path], device: str) -> tuple[Tally, torch.Tensor]:
    loader = tv.Loader(_decoded(_windows(paths), device))
    counts, last = _consume(loader)
    return counts | {"pictures": loader.stats["nvdec_pictures"] + loader.stats["cpu_pictures"]}, last


def _dataloader(loader: DataLoader[Any], passes: Passes, paths: list[Path], device: str) -> tuple[Tally, torch.Tensor]:
    passes.set(_windows(paths))
    return _consume(loader)


def _decode(paths: list[Path], device: str) -> tuple[Tally, torch.Tensor]:
    return _consume(tv.decode(rows, device=device) for rows in _requests(_windows(paths)))


def _windows(paths: list[Path]) -> tv.Rows:
    return tv.windows(paths, FRAMES, STRIDE, HOP)


def _requests(rows: tv.Rows) -> Any:
    return tv.videos(rows).transform_clips(Resize((SIZE, SIZE))).batch(BATCH)


def _decoded(rows: tv.Rows, device: str) -> Any:
    return _requests(rows).decode_clips(device=device)


def _consume(batches: Iterable[dict[str, Any]]) -> tuple[Tally, torch.Tensor]:
    count = 0
    for batch in batches:
        count += len(batch["video"])
    return {"items": count}, batch["video"][-1]


def _video_decoder(paths: list[Path], device: str) -> tuple[Tally, torch.Tensor]:
    return _unfold(partial(tv.VideoDecoder, device=device, transforms=[Resize((SIZE, SIZE))]), True, paths, device)


def _torchcodec(resizes_in_decoder: bool, paths: list[Path], device: str) -> tuple[Tally, torch.Tensor]:
    decoders, transforms = (importlib.import_module(f"torchcodec.{name}") for name in ("decoders", "transforms"))
    options = {"seek_mode": "approximate", "device": device, "num_ffmpeg_threads": max(CORES // len(paths), 1)}
    if resizes_in_decoder:
        options["transforms"] = [transforms.Resize((SIZE, SIZE))]
    return _unfold(partial(decoders.VideoDecoder, **options), resizes_in_decoder, paths, device)


def _unfold(
    open_decoder: Callable[[Path], Any], resizes_in_decoder: bool, paths: list[Path], device: str
) -> tuple[Tally, torch.Tensor]:
    """A thread for each video. It decodes every second frame in chunks, and copies the windows out in batches."""

    def read(path: Path) -> tuple[int, torch.Tensor]:
        with nullcontext() if device == "cpu" else torch.cuda.stream(torch.cuda.Stream()):
            decoder, count = open_decoder(path), 0
            frames = torch.empty(0, 3, SIZE, SIZE, dtype=torch.uint8, device=device)
            for start in range(0, len(decoder), BATCH * HOP):
                new = decoder[start : start + BATCH * HOP : STRIDE]
                frames = torch.cat([frames[HOP // STRIDE - FRAMES :], new if resizes_in_decoder else resize(new)])
                batch = frames.unfold(0, FRAMES, HOP // STRIDE).movedim(-1, 1).contiguous()
                count += len(batch)
            finish(device)
        return count, batch[-1]

    with ThreadPoolExecutor(len(paths)) as pool:
        counts, lasts = zip(*pool.map(read, paths), strict=True)
    return {"items": sum(counts)}, lasts[-1]


if __name__ == "__main__":
    main()
