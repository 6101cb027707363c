"""Times a second of sound from the start and from the end of a three-hour MP4. It also makes the ``sound`` workload."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from statistics import median
from typing import Any

import av
import numpy as np

import torchvid as tv
from benchmarks.harness import announce, common_options
from benchmarks.videos import describe, unopened
from benchmarks.workloads import SOUND_RATE, Job

_STORED_RATE, _PACKET = 44100, 1024
_LONG_SECONDS = 3 * 3600


def with_sound(job: Job) -> Job:
    """The job with its files copied, each with a track of stereo AAC at 128 kbit/s."""
    videos = []
    for video in job.videos:
        path = job.work / f"sound-{video.path.parent.name}-{video.path.name}"
        with av.open(video.path) as source, av.open(path, "w") as target:
            pictures = target.add_stream_from_template(source.streams.video[0], opaque=True)
            packets = list(_sound(target, video.times[-1] + 1))
            for packet in source.demux(video=0):
                if packet.size:
                    packet.stream = pictures
                    packets.append(packet)
            target.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
        videos.append(describe(path))
    return replace(job, videos=videos)


def _sound(target: av.container.OutputContainer, seconds: float) -> Iterator[Any]:
    """Adds the track when first asked. A few seconds of a tone in noise, which takes all the bits, repeat."""
    stream = target.add_stream("aac", _STORED_RATE, layout="stereo", bit_rate=128_000)
    count = 128 * _PACKET
    samples = 0.2 * np.sin(np.arange(count) / 9) + np.random.default_rng(0).normal(0, 0.05, (2, count))
    frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", "stereo")
    frame.sample_rate = _STORED_RATE
    encoded = [bytes(packet) for packet in stream.encode(frame)]
    for start, data in zip(range(0, round(seconds * _STORED_RATE), _PACKET), itertools.cycle(encoded)):
        packet: Any = av.Packet(data)
        packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, _STORED_RATE), True
        packet.pts, packet.dts, packet.duration = start, start, _PACKET
        yield packet


def _milliseconds(path: Path, start: float) -> float:
    began = time.process_time()
    tv.AudioDecoder(path, sample_rate=SOUND_RATE, num_channels=1).get_samples_played_in_range(start, start + 1)
    return 1000 * (time.process_time() - began)


def main() -> None:
    """Prints CPU time, for a file that is new to the process and for one whose table is cached."""
    options = common_options(__doc__).parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    path = options.work / "three-hours.mp4"
    with av.open(path, "w") as target:
        for packet in _sound(target, _LONG_SECONDS):
            target.mux(packet)
    for name, start in (("start", 1), ("end", _LONG_SECONDS - 2)):
        with unopened([path], options.work) as (copy,):
            first, *later = (_milliseconds(copy, start) for _ in range(50))
        announce(options, f"a second from the {name}", {"first_ms": first, "later_ms": median(later)})


if __name__ == "__main__":
    main()
