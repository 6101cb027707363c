"""The check that stands in for NVDEC's missing reports of damage passes intact streams, and suspects damaged ones.

TORCHVID_FUZZ_ROUNDS sets how many mutated streams it meets under the sanitizers.
"""

import os
import shutil
import subprocess
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import missing
from videos import write_video

TESTS = Path(__file__).parent
SOURCES = TESTS.parent / "torchvid" / "csrc"
CODECS = {"vp8": 3, "vp9": 4, "av1": 5}  # as in codec.h
VP8, VP9, SVT = {"codec": "libvpx"}, {"codec": "libvpx-vp9"}, {"codec": "libsvtav1"}
BLACK = [np.zeros((720, 1280, 3), np.uint8)] * 3
ENCODINGS = {
    "vp8": VP8,
    "vp8_partitions": VP8 | {"options": {"slices": "4"}},
    "vp8_segments": VP8 | {"options": {"error-resilient": "default", "slices": "2"}},
    "vp8_black": VP8 | {"images": BLACK},
    "vp9": VP9,
    "vp9_tiles": VP9 | {"width": 512, "height": 128, "options": {"tile-columns": "1", "tile-rows": "1"}},
    "vp9_segments": VP9 | {"options": {"aq-mode": "1", "error-resilient": "1"}},
    "vp9_lossless_444": VP9 | {"pixel_format": "yuv444p", "options": {"lossless": "1", "crf": "0"}},
    "vp9_black": VP9 | {"images": BLACK},
    "av1": SVT,
    "av1_tiles": SVT | {"width": 256, "height": 128, "options": {"svtav1-params": "lp=1:tile-columns=1:tile-rows=1"}},
    "av1_grain": SVT | {"pixel_format": "yuv420p10le", "options": {"svtav1-params": "lp=1:film-grain=10"}},
    "av1_black": SVT | {"images": BLACK},
}
# Settings that only the ffmpeg program's encoders have. Two passes bring VP9's hidden frames and superframes.
LIBAOM = "-c:v libaom-av1 -cpu-used 8 -aom-params"
COMMANDS = {
    "vp9_superframes": [f"-c:v libvpx-vp9 -cpu-used 4 -auto-alt-ref 6 -pass {number}" for number in (1, 2)],
    "av1_groups": [f"{LIBAOM} sb-size=64:tile-columns=1:tile-rows=1:num-tile-groups=3"],
    "av1_segments": [f"{LIBAOM} aq-mode=1:timing-info=model:film-grain-test=2"],
    "av1_resilient": [f"{LIBAOM} error-resilient=1:tune-content=screen"],
    "av1_lossless_444": [f"{LIBAOM} lossless=1 -pix_fmt yuv444p -frames:v 3"],
}


@dataclass(frozen=True)
class Stream:
    codec: str
    headers: bytes
    packets: list
    keyframes: list

    @classmethod
    def read(cls, path):
        with av.open(str(path)) as container:
            context = container.streams.video[0].codec_context
            packets = [packet for packet in container.demux(video=0) if packet.size]
            keyframes = [number for number, packet in enumerate(packets) if packet.is_keyframe]
            headers = (context.extradata or b"")[4:]  # past the fixed part of av1C
            return cls(context.codec.canonical_name, headers, list(map(bytes, packets)), keyframes)

    def packed(self):
        """As tests/native/check_tiles.cpp reads it."""
        pieces = [len(piece).to_bytes(4) + piece for piece in (self.headers, *self.packets)]
        return b"".join([CODECS[self.codec].to_bytes(4), len(pieces).to_bytes(4), *pieces])

    def overwritten(self, at, block):
        """The block may cross from one packet into the next, as on a disk."""
        data = b"".join(self.packets)
        data = data[:at] + block + data[at + len(block) :]
        ends = accumulate(map(len, self.packets), initial=0)
        return replace(self, packets=[data[begin:end] for begin, end in pairwise(ends)])

    def fails_in_ffmpeg(self):
        decoder = av.CodecContext.create({"av1": "libdav1d"}.get(self.codec, self.codec), "r")
        decoder.thread_count = 1
        try:
            for packet in [*map(av.Packet, self.packets), None]:
                decoder.decode(packet)
        except av.FFmpegError:
            return True
        return False


@pytest.fixture(scope="module")
def suspects(tmp_path_factory):
    """A function that tells of each stream whether any packet is suspect."""
    compiler = shutil.which("g++") or missing("g++", "TORCHVID_REQUIRE_TOOLS")
    program = tmp_path_factory.mktemp("tiles") / "check_tiles"
    sources = [TESTS / "native" / "check_tiles.cpp", *SOURCES.glob("parse/av1_*.cpp"), *SOURCES.glob("parse/vp*.cpp")]
    flags = ["-std=c++20", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
    subprocess.run([compiler, *flags, "-I", SOURCES, *sources, "-o", program], check=True)

    def run(streams, mutations=0):
        packed = b"".join(stream.packed() for stream in streams)
        result = subprocess.run([program, str(mutations)], input=packed, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        return [b"1" in line for line in result.stdout.splitlines()]

    return run


@pytest.fixture(scope="module")
def streams(tmp_path_factory, ffmpeg):
    folder = tmp_path_factory.mktemp("streams")
    for name, settings in ENCODINGS.items():
        write_video(folder / f"{name}.mkv", 10, gop=6, **settings)
    source = [ffmpeg, "-v", "error", "-y", "-f", "lavfi", "-i", "testsrc2=128x96:duration=0.8"]
    for name, passes in COMMANDS.items():
        for options in passes:
            subprocess.run([*source, *options.split(), "-threads", "1", f"{name}.mkv"], cwd=folder, check=True)
    return {name: Stream.read(folder / f"{name}.mkv") for name in ENCODINGS | COMMANDS}


@pytest.fixture(params=ENCODINGS | COMMANDS)
def stream(request, streams):
    return streams[request.param]


def test_intact_streams_pass_from_any_keyframe_and_after_a_jump(suspects, stream):
    tails = [stream.packets[keyframe:] for keyframe in stream.keyframes]
    runs = [replace(stream, packets=head + tail) for tail in tails for head in ([], stream.packets[:2])]
    assert suspects(runs) == [False] * 2 * len(tails) != []


def test_a_missing_keyframe_is_suspect(suspects, stream):
    assert suspects([replace(stream, packets=stream.packets[1:])]) == [True]


@pytest.mark.parametrize("filler", [b"\x00", b"\xff"])
def test_every_filled_sector_is_suspect(suspects, stream, filler):
    places = np.linspace(0, max(sum(map(len, stream.packets)) - 512, 0), 30, dtype=int)
    assert suspects([stream.overwritten(at, filler * 512) for at in places]) == [True] * 30


@pytest.mark.parametrize("name", ["vp9_lossless_444", "av1_lossless_444"])
@pytest.mark.parametrize("length", [31, 32])
def test_filler_in_a_tile_is_suspect_from_32_bytes_wherever_it_lies(suspects, streams, name, length):
    damaged = [streams[name].overwritten(at, b"\x01" + bytes(length) + b"\x01") for at in range(500, 532)]
    assert suspects(damaged) == [length == 32] * 32


@pytest.mark.parametrize("name", ["vp8_partitions", "vp9_tiles", "vp9_superframes", "av1_tiles", "av1_groups"])
def test_noise_over_the_start_of_a_packet_is_suspect_if_ffmpeg_fails(suspects, streams, name):
    stream, random = streams[name], np.random.default_rng(0)
    starts = accumulate(map(len, stream.packets[:-1]))
    damaged = [stream.overwritten(at, random.bytes(32)) for at in starts]
    failing = [stream for stream in damaged if stream.fails_in_ffmpeg()]
    assert suspects(failing) == [True] * len(failing) != []


@pytest.mark.parametrize("name", ["vp8_partitions", "vp9_tiles", "av1_tiles"])
def test_tiles_that_do_not_fit_are_suspect(suspects, streams, name):
    keyframe = streams[name].packets[0]
    cut = replace(streams[name], packets=[keyframe[: len(keyframe) // 2]])
    assert cut.fails_in_ffmpeg()
    assert suspects([cut]) == [True]


@pytest.mark.parametrize("name", ["vp8", "vp8_partitions", "vp8_segments"])
def test_whatever_ffmpeg_reports_in_vp8_is_suspect(suspects, streams, name):
    stream, random = streams[name], np.random.default_rng(0)
    starts = [0, *accumulate(map(len, stream.packets[:-1]))]
    # A keyframe's start code and size are left alone. The inspector checks those.
    places = [start + at for start in starts for at in (0, 1, 2, *range(3 + 7 * (start in (0, starts[6])), 40))]
    damaged = [stream.overwritten(at, random.bytes(1)) for at in places]
    damaged += [replace(stream, packets=[stream.packets[0][:size]]) for size in range(1, len(stream.packets[0]), 7)]
    failing = [stream for stream in damaged if stream.fails_in_ffmpeg()]
    assert suspects(failing) == [True] * len(failing) != []


@pytest.mark.timeout(3600)
def test_mutated_streams_under_sanitizers(suspects, streams):
    rounds = int(os.environ.get("TORCHVID_FUZZ_ROUNDS", 3000))
    assert suspects(streams.values(), mutations=rounds // len(streams)) == [False] * len(streams)
