"""Compares layouts for ``torchvid prepare``: the speed of random clips, the size and the quality."""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import common_options
from benchmarks.videos import make, unopened
from benchmarks.workloads import HD, KINETICS
from torchvid import probe
from torchvid.engine import Video
from torchvid.tools.fidelity import fidelity
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.recipe import Recipe
from torchvid.tools.preparing.transcode import transcode
from torchvid.tools.speed import Workload

DEFAULT = Recipe()
RECIPES = [
    DEFAULT,
    *(replace(DEFAULT, group=group, b_frames=b) for group, b in [(33, 7), (33, 3), (8, 0), (17, 15), (65, 15)]),
    replace(DEFAULT, cabac=True),
    *(replace(DEFAULT, quality=quality) for quality in (18, 23)),
    *(replace(DEFAULT, codec="hevc", b_frames=b) for b in (15, 7)),
]
SOURCES = {"720p": HD, "256p": KINETICS[0]}
HEADINGS = ("Layout", "Pictures/clip", "Clips/s", "kbit/s", "RGB dB", "Luma dB", "Seconds to encode")


def main() -> None:
    """Prints a Markdown table."""
    parser = common_options(__doc__)
    parser.add_argument("--source", choices=SOURCES, default="720p", help="the video to prepare")
    parser.add_argument("--seconds", type=float, default=1, help="the length that a timed pass aims for")
    options = parser.parse_args()
    source = make([SOURCES[options.source]], options.footage, options.work)[0].path
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        jobs = [(recipe, Path(folder, f"{number}.mp4")) for number, recipe in enumerate(RECIPES)]
        costs = Crew(None).map(lambda job: _encode(source, *job), jobs, "encode")
        print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
        _report(options, "The original", *_load(source, options), None, None, None)
        for (recipe, path), cost in zip(jobs, costs, strict=True):
            codec = recipe.codec + " CABAC" * recipe.cabac
            name = f"{codec}, group {recipe.group}, {recipe.b_frames} B, CRF {recipe.quality}"
            _report(options, name, *_load(path, options), *fidelity(source, path, options.device), cost)


def _encode(source: Path, recipe: Recipe, path: Path) -> float:
    """Returns the seconds that it took with one thread."""
    began = time.perf_counter()
    transcode(Video(source), path, recipe, Crew(1))
    return time.perf_counter() - began


def _load(path: Path, options: argparse.Namespace) -> tuple[float, int, int]:
    """Pictures per clip, clips per second and kbit/s."""
    workload = Workload(options.device, batch_size=8 if options.device == "cpu" else 32)
    with unopened([path] * workload.batch_size, options.work) as copies:
        speed = workload.measure(copies, options.seconds)
    kilobits = path.stat().st_size * 8 / 1000 / probe(path).duration_seconds
    return speed.pictures_per_clip, round(speed.clips_per_second), round(kilobits)


def _report(options: argparse.Namespace, layout: str, *numbers: float | None) -> None:
    cells = ["" if number is None else str(round(number, 1)) for number in numbers]
    print("|", " | ".join([layout, *cells]), "|", flush=True)
    if options.json:
        result = {"device": options.device, "source": options.source}
        with options.json.open("a") as file:
            print(json.dumps(result | dict(zip(HEADINGS, (layout, *numbers), strict=True))), file=file)


if __name__ == "__main__":
    main()
