"""The native engine, without Python or CUDA, under AddressSanitizer, UBSan and ThreadSanitizer.

TORCHVID_ENGINE_ROUNDS sets how many mutated videos are tried, and TORCHVID_STRESS_JOBS how many jobs are queued.
"""

import functools
import os
import platform
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import pytest
from conftest import missing
from kinds import KINDS, encode
from test_fuzz import CODECS, ORIGINALS, SOURCES, TESTS

pytestmark = pytest.mark.timeout(3600)

FLAGS = ["-std=c++20", "-g1", "-fwrapv", "-pthread", "-Wno-psabi"]
SANITIZERS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"],
    "thread": ["-fsanitize=thread"],
}
# They synchronise through atomics that ThreadSanitizer cannot see. This hides only the calls that they make themselves.
UNINSTRUMENTED = ["libavcodec", "libavutil", "libswscale", "libdav1d"]
INTACT = ["h264.mp4", "open_h264.mp4", "open_hevc.mp4", "cut.mp4", "av1.mp4", "h264.mkv", "vp9.webm", "mpeg4.avi"]
NO_TICKS = -(1 << 63)


@pytest.fixture(scope="module")
def libavfilter():
    """It links all the other libraries of FFmpeg's that the engine binds."""
    found = Path(av.__file__).parents[1].glob("av.libs/libavfilter*")
    return next(found, None) or missing("PyAV's wheel", "TORCHVID_REQUIRE_TOOLS")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    compiler = shutil.which("g++") or missing("g++", "TORCHVID_REQUIRE_TOOLS")
    folder = tmp_path_factory.mktemp("build")
    engine = [path for path in SOURCES.rglob("*.cpp") if path.parent.name not in ("python", "cuda")]

    def run_compiler(sanitizer, output, *arguments):
        command = ["nice", compiler, *FLAGS, *SANITIZERS[sanitizer], "-I", SOURCES, *arguments]
        subprocess.run([*command, "-o", folder / output], check=True)
        return folder / output

    @functools.cache
    def compiled(sanitizer, source):
        is_kernel = source.is_relative_to(SOURCES / "kernel")
        level = "-O1" if is_kernel else "-O0"  # elsewhere, optimising takes longer than it saves
        return run_compiler(sanitizer, f"{sanitizer}_{source.parent.name}_{source.stem}.o", level, "-c", source)

    def linked(driver, sanitizer):
        sources = [TESTS / "native" / f"{driver}.cpp", *sorted(engine, key=os.path.getsize, reverse=True)]
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 8)) as pool:
            objects = list(pool.map(functools.partial(compiled, sanitizer), sources))
        return run_compiler(sanitizer, f"{driver}_{sanitizer}", *objects, "-ldl")

    return linked


def run_driver(program, libavfilter, folder, *arguments):
    """What the driver has seen happen."""
    suppressions = folder / "suppressions"
    suppressions.write_text("".join(f"called_from_lib:{library}\n" for library in UNINSTRUMENTED))
    settings = {
        "LD_LIBRARY_PATH": str(libavfilter.parent),
        "ASAN_OPTIONS": "detect_stack_use_after_return=1:handle_abort=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "TSAN_OPTIONS": f"halt_on_error=1:suppressions='{suppressions}'",
    }
    # The sanitizers of GCC 13 and before fail to start where the kernel randomises addresses widely.
    fixed_addresses = ["setarch", platform.machine(), "-R"]
    may_fix = (
        shutil.which("setarch") and subprocess.run([*fixed_addresses, "true"], capture_output=True).returncode == 0
    )
    command = ["nice", *(fixed_addresses if may_fix else []), program, libavfilter, *arguments]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, errors="replace")
    if result.returncode:
        report = [line for line in result.stderr.splitlines() if " @ 0x" not in line]  # FFmpeg logs each damaged packet
        where = f" in round {(folder / 'round').read_text()}" if (folder / "round").exists() else ""
        pytest.fail("\n".join([f"{program.name} ended with {result.returncode}{where}", *report[-200:]]), pytrace=False)
    print(result.stdout)
    return {line.rpartition(": ")[0] for line in result.stdout.splitlines()}


def write_demuxed(path):
    """The file that tests/native/fuzz_engine.cpp describes."""
    with av.open(str(path)) as container:
        stream = container.streams.best("video")
        context, codec = stream.codec_context, stream.codec_context.codec
        names = CODECS.get(codec.canonical_name, 0), codec.canonical_name, codec.name
        picture = context.bits_per_coded_sample, context.pix_fmt, context.width, context.height
        line = " ".join(map(str, [*names, *picture, int(codec.intra_only), stream.time_base.denominator]))
        packets = [packet for packet in container.demux(stream) if packet.size]
        marks = b"".join(
            struct.pack("5q", NO_TICKS if p.pts is None else p.pts, p.duration or 0, p.is_keyframe, p.is_discard, 0)
            for p in packets
        )
        pieces = [line.encode(), context.extradata or b"", marks, *map(bytes, packets)]
    Path(f"{path}.demuxed").write_bytes(b"".join(len(piece).to_bytes(4) + piece for piece in pieces))


def test_mutated_videos_under_sanitizers(build, libavfilter, tmp_path):
    paths = [KINDS[name].make(tmp_path / name) for name in ORIGINALS]
    for path in paths:
        write_demuxed(path)
    rounds = os.environ.get("TORCHVID_ENGINE_ROUNDS", "1500")
    seen = run_driver(build("fuzz_engine", "address"), libavfilter, tmp_path, tmp_path, "0", rounds, *paths)
    assert seen >= {
        *("opening succeeded", "opening truncated", "surveying succeeded", "surveying damaged"),
        *("decoding succeeded", "decoding damaged", "decoding wrong table", "kept a decoder", "split"),
        "ran programs on the GPU",
    }


def test_every_variant_of_the_kernel_under_sanitizers(build, libavfilter, tmp_path):
    assert run_driver(build("check_kernel", "address"), libavfilter, tmp_path, "1500") == {"converted"}


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_busy_scheduler_under_sanitizers(build, libavfilter, tmp_path, sanitizer):
    paths = [KINDS[name].make(tmp_path / name) for name in INTACT]
    paths.append(encode(tmp_path / "large.mp4", height=256, width=400))  # worth converting on threads of their own
    jobs = os.environ.get("TORCHVID_STRESS_JOBS", "2000")
    seen = run_driver(build("stress_scheduler", sanitizer), libavfilter, tmp_path, jobs, *paths)
    assert seen >= {
        *("decoded", "cancelled", "raised", "lost an errand", "awaited writers", "kept a decoder"),
        *("needed a visit", "helped the GPU", "carried on on the GPU", "ran programs on the GPU"),
        *("fell back, not for NVDEC", "fell back, failed at once", "fell back, failed after writing wrong pixels"),
    }
