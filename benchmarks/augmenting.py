"""Times what pixel transforms add to decoding, beside torchvision's v2 transforms called clip by clip afterwards."""

import importlib.util
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

import torchvid as tv
from benchmarks.harness import announce, common_options
from benchmarks.videos import make
from benchmarks.workloads import MEAN, RECIPES, SIZE, STD, TINY

FRAMES = 16
Figures = dict[str, float]


def main() -> None:
    """Prints the milliseconds that each recipe adds: to a clip on one core, or to a batch on a GPU."""
    parser = common_options(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES), help="what to time")
    parser.add_argument("--batch-size", type=int, default=32, help="clips in a batch")
    parser.add_argument("--batches", type=int, default=8, help="batches that are timed, each with other draws")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Small pictures, so that decoding adds little noise. The transforms see only the resized frames.
    (video,) = make([TINY], options.footage, options.work)
    measure = _on_gpu if options.device == "cuda" else partial(_on_cpu, clips=options.batch_size)
    output: dict[str, Any] = {"num_threads": 1}
    if options.device == "cuda":
        output = {"dtype": torch.bfloat16, "mean": MEAN, "std": STD}

    def decoding(transforms: list[Any], batch: int, **settings: Any) -> Callable[[], torch.Tensor]:
        chain = [tv.transforms.Resize((SIZE, SIZE)), *transforms]
        clips = [
            tv.Clip(video.path, range(FRAMES)).with_transforms(chain, (batch, n)) for n in range(options.batch_size)
        ]
        return lambda: tv.decode(clips, device=options.device, **settings)["video"]

    frames = decoding([], 0)()
    output["out"] = decoding([], 0, **output)()
    for name in options.recipes:
        ours = RECIPES[name](tv.transforms)
        decoding(ours, options.batches, **output)()
        added = []
        for batch in range(options.batches):
            plain, augmented = (measure(decoding(transforms, batch, **output)) for transforms in ([], ours))
            added.append({key: augmented[key] - plain[key] for key in plain})
        figures = _medians(added)
        if (theirs := _torchvision(name)) is not None:
            clip_by_clip = partial(_clip_by_clip, theirs, frames)
            clip_by_clip()
            peer = _medians([measure(clip_by_clip) for _ in range(options.batches)])
            figures |= {f"torchvision_{key}": value for key, value in peer.items()}
        announce(options, f"augmenting {name}", figures)


def _torchvision(recipe: str) -> Any:
    if recipe == "timm" or not importlib.util.find_spec("torchvision"):
        return None
    from torchvision.transforms import v2

    return v2.Compose(RECIPES[recipe](v2))


def _clip_by_clip(transform: Callable[[torch.Tensor], torch.Tensor], frames: torch.Tensor) -> None:
    for clip in frames:
        transform(clip)


def _on_cpu(work: Callable[[], object], clips: int) -> Figures:
    began = time.process_time()
    work()
    return {"cpu_ms/clip": 1000 * (time.process_time() - began) / clips}


def _on_gpu(work: Callable[[], object]) -> Figures:
    """The time until a batch is done, and in a second call the time for which its kernels and copies ran."""
    with torch.random.fork_rng():  # so that torchvision draws the same again
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - began
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
        torch.cuda.synchronize()
    events = [event for event in profiler.events() or [] if event.device_type.name == "CUDA"]
    busy = sum(event.device_time for event in events)
    return {"elapsed_ms/batch": 1000 * elapsed, "gpu_ms/batch": busy / 1000, "launches/batch": float(len(events))}


def _medians(runs: list[Figures]) -> Figures:
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


if __name__ == "__main__":
    main()
