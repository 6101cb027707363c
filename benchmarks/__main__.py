"""Times torchvid beside the peers that are installed, from file names to finished batches."""

import argparse
import traceback
from functools import partial
from pathlib import Path

from benchmarks import cases, clips, one_video, ours
from benchmarks.harness import Arena, installed, library, open_arena, timing_options
from benchmarks.sound import with_sound
from benchmarks.videos import Video, describe, make
from benchmarks.workloads import CLIPS, DENSE, Job, Workload, workload_for


def main() -> None:
    """Runs the workloads named on the command line."""
    options = _options()
    specs = {name: CLIPS[name].specs if name in CLIPS else [DENSE[name]] for name in options.workloads}
    has_images = [name in CLIPS and CLIPS[name].as_images for name in options.workloads]
    contenders = options.for_images * any(has_images) + options.contenders * bool(options.video or not all(has_images))
    with open_arena(options, contenders) as arena:
        make([spec for group in specs.values() for spec in group], options.footage, options.work)
        for name, group in specs.items():
            videos = make(group, options.footage, options.work)
            if name in CLIPS:
                _compare_clips(arena, name, CLIPS[name], videos, options)
            else:
                _compare_dense(arena, name, videos, options)
        for video in map(describe, options.video):
            _compare_clips(arena, video.path.name, workload_for(video), [video], options)


def _options() -> argparse.Namespace:
    names = [*CLIPS, *DENSE]
    parser = timing_options(__doc__, seconds=2)
    parser.prog = "python -m benchmarks"
    parser.add_argument("workloads", nargs="*", help=f"names, or their beginnings; by default all: {', '.join(names)}")
    parser.add_argument("--contenders", nargs="+", choices=clips.CONTENDERS, help="by default, Loader and the peers")
    parser.add_argument("--video", type=Path, nargs="+", default=[], help="files to take clips from, a row for each")
    options = parser.parse_args()
    if options.device == "cpu":
        names = [name for name in names if name in DENSE or not CLIPS[name].training]
    starts = options.workloads or ([] if options.video else [""])
    chosen = {start: [name for name in names if name.startswith(start)] for start in starts}
    for start, matches in chosen.items():
        if not matches:
            parser.error(f"no workload on the {options.device} starts with {start!r}; there are {', '.join(names)}")
    options.workloads = [name for matches in chosen.values() for name in matches]
    options.for_images = options.contenders or installed(clips.DEFAULTS_FOR_IMAGES[options.device])
    options.contenders = options.contenders or installed(clips.DEFAULTS[options.device])
    return options


def _compare_clips(
    arena: Arena, name: str, workload: Workload, videos: list[Video], options: argparse.Namespace
) -> None:
    job = Job(workload, videos, options.device, options.work)
    if job.workload.prepared:
        try:
            job = ours.prepared(job)
        except Exception:
            arena.fail({"workload": name, "contender": "torchvid.prepare"}, traceback.format_exc())
            return
    contenders = options.for_images if job.workload.as_images else options.contenders
    if job.workload.sound:
        job, contenders = with_sound(job), [each for each in contenders if each not in clips.WITHOUT_SOUND]
    entries = {each: partial(clips.measure, each, job, options.runs, options.seconds) for each in contenders}
    arena.compare(name, "clips/s", entries)


def _compare_dense(arena: Arena, name: str, videos: list[Video], options: argparse.Namespace) -> None:
    libraries = list(dict.fromkeys(map(library, options.contenders)))
    for label, case in (("iteration", cases.iterate), ("ranges", cases.ranges)):
        arena.compare(f"{name} {label}", "frames/s", one_video.entries(case, videos[0], libraries, options, long=True))


main()
