"""Times calls on one video: frames with and without resizing, frames spread over a long video, and thumbnails."""

from functools import partial

from benchmarks import cases, one_video
from benchmarks.harness import add_contenders, open_arena, timing_options
from benchmarks.videos import make
from benchmarks.workloads import CLIPS, HD, LONG

PARTS = ("resizing", "sparse", "thumbnails")


def main() -> None:
    """Runs the parts named on the command line."""
    parser = timing_options(__doc__, seconds=0.3)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to time")
    add_contenders(parser, "torchvid", "torchcodec", "ffmpeg")
    options = parser.parse_args()
    decoders = [name for name in options.contenders if name != "ffmpeg"]
    choosers = [name for name in options.contenders if name != "torchcodec"]
    with open_arena(options, options.contenders) as arena:
        compare = partial(arena.compare, unit="frames/s", latency=True)
        hd, long = make([HD, LONG], options.footage, options.work)
        if "resizing" in options.parts:
            for video in (hd, long):
                for label, resized in (("stored size", False), ("resized", True)):
                    case = partial(cases.frames_at, range(64), resized)
                    entries = one_video.entries(case, video, decoders, options, resizes=resized)
                    compare(f"{video.height}p 64 frames, {label}", entries=entries)
        if "sparse" in options.parts:
            (request,) = CLIPS["sparse-1080p"].requests([long], 1)
            case = partial(cases.frames_at, request.indices, False)
            entries = one_video.entries(case, long, decoders, options, long=options.device == "cpu")
            compare("sparse-1080p, one video", entries=entries)
        if "thumbnails" in options.parts:
            entries = one_video.entries(cases.thumbnails, long, choosers, options)
            compare("1080p thumbnails", entries=entries)


if __name__ == "__main__":
    main()
