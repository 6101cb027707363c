"""Times the four clips_at_* samplers for 1 and 50 clips of 10 frames, opening included, beside TorchCodec."""

import itertools
import statistics
from functools import partial
from pathlib import Path

from benchmarks import cases, one_video
from benchmarks.harness import Arena, add_contenders, announce, open_arena, timing_options
from benchmarks.timing import Outcome
from benchmarks.videos import Spec, describe, make
from benchmarks.workloads import HD

SAMPLERS = ("random_indices", "regular_indices", "random_timestamps", "regular_timestamps")
NASA = Spec(480, 270, 200, frames=390, group=195, scene="torchcodec_nasa_13013.mp4", verbatim=True)


def main() -> None:
    """Prints every row, then how torchvid compares over all of them."""
    parser = timing_options(__doc__, seconds=0.1)
    parser.add_argument("--video", type=Path, nargs="+", help="files to read, in place of a 270p and a 720p one")
    add_contenders(parser, "torchvid", "torchcodec")
    options = parser.parse_args()
    contenders = options.contenders
    on_cpu_too = ["torchcodec-cpu"] if options.device == "cuda" and "torchcodec" in contenders else []
    with open_arena(options, contenders) as arena:
        videos = map(describe, options.video) if options.video else make([NASA, HD], options.footage, options.work)
        rows = []
        for video, sampler, count in itertools.product(videos, SAMPLERS, (1, 50)):
            names = contenders + (on_cpu_too if count == 1 else [])
            draws = 4 if count == 1 and sampler.startswith("random") else 1  # One clip's cost depends on its start.
            entries = one_video.entries(partial(cases.clips, sampler, count), video, names, options, draws=draws)
            workload = f"{video.height}p {sampler} x{count}"
            rows.append(arena.compare(workload, "frames/s", entries, latency=True))
            _check_agreement(arena, workload, rows[-1])
        for peer in ("torchcodec", "torchcodec-cpu"):
            ratios = [row["torchvid"].rate / row[peer].rate for row in rows if {"torchvid", peer} <= row.keys()]
            if ratios:
                summary = {
                    "rows": len(ratios),
                    "geometric_mean": statistics.geometric_mean(ratios),
                    "worst": min(ratios),
                }
                announce(options, f"samplers, torchvid over {peer}", summary)


def _check_agreement(arena: Arena, workload: str, outcomes: dict[str, Outcome]) -> None:
    """All must draw the same clips, but for TorchCodec's rounding of times, which can move a frame by one."""
    last = {name: outcome.samples[0].indices[-1] for name, outcome in outcomes.items()}
    frames = {name: outcome.per("items", "calls") for name, outcome in outcomes.items()}
    if outcomes and (max(last.values()) - min(last.values()) > 1 or len(set(frames.values())) > 1):
        arena.fail({"workload": workload, "contender": "all"}, f"different clips: {frames} frames, ending at {last}")


if __name__ == "__main__":
    main()
