"""read_parquet and read_jsonl: columns, labels, windows, bad files and the tools."""

import inspect
import json
import math
import subprocess
import sys
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import http_server
from videos import write_video

import torchvid as tv
from torchvid import limits
from torchvid.annotations import copy_annotations, jsonl, read_dataset
from torchvid.sources import open_source

READERS = {".parquet": tv.read_parquet, ".jsonl": tv.read_jsonl}


@pytest.fixture(params=READERS)
def table(request, tmp_path, monkeypatch):
    """Writes rows in each format, and reads them."""
    monkeypatch.chdir(tmp_path)

    class Table:
        extension, reader = request.param, staticmethod(READERS[request.param])

        def write(self, rows, name="t"):
            path = tmp_path / f"{name}{self.extension}"
            path.parent.mkdir(exist_ok=True)
            if self.extension == ".jsonl":
                path.write_text("".join(json.dumps(row) + "\n" for row in rows))
            else:
                keys = dict.fromkeys(key for row in rows for key in row)
                pq.write_table(pa.table({key: [row.get(key) for row in rows] for key in keys}), path, row_group_size=2)
            return f"{name}{self.extension}"

        def read(self, rows, **options):
            return self.reader(self.write(rows), **options)

        def place(self, row):
            return f"line {row + 1}" if self.extension == ".jsonl" else f"row {row}"

    return Table()


def labelled(*labels):
    return [{"video": "a.mp4", "label": label} for label in labels]


def test_the_options_are_those_of_read_csv(table):
    options = [
        name for name, each in inspect.signature(tv.read_csv).parameters.items() if each.kind is each.KEYWORD_ONLY
    ]
    shared = dict.fromkeys(name for name in options if name not in ("skip_lines", "quoted"))
    assert list(table.read(labelled("run"), **shared)) == [{"video": "a.mp4", "label": 0}]
    assert all(f"``{name}``" in table.reader.__doc__ for name in shared)
    with pytest.raises(TypeError, match=rf"{table.reader.__name__}\(\) .* 'label_col'; .* label_column"):
        table.read(labelled("run"), label_col="label")


def test_values_keep_their_types(table):
    fields = {"id": "007", "day": "2024-01-02", "n": 2**60 + 1, "x": 0.5, "ok": True, "ids": [1, 2], "meta": {"a": "b"}}
    rows = table.read([{"video": "a.mp4", **fields}, {"video": "b.mp4"}])
    assert repr(rows[0]) == repr({"video": "a.mp4", **fields})
    assert rows[1] == {"video": "b.mp4", **dict.fromkeys(fields)}


def test_paths_start_at_the_folder_of_their_own_file(table):
    table.write([{"Video Path": "a.mp4", "class": "walk"}], "x/0")
    table.write([{"Video Path": "v\\b.mp4", "class": "run"}, {"Video Path": "s3://c/c.mp4", "class": "run"}], "y/1")
    table.write([], "y/2")
    rows = table.reader(f"*/*{table.extension}")
    assert [row["video"] for row in rows] == ["x/a.mp4", "y/v/b.mp4", "s3://c/c.mp4"]
    assert (rows.classes, rows.column("label").tolist()) == (["run", "walk"], [1, 0, 0])
    assert table.reader([f"x/{{0..0}}{table.extension}"], root="r")[0]["video"] == "r/a.mp4"
    with pytest.raises(tv.AnnotationError, match="it is a folder"):
        table.reader("x")


def test_files_at_urls(table, tmp_path):
    content = (tmp_path / table.write(labelled(3, 1, 0))).read_bytes()
    with http_server() as server:
        rows = read_dataset(server.add(f"d/t{table.extension}", content) + "?signature=1")
        assert rows[2] == {"video": server.url("d/a.mp4"), "label": 0}


@pytest.mark.parametrize(
    ("labels", "options", "expected", "classes"),
    [
        ((2, None, 0), {}, [2, -1, 0], ["0", "1", "2"]),
        ((1.0, math.nan), {}, [1, -1], ["0", "1"]),
        (("b", None, "a"), {}, [1, -1, 0], ["a", "b"]),
        ((True, False), {}, [1, 0], ["False", "True"]),
        (("A",), {"classes": ["b", "a"]}, [1], ["b", "a"]),
        ((["b", "a"], [], None), {}, [[0, 1], [], []], ["a", "b"]),
        ((["[a]", "[b]"], ["[b]"], ["'c'"]), {}, [[1, 2], [2], [0]], ["'c'", "[a]", "[b]"]),
        (("-1", None, "1"), {"classes": ["-1", "0", "1"]}, [0, -1, 2], ["-1", "0", "1"]),
        ((["-1"], None), {"classes": ["-1", "0", "1"]}, [[0], []], ["-1", "0", "1"]),
        (({"verb": 3}, {"verb": 1}), {}, [{"verb": 3}, {"verb": 1}], []),
        (("b;a",), {"label_separator": ";"}, [[0, 1]], ["a", "b"]),
        (([0, 1, 0], [1, 0, 0]), {}, [[0, 1, 0], [1, 0, 0]], []),
        ((3.7, 1.0), {"label_column": False}, [3.7, 1.0], []),
    ],
)
def test_labels(table, labels, options, expected, classes):
    rows = table.read(labelled(*labels), **options)
    assert ([row["label"] for row in rows], rows.classes) == (expected, classes)


@pytest.mark.parametrize("names", [["-1", "0", "1"], ["-1.0", "0.0", "1.0"]])
@pytest.mark.parametrize("unlabelled", [-1, None])
def test_an_unlabelled_row_is_not_of_the_class_called_minus_one(tmp_path, names, unlabelled):
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_list(labelled(0, unlabelled, 2))
    dataset.cast_column("label", datasets.ClassLabel(names=names)).to_parquet(tmp_path / "t.parquet")
    rows = tv.read_parquet(tmp_path / "t.parquet")
    assert (rows.column("label").tolist(), rows.classes) == ([0, -1, 2], names)


def test_a_label_that_is_an_image_is_kept(tmp_path):
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_list(labelled({"bytes": b"a mask", "path": "a.png"}))
    dataset.cast_column("label", datasets.Image()).to_parquet(tmp_path / "t.parquet")
    with open_source(tv.read_parquet(tmp_path / "t.parquet")[0]["label"]) as mask:
        assert mask.read(0, mask.size) == b"a mask"


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"start": [1, None], "end": [None, 2.5]}, {}, [(1, math.inf), (0, 2.5)]),
        ({"start": [math.nan], "end": [math.nan]}, {}, [(0, math.inf)]),
        ({"start": [None], "end": [None]}, {}, [(0, math.inf)]),
        ({"start_time": ["1:15.5", None], "duration": [2, None]}, {}, [(75.5, 77.5), (0, math.inf)]),
        ({"start_ms": [1500.125], "end_ms": [2000]}, {}, [(1.500125, 2)]),
        ({"start_frame": [25], "end_frame": [50], "rate": [25.0]}, {"fps": "rate"}, [(1, 2)]),
    ],
)
def test_windows(table, columns, options, expected):
    rows = [{"video": "a.mp4", **dict(zip(columns, row, strict=True))} for row in zip(*columns.values(), strict=True)]
    assert [(row["start"], row["end"]) for row in table.read(rows, **options)] == expected


@pytest.mark.parametrize(
    ("rows", "row", "message"),
    [
        (labelled(1, 3.7), 1, "not a class number.*label_column=False"),
        (labelled("run", "Run"), 1, "also spelled"),
        (labelled("a", "a;b"), 1, "label_separator="),
        ([{"video": "a.mp4", "start": 0}, {"video": "a.mp4", "start": -1}], 1, "start is '-1.0'"),
        ([{"video": "a.mp4", "label": 0}, {"video": "a.mp4", "Label": 1}], 1, "'Label' where others have 'label'"),
        ([{"video": "a.mp4", "end": 1}, {"video": "a.mp4", "end_time": 1}], 1, "'end_time' where others have 'end'"),
        ([{"video": "a.mp4", "from": 1, "to": 2}], None, "may bound the clips.*to read_(parquet|jsonl)"),
        ([{"video": "a.mp4", "In": 1, "Out": 2}], None, "'In' and 'Out' may bound"),
        ([{"video": "a.mp4", "num_frames": 9, "start_idx": 1, "end_idx": 2}], None, "'start_idx' and 'end_idx' may"),
        ([{"path": "a.mp4", "file": "b.mp4"}], None, "all hold videos.*to read_(parquet|jsonl)"),
        ([{"id": "a"}], None, r"no column of videos among \['id'\]"),
        ([{"video": [1]}], None, "video_column="),
        ([], None, "names no videos"),
    ],
)
def test_what_is_in_doubt_is_refused(table, rows, row, message):
    place = "" if row is None else table.place(row)
    with pytest.raises(tv.AnnotationError, match=f"^t{table.extension}.*{place}.*{message}"):
        table.read(rows)


def test_a_null_video_is_missing_and_names_its_row(table):
    rows = table.read([{"video": {"path": "a.mp4", "bytes": None}}, {"video": None}, {"video": {"path": None}}])
    assert rows[0]["video"] == "a.mp4" and rows.column("video").astype(bool).tolist() == [True, False, False]
    with pytest.raises(tv.MissingVideoError, match=f"^{table.place(1)} of t{table.extension}: the video is null"):
        tv.decode([rows[1]])
    with pytest.raises(tv.MissingVideoError):
        tv.decode([{"video": None}])


def test_a_cell_may_list_several_videos(table):
    name = table.write([{"video": cell} for cell in (["a.mp4", "b.mp4"], [], None, [None])])
    rows = table.reader(name, "r")
    assert (rows[0]["video"], rows[1]["video"]) == (["r/a.mp4", "r/b.mp4"], [])
    for null in (rows[2]["video"], *rows[3]["video"]):
        with pytest.raises(tv.MissingVideoError):
            tv.probe(null)
    with pytest.raises(tv.AnnotationError, match="lists of videos"):
        tv.check(name)


def test_types_that_only_parquet_has(tmp_path):
    columns = {
        "clip": pa.array(["a.mp4"], pa.large_string()),
        "label": pa.array(["run"]).dictionary_encode(),
        "start": [timedelta(seconds=1.5)],
        "end_ms": [timedelta(seconds=2)],
        "made": [datetime(2024, 1, 2)],
        "sha": [b"\0\xff"],
        "video.fps": pa.array([30], pa.uint8()),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    row = tv.read_parquet(path, "", time_unit="ms")[0]
    assert (row["video"], row["label"], row["start"], row["end"]) == ("a.mp4", 0, 1.5, 2)
    assert (row["made"], row["sha"], row["video.fps"]) == (datetime(2024, 1, 2), b"\0\xff", 30)
    assert tv.read_parquet(path, "", columns=["clip", "sha"])[0] == {"video": "a.mp4", "sha": b"\0\xff"}


def test_json_values_of_mixed_types_survive_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "_ROWS_PER_BLOCK", 2)
    columns = {"any": [1, 2, "\udc80", None, [True]], "big": [2**60 + 1, 1, 0.5, 0.5, 2**70], "x": [1, 2, 0.5, None, 3]}
    rows = [{"video": "a.mp4", **{key: values[row] for key, values in columns.items()}} for row in range(5)]
    rows[4]["late"] = "here"
    (path := tmp_path / "t.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)))
    read = tv.read_jsonl(path, "")
    assert list(read) == [{"late": None, **row} for row in rows]
    assert type(read[0]["x"]) is float and type(read[0]["any"]) is int


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"video": "b.mp4"', "not a JSON object"),
        (b'[{"video": "b.mp4"}]', "no array around the rows"),
        (b'{"video": "b.mp4", "video": "c.mp4"}', "'video' comes twice"),
        (b'{"video": 17}', "'17', which is not a path"),
        (b'{"video": {"bytes": "AAAA"}}', "JSON cannot hold"),
        (b'{"video": "\xe9.mp4"}', "not UTF-8"),
        (b"[" * 20_000, "nested too deeply"),
        (b" " * 40_000, "MAX_JSON_LINE"),
        (json.dumps(dict.fromkeys(range(2000))).encode(), "MAX_JSON_KEYS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr(limits, "MAX_JSON_LINE", 30_000)
    (path := tmp_path / "t.jsonl").write_bytes(b'{"video": "a.mp4"}\n\n' + line)
    with pytest.raises(tv.AnnotationError, match=f"t.jsonl, line 3: .*{message}"):
        tv.read_jsonl(path)


def test_the_tools_copy_a_table_of_paths(table, tmp_path):
    write_video(tmp_path / "a.mkv", 8)
    rows = [{"video": video, "label": ["run"], "n": n} for n, video in enumerate([None, "a.mkv", "gone.mp4", "a.mkv"])]
    name, good = table.write(rows), f"good{table.extension}"
    with pytest.raises(ValueError, match=f"extension '{table.extension}'"):
        tv.check(name, write_list="good.txt")
    with pytest.raises(ValueError, match=f"{table.place(0)} of .* is null"):
        tv.prepare(name, "out")
    assert tv.check(name, write_list=good).bad_rows == [0, 2]
    assert tv.prepare(good, "out").written == 1 and tv.prepare(good, "out").up_to_date == 1
    assert list(table.reader(f"out/{good}")) == [{"video": "out/a.mp4", "label": [0], "n": n} for n in (1, 3)]
    pattern = f"*{table.extension}"
    assert tv.check(pattern).rows == 6
    with pytest.raises(ValueError, match="one at a time"):
        tv.check(pattern, write_list=f"all{table.extension}")
    with pytest.raises(ValueError, match="each file in turn"):
        tv.prepare(pattern, "out")


def test_a_copy_keeps_the_form_of_a_cell(table):
    name = table.write([{"video": {"bytes": None, "path": path}} for path in ("a.mp4", None, "c.mp4")])
    copy_annotations(name, copy := f"copy{table.extension}", lambda row, video: [f"é/{video}", video, None][row])
    assert [row["video"] or None for row in table.reader(copy)] == ["é/a.mp4", None]


def test_a_program_may_end_while_other_files_are_being_parsed():
    code = """
import threading, time, fsspec, pyarrow as pa, pyarrow.parquet as pq, torchvid as tv
from torchvid.annotations.parquet import _Prefetched

with fsspec.open("memory://good.parquet", "wb") as file:
    pq.write_table(pa.table({"video": ["a.mp4"] * 400}), file, row_group_size=1)
is_parsing, read = threading.Event(), _Prefetched.readinto
_Prefetched.readinto = lambda *arguments: is_parsing.set() or time.sleep(0.002) or read(*arguments)
try:
    tv.read_parquet(["memory://missing.parquet", "memory://good.parquet", "memory://good.parquet"])
except tv.AnnotationError:
    is_parsing.wait(1)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
