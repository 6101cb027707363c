"""Runs hold the fewest pictures that give the wanted frames."""

import av
import numpy as np
import pytest
import torch
from kinds import HEVC, MPEG2, OPEN_H264, OPEN_HEVC, VP9
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.engine import Video, runs
from torchvid.engine.runs import NUMBER
from torchvid.tools.pictures import pictures_of


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("planner") / "a.mp4", 160)


def pictures_for(path, indices):
    decoder = tv.VideoDecoder(path)
    assert frame_numbers(decoder.get_frames_at(indices).data) == list(indices)
    return decoder.stats["cpu_pictures"]


def plan(path, indices, **options):
    return [run for together in runs.plan(Video(path), indices, **options) for run in together]


def decode_each_alone(path, planned):
    """The numbers shown by the wanted frames, in the order in which they were asked for."""
    found = []
    for run in planned:
        pictures = {each.pts: each.to_ndarray(format="rgb24") for each in pictures_of(Video(path), run, threads=1)}
        found += [(place, frame_numbers(torch.from_numpy(pictures[n]).movedim(-1, 0))) for place, n in run.wanted]
    return [number for _, number in sorted(found)]


def references(path):
    """The frames that FFmpeg still decodes when told to skip those that nothing refers to."""
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.skip_frame = "NONREF"
        return frame_numbers(
            torch.stack([torch.from_numpy(f.to_ndarray(format="rgb24")) for f in container.decode()]).movedim(-1, 1)
        )


@pytest.mark.parametrize(
    ("name", "settings"),
    [("a.mp4", {}), ("a.ts", {}), ("a.mkv", HEVC), ("a.mp4", HEVC), ("a.mkv", MPEG2), ("a.mp4", {"b_frames": 0})],
)
def test_only_references_and_wanted_pictures_are_decoded(tmp_path, name, settings):
    path = write_video(tmp_path / name, 16, gop=32, **settings)
    with av.open(str(path)) as container:
        order = np.argsort(np.argsort([packet.pts for packet in container.demux() if packet.size])).tolist()
    needed = set(references(path))
    for wanted in [0], [1], [7], [15], [2, 9, 9, 13], range(0, 16, 4), range(16):
        fed = order[: max(map(order.index, wanted)) + 1]
        assert pictures_for(path, list(wanted)) == len(set(fed) & (needed | set(wanted)))


@pytest.mark.parametrize(("name", "settings"), [("a.mp4", OPEN_H264), ("a.ts", OPEN_HEVC), ("a.webm", VP9)])
def test_a_keyframe_costs_one_picture(tmp_path, name, settings):
    path = write_video(tmp_path / name, 60, **settings)
    keyframes = tv.VideoDecoder(path).timeline.keyframes.tolist()
    assert pictures_for(path, keyframes) == len(keyframes) == 4


def test_a_leading_picture_starts_from_the_group_before(tmp_path):
    path = write_video(tmp_path / "a.mp4", 60, **OPEN_HEVC)
    (leading,) = plan(path, [29])
    (trailing,) = plan(path, [31])
    assert [Video(path).table.packets.ranks[run.packets[0, NUMBER]] for run in (leading, trailing)] == [15, 30]


def test_clips_of_one_video_share_their_pictures(path):
    clips = [{"video": tv.Clip(path, indices=indices)} for indices in ([20, 24, 28], [28, 21, 24])]
    loader = tv.Loader(tv.videos(clips).batch(2).decode_clips())
    assert [frame_numbers(batch["video"]) for batch in loader] == [[[20, 24, 28], [28, 21, 24]]]
    assert loader.stats["cpu_pictures"] == pictures_for(path, [20, 21, 24, 28])


def test_short_groups_are_joined_unless_cores_would_idle(path):
    indices = list(range(4, 160, 16))
    assert len(plan(path, indices)) == 1
    assert len(plan(path, indices, cores=5)) == 5
    assert len(plan(path, list(range(15, 160, 16)), cores=10)) == 10
    assert len(plan(path, list(range(160)))) == 2


def test_the_runs_of_a_small_request_are_read_together_and_decode_alone(path):
    indices = list(range(4, 160, 16))
    (together,) = runs.plan(Video(path), indices, cores=5)
    assert len(together) > 1
    assert decode_each_alone(path, reversed(together)) == indices


def test_reading_frame_after_frame_decodes_each_picture_about_once(tmp_path):
    decoder = tv.VideoDecoder(write_video(tmp_path / "a.mp4", 200, gop=250), num_ffmpeg_threads=1)
    assert [frame_numbers(frame) for frame in decoder] == list(range(200))
    assert 200 <= decoder.stats["cpu_pictures"] < 220


@pytest.mark.parametrize("count", [1, 2, 3, 7])
@pytest.mark.parametrize("indices", [list(range(100)), [*range(1, 100, 2), 51, 51], [99]], ids=["all", "odd", "last"])
def test_parts_of_a_split_run_decode_alone(tmp_path, count, indices):
    path = write_video(tmp_path / "a.mp4", 100, gop=250)
    (run,), parts = plan(path, indices), plan(path, indices, parts=count)
    assert len(parts) == 1 if count == 1 or len(indices) == 1 else 1 < len(parts) <= count
    assert sorted(row for part in parts for row in part.wanted) == run.wanted
    for part in parts:
        assert np.isin([packet for _, packet in part.wanted], part.packets[:, NUMBER]).all()
        assert len(parts) == 1 or len(part.packets) < len(run.packets)
    assert decode_each_alone(path, parts) == indices
