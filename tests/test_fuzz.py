"""Mutated files cause no crash, no hang and no error but a VideoError.

TORCHVID_FUZZ_ROUNDS and TORCHVID_MUTATIONS set how many are tried.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import av
import pytest
import surgery
from conftest import missing
from kinds import KINDS
from sounds import tune, write_sound
from test_images import KINDS as IMAGES

TESTS = Path(__file__).parent
SOURCES = TESTS.parent / "torchvid" / "csrc"
CODECS = {name: n for n, name in enumerate(["h264", "hevc", "vp8", "vp9", "av1", "mpeg4", "mpeg2video"], 1)}
ORIGINALS = [
    *("h264.mp4", "open_h264.mp4", "open_hevc.mp4", "vp9.mp4", "av1.mp4", "mpeg4.mp4", "cut.mp4", "two_edits.mp4"),
    *("fragments.mp4", "preview.mp4", "new_size.mp4", "interlaced.mp4", "no_ctts.mp4", "hdr10.mp4", "matrix_5.mp4"),
    *("h264.mkv", "at_cra.mkv", "av1.mkv", "vp9.webm", "live_vp8.webm", "h264.avi", "packed.avi", "mjpeg.avi"),
    *("h264.ts", "late_hevc.ts", "mpeg2.mpg", "h264.flv", "h264.h264", "hevc.hevc", "animated.gif", "wmv2.wmv"),
    *("mpeg4.avi", "hevc_layers.mp4"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    (folder / "originals").mkdir()
    for name in ORIGINALS:
        shutil.move(KINDS[name].make(folder / name), folder / "originals")
    return folder


def parser_inputs(path):
    """The contents of the files that tests/native/fuzz_parsers.cpp describes."""

    def packed(codec, pieces):
        return bytes([codec, 0]) + b"".join(len(piece).to_bytes(4) + piece for piece in pieces)

    if path.suffix == ".mp4" and path.name != "fragments.mp4":
        yield packed(0, [path.read_bytes().rpartition(b"moov")[2]])
    if path.suffix in (".mkv", ".webm", ".avi", ".ts", ".mpg", ".flv", ".wmv") or path.name == "fragments.mp4":
        yield packed(0, [path.read_bytes()])
    with av.open(str(path)) as container:
        stream = container.streams.best("video")
        if codec := CODECS.get(stream.codec_context.codec.canonical_name):
            packets = [bytes(packet) for packet in container.demux(stream)]
            yield packed(codec, [stream.codec_context.extradata or b"", *packets[:20]])


@pytest.mark.timeout(3600)
def test_parsers_under_sanitizers(folder):
    compiler = shutil.which("g++") or missing("g++", "TORCHVID_REQUIRE_TOOLS")
    sources = [TESTS / "native" / "fuzz_parsers.cpp", *(SOURCES / "parse").glob("*.cpp")]
    flags = ["-std=c++20", "-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
    subprocess.run([compiler, *flags, "-I", SOURCES, *sources, "-o", folder / "fuzz_parsers"], check=True)
    open_dml = surgery.to_open_dml(KINDS["mpeg4.avi"].make(folder / "open_dml.avi"))
    paths = [*(folder / "originals" / name for name in ORIGINALS), open_dml]
    paths += [write_sound(folder / f"{codec}.mp4", codec, tune(0.3), frames=4) for codec in ("aac", "ac3")]
    contents = [content for path in paths for content in parser_inputs(path)]
    images = [
        IMAGES[name]() for name in ("4:2:0", "optimised, with restarts", "grey", "PNG P", "WebP", "BMP 1", "TIFF 1")
    ]
    contents += [bytes(2) + len(image).to_bytes(4) + image for image in images]
    inputs = [folder / f"input_{number}" for number in range(len(contents))]
    for path, content in zip(inputs, contents, strict=True):
        path.write_bytes(content)
    rounds = os.environ.get("TORCHVID_FUZZ_ROUNDS", "20000")
    result = subprocess.run(["nice", folder / "fuzz_parsers", "0", rounds, *inputs], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, f"{rounds} rounds\n"), result.stderr


@pytest.mark.timeout(3600)
def test_mutated_files(folder):
    count = int(os.environ.get("TORCHVID_MUTATIONS", 300))
    command = [sys.executable, TESTS / "mutations.py", folder, "0", str(count)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), (folder / "progress").read_text() + "\n" + result.stderr
    print(result.stdout)
    outcomes = json.loads(result.stdout)["outcomes"]
    assert sum(outcomes.values()) == count
    assert {"decoded", "DamagedVideoError", "TruncatedVideoError", "NotAVideoError"} <= set(outcomes)
