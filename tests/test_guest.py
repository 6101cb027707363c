"""torchvid is a good guest on the GPU. Each program has a process of its own, which starts with no decoder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from videos import write_video

import torchvid as tv

pytestmark = pytest.mark.gpu
alone = pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="needs the GPU's memory to itself")

KINDS = {
    "0.mp4": {"height": 144, "width": 176},
    "1.mp4": {"height": 144, "width": 176, "codec": "libx265"},
    "2.mp4": {"height": 720, "width": 1440},
    "3.mp4": {"height": 144, "width": 176, "codec": "libx265", "pixel_format": "yuv420p10le"},
    "4.webm": {"height": 144, "width": 176, "codec": "libvpx-vp9"},
    "5.avi": {"height": 1600, "width": 2400, "codec": "mpeg4"},
}

PREAMBLE = """
import contextlib, sys, time, torch, torchvid as tv
from videos import frame_numbers
from torchvid.transforms import Resize
paths = sys.argv[1:]

def loader(paths, each, **options):
    rows = [{"video": tv.Clip(path, [n % 6]), "label": n % 6} for path in paths for n in range(each)]
    pipe = tv.videos(rows).transform_clips(Resize((64, 96))).batch(2)
    return tv.Loader(pipe.decode_clips(device="cuda", dtype=torch.float32, **options))

def check(batch):
    assert frame_numbers(batch["video"][:, 0]) == batch["label"].tolist()

def run(batches):
    for batch in batches:
        check(batch)
    return batches.stats
"""

CAPTURING = """
weights = torch.ones((), device="cuda")
batches = loader(paths, 12, prefetch=3)
for batch in batches:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = batch["video"] + batch["video"]
        for _ in range(20):  # long enough for the loader to reach the next kind of video
            result = doubled * weights
            time.sleep(0.002)
    graph.replay()
    assert torch.equal(result, 2 * batch["video"])
    check(batch)
assert list(batches.stats["fallbacks"]) == ["mpeg4 is always decoded on the CPU"], batches.stats
assert batches.stats["nvdec_pictures"] >= 5 * 6
"""

SEARCHING = """
pipe = tv.videos(3 * paths[:5]).sample_thumbnails(2, device="cuda").batch(1).decode_clips(prefetch=3)
ones = torch.ones(4, device="cuda")
for batch in pipe:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        twos = ones + ones
        time.sleep(0.04)
    graph.replay()
    assert twos.tolist() == 4 * [2]
    assert frame_numbers(batch["video"]) == batch["video_indices"].tolist()
"""

AUGMENTING = """
# The frames grow, so the programs' working memory has to as well.
rows = [tv.Clip(paths[0], [n % 6], transforms=[Resize(64 * n)]) for n in range(1, 13)]
solarized = [clip.with_transforms([tv.transforms.RandomSolarize(0, p=1)], ()) for clip in rows]
expected = [255 - tv.decode([clip], device="cuda")["video"] for clip in rows]
ones = torch.ones(4, device="cuda")
for batch, frames in zip(tv.videos(solarized).batch(1).decode_clips(device="cuda", prefetch=3), expected, strict=True):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        twos = ones + ones
        time.sleep(0.04)
    graph.replay()
    assert twos.tolist() == 4 * [2] and torch.equal(batch["video"], frames)
"""

COMPILING = """
from torch._dynamo.utils import counters
step = torch.compile(lambda frames: (frames * 2).sum(), mode="reduce-overhead", dynamic=True)
for number, batch in enumerate(loader(paths, 12, prefetch=3)):
    frames = batch["video"].flatten()[: 100 + number]
    for _ in range(3):  # each size is warmed up, captured and replayed
        assert torch.allclose(step(frames), 2 * frames.sum())
    check(batch)
assert not counters["inductor"]["cudagraph_skips"]
"""

EMPTYING = """
def free_megabytes():
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0] >> 20

run(loader(paths[:1], 2))
tv.empty_cache()
before = free_megabytes()
run(loader(paths, 40))
held = before - free_megabytes()
tv.empty_cache()
assert held > 200 and before - free_megabytes() < held / 4, (held, before - free_megabytes())
assert run(loader(paths[:1], 4, engine="nvdec"))["nvdec_share"] == 1
"""

FULL = """
run(loader(paths[:1], 40, engine="cpu"))  # torch now holds the memory of the batches
ballast = []
for size in 1 << 30, 1 << 25:
    with contextlib.suppress(torch.OutOfMemoryError):  # the driver does not hand out all that it calls free
        while torch.cuda.mem_get_info()[0] > size + (6 << 20):
            ballast.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
began, stats = time.monotonic(), run(loader(paths[:1], 400, prefetch=2))
assert stats["nvdec_pictures"] == 0 and all("out of memory" in reason for reason in stats["fallbacks"]), stats
assert stats["fallbacks"]
del ballast
torch.cuda.empty_cache()
while not run(loader(paths[:1], 8))["nvdec_pictures"]:
    assert time.monotonic() - began < 100
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    paths = [write_video(folder / name, 6, **settings) for name, settings in KINDS.items()]

    def run(program):
        search = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        command = [sys.executable, "-c", PREAMBLE + program, *paths]
        ended = subprocess.run(command, env=os.environ | {"PYTHONPATH": search}, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr

    return run


def test_a_graph_can_be_captured_at_every_step_while_new_kinds_of_video_turn_up(python):
    python(CAPTURING)


def test_a_graph_can_be_captured_while_the_gpu_finds_thumbnails_for_a_cpu_batch(python):
    python(SEARCHING)


def test_a_graph_can_be_captured_while_pixel_transforms_run(python):
    python(AUGMENTING)


def test_torch_compile_can_capture_at_every_step(python):
    python(COMPILING)


@alone
def test_empty_cache_frees_the_decoders(python):
    python(EMPTYING)


@alone
def test_on_a_full_gpu_the_cpu_decodes_until_there_is_room(python):
    python(FULL)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("lengths", [(1 << 20, 1 << 20), (1 << 20, 7)], ids=["stacked", "listed"])
def test_a_rows_own_cuda_tensor_arrives_complete(tmp_path, target, lengths):
    clip = tv.Clip(write_video(tmp_path / "a.mp4", 2), [0])

    def with_features(row):
        torch.cuda._sleep(50_000_000)
        return {"video": clip, "features": torch.full([lengths[row["n"] % 2]], row["n"] + 1, device="cuda")}

    pipe = tv.videos([{"n": n} for n in range(6)]).map(with_features).batch(2).decode_clips(device=target)
    with torch.cuda.stream(torch.cuda.Stream()):
        seen = [(each.device.type, each.unique().tolist()) for batch in pipe for each in batch["features"]]
    assert seen == [(target, [n + 1]) for n in range(6)]
