"""Loads many clips from many small files, epoch after epoch, and prints what the process holds along the way."""

import itertools
import time

from benchmarks.harness import announce, common_options
from benchmarks.ours import training_loader
from benchmarks.resources import usage
from benchmarks.videos import Spec, make, unopened

# Short groups keep clips cheap. Several sizes make the decoders reconfigure.
SPECS = [Spec(128 + 32 * number, 96 + 16 * number, 40, frames=32, group=8) for number in range(4)]


def main() -> None:
    """Runs the soak that the command line describes."""
    parser = common_options(__doc__)
    parser.add_argument("--clips", type=int, default=100_000, help="clips to load")
    parser.add_argument("--files", type=int, default=10_000, help="distinct files, each opened once an epoch")
    parser.add_argument("--clips-per-file", type=int, default=1, help="clips from each opening of a file")
    parser.add_argument("--reports", type=int, default=10, help="lines to print")
    options = parser.parse_args()
    videos = make(SPECS, options.footage, options.work)
    with unopened([videos[number % len(videos)].path for number in range(options.files)], options.work) as paths:
        loader = training_loader(paths, 32, options.device, num_frames=2, num_clips=options.clips_per_file)
        announce(options, "soak", {"clips": 0, **usage(options.device)})
        clips, reports, start = 0, 0, time.perf_counter()
        for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
            clips += len(batch["video"]) * options.clips_per_file
            if clips * options.reports >= options.clips * (reports + 1):
                reports = clips * options.reports // options.clips
                announce(
                    options, "soak", {"clips": clips, "seconds": time.perf_counter() - start, **usage(options.device)}
                )
            if clips >= options.clips:
                break


if __name__ == "__main__":
    main()
