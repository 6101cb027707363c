"""What ``prepare`` makes of a dataset: names, lists, reruns, shards and failures."""

import errno
import multiprocessing
import os
import re
import resource
import shutil
import signal
from itertools import product
from pathlib import Path

import av
import fsspec
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import http_server
from videos import decode_sequentially, frame_numbers, write_video

import torchvid as tv
from torchvid.cli import main
from torchvid.tools.parallel import Crew
from torchvid.tools.preparing.names import output_names
from torchvid.tools.preparing.record import Record, read_record

VERSION_1 = (
    'torchvid prepare {"version": 1, "origin": "0123456789abcdef", "stamp": "fedcba9876543210", "sha256": "ab12", '
    '"recipe": {"short_side": 256, "quality": 13, "codec": "h264", "group": 33, "b_frames": 15, "cabac": false}}'
)


def dataset(folder, *names):
    """The n-th video starts with frame number 10 n."""
    for number, name in enumerate(names):
        write_video(folder / name, 4, first=10 * number, codec="libvpx" if name.endswith("webm") else "libx264")
    return folder


def contents(folder):
    """Every file but the notes that say where lists came from."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".torchvid-list-"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def first_number(path):
    return frame_numbers(tv.VideoDecoder(path)[0])


def counts(report):
    return report.written, report.up_to_date, len(report.bad)


def test_keeps_relative_names_and_leaves_the_originals(tmp_path):
    names = {"run/a.mp4": "run/a.mp4", "run/b.avi": "run/b.mp4", "walk/deep/é 1:2.MP4": "walk/deep/é 1:2.MP4"}
    names |= {"x/c.avi": "x/c.avi.mp4", "x/c.mp4": "x/c.mp4", os.fsdecode(b"x/\xff.mkv"): os.fsdecode(b"x/\xff.mp4")}
    source = dataset(tmp_path / "source", *names)
    before = contents(source)
    report = tv.prepare(source, tmp_path / "target")
    after = contents(tmp_path / "target")
    assert contents(source) == before
    assert sorted(after) == sorted(names.values())
    assert [first_number(after[name]) for name in names.values()] == [0, 10, 20, 30, 40, 50]
    assert [report.source_bytes, report.target_bytes] == [sum(map(len, each.values())) for each in (before, after)]


NAME_PARTS = ("", "a/", "a.mp4/"), "aA", ("", "-2"), ("", ".avi", ".mp4"), (".avi", ".mkv", ".mp4", ".MP4")


@settings(derandomize=True, deadline=None)
@given(st.sets(st.sampled_from(["".join(parts) for parts in product(*NAME_PARTS)]), min_size=1))
def test_two_inputs_never_share_an_output(names):
    locations = [f"/data/{name}" for name in sorted(names)]
    outputs = output_names(locations, "/data")
    folded = {name.lower() for name in outputs.values()}
    assert len(folded) == len(names)
    assert not folded & {os.path.dirname(name) for name in folded}
    assert all(name.endswith(".mp4") for name in folded)
    assert outputs == output_names(reversed(locations), "/data")


def test_rewrites_a_list_and_leaves_out_bad_rows(tmp_path):
    source = dataset(tmp_path / "source", "a b.avi", "c.mp4")
    (source / "bad.mp4").write_text("<html>")
    (listing := tmp_path / "train.txt").write_text("# title\na b.avi 3\nbad.mp4 1\ngone.mp4 1\nc.mp4\t0\na b.avi 2\n")
    report = tv.prepare(listing, tmp_path / "target", root=source)
    assert counts(report) == (2, 0, 2)
    assert [(Path(bad.video).name, bad.error) for bad in report.bad] == [
        ("bad.mp4", "NotAVideoError"),
        ("gone.mp4", "MissingVideoError"),
    ]
    assert report.annotations == [str(tmp_path / "target/train.txt")]
    assert (tmp_path / "target/train.txt").read_text() == "# title\na b.mp4 3\nc.mp4\t0\na b.mp4 2\n"
    assert counts(tv.prepare(listing, tmp_path / "target", root=source)) == (0, 2, 2)


def test_a_wrong_root_spoils_no_list(tmp_path):
    source = dataset(tmp_path / "source", "a.avi")
    (listing := tmp_path / "train.txt").write_text("a.avi 3\n")
    for root, expected in [(tmp_path, None), (source, b"a.mp4 3\n"), (tmp_path, b"a.mp4 3\n")]:
        tv.prepare(listing, tmp_path / "target", root=root)
        assert contents(tmp_path / "target").get("train.txt") == expected


def test_a_folders_own_lists_come_along(tmp_path):
    source = dataset(tmp_path / "source", "run/a.webm")
    (source / "val.csv").write_text("label,path\nrun,run/a.webm\n")
    (source / "notes.txt").write_text("Filmed in May.\n")
    tv.prepare(source, tmp_path / "target")
    assert sorted(contents(tmp_path / "target")) == ["notes.txt", "run/a.mp4", "val.csv"]
    assert (tmp_path / "target/val.csv").read_text() == "label,path\nrun,run/a.mp4\n"


@pytest.mark.parametrize("text", ["id,clip,action\n1,a.mov,run\n", "path,label\na.mov,run\na.mov,\n"])
def test_a_list_comes_along_whatever_its_header_and_labels(tmp_path, text):
    source = dataset(tmp_path / "source", "a.mov")
    (source / "train.csv").write_text(text)
    for _ in range(2):
        assert tv.prepare(source, tmp_path / "target").warnings == []
        assert (tmp_path / "target/train.csv").read_text() == text.replace(".mov", ".mp4")


def test_annotations_at_any_depth_come_along(tmp_path):
    source, target = dataset(tmp_path / "source", "train/a.mp4", "train/b.webm"), tmp_path / "target"
    (source / "splits").mkdir()
    files = {
        "train/metadata.csv": b"file_name,caption\na.mp4,x\nb.webm,y\n",
        "train/metadata.jsonl": b'{"file_name": "b.webm", "text": "a \\"cat\\""}\n',
        "train/a.txt": b"As in other.mp4 too",
        "train/b.webm.json": b"{}",
        "splits/val.txt": b"train/b.webm 0\n",
        "splits/up.txt": b"../train/b.webm 0\n",
        "splits/ids.csv": b"label,youtube_id\nrun,b\n",
    }
    for name, content in files.items():
        (source / name).write_bytes(content)
    expected = {name.replace("webm", "mp4"): content.replace(b"webm", b"mp4") for name, content in files.items()}
    for _ in range(2):
        assert tv.prepare(source, target).warnings == []
        assert {name: data for name, data in contents(target).items() if not name.endswith(".mp4")} == expected
    (source / "train/a.txt").write_text("New")
    (source / "splits/val.txt").write_text("train/b.webm 0\ngone.mp4 1\n")
    assert "1 of its rows" in tv.prepare(source, target).warnings[0]
    assert (target / "train/a.txt").read_text() == "New"
    (target / "splits/ids.csv").write_text("Mine")
    with pytest.raises(FileExistsError, match=r"ids\.csv differs"):
        tv.prepare(source, target)


def test_ucf101_can_be_read_afterwards(tmp_path):
    source = dataset(tmp_path / "ucf", "V/Run/a.avi", "V/Walk/b.avi")
    (source / "L").mkdir()
    (source / "L/classInd.txt").write_text("1 Walk\n2 Run\n")
    (source / "L/train.txt").write_text("Run/a.avi 2\nWalk/b.avi 1\n")
    for data, target, lists, videos in [("L/train.txt", tmp_path / "one", "", ""), ("", tmp_path / "all", "L", "V")]:
        assert tv.prepare(source / data, target, root=source / "V").warnings == []
        rows = tv.read_ucf101(target / lists / "train.txt", target / videos)
        assert [(row["label"], first_number(row["video"])) for row in rows] == [(1, 0), (0, 10)]


def test_names_from_http_are_decoded(tmp_path):
    with http_server() as server:
        url = server.add("data/", b'<a href="high%20jump/">x</a> <a href="all.txt">x</a>')
        server.add("data/all.txt", b"high jump/a.avi 0\n")
        server.add("data/high jump/", b'<a href="a.avi">x</a>')
        server.add("data/high jump/a.avi", write_video(tmp_path / "a.avi", 4).read_bytes())
        assert tv.prepare(url, tmp_path / "target").warnings == []
    assert tv.read_folder(tmp_path / "target").classes == ["high jump"]
    assert (tmp_path / "target/all.txt").read_text() == "high jump/a.mp4 0\n"


def test_reports_the_annotations_that_it_cannot_copy(tmp_path):
    source = dataset(tmp_path / "source", "a.mov")
    (source / "bad.mp4").touch()
    (source / "README.txt").write_text("Filmed in May, as .mov files (.mp4 later).\n")
    files = {
        "all.json": (b'[{"video": "videos/a.mov"}]', "none of its paths"),
        "all.parquet": (b"PAR1\0", "this format"),
        "broken.txt": (b"a.mov 0\nTotal 1\n", "line 2: expected the path"),
        "elsewhere.txt": (b"videos/a.mov 0\n", "none of its paths"),
        "wide.txt": ("a.mov 0\n".encode("utf-16"), "UTF-8"),
        "lost.txt": (b"bad.mp4 0\n", "none of its videos"),
    }
    for name, (content, _) in files.items():
        (source / name).write_bytes(content)
    report = tv.prepare(source, tmp_path / "target")
    assert sorted(contents(tmp_path / "target")) == ["README.txt", "a.mp4"]
    for warning, (name, (_, cause)) in zip(report.warnings, files.items(), strict=True):
        assert warning.startswith(f"not copied: {source / name}")
        assert cause in warning


@pytest.mark.parametrize(
    ("name", "text", "is_stale"),
    [
        ("pairs.csv", "video,wrist\na.avi,b.avi\n", True),
        ("pairs.json", '{"video": "a.avi", "wrist": "other/b.avi"}', True),
        ("clash.csv", "video,label\nb.avi,0\n", False),
    ],
)
def test_warns_of_old_names_that_a_rewritten_file_keeps(tmp_path, name, text, is_stale):
    listed(dataset(tmp_path / "source", "a.avi", "b.avi", "b.mp4") / name, text)
    warnings = tv.prepare(tmp_path / "source", tmp_path / "target").warnings
    assert [warning.partition(": ")[0] for warning in warnings] == ["old names left"] * is_stale
    expected = text.replace("a.avi", "a.mp4") if is_stale else text.replace("b.avi", "b.avi.mp4")
    assert (tmp_path / "target" / name).read_text() == expected


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("pairs.csv", "video,wrist\na.avi,\nb.mp4,c.mp4\n", "wrist"),
        ("renamed.csv", "video,partner\na.avi,b.mp4\nb.mp4,a.avi\n", "partner"),
        ("taken.csv", "video,mask\na.avi,a.mp4\n", "mask"),  # In the target, a.mp4 is the output of a.avi.
        ("targets.csv", "video,label\na.avi,c.mp4\n", "label"),
        ("pairs.txt", "a.avi,c.mp4,0\n", "unread_fields"),
        ("lists.jsonl", '{"video": "a.avi", "others": ["c.mp4"]}\n', "others"),
        ("nested.jsonl", '{"video": "a.avi", "cameras": {"count": 2, "wrist": "c.mp4"}}\n', "cameras"),
        ("pairs.parquet", "video,wrist\na.avi,c.mp4\n", "wrist"),
        ("fine.csv", "video,partner,caption\nb.mp4,./c.mp4,an mp4\nc.mp4,b.mp4,\n", None),
    ],
)
def test_warns_of_another_column_whose_videos_the_copy_loses(tmp_path, name, text, column):
    source = dataset(tmp_path / "source", "a.avi", "a.mp4", "b.mp4", "c.mp4") / name
    listed(source, text)
    if source.suffix == ".parquet":
        pq.write_table(pyarrow.csv.read_csv(source), source)
    report = tv.prepare(source, tmp_path / "target")
    assert report.annotations == [str(tmp_path / "target" / name)] and not report.bad
    expected = [f"other videos left: {source}: the column {column!r}"] if column else []
    assert [warning.partition(" is copied")[0] for warning in report.warnings] == expected


def test_a_folder_has_the_videos_of_all_columns_prepared(tmp_path):
    listed(dataset(tmp_path / "source", "a.avi", "b.mp4") / "pairs.csv", "video,wrist\na.avi,b.mp4\n")
    report = tv.prepare(tmp_path / "source", tmp_path / "target")
    (row,) = tv.read_csv(tmp_path / "target/pairs.csv")
    assert (report.written, report.warnings) == (2, []) and read_record(tmp_path / "target" / row["wrist"])


def test_every_file_comes_along_if_no_video_is_renamed(tmp_path):
    source = dataset(tmp_path / "source", "a.mp4")
    (source / "labels.xlsx").write_bytes(b"PK\3\4\0a.mp4")
    (source / "wide.txt").write_text("a.mp4 0\n", "utf-16")
    assert tv.prepare(source, tmp_path / "target").warnings == []
    assert contents(tmp_path / "target") | {"a.mp4": b""} == contents(source) | {"a.mp4": b""}


@pytest.mark.parametrize(("lost", "kept"), ["ab", "01"])
def test_reports_a_class_that_loses_all_its_videos(tmp_path, lost, kept):
    source, target = dataset(tmp_path / "source", f"{kept}/0.mp4"), tmp_path / "target"
    (source / lost).mkdir()
    (source / lost / "0.mp4").touch()
    (source / "names.txt").write_text(f"{lost}/0.mp4 run\n{kept}/0.mp4 walk\n")
    (source / "numbers.txt").write_text(f"{lost}/0.mp4 0\n{kept}/0.mp4 1\n")
    of_folder, of_list = tv.prepare(source, target).warnings
    assert of_folder.startswith(f"{target} has no video left of the class '{lost}'")
    assert of_list.startswith(f"{target}/names.txt has no video left of the class 'run'")
    assert tv.prepare(source / "names.txt", target).warnings == [of_list]
    assert tv.read_folder(target, classes=tv.read_folder(source).classes)[0]["label"] == 1


def test_paths_outside_the_lists_folder_stay_within_the_target(tmp_path):
    dataset(tmp_path, "lists/a.mp4", "videos/a.mp4", "more/a.mp4")
    (tmp_path / "lists/all.txt").write_text(f"a.mp4 0\n../videos/a.mp4 1\n{tmp_path}/more/a.mp4 2\n")
    tv.prepare(tmp_path / "lists/all.txt", tmp_path / "target")
    rows = tv.read_list(tmp_path / "target/all.txt")
    assert all(Path(row["video"]).resolve().is_relative_to(tmp_path / "target") for row in rows)
    assert [first_number(row["video"]) for row in rows] == [0, 10, 20]


def test_reads_from_a_url(tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe(f"{url}/run/a.avi", write_video(tmp_path / "a.avi", 4).read_bytes())
    assert counts(tv.prepare(url, tmp_path / "target")) == (1, 0, 0)
    assert counts(tv.prepare(url, tmp_path / "target")) == (0, 1, 0)
    assert list(contents(tmp_path / "target")) == ["run/a.mp4"]


@pytest.mark.parametrize("inner", ["data", "data/all.txt"])
def test_reads_from_within_an_archive(tmp_path, inner):
    listed(dataset(tmp_path / "packed/data", "run/a.avi") / "all.txt", "run/a.avi 0\n")
    url = f"zip://{inner}::{shutil.make_archive(tmp_path / 'v', 'zip', tmp_path / 'packed')}"
    assert [counts(tv.prepare(url, tmp_path / "target")) for _ in range(2)] == [(1, 0, 0), (0, 1, 0)]
    assert [row["video"] for row in tv.read_list(tmp_path / "target/all.txt")] == [str(tmp_path / "target/run/a.mp4")]


def test_a_rerun_redoes_only_what_has_changed(tmp_path):
    source, target = dataset(tmp_path / "source", "a.mp4", "b.mp4", "c.mp4"), tmp_path / "target"
    assert counts(tv.prepare(source, target)) == (3, 0, 0)
    assert counts(tv.prepare(source, target)) == (0, 3, 0)
    times = (source / "a.mp4").stat()
    write_video(source / "a.mp4", 4, first=70)
    os.utime(source / "a.mp4", ns=(times.st_atime_ns, times.st_mtime_ns))
    os.truncate(target / "b.mp4", (target / "b.mp4").stat().st_size - 10)
    assert counts(tv.prepare(source, target)) == (2, 1, 0)
    assert first_number(target / "a.mp4") == 70
    moved = shutil.copytree(source, tmp_path / "moved", copy_function=shutil.copyfile)
    assert counts(tv.prepare(moved, target)) == (0, 3, 0)
    assert counts(tv.prepare(moved, target, quality=30)) == (3, 0, 0)
    assert counts(tv.prepare(moved, target, quality=30, short_side=32)) == (3, 0, 0)


def test_a_new_file_may_take_over_a_name(tmp_path):
    source, target = dataset(tmp_path / "source", "a.avi"), tmp_path / "target"
    tv.prepare(source, target)
    write_video(source / "a.mp4", 4, first=70)
    assert counts(tv.prepare(source, target)) == (2, 0, 0)
    assert [first_number(target / name) for name in ("a.avi.mp4", "a.mp4")] == [0, 70]


def test_version_1_records_stay_readable(tmp_path):
    recipe = {"short_side": 256, "quality": 13, "codec": "h264", "group": 33, "b_frames": 15, "cabac": False}
    assert Record.from_comment(VERSION_1) == Record("0123456789abcdef", "fedcba9876543210", "ab12", recipe)
    tv.prepare(dataset(tmp_path / "source", "a.mp4"), tmp_path / "target")
    with av.open(str(tmp_path / "target/a.mp4")) as container:
        assert container.metadata["comment"].startswith('torchvid prepare {"version": 1, ')
        assert tmp_path.name not in container.metadata["comment"]


@pytest.mark.parametrize(
    "comment",
    ["", "holiday", "torchvid prepare []", 'torchvid prepare {"version": 1}', VERSION_1.replace(": 1,", ": 2,")],
)
def test_other_comments_are_no_records(comment):
    assert Record.from_comment(comment) is None


def test_replaces_nothing_that_came_from_elsewhere(tmp_path):
    dataset(tmp_path, "first/a.mp4", "second/a.avi", "second/b.mp4", "target/b.mp4")
    tv.prepare(tmp_path / "first", tmp_path / "target")
    before = contents(tmp_path / "target")
    other, foreign = tv.prepare(tmp_path / "second", tmp_path / "target").bad
    assert "prepared from another video" in other.cause
    assert "did not write it" in foreign.cause
    assert contents(tmp_path / "target") == before


def listed(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def as_the_first_release_left_it(target):
    """Without notes, and with records that end after the recipe. Spaces keep the MP4's sizes right."""
    for note in target.rglob(".torchvid-*"):
        note.unlink()
    for path in target.rglob("*.mp4"):
        path.write_bytes(re.sub(rb', "is_fitted": \w+', lambda match: b" " * len(match[0]), path.read_bytes()))
        assert read_record(path).is_fitted is None


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("train", "a.mp4 0\n"), ("val", "b.mp4 0\n")),
        (("train", "0.mp4 0\n"), ("val", "0.mp4 0\nb.mp4 1\n")),
        (("fold1", "../train/a.mp4 0\n../train/0.mp4 1\n"), ("fold2", "../train/a.mp4 0\n")),
    ],
    ids=["other videos", "other videos of the same name", "some of the same videos"],
)
def test_never_replaces_another_datasets_list(tmp_path, first, second, is_released):
    target = dataset(tmp_path, "train/a.mp4", "train/0.mp4", "val/b.mp4", "val/0.mp4") / "target"
    first, second = (listed(tmp_path / folder / "labels.txt", text) for folder, text in (first, second))
    tv.prepare(first, target)
    if is_released:
        as_the_first_release_left_it(target)
    before = contents(target)
    for source in [second, second.parent] if second.parent.name == "val" else [second]:
        with pytest.raises(FileExistsError, match=r"labels\.txt may be another dataset's list"):
            tv.prepare(source, target)
    assert contents(target) == before
    assert tv.prepare(first, target).written == 0


def test_other_labels_for_the_same_videos_are_another_dataset(tmp_path):
    root, target = dataset(tmp_path / "videos", "a.mp4"), tmp_path / "target"
    tv.prepare(listed(tmp_path / "verbs/train.txt", "a.mp4 cut\n"), target, root=root)
    with pytest.raises(FileExistsError, match="another dataset"):
        tv.prepare(listed(tmp_path / "nouns/train.txt", "a.mp4 onion\n"), target, root=root)
    assert counts(tv.prepare(listed(tmp_path / "nouns/nouns.txt", "a.mp4 onion\n"), target, root=root)) == (0, 1, 0)


def test_a_list_that_appears_during_the_run_is_not_replaced(tmp_path):
    target = dataset(tmp_path, "train/a.mp4") / "target"
    train, video = listed(tmp_path / "train/labels.txt", "a.mp4 0\n"), write_video(tmp_path / "b.mp4", 4).read_bytes()

    class Eventful(MemoryFileSystem):
        def info(self, path, **options):
            if path.endswith(".mp4") and not target.exists():
                tv.prepare(train, target)
            return super().info(path, **options)

    fsspec.register_implementation("eventful", Eventful, clobber=True)
    Eventful().pipe(f"eventful://{tmp_path.name}/b.mp4", video)
    with pytest.raises(FileExistsError, match="another dataset"):
        tv.prepare(listed(tmp_path / "val/labels.txt", f"eventful://{tmp_path.name}/b.mp4 1\n"), target)
    assert (target / "labels.txt").read_text() == "a.mp4 0\n"


@pytest.mark.parametrize("name", ["", "all.txt"], ids=["folder", "list"])
def test_a_datasets_own_list_is_replaced_after_an_edit_or_a_move_but_not_both(tmp_path, name):
    source, target = dataset(tmp_path / "source", "a.avi", "b.avi", "c.avi"), tmp_path / "target"
    (source / "bad.avi").touch()
    listed(source / "all.txt", "a.avi 0\nb.avi 1\n")
    tv.prepare(source / name, target)
    listed(source / "all.txt", "a.avi 5\nbad.avi 1\nc.avi 2\n")
    tv.prepare(source / name, target)
    source = source.rename(tmp_path / "moved")
    assert counts(tv.prepare(source / name, target))[::2] == (0, 1)
    assert (target / "all.txt").read_text() == "a.mp4 5\nc.mp4 2\n"
    source = listed(source.rename(tmp_path / "moved again") / "all.txt", "a.avi 7\n").parent
    with pytest.raises(FileExistsError, match="delete it if it is an old copy"):
        tv.prepare(source / name, target)
    (target / "all.txt").unlink()
    assert tv.prepare(source / name, target).written == 0
    assert (target / "all.txt").read_text() == "a.mp4 7\n"


@pytest.mark.parametrize("name", ["", "all.txt"], ids=["folder", "list"])
def test_a_copy_without_a_note_is_replaced_only_by_an_equal_one(tmp_path, name):
    source, target = dataset(tmp_path / "source", "a.avi"), tmp_path / "target"
    listed(source / "all.txt", "a.avi 0\n")
    tv.prepare(source / name, target, quality=13)
    as_the_first_release_left_it(target)
    listed(source / "all.txt", "a.avi 5\n")
    with pytest.raises(FileExistsError, match="delete it if it is an old copy"):
        tv.prepare(source / name, target)
    listed(source / "all.txt", "a.avi 0\n")
    assert counts(tv.prepare(source / name, target)) == (0, 1, 0)


@pytest.mark.parametrize("name", ["", "all.txt"], ids=["folder", "list"])
def test_a_target_of_the_first_release_resumes_despite_bad_videos_and_new_rows(tmp_path, name):
    source, target = dataset(tmp_path / "source", "a.avi"), tmp_path / "target"
    (source / "bad.avi").touch()
    listed(source / "all.txt", "a.avi 0\nbad.avi 1\n")
    tv.prepare(source / name, target, quality=13)
    as_the_first_release_left_it(target)
    listed(dataset(source, "b.avi") / "all.txt", "a.avi 0\nbad.avi 1\nb.avi 2\n")
    assert counts(tv.prepare(source / name, target)) == (1, 1, 1)
    assert (target / "all.txt").read_text() == "a.mp4 0\nb.mp4 2\n"


def test_a_file_that_the_user_put_in_a_copys_place_is_kept(tmp_path):
    source, target = listed(dataset(tmp_path / "source", "a.avi") / "all.txt", "a.avi 0\n"), tmp_path / "target"
    tv.prepare(source, target)
    (target / "all.txt").write_text("my own notes\n")
    with pytest.raises(FileExistsError):
        tv.prepare(source, target)
    assert (target / "all.txt").read_text() == "my own notes\n"


def test_a_longer_list_does_not_replace_a_part_of_it(tmp_path):
    root, target = dataset(tmp_path / "videos", "a.mp4", "b.mp4"), tmp_path / "target"
    tv.prepare(listed(tmp_path / "small/train.txt", "a.mp4 0\n"), target, root=root)
    with pytest.raises(FileExistsError, match="another dataset"):
        tv.prepare(listed(tmp_path / "full/train.txt", "a.mp4 0\nb.mp4 1\n"), target, root=root)


@pytest.mark.parametrize("dataset_moves", [False, True])
@pytest.mark.parametrize("shards", [[None], [(0, 2), (1, 2)]], ids=["whole", "shards"])
def test_a_video_that_changes_class_leaves_the_old_one(tmp_path, dataset_moves, shards):
    source, target = dataset(tmp_path / "source", "jump/c.AVI", "run/a.mp4", "walk/b.mp4"), tmp_path / "target"
    tv.prepare(source, target)
    shutil.copytree(target / "run", target / "favourites")
    (source / "jump/c.AVI").rename(source / "walk/c.AVI")
    if dataset_moves:
        source = source.rename(tmp_path / "moved")
    removed = [path for shard in shards for path in tv.prepare(source, target, shard=shard).removed]
    assert removed == [str(target / "jump/c.mp4")]
    assert sorted(contents(target)) == ["favourites/a.mp4", "run/a.mp4", "walk/b.mp4", "walk/c.mp4"]
    assert not (target / "jump").exists()


def test_a_lists_video_leaves_its_old_place_only_if_its_source_has(tmp_path):
    source, target = dataset(tmp_path / "source", "run/a.mp4", "run/b.mp4"), tmp_path / "target"
    tv.prepare(listed(source / "all.txt", "run/a.mp4 0\nrun/b.mp4 0\n"), target)
    shutil.copytree(source / "run", source / "walk")
    (source / "run/a.mp4").unlink()
    report = tv.prepare(listed(source / "all.txt", "walk/a.mp4 1\nwalk/b.mp4 1\n"), target)
    assert report.removed == [str(target / "run/a.mp4")]
    assert (target / "run/b.mp4").exists()


def test_deletes_no_only_copy_and_nothing_of_anyone_elses(tmp_path):
    source, target = dataset(tmp_path / "source", "run/a.mp4", "run/gone.mp4"), tmp_path / "target"
    shutil.copytree(source / "run", tmp_path / "other/walk")
    shutil.copytree(source / "run", target / "raw")
    tv.prepare(tmp_path / "other", target)
    tv.prepare(source, target)
    (source / "run/gone.mp4").unlink()
    before = contents(target)
    (warning,) = tv.prepare(source, target).warnings
    assert f"such as {target}/run/gone.mp4, have no source" in warning
    (source / "run").rename(source / "linked")
    (target / "linked").symlink_to("run")
    assert tv.prepare(source, target).removed == []
    assert contents(target) == before


def test_a_moved_dataset_leaves_another_datasets_duplicate(tmp_path):
    other = dataset(tmp_path / "other", "walk/x.mp4", "walk/y.mp4", "walk/same.mp4")
    source, target = dataset(tmp_path / "source", "run/a.mp4"), tmp_path / "target"
    for folder in (other, source):
        tv.prepare(folder, target)
    shutil.copy(other / "walk/same.mp4", source / "run")
    report = tv.prepare(source.rename(tmp_path / "moved"), target)
    assert (report.removed, (target / "walk/same.mp4").exists()) == ([], True)
    assert "walk/same.mp4" in report.warnings[0]


def test_a_moved_dataset_warns_of_a_video_left_under_its_old_name(tmp_path):
    source, target = dataset(tmp_path / "source", "run/a.mp4", "walk/b.mp4"), tmp_path / "target"
    tv.prepare(source, target)
    (source / "run/a.mp4").rename(source / "walk/new.mp4")
    (warning,) = tv.prepare(source.rename(tmp_path / "moved"), target).warnings
    assert f"such as {target}/run/a.mp4, have no source" in warning


def test_refuses_a_source_that_lacks_data(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", 40, container_options={"movflags": "faststart"}).read_bytes()
    (dataset(tmp_path / "source", "good.mp4") / "cut.mp4").write_bytes(whole[:-1000])
    report = tv.prepare(tmp_path / "source", tmp_path / "target")
    assert report.bad == tv.check(tmp_path / "source").bad != []
    assert list(contents(tmp_path / "target")) == ["good.mp4"]


def test_refuses_targets_that_endanger_the_originals(tmp_path):
    source = dataset(tmp_path / "source", "a.mp4")
    for folder in (source, tmp_path, dataset(tmp_path / "other", "a.avi")):
        (folder / "train.txt").write_text("a.avi 0\n" if folder.name == "other" else "a.mp4 0\n")
    (tmp_path / "link").symlink_to(source)
    before = contents(tmp_path)
    for data, target, message in [
        (source, source, "within the source"),
        (source, source / "small", "within the source"),
        (source, tmp_path / "link", "within the source"),
        (source / "a.mp4", source, "one of the originals"),
        (tmp_path / "train.txt", tmp_path / "link", "one of the originals"),
        (tmp_path / "train.txt", tmp_path, "one of the originals"),
        (source, tmp_path / "other", "may be another dataset's list"),
    ]:
        with pytest.raises((ValueError, FileExistsError), match=message):
            tv.prepare(data, target, root=source)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": 0}, "quality is a CRF"),
        ({"short_side": 8}, "short_side must be"),
        ({"shard": (2, 2)}, "shard must be"),
        ({"target": "memory://prepared"}, "local folder"),
        ({"source": "shard.tar"}, "unpack it"),
    ],
)
def test_refuses_bad_arguments(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        tv.prepare(**{"source": tmp_path / "source", "target": tmp_path / "target", **options})


def test_shards_share_out_the_videos_and_agree_on_the_list(tmp_path):
    source, target = dataset(tmp_path / "source", "a.avi", "a.mkv", "b.avi", "c.avi", "d.avi"), tmp_path / "target"
    (source / "all.txt").write_text("d.avi 0\na.mkv 1\nb.avi 2\n")
    for shard, written in enumerate([3, 2]):
        assert counts(tv.prepare(source, target, shard=(shard, 2))) == (written, 0, 0)
        assert (target / "all.txt").read_text() == "d.mp4 0\na.mkv.mp4 1\nb.mp4 2\n"
    assert counts(tv.prepare(source, target)) == (0, 5, 0)


def test_damage_late_in_a_video_leaves_no_file(tmp_path):
    source = dataset(tmp_path / "source", "good.mp4")
    data = bytearray(write_video(source / "bad.mp4", 100).read_bytes())
    middle = len(data) * 3 // 4
    data[middle : middle + 600] = bytes(600)
    (source / "bad.mp4").write_bytes(data)
    report = tv.prepare(source, tmp_path / "target")
    assert [bad.error for bad in report.bad] == ["DamagedVideoError"]
    assert list(contents(tmp_path / "target")) == ["good.mp4"]


def exit_status_of(function):
    """Runs ``function`` in a forked child, which need not import torch again."""
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join()
    return child.exitcode


@pytest.mark.parametrize(("kill", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_continues_after_being_killed(tmp_path, kill, status):
    source, target = dataset(tmp_path / "source", "a.mp4"), tmp_path / "target"
    write_video(source / "b.h264", 200)
    checkpoint = Crew.checkpoint

    # The command signals itself, since on a busy machine a watcher may not get to run until the video is done.
    def kill_while_writing(crew):
        if (target / "a.mp4").exists() and any(target.glob(".*.partial")):
            os.kill(os.getpid(), kill)
            crew._stop.wait(60)
        checkpoint(crew)

    def command():
        Crew.checkpoint = kill_while_writing
        main(["prepare", str(source), str(target), "--threads=1"])

    assert exit_status_of(command) == status
    assert [path.name for path in target.glob("*.mp4")] == ["a.mp4"]
    assert len(list(target.iterdir())) == (2 if kill == signal.SIGKILL else 1)
    assert counts(tv.prepare(source, target)) == (1, 1, 0)
    assert sorted(contents(target)) == ["a.mp4", "b.mp4"]
    assert len(decode_sequentially(target / "b.mp4")) == 200


def test_a_full_disk_stops_the_run_and_leaves_no_part(tmp_path):
    source = write_video(tmp_path / "source/a.mp4", 100).parent
    size = tv.prepare(source, tmp_path / "whole", num_threads=1).target_bytes

    def fill_the_disk():
        for limit in (0, 100, size // 2, size - 1500, size - 100, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            with pytest.raises(OSError, match=r"target/a\.mp4") as raised:
                tv.prepare(source, tmp_path / "target", num_threads=1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)  # For printing a failure.
            assert (raised.value.errno, os.listdir(tmp_path / "target")) == (errno.EFBIG, [])

    assert exit_status_of(fill_the_disk) == 0
    assert counts(tv.prepare(source, tmp_path / "target", num_threads=1)) == (1, 0, 0)
    assert read_record(tmp_path / "target/a.mp4") == read_record(tmp_path / "whole/a.mp4")
