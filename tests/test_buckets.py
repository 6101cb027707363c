"""``bucket_clips``. Most tests describe their videos by hand, and open none."""

import itertools
import json
import subprocess
import sys
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.batches.clip import resolve
from torchvid.datasets.metadata import NUMBERS, RowsMetadata
from torchvid.samplers import RandomIndexClips
from torchvid.timeline import Timeline
from torchvid.transforms import Letterbox, RandomHorizontalFlip

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital", "ignore:L.* function is not supported by pickle")


def described(frames, height=64, width=96, fps=30, **columns):
    """Probed rows of videos that do not exist."""
    frames, height, width, fps = (np.array(each) for each in np.broadcast_arrays(frames, height, width, fps))
    known = {"num_frames": frames, "height": height, "width": width, "average_fps": fps}
    known |= {"duration_seconds": frames / fps, "aspect_ratio": width / height}
    numbers = {name: known.get(name, np.zeros(len(frames))) for name in NUMBERS}
    rows = tv.Rows({"video": [f"{row}.mp4" for row in range(len(frames))], **columns})
    return rows.with_metadata("video", RowsMetadata(**numbers, error=np.full(len(frames), "", object)))


def shapes_of_rows(rows, buckets, **options):
    batches = tv.videos(rows).bucket_clips(buckets, allow_empty=True, **options)
    clips = {row.ticket.row: row["video"] for batch in batches for row in batch}
    return [(clip.sampler.num_frames, *clip.stages[0][1][-1].size) for _, clip in sorted(clips.items())]


@pytest.mark.parametrize(
    ("video", "fit", "shape"),
    [
        ((40, 90, 160), "crop", (33, 64, 64)),  # Length comes before aspect.
        ((33, 90, 160), "crop", (33, 64, 64)),
        ((32, 90, 160), "crop", (9, 90, 160)),
        ((32, 1080, 1920), "crop", (9, 180, 320)),
        ((32, 179, 320), "crop", (9, 90, 160)),
        ((32, 179, 320), "pad", (9, 180, 320)),  # It fits inside without being enlarged.
        ((32, 9, 16), "crop", (9, 45, 80)),  # All enlarge it, and this one least.
        ((32, 1000, 600), "crop", (9, 400, 300)),
        ((32, 10, 11), "crop", (9, 400, 300)),  # Aspect comes before size.
        ((8, 90, 160), "crop", (1, 32, 32)),
    ],
)
def test_a_row_goes_by_length_then_aspect_then_size(video, fit, shape):
    shapes = [(1, 32), (9, (90, 160)), (9, (400, 300)), (9, (180, 320)), (33, 64), (9, (45, 80))]
    for order in shapes, shapes[::-1]:
        rows = described([video[0]], *video[1:])
        assert shapes_of_rows(rows, [tv.Bucket(*each, 1) for each in order], fit=fit) == [shape]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    frames=st.integers(1, 40),
    rate=st.sampled_from([12, 24, 25, Fraction(30000, 1001), 30]),
    fps=st.sampled_from([None, 8, 12, 16, 29.97, 30]),
    start=st.sampled_from([None, 0, 0.067, 0.1, 1 / 3]),
    length=st.sampled_from([None, 0.2, 0.5, 1, 9]),
)
def test_the_bucket_is_the_longest_that_the_sampler_does_not_pad(frames, rate, fps, start, length):
    timeline = Timeline(np.arange(frames) / float(rate), frames / float(rate), np.array([0]))
    end = length and (start or 0) + length
    rows = described([frames], fps=float(rate), start=[start], end=[end])
    if not timeline.window(start, end):
        with pytest.raises(ValueError, match="fit no bucket"):
            shapes_of_rows(rows, [tv.Bucket(1, 8, 1)], fps=fps)
        return
    ((row,),) = tv.videos(rows).bucket_clips([tv.Bucket(n, 8, 1) for n in range(1, 102)], fps, allow_empty=True)
    clip = row["video"]
    longer = type(clip.sampler)(clip.sampler.num_frames + 1, *[fps] * bool(fps))
    assert not resolve(clip, "", timeline, 64, 96, 1).is_pad.any()
    assert resolve(tv.Clip("", start=start, end=end, sampler=longer), "", timeline, 64, 96, 1).is_pad.any()


LENGTHS = st.lists(st.sampled_from([1, 5, 5, 9]), min_size=1, max_size=30)
LAYOUTS = st.tuples(st.integers(1, 4), st.tuples(*[st.integers(1, 4)] * 3))
MIXTURES = st.one_of(st.none(), st.integers(1, 50))


def requests(lengths=(1, 5, 9, 5) * 5, batch_sizes=(3, 2, 1), num_samples=None, **order):
    weights = None if num_samples is None else np.arange(1, len(lengths) + 1) % 3
    buckets = [tv.Bucket(frames, 8, size) for frames, size in zip((1, 5, 9), batch_sizes, strict=True)]
    pipe = tv.videos(described(lengths), **{"shuffle": True, **order}, weights=weights, num_samples=num_samples)
    return pipe.bucket_clips(buckets, allow_empty=True)


def describe(batches):
    return [[(row.ticket, row["video"]) for row in batch] for batch in batches]


def counted(batches):
    return [entry for batch in describe(batches) for entry in batch if entry[0].valid]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(lengths=LENGTHS, layout=LAYOUTS, num_samples=MIXTURES, shuffle=st.booleans())
def test_all_ranks_take_full_batches_of_one_bucket_at_each_step(lengths, layout, num_samples, shuffle):
    world_size, batch_sizes = layout
    mixture = {"num_samples": num_samples, "shuffle": shuffle, "world_size": world_size}
    pipes = [requests(lengths, batch_sizes, rank=rank, **mixture) for rank in range(world_size)]
    weights = np.arange(1, len(lengths) + 1) % 3 if num_samples else np.ones(len(lengths))
    for _ in range(2):
        steps = list(zip(*map(describe, pipes), strict=True))
        assert len(steps) == len(pipes[0])
        for step in steps:
            ((frames, size),) = {(clip.sampler.num_frames, len(batch)) for batch in step for _, clip in batch}
            assert size == batch_sizes[frames // 4]
            assert {lengths[ticket.row] for batch in step for ticket, _ in batch} == {frames}
            assert step[0][0][0].valid
        taken = [ticket.row for step in steps for batch in step for ticket, _ in batch if ticket.valid]
        assert len(taken) == (num_samples or len(lengths)) == sum(pipes[0].counts)
        expected = weights * len(taken) / weights.sum()
        assert (np.abs(np.bincount(taken, minlength=len(lengths)) - expected) < 1 - 1e-9).all()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(lengths=LENGTHS, layout=LAYOUTS, num_samples=MIXTURES, stop=st.integers(1, 8))
def test_on_the_same_ranks_a_resumed_run_is_the_unbroken_one(lengths, layout, num_samples, stop):
    loader, resumed = (
        tv.Loader(requests(lengths, layout[1], num_samples, rank=layout[0] - 1, world_size=layout[0])) for _ in range(2)
    )
    batches = iter(loader)
    list(itertools.islice(batches, stop))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(0)
    assert [describe(resumed), describe(resumed)] == [describe(batches), describe(loader)]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(lengths=LENGTHS, stops=st.lists(st.tuples(LAYOUTS, st.integers(0, 3))), last=LAYOUTS, num_samples=MIXTURES)
def test_on_any_other_ranks_and_batch_sizes_each_row_still_comes_once(lengths, stops, last, num_samples):
    seen, state = [], None
    for (world_size, batch_sizes), steps in [*stops[:3], (last, None)]:
        states = []
        for rank in range(world_size):
            loader = tv.Loader(requests(lengths, batch_sizes, num_samples, rank=rank, world_size=world_size))
            if state:
                loader.load_state_dict(state)
            loader.set_epoch(0)
            seen += counted(itertools.islice(loader, steps))
            states.append(loader.state_dict())
        state = states[0]
        assert states == [state] * world_size
    assert Counter(seen) == Counter(counted(requests(lengths, num_samples=num_samples)))


@settings(derandomize=True, deadline=None, max_examples=8)
@given(workers=st.tuples(st.integers(0, 2), st.integers(0, 2)), layout=LAYOUTS, stop=st.integers(1, 6), mixed=MIXTURES)
def test_the_number_of_workers_may_change_too(workers, layout, stop, mixed):
    def make():
        return requests(batch_sizes=layout[1], num_samples=mixed, rank=0, world_size=layout[0])

    loader, resumed = (tv.Loader(DataLoader(make(), batch_size=None, num_workers=count)) for count in workers)
    seen = describe(itertools.islice(loader, stop))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    assert seen + describe(resumed) == describe(make())


def test_stateful_dataloader_resumes_buckets():
    loader, resumed = (StatefulDataLoader(tv.Loader(requests()), batch_size=None, num_workers=2) for _ in range(2))
    seen = describe(itertools.islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    assert seen + describe(resumed) == describe(requests())


def test_the_order_is_frozen_and_spreads_each_bucket_over_the_epoch():
    first = [[row.ticket.row for row in batch] for batch in requests(seed=3)][:8]
    assert first == [[14], [9, 5], [2], [13, 1], [16, 0, 8], [18], [6], [12, 4, 16]]
    frames = [batch[0]["video"].sampler.num_frames for batch in requests([1] * 1500 + [9] * 500)]
    assert [frames[first : first + 250].count(9) for first in (0, 250, 500, 750)] == pytest.approx([125] * 4, abs=25)


def test_a_state_needs_its_own_buckets():
    bucketed, plain = tv.Loader(requests()), tv.Loader(tv.videos(described([1] * 20), shuffle=True))
    for loader, state in itertools.permutations([bucketed, plain, tv.Loader(requests((9, 5, 1, 5) * 5))], 2):
        with pytest.raises(ValueError, match="other buckets"):
            loader.load_state_dict(state.state_dict())


BUCKETS = [tv.Bucket(9, (32, 48), 2), tv.Bucket(9, (48, 32), 1), tv.Bucket(1, (16, 24), 3)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("buckets")
    kinds = {"long": (40, {}), "turned": (40, {"matrix": (0, 1, -1, 0)}), "short": (5, {})}
    return {name: str(write_video(folder / f"{name}.mp4", frames, **more)) for name, (frames, more) in kinds.items()}


def mixed(files):
    rows = [{"video": path, "kind": kind} for kind, path in files.items() for _ in range(3)]
    return [*rows, {"video": files["long"], "kind": "short", "start": 0.5, "end": 0.6}]


SHAPES = {"long": (2, 9, 3, 32, 48), "turned": (1, 9, 3, 48, 32), "short": (3, 1, 3, 16, 24)}


def test_batches_have_their_buckets_shape_and_the_frames_that_they_name(files, device):
    pipe = tv.videos(mixed(files), shuffle=True).map(lambda row: {**row, "caption": row["kind"]})
    loader = tv.Loader(pipe.bucket_clips(BUCKETS, fps=15).decode_clips(device=device))
    batches = list(loader)
    assert len(batches) == len(loader) == 2 + 3 + 2
    assert sorted(row for batch in batches for row in batch["row"][batch["valid"]].tolist()) == list(range(10))
    for batch in batches:
        (kind,) = set(batch["caption"])
        assert batch["video"].shape == SHAPES[kind] and batch["video"].device.type == device
        assert not batch["video_is_pad"].any() and (batch["video_indices"].diff() == 2).all()
        assert set(batch["video_indices"][batch["row"] == 9].flatten().tolist()) <= {15, 16, 17}
        if kind != "turned":
            assert frame_numbers(batch["video"]) == batch["video_indices"].tolist()


def test_a_resumed_run_has_the_same_pixels(files, device):
    def make():
        pipe = tv.videos(mixed(files), shuffle=True, rank=1, world_size=2)
        return tv.Loader(pipe.bucket_clips(BUCKETS, transforms=[RandomHorizontalFlip()]).decode_clips(device=device))

    loader, resumed = make(), make()
    next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    for ours, theirs in zip(resumed, batches, strict=True):
        assert torch.equal(ours["video"], theirs["video"]) and torch.equal(ours["row"], theirs["row"])


def test_padding_letterboxes_and_cameras_share_their_frames(files, device):
    rows = [{"left": files["long"], "right": files["long"]}]
    pipe = tv.videos(rows).bucket_clips([tv.Bucket(2, 48, 1)], fit="pad", key=["left", "right"])
    (batch,) = pipe.decode_clips(device=device)
    clip = tv.Clip(files["long"], batch["left_indices"][0], transforms=[Letterbox(48)])
    assert torch.equal(batch["right"], tv.decode([clip], device=device)["video"])
    assert not batch["right"][..., :8, :].any() and batch["right"][..., 8:40, :].any()


@pytest.mark.parametrize("on_error", ["replace", "mask"])
def test_a_failed_row_is_replaced_from_its_own_bucket_or_masked_in_its_shape(files, tmp_path, on_error, device):
    lost = {kind: tmp_path / f"{kind}.mp4" for kind in files}
    for kind, path in lost.items():
        path.symlink_to(files[kind])
    rows = [{"video": str(path), "kind": kind} for kind, path in [*lost.items(), *files.items()]]
    pipe = tv.videos(rows).bucket_clips([BUCKETS[0], *BUCKETS[:0:-1]])
    for path in lost.values():
        path.unlink()
    loader = tv.Loader(pipe.decode_clips(on_error=on_error, device=device))
    batches = list(loader)
    assert [batch["video"].shape for batch in batches] == [SHAPES[batch["kind"][0]] for batch in batches]
    taken = sorted(row for batch in batches for row in batch["row"][batch["valid"]].tolist())
    assert taken == ([3, 3, 4, 4, 5, 5] if on_error == "replace" else [3, 4, 5])


def test_a_bucket_of_bad_rows_is_no_bad_dataset(files, tmp_path):
    (lost := tmp_path / "lost.mp4").symlink_to(files["short"])
    pipe = tv.videos([lost, files["turned"]]).bucket_clips(BUCKETS[1:])
    lost.unlink()
    assert [batch["valid"].sum() for batch in pipe.decode_clips(on_error="mask")] == [0, 1]


def test_videos_that_cannot_be_probed_are_left_to_on_error(files):
    pipe = tv.videos(["gone.mp4", files["long"], files["long"]]).bucket_clips(BUCKETS[:1])
    with pytest.raises(ValueError, match=r"1 of 3 rows .* row 0, with MissingVideoError.*metadata\.ok.*on_error"):
        pipe.decode_clips()
    loader = tv.Loader(pipe.decode_clips(on_error="replace"))
    assert sum(batch["valid"].sum() for batch in loader) == 3 and loader.stats["replaced"] == 1
    with pytest.raises(ValueError, match="1 of 1 rows"):
        tv.videos(["gone.mp4"]).bucket_clips(BUCKETS)


def test_only_rows_that_come_fill_a_bucket(files):
    buckets = [tv.Bucket(9, 8, 1), tv.Bucket(1, 8, 1)]
    with pytest.raises(ValueError, match="1 rows would never come"):
        tv.videos(described([30] * 999 + [3]), num_samples=100).bucket_clips(buckets)
    with pytest.raises(ValueError, match="No row goes to"):
        tv.videos(described([30, 3]), weights=[1, 0]).bucket_clips(buckets)
    rows = [*[{"video": files["long"], "end": 0.01}] * 2, files["long"], "gone.mp4"]
    assert tv.videos(rows, weights=[0, 0, 1, 1]).bucket_clips(buckets, allow_empty=True).counts == [4, 0]


@pytest.mark.parametrize("fps", [None, 16, 30])
def test_rows_that_fit_no_bucket_are_counted_and_the_remedy_works(fps):
    rows, buckets = described(range(1, 31)), [tv.Bucket(9, 8, 1)]
    with pytest.raises(ValueError, match="of 30 rows fit no bucket") as error:
        tv.videos(rows).bucket_clips(buckets, fps)
    kept = eval(str(error.value).partition("; rows = ")[2].partition(". ")[0])
    assert len(tv.videos(kept).bucket_clips(buckets, fps)) == 30 - int(str(error.value).split()[0])
    assert len(tv.videos(rows, weights=np.arange(30) > 20).bucket_clips(buckets, fps)) == 30


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda pipe: pipe.bucket_clips([]), ValueError, "no buckets"),
        (lambda pipe: pipe.bucket_clips(BUCKETS), ValueError, r"No row goes to .*\(48, 32\).*allow_empty"),
        (lambda pipe: pipe.bucket_clips(BUCKETS[0]), TypeError, "list of tv.Bucket"),
        (lambda pipe: pipe.bucket_clips([(9, 32, 1)]), TypeError, "list of tv.Bucket"),
        (lambda pipe: pipe.bucket_clips([tv.Bucket(1, 8, 1), tv.Bucket(1, 8, 2)]), ValueError, "its own"),
        (lambda pipe: pipe.bucket_clips(BUCKETS, fit="stretch"), ValueError, "'crop', 'pad'"),
        (lambda pipe: pipe.bucket_clips(BUCKETS, fps=0), ValueError, "fps"),
        (lambda pipe: pipe.batch(2).bucket_clips(BUCKETS), TypeError, "The order is"),
        (lambda pipe: pipe.filter(bool).bucket_clips(BUCKETS), TypeError, "The order is"),
        (lambda pipe: pipe.sample_clips(RandomIndexClips(2)).bucket_clips(BUCKETS), TypeError, "The order is"),
        (lambda pipe: tv.Bucket(0, 8, 1), ValueError, "num_frames"),
        (lambda pipe: tv.Bucket(1, 8, 0), ValueError, "batch_size"),
        (lambda pipe: tv.Bucket(1, (8, 0), 1), ValueError, "size"),
    ],
)
def test_mistakes_say_what_to_do(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(tv.videos(described([30, 3])))


RANK = """
import json, sys, torch, torch.distributed as dist, torchvid as tv

dist.init_process_group("gloo")
rows = tv.probe_rows(json.loads(sys.argv[1]), cache="probed.parquet")
buckets = [tv.Bucket(9, (32, 48), 2), tv.Bucket(9, (48, 32), 1), tv.Bucket(1, (16, 24), 3)]
loader = tv.Loader(tv.videos(rows, shuffle=True, num_samples=20).bucket_clips(buckets).decode_clips())
seen = []
for _, batch in zip(range(3), loader):
    dist.all_reduce(batch["video"].float())  # which fails unless the shapes are equal
    seen += batch["row"][batch["valid"]].tolist()
json.dump([seen, loader.state_dict()], open(f"{dist.get_rank()}.json", "w"))
dist.destroy_process_group()
"""


def test_under_torchrun_and_then_alone(files, tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*torchrun, "rank.py", json.dumps(mixed(files))], cwd=tmp_path, check=True)
    (first, state), (second, other) = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert state == other
    rows = tv.probe_rows(mixed(files))
    loader = tv.Loader(tv.videos(rows, shuffle=True, num_samples=20).bucket_clips(BUCKETS))
    loader.load_state_dict(state)
    rest = [ticket.row for ticket, _ in counted(loader)]
    assert rest and Counter(first + second + rest) == dict.fromkeys(range(10), 2)
