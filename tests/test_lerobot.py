import json
import math
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from robots import (
    DEPTH,
    FPS,
    LENGTHS,
    SIDE,
    TASKS,
    TOP,
    WRIST,
    as_cell,
    codes_of,
    features_of,
    side_image,
    write_lerobot,
    write_lines,
    write_table,
)
from servers import http_server
from torch.utils.data import DataLoader
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid import tools
from torchvid.annotations import AnnotationError, read_dataset
from torchvid.epochs.fingerprint import fingerprint
from torchvid.transforms import RandomHorizontalFlip, RandomResizedCrop

WRITTEN_BY_LEROBOT = os.environ.get("TORCHVID_LEROBOT")
"""A folder with datasets `v2.1` and `v3.0`, and beside each a JSON file of some items as LeRobot itself reads them."""
STARTS = np.cumsum([0, *LENGTHS])
EPISODE_OF = np.repeat(range(len(LENGTHS)), LENGTHS)
STEPS = {TOP: [-3, 0, 2], SIDE: [1, -1], "action": [0, 1, 8], "next.done": [-1]}
DELTAS = {key: np.array(steps) / FPS for key, steps in STEPS.items()}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robots")
    return {
        version: write_lerobot(folder / version, version, images={SIDE: side_image})
        for version in ("v2.0", "v2.1", "v3.0")
    }


@pytest.fixture(params=["v2.0", "v2.1", "v3.0"])
def root(request, datasets):
    return datasets[request.param]


@pytest.fixture
def copy(datasets, tmp_path):
    return shutil.copytree(datasets["v3.0"], tmp_path / "copy")


def neighbours(indices, steps):
    wanted, episodes = np.add.outer(indices, steps), EPISODE_OF[indices, None]
    found = wanted.clip(STARTS[episodes], STARTS[episodes + 1] - 1)
    return found, found != wanted


def check_items(batch, indices):
    """For rows that were read with DELTAS."""
    assert batch["index"].tolist() == list(indices)
    for key, first_number in (TOP, 0), (SIDE, 400):
        found, is_pad = neighbours(indices, STEPS[key])
        assert frame_numbers(batch[key]) == (found + first_number).tolist()
        assert batch[f"{key}_is_pad"].tolist() == is_pad.tolist()
    assert frame_numbers(batch[WRIST]) == [index + 200 for index in indices]
    for key in features_of(0):
        found, is_pad = neighbours(indices, STEPS[key]) if key in STEPS else (np.array(indices), None)
        expected = np.array([features_of(index)[key] for index in range(STARTS[-1])])[found].tolist()
        if key == "note":
            assert batch[key] == expected
        else:
            torch.testing.assert_close(batch[key].cpu(), torch.tensor(expected), rtol=0, atol=0)
        assert is_pad is None or batch[f"{key}_is_pad"].tolist() == is_pad.tolist()
    assert batch["task"] == [TASKS[episode % 2] for episode in EPISODE_OF[indices]]


def edit_info(root, **changes):
    write_lines(path := root / "meta/info.json", [json.loads(path.read_text()) | changes])


def edit_column(path, name, change):
    table = pq.read_table(path)
    values = change(table[name].to_pylist())
    table = table.drop_columns(name)
    write_table(path, table if values is None else table.append_column(name, pa.array(values)))


@pytest.mark.skipif(not WRITTEN_BY_LEROBOT, reason="needs TORCHVID_LEROBOT")
@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_items_are_those_that_lerobot_gives(version, device):
    answers = json.loads(Path(WRITTEN_BY_LEROBOT, f"{version}.json").read_text())
    rows = tv.read_lerobot(Path(WRITTEN_BY_LEROBOT, version), answers["delta_timestamps"])
    assert len(rows) == answers["length"]
    batch = tv.decode([rows[int(index)] for index in answers["items"]], dtype=torch.float32, device=device)
    for position, item in enumerate(answers["items"].values()):
        assert set(rows.fields) | {f"{TOP}_is_pad"} == set(item)
        for key, expected in item.items():
            value = batch[key][position]
            if isinstance(expected, str):
                assert value == expected
            elif isinstance(expected, dict):
                assert (list(value.shape), str(value.dtype)) == (expected["shape"], expected["dtype"])
                atol = 0 if key == DEPTH else 3 / 255
                grid = value[..., 24::48, 8::16].cpu()
                torch.testing.assert_close(grid, torch.tensor(expected["grid"]), rtol=0, atol=atol)
            else:
                torch.testing.assert_close(value.cpu(), torch.tensor(expected), rtol=0, atol=1e-5)


def test_every_frame_with_its_neighbours(root, device):
    rows = tv.read_lerobot(root, DELTAS)
    assert (rows.cameras, rows.depth_cameras, rows.fps) == ([TOP, WRIST, SIDE], [], FPS)
    check_items(tv.decode(list(rows), device=device), range(STARTS[-1]))


def test_episodes_come_in_lerobots_order(root):
    order = [1, 3] if root.name == "v3.0" else [3, 1]
    indices = np.concatenate([np.flatnonzero(episode == EPISODE_OF) for episode in order]).tolist()
    check_items(tv.decode(list(tv.read_lerobot(root, DELTAS, episodes=np.array([3, 1])))), indices)


def test_statistics_are_those_of_the_whole_dataset(root):
    actions = tv.read_lerobot(root).column("action").astype(np.float64)
    stats = tv.read_lerobot(root, episodes=[2])[:1].stats["action"]
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(stats[name], getattr(actions, name)(0))
    assert stats["count"].tolist() == [len(actions)]


def test_one_delta_leaves_a_video_no_time_axis_and_an_image_its_own(datasets):
    batch = tv.decode(list(tv.read_lerobot(datasets["v3.0"], {TOP: [-1 / FPS], SIDE: [0]})[:2]))
    assert (batch[TOP].shape, batch[SIDE].shape) == ((2, 3, 64, 96), (2, 1, 3, 64, 96))
    assert batch[f"{TOP}_is_pad"].tolist() == [[True], [False]]


def test_from_a_web_server(datasets):
    with http_server() as server:
        root = datasets["v3.0"]
        for path in filter(Path.is_file, root.rglob("*")):
            server.add(f"a/{path.relative_to(root)}", path.read_bytes())
        rows = tv.read_lerobot(server.url("a"), DELTAS)
        check_items(tv.decode(list(rows[5:21])), range(5, 21))


def test_workers_shuffle_and_resume(datasets):
    rows = pickle.loads(pickle.dumps(tv.read_lerobot(datasets["v3.0"], DELTAS)))
    pipe = tv.videos(rows, shuffle=True).batch(8)
    batches = list(tv.datapipes.DecodeClips(DataLoader(pipe, batch_size=None, num_workers=1)))
    for batch in batches:
        check_items(batch, batch["row"].tolist())
    first, second = (tv.Loader(tv.videos(rows, shuffle=True).batch(8).decode_clips()) for _ in range(2))
    next(rest := iter(first))
    second.load_state_dict(first.state_dict())
    assert [batch["index"].tolist() for batch in second] == [batch["index"].tolist() for batch in rest]


def test_rows_work_as_any_others(datasets, copy):
    rows = tv.read_lerobot(datasets["v3.0"], DELTAS)
    assert fingerprint(rows) == fingerprint(tv.read_lerobot(copy, DELTAS)) != fingerprint(rows[::-1])
    chosen = rows[rows.column("task") == TASKS[1]]
    assert (chosen.cameras, chosen.column("action").shape) == (rows.cameras, (21, 3, 2))
    check_items(tv.decode(list(tv.concat([chosen[:2], rows[:1]]))), [7, 8, 0])
    assert rows.arrow("touch")[3].as_py() == features_of(3)["touch"]
    rows[0]["observation.state"][:] = 9
    assert rows[0]["observation.state"].tolist() == [0, 0, 1]
    for key in TOP, SIDE:
        assert tv.probe_rows(rows, key=key).metadata.width.tolist() == [96] * len(rows)


@pytest.mark.parametrize(
    ("info", "metres"),
    [
        ({}, lambda x: np.exp(math.log(3.51) + x * math.log(13.5 / 3.51)) - 3.5),
        ({"depth_unit": "m", "video.use_log": False, "video.depth_max": 4.01}, lambda x: 0.01 + 4 * x),
    ],
)
def test_depth_is_in_the_datasets_unit(tmp_path, info, metres, device):
    rows = tv.read_lerobot(write_lerobot(tmp_path, videos=[TOP], depth=info, lengths=[2, 3]), {DEPTH: [-1 / FPS, 0]})
    assert (rows.cameras, rows.depth_cameras) == ([TOP], [DEPTH])
    depth = tv.decode([rows[4]], device=device)[DEPTH].cpu()
    assert (depth.shape, depth.dtype) == ((1, 2, 1, 64, 96), torch.float32)
    expected = metres(np.stack([codes_of(3), codes_of(4)]) / 4095)
    np.testing.assert_allclose(depth[0, :, 0], expected if info else expected * 1000, atol=1e-5 if info else 0.51)
    pipe = tv.videos(rows).transform_clips(RandomResizedCrop(16), RandomHorizontalFlip(), key=[TOP, DEPTH])
    (batch,) = pipe.batch(5).decode_clips(device=device)
    assert all(batch[f"{TOP}_{fact}"].equal(batch[f"{DEPTH}_{fact}"]) for fact in ("box", "flip"))


def test_images_of_one_channel(tmp_path, device):
    images = {
        "deep": lambda index: as_cell(codes_of(index, 16), "TIFF"),
        "grey": lambda index: as_cell(codes_of(index, 8)),
        "floats": lambda index: as_cell(np.ones((4, 4), np.float32), "TIFF"),
    }
    root = write_lerobot(tmp_path, videos=[], images=images, lengths=[3])
    batch = tv.decode([tv.read_lerobot(root, cameras=["deep", "grey"])[2]], device=device)
    assert batch["deep"].cpu().equal(torch.tensor(codes_of(2, 16).astype(np.float32))[None, None])
    assert batch["grey"].cpu().equal(torch.tensor(codes_of(2, 8))[None, None] / 255)
    with pytest.raises(AnnotationError, match=r"'floats' hold 32-bit numbers.*cameras="):
        tv.read_lerobot(root)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta_timestamps": {"action": [0, 0.05]}}, r"\['action'\] has 0.05.*multiple of 1/30"),
        ({"delta_timestamps": {"action": [math.inf]}}, "no whole number of frames"),
        ({"delta_timestamps": {"action": []}}, "one or more times"),
        ({"delta_timestamps": {"action": 0.1}}, "one or more times"),
        ({"delta_timestamps": {"note": [0]}}, "has 'note', but the cameras and numeric features"),
        ({"delta_timestamps": {TOP: [0]}, "cameras": [WRIST]}, "but the cameras and numeric features"),
        ({"cameras": ["top"]}, f"no camera 'top'; it has .'{TOP}'"),
        ({"episodes": [4]}, "no episode 4; its 4 are numbered from 0 to 3"),
        ({"episodes": [1, 1]}, "none twice"),
        ({"tolerance": -1}, "0 or more"),
    ],
)
def test_wrong_arguments(datasets, arguments, message):
    with pytest.raises(ValueError, match=message):
        tv.read_lerobot(datasets["v3.0"], **arguments)


def test_each_missing_or_damaged_file_is_named(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    for path in [*copy.glob("meta/**/*.*"), *copy.glob("data/*/*")]:
        content = path.read_bytes()
        for spoil in (lambda path: path.write_bytes(path.read_bytes()[:-9]), Path.unlink):
            spoil(path)
            if "stats" in path.name and not path.exists():
                assert tv.read_lerobot(copy).stats == {}
                continue
            with pytest.raises(AnnotationError, match=str(path)):
                assert tv.read_lerobot(copy).stats
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v1.6"}, "its format is 'v1.6', and torchvid reads v2.0, v2.1, v3.0"),
        ({"storage_format": "lance"}, "stored as 'lance'"),
        ({"fps": 0}, "fps must be"),
        ({"video_path": None}, "video_path must be a template"),
    ],
)
def test_a_description_that_cannot_be_followed(copy, changes, message):
    edit_info(copy, **changes)
    with pytest.raises(AnnotationError, match=rf"info\.json: .*{message}"):
        tv.read_lerobot(copy)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("episode_index", lambda values: [2, *values[:-1]], "has 2 frames of episode 2, which is listed with 1"),
        ("action", lambda values: [[0.0], *values[1:]], "'action' has nulls, or lists of several lengths"),
        ("action", lambda values: [[0.0]] * len(values), "differs from file-000.parquet .* 'action'"),
        ("timestamp", lambda values: None, "'timestamp'"),
        ("task_index", lambda values: [5] * len(values), "task_index 5"),
    ],
)
def test_frames_that_contradict_the_rest(copy, name, change, message):
    edit_column(copy / "data/chunk-001/file-000.parquet", name, change)
    with pytest.raises(AnnotationError, match=message):
        tv.read_lerobot(copy)


def test_pictures_go_by_the_timestamps(copy):
    edit_column(copy / "data/chunk-000/file-000.parquet", "timestamp", lambda v: [*v[:2], v[1], v[3] + 0.01, *v[4:]])
    rows = tv.read_lerobot(copy)
    assert frame_numbers(tv.decode([rows[2]])[TOP]) == [1]
    with pytest.raises(tv.SamplingError, match="more than tolerance"):
        tv.decode([rows[3]])
    assert frame_numbers(tv.decode([tv.read_lerobot(copy, tolerance=0.011)[3]])[TOP]) == [3]
    assert tools.check(copy).bad_rows == list(range(7))


def test_short_and_missing_videos_spoil_only_their_rows(copy):
    write_video(copy / f"videos/{TOP}/chunk-000/file-000.mp4", 18, gop=2)
    (copy / f"videos/{WRIST}/chunk-001/file-000.mp4").unlink()
    batch = tv.decode(list(tv.read_lerobot(copy)), on_error="mask")
    assert batch["valid"].tolist() == [index < 18 for index in range(29)]
    report = tools.check(copy)
    assert (report.rows, report.bad_rows) == (29, list(range(7, 29)))
    assert [bad.error for bad in report.bad] == ["SamplingError", "MissingVideoError"]
    assert "episode 1" in report.bad[0].cause


def test_the_tools_see_episodes_and_no_classes(root, tmp_path):
    rows = read_dataset(root)
    assert (len(rows), rows.classes) == (12, [])
    for row in rows[3:6]:
        first = {TOP: 7, WRIST: 207, SIDE: 407}[row["camera"]]
        assert frame_numbers(tv.decode([row])["video"][0]) == list(range(first, first + 12))
    report = tools.check(root, deep=True)
    assert (report.rows, report.bad, report.warnings) == (29, [], [])
    assert tools.preview(root, count=12).info["errors"] == []
    with pytest.raises(ValueError, match="episodes="):
        tools.check(root, write_list=tmp_path / "good.txt")
    with pytest.raises(ValueError, match="LeRobot"):
        tools.prepare(root, tmp_path / "prepared")
