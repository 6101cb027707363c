import math
import os
import pickle
import tarfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.datasets import as_rows
from torchvid.samplers import UniformFrames

DICTS = [
    {"video": f"/data/{n}.mp4", "label": n % 3, "start": n / 2, "caption": "é" * n, "tags": [n] * (n % 2)}
    for n in range(9)
]


def listed(tmp_path, name, *lines, **options):
    (tmp_path / name).write_text("\n".join(lines))
    return tv.read_list(tmp_path / name, "/data", **options)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_chain_of_indexes_and_joins_agrees_with_a_list(data):
    rows, expected = as_rows(DICTS), DICTS
    for _ in range(data.draw(st.integers(1, 4))):
        size, kind = len(expected), data.draw(st.sampled_from(["slice", "mask", "numbers", "concat", "pickle"]))
        form = data.draw(st.sampled_from([list, np.array, torch.tensor]))
        if kind == "slice":
            index = data.draw(st.slices(size))
            rows, expected = rows[index], expected[index]
        elif kind == "mask":
            mask = data.draw(st.lists(st.booleans(), min_size=size, max_size=size))
            rows, expected = rows[form(mask)], [row for row, keep in zip(expected, mask, strict=True) if keep]
        elif kind == "numbers" and size:
            numbers = data.draw(st.lists(st.integers(-size, size - 1), max_size=12))
            rows, expected = rows[form(numbers)], [expected[number] for number in numbers]
        elif kind == "concat":
            rows.classes = ["a", "b", "c"]
            rows, expected = tv.concat([rows[::-1], rows[:0], rows]), expected[::-1] + expected
        else:
            rows = pickle.loads(pickle.dumps(rows))
    assert [{field: row[field] for field in DICTS[0]} for row in rows] == expected
    for field in DICTS[0]:
        assert rows.column(field).tolist() == [row[field] for row in expected]
    assert rows.arrow("caption").to_pylist() == [row["caption"].encode() for row in expected]
    assert rows.arrow("start").to_pylist() == [row["start"] for row in expected]


def test_any_whole_number_gives_a_row_of_plain_values():
    rows = as_rows(DICTS)
    assert rows[np.int32(4)] == rows[torch.tensor(4)] == rows[np.array(4)] == rows[-5] == DICTS[4]
    assert list(rows[torch.tensor([4])]) == list(rows[np.array([4], np.uint8)]) == [DICTS[4]]
    assert [type(value) for value in rows[1].values()] == [str, int, float, str, list]


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (9, IndexError, "no row 9 among 9"),
        ([0, -10], IndexError, "no row -10 among 9"),
        ([True, False], IndexError, "each of the 9 rows, but has 2"),
        ("label", TypeError, r"use rows.column\('label'\)"),
        (1.0, TypeError, "a number, a slice"),
        (np.array([1.0]), TypeError, "a number, a slice"),
        (np.zeros((2, 2), int), TypeError, "1-D"),
        (True, TypeError, "a number, a slice"),
    ],
)
def test_bad_indexes(index, error, message):
    with pytest.raises(error, match=message):
        as_rows(DICTS)[index]


def test_columns_filter_rows_and_cannot_change_them(tmp_path):
    rows = listed(tmp_path, "a.txt", "a.mp4,run,train", "b\\c.mp4,walk,val", columns=["label", "split"])
    assert rows.column("video").tolist() == ["/data/a.mp4", "/data/b/c.mp4"]
    val = rows[rows.column("split") == "val"]
    assert (list(val), val.classes) == ([rows[1]], ["run", "walk"])
    rows.column("label")[:] = 7
    assert rows.column("label").tolist() == [0, 1]
    with pytest.raises(KeyError, match=r"no field 'spilt'.*'split'"):
        rows.column("spilt")
    with pytest.raises(AttributeError, match="probe_rows"):
        _ = rows.metadata


def test_rows_from_columns_of_any_kind():
    name, clip = os.fsdecode(b"\xff.mp4"), tv.Clip("a.mp4")
    columns = {
        "video": [name, None],
        "clip": [clip, b"bytes"],
        "huge": [1 << 70, 1],
        "mixed": [1, 2.5],
        "numpy": np.array([1.5, 2], np.float32),
        "names": np.array(["a", "b"]),
        "arrow": pa.chunked_array([["x"], ["y"]]),
        "lists": pa.array([[1, 2], [3, 4]]),
    }
    rows = pickle.loads(pickle.dumps(tv.Rows(columns)))
    assert list(rows[0].values()) == [name, clip, 1 << 70, 1, 1.5, "a", "x", [1, 2]]
    assert rows.column("video").tolist() == [name, None]
    assert rows.column("lists").shape == (2,) and rows.column("mixed").dtype == np.float64
    with pytest.raises(ValueError, match="one length"):
        tv.Rows({"video": ["a"], "label": [1, 2]})
    with pytest.raises(TypeError, match="dict of columns"):
        tv.Rows(DICTS)


def test_concat_merges_classes_by_name_and_keeps_numbers_apart(tmp_path):
    datasets = {
        "a": listed(tmp_path, "a.txt", "0.mp4 walk", "1.mp4 run"),
        "b": listed(tmp_path, "b.txt", "2.mp4 jump", "3.mp4 walk", "4.mp4 -1"),
        "c": listed(tmp_path, "c.txt", "5.mp4 1"),
        "d": [{"video": "6.mp4", "label": 0}],
        "e": ["7.mp4"],
    }
    rows = tv.concat(datasets)
    assert rows.classes == ["run", "walk", "jump", "c/0", "c/1", "d/0"]
    assert [row["label"] for row in rows] == [1, 0, 2, 1, -1, 4, 5, -1]
    assert "".join(rows.column("dataset")) == "aabbbcde"
    twice = tv.concat([tv.concat([datasets["d"], datasets["d"]]) for _ in range(2)])
    assert twice.column("label").tolist() == [0, 1, 2, 3]
    assert twice[2] == {"video": "6.mp4", "label": 2, "inner_dataset": 0, "dataset": 1}


def test_parts_of_one_dataset_keep_one_numbering(tmp_path):
    rows, other = (listed(tmp_path, name, "0.mp4 0", "1.mp4 1") for name in ("a.txt", "b.txt"))
    joined = tv.concat({"large": rows, "other": other, "small": rows[1:]})
    assert joined.column("label").tolist() == [0, 1, 2, 3, 1]
    assert joined.classes == ["large/0", "large/1", "other/0", "other/1"]


def test_numbered_classes_stay_apart_beside_named_ones():
    def named(name):
        return tv.Rows({"video": ["a"], "label": [0]}, [name])

    mixtures = [tv.concat([[{"video": "b", "label": 0}], named("run")]) for _ in range(2)]
    assert tv.concat(mixtures).column("label").tolist() == [0, 1, 2, 1]
    assert tv.concat([named("24/7"), named("24/7")]).classes == ["24/7"]
    with pytest.raises(ValueError, match="two classes called 'crane'"):
        tv.concat([tv.Rows({"label": [0, 1]}, ["crane", "crane"])])


@pytest.mark.parametrize("form", [list, np.array])
def test_concat_leaves_multi_hot_labels_as_they_are(form):
    first, second = ([{"video": "a", "label": form(flags)}] for flags in ([0, 1, 1], [1, 0, 0]))
    assert [list(row["label"]) for row in tv.concat([first, second])] == [[0, 1, 1], [1, 0, 0]]
    for other in ([{"video": "b", "label": 1}], tv.Rows({"label": [[1, 0, 0]]}, ["x", "y", "z"])):
        with pytest.raises(ValueError, match="a 0 or a 1 for each class"):
            tv.concat([first, other])


def test_labels_in_tensors_are_numbers():
    labels = torch.tensor([1, 0, 0])
    dicts = [{"video": "a", "label": label} for label in labels]
    for rows in (tv.Rows({"label": labels}), as_rows(dicts), as_rows([{"label": label[None]} for label in labels])):
        assert rows.weights("label").tolist() == [0.5, 0.25, 0.25]
    assert tv.concat([dicts, dicts]).column("label").tolist() == [1, 0, 0, 3, 2, 2]
    with pytest.raises(TypeError, match="one value for each row"):
        as_rows([{"label": labels}]).weights("label")


def test_missing_values_share_one_weight():
    rows = tv.Rows({"genre": ["news", float("nan"), float("nan")], "score": [1.0, math.nan, math.nan]})
    assert rows.weights("genre").tolist() == [0.5, 0.25, 0.25]
    assert rows.weights("score", {1: 1, math.nan: 0}).tolist() == [1, 0, 0]


def test_a_mixture_whose_numbers_fit_no_one_type_has_a_state():
    def state(number):
        rows = tv.concat([[{"video": "a", "id": 2**60 + 1}], [{"video": "b", "id": number}]])
        return tv.Loader(tv.videos(rows)).state_dict()

    assert state(0.5) == state(0.5) != state(1.5)


def test_a_state_tells_videos_in_an_arrow_array_apart():
    first, second = (tv.Loader(tv.videos(tv.Rows({"video": pa.array([video])}))) for video in (b"one", b"two"))
    with pytest.raises(ValueError, match="another dataset"):
        second.load_state_dict(first.state_dict())


def test_concat_fills_the_fields_that_a_dataset_lacks():
    rows = tv.concat([["a.mp4"], [{"video": "b.mp4", "start": 1.0, "end": 2.0, "caption": "hi"}]])
    assert rows[0] == {"video": "a.mp4", "start": 0.0, "end": math.inf, "caption": None, "dataset": 0}
    assert rows.column("end").dtype == np.float64 and rows.classes == []


def test_concat_of_lists_of_labels():
    several = tv.Rows({"video": ["a", "b"], "label": pa.array([[0, 1], []], pa.list_(pa.int32()))}, ["x", "y"])
    single = tv.Rows({"video": ["c", "d"], "label": [0, -1]}, ["y"])
    rows = tv.concat([single, several[::-1], [{"video": "e", "label": [1]}]])
    assert (rows.classes, rows.column("label").tolist()) == (["y", "x", "2/0", "2/1"], [[0], [], [], [1, 0], [3]])
    with pytest.raises(TypeError, match="one value for each row"):
        rows.weights("label")


def test_what_concat_refuses():
    scores = [{"video": "a", "label": 0.5}]
    assert tv.concat([scores, scores]).column("label").tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match="dataset 1 are not class numbers"):
        tv.concat([DICTS, scores])
    with pytest.raises(ValueError, match="the label 2, which is none of its 1 classes"):
        tv.concat([tv.Rows({"label": [2]}, ["run"])])
    with pytest.raises(ValueError, match="no datasets"):
        tv.concat([])
    for wrong in (as_rows(DICTS), DICTS, ["a.mp4"]):
        with pytest.raises(TypeError, match="dataset"):
            tv.concat(wrong)


def totals(values, weights):
    sums = Counter()
    for value, weight in zip(values, weights, strict=True):
        sums[value] += weight
    return pytest.approx(dict(sums))


def test_weights_give_each_value_its_share():
    labels, splits = [0, 0, 0, 2, 2, -1], list("abbbbb")
    rows = tv.Rows({"label": labels, "split": splits}, ["run", "unused", "walk"])
    assert rows.weights("label") == pytest.approx([1 / 9] * 3 + [1 / 6] * 2 + [1 / 3])
    assert totals(splits, rows.weights("split", {"a": 3, "b": 1})) == {"a": 0.75, "b": 0.25}
    assert totals(labels, rows.weights("label", {"run": 1, "unused": 0, 2: 4, -1: 0})) == {0: 0.2, 2: 0.8, -1: 0}
    assert rows.weights(rows.column("label") > 0, {True: 1, False: 0}).tolist() == [0, 0, 0, 0.5, 0.5, 0]
    assert rows.weights([math.nan] * 4 + [1, 1]).tolist() == [0.125] * 4 + [0.25] * 2


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({"run": 1}, r"lacks \['walk'\]"),
        ({"run": 1, "wlak": 1}, r"'wlak' has a share.*\['run', 'walk'\]"),
        ({"run": 1, 0: 1, "walk": 1}, "one class"),
        ({"run": -1, "walk": 1}, "0 or more"),
        ({"run": math.nan, "walk": 1}, "finite"),
        ({"run": "1", "walk": 1}, "finite"),
        ({"run": 0, "walk": 0}, "every share is 0"),
    ],
)
def test_bad_shares(shares, message):
    with pytest.raises(ValueError, match=message):
        tv.Rows({"label": [0, 1]}, ["run", "walk"]).weights("label", shares)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_filtered_mixture_decodes_in_workers(tmp_path, context):
    for n in range(3):
        write_video(tmp_path / "run" / f"{n}.mp4", 2, first=10 * n)
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(write_video(tmp_path / "x.bin.mp4", 2, first=50), "x.mp4")
    (tmp_path / "x.bin.mp4").unlink()
    memory = [write_video(tmp_path / ".hidden.mp4", 2, first=70).read_bytes()]
    rows = tv.concat({"folder": tv.read_folder(tmp_path), "tar": tv.read_tars(tmp_path / "shard.tar"), "own": memory})
    pipe = tv.videos(rows[[4, 3, 2, 0]]).sample_clips(UniformFrames(2))
    (batch,) = DataLoader(pipe, 4, num_workers=1, collate_fn=tv.decode, multiprocessing_context=context)
    assert frame_numbers(batch["video"][:, 0]) == [70, 50, 20, 0]
    assert (batch["dataset"], batch["label"].tolist()) == (["own", "tar", "folder", "folder"], [-1, -1, 0, 0])
