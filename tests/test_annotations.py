"""Rows from lists, CSV files, folders and the public benchmarks, and edited copies of the first two."""

import csv
import json
import math
import pickle
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import http_server

import torchvid as tv
from torchvid.annotations import AnnotationError, copy_annotations, read_dataset


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="train.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def labels(rows):
    return [row["label"] for row in rows]


TWO_ROWS = [{"video": "data/run/a 1, b.mp4", "label": 0}, {"video": "data/café.AVI", "label": 12}]


@pytest.mark.parametrize(
    "text",
    [
        "run/a 1, b.mp4 0\ncafé.AVI 12",
        "\ufeffrun/a 1, b.mp4 0\r\ncafé.AVI 12\r\n",
        "run/a 1, b.mp4\t0\rcafé.AVI\t12\r",
        '"run/a 1, b.mp4","0"\n,\ncafé.AVI,12.0,,\n',
        "run\\a 1, b.mp4 ; 0\n\n  café.AVI | 1.2E+01  \n\n",
        "Training list, 2024\n\npath label\nrun/a 1, b.mp4 0\n# old.mp4 3\ncafé.AVI 12\n",
        'video,label\n"run/a 1, b.mp4",0\ncafé.AVI,12\n',
    ],
)
def test_lists_as_people_save_them(write, text):
    assert list(tv.read_list(write(text), root="data")) == list(read_dataset("train.txt", "data")) == TWO_ROWS


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffvideo,label\r\n"run/a 1, b.mp4",0\r\ncafé.AVI,12\r\n',
        "sep=;\nClass;File Name;\n0;run/a 1, b.mp4;\n;;\n12,0;café.AVI\n",
        "Video\n\nPATH\t LABEL \nrun/a 1, b.mp4\t0\n\nPATH\t LABEL \ncafé.AVI\t12",
        ',video_path, label\n0, "run/a 1, b.mp4", 0\n1, café.AVI , 12\n',
    ],
)
def test_csv_files_as_people_save_them(write, text):
    assert list(tv.read_csv(write(text), root="data")) == list(read_dataset("train.txt", "data")) == TWO_ROWS


@pytest.mark.parametrize(
    "title", ["path label", "clip,action", "v1.0 of the list", "Made by split.py", "Train/val split of U.S. clips"]
)
def test_titles_are_not_taken_for_mistyped_rows(write, title):
    assert list(tv.read_list(write(f"{title}\na.mp4,run\n"))) == [{"video": "a.mp4", "label": 0}]
    assert list(read_dataset("train.txt")) == [{"video": "a.mp4", "label": 0}]


def test_a_class_name_may_hold_a_comma(write):
    assert tv.read_list(write('a.mp4 push, then pull\nb.mp4,"up,down"\n')).classes == ["push, then pull", "up,down"]
    assert labels(tv.read_list(write("a.mp4,up,down\n"), classes=["left", "up,down"])) == [1]


def test_paths_start_at_the_files_folder(write):
    rows = tv.read_list(write("a.mp4\n/b.mp4\ns3://bucket/c.mp4?versionId=1\n", "lists/test.txt"))
    assert list(rows) == [{"video": video} for video in ("lists/a.mp4", "/b.mp4", "s3://bucket/c.mp4?versionId=1")]
    assert rows.classes == []


def test_a_number_ends_a_path_with_no_video_extension(write):
    rows = tv.read_list(write("run/clip 1\nmy clip.xyz 0\na.mp4 copy.mp4 2\n"))
    assert [tuple(row.values()) for row in rows] == [("run/clip", 1), ("my clip.xyz", 0), ("a.mp4 copy.mp4", 2)]


def test_list_columns(write):
    rows = tv.read_list(write("a b.mp4 1.5 3 high jump\nc.mp4;0,5;1:02;run\n"), columns=["start", "end", "label"])
    assert list(rows) == [
        {"video": "a b.mp4", "label": 0, "start": 1.5, "end": 3.0},
        {"video": "c.mp4", "label": 1, "start": 0.5, "end": 62.0},
    ]
    assert rows.classes == ["high jump", "run"]
    assert [row["video"] for row in read_dataset("train.txt")] == ["a b.mp4", "c.mp4"]
    with pytest.raises(AnnotationError, match="line 1: expected start, end"):
        tv.read_list(write("a.mp4 1\n"), columns=["start", "end"])


@pytest.mark.parametrize(
    ("line", "first", "second"),
    [
        ('a.mp4,"pushing, then pulling",train', "pushing, then pulling", "train"),
        ('a.mp4 "high jump" train', "high jump", "train"),
        ('"a.mp4" ; "say ""hi""; go" ; "x;y";;\r', 'say "hi"; go', "x;y"),
        ("a.mp4 run He runs, then falls", "run", "He runs, then falls"),
        ("a.mp4,run,He runs; then falls;", "run", "He runs; then falls;"),
        ('a.mp4\thigh jump\t"Up" or "down"', "high jump", '"Up" or "down"'),
        ("a.mp4 | high jump | as in b.mp4 too", "high jump", "as in b.mp4 too"),
        ("a.mp4 run a.gif", "run", "a.gif"),
        ("a.mp4,,x", "", "x"),
        ("a.mp4\tx\t", "x", ""),
    ],
)
def test_the_separator_after_the_path_splits_the_line(write, line, first, second):
    rows = tv.read_list(write(line + "\n"), columns=["first", "second"])
    assert list(rows) == [{"video": "a.mp4", "first": first, "second": second}]


def test_list_cells_may_be_empty_or_quoted(write):
    text = 'a.mp4,,2,run\nb.mp4\t\t2\trun\ns3://b/c.mp4?v=1,1,,"3 point; shot"\n'
    rows = tv.read_list(write(text), columns=["start", "end", "label"])
    assert [(row["start"], row["end"]) for row in rows] == [(0, 2), (0, 2), (1, math.inf)]
    assert (rows[2]["video"], rows.classes) == ("s3://b/c.mp4?v=1", ["3 point; shot", "run"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('a.mp4,"push, then pull,train', "double quotes"),
        ("a.mp4 'high jump' train", "double quotes"),
        ("a.mp4 train,run", "separate them all by ' '"),
        ("a.mp4\t\ttrain\trun", "empty cells or padding"),
        ("a.mp4,train,run,extra", "several fields"),
    ],
)
def test_unclear_cells_are_refused(write, line, message):
    with pytest.raises(AnnotationError, match=f"line 1: .*{message}"):
        tv.read_list(write(line + "\n"), columns=["split", "label"])


@pytest.mark.parametrize(
    "text",
    [
        "clip_001 run\nclip_002 walk\nc.mp4 run\n",
        "clip_001 high jump\nc.mp4 run\n",
        "clip_001,run,train\nc.mp4,walk,val\n",
        "clip_001 0 1.5\nc.mp4 1 2\n",
        "clip_001\nc.mp4\n",
        "intro walk\nc.mp4 run\n",
        "my first clip\trun\nc.mp4\trun\n",
    ],
)
def test_leading_rows_without_an_extension_are_not_titles(write, text):
    for reader in (tv.read_list, read_dataset):
        with pytest.raises(AnnotationError, match="line 1: expected the path"):
            reader(write(text))


@pytest.mark.parametrize(
    "names", ["start_time,end_time", "Start (s),End (s)", "startSec,stopSec", "time_start,time_end", "begin,End [sec]"]
)
def test_spellings_of_start_and_end(write, names):
    assert list(tv.read_csv(write(f"video,{names}\na.mp4,1,2\n"))) == [{"video": "a.mp4", "start": 1, "end": 2}]


def test_naming_the_columns_of_times(write):
    write("video,start_frame,End (ms),from,to,start\na.mp4,30,2000,1,2,May\n")
    texts = {"video": "a.mp4", "start_frame": "30", "End (ms)": "2000", "start_text": "May"}
    assert tv.read_csv("train.txt", start_column=False)[0] == {**texts, "from": "1", "to": "2"}
    assert tv.read_csv("train.txt", start_column="from", end_column="to")[0] == {**texts, "start": 1, "end": 2}
    with pytest.raises(AnnotationError, match="must hold seconds"):
        tv.read_csv("train.txt", start_column="start_frame")


@pytest.mark.parametrize("values", [["3.7", "2"], [".5", ".25"], ["", "run"], ["1", "NA"]])
def test_labels_that_are_not_classes_can_stay_text(write, values):
    expected = [{"video": "a.mp4", "label_text": value} for value in values]
    lines = "".join(f"a.mp4,{value}\n" for value in values)
    assert list(read_dataset(write(lines))) == expected
    with pytest.raises(AnnotationError, match="label_column=False"):
        tv.read_csv(write("video,label\n" + lines))
    assert list(tv.read_csv("train.txt", label_column=False)) == list(read_dataset("train.txt")) == expected


def test_a_tsv_cell_may_start_with_a_quote(write, tmp_path):
    captions = ['"Hello she says', '"Hi" he says', 'a screen of 5"']
    text = "caption\tvideo\tnote\n" + "".join(f'{caption}\ta.avi\t5"\n' for caption in captions)
    assert [row["caption"] for row in tv.read_csv(write(text))] == captions
    copy_annotations("train.txt", "new.txt", lambda index, video: "a.mp4")
    assert (tmp_path / "new.txt").read_text() == text.replace(".avi", ".mp4")
    for cell, caption in [('"two\nlines"', "two\nlines"), ('"5"" wide"', '5" wide')]:
        assert tv.read_csv(write(f"video\tcaption\na.mp4\t{cell}\n"))[0]["caption"] == caption


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_quoted_caption_is_refused_only_if_its_lines_are_rows(write, delimiter):
    caption = "Files\nintro.mp4,by me,2019\nouttakes.mp4,by you".replace(",", delimiter)
    text = f'video{delimiter}caption\na.mp4{delimiter}"See\nalso{delimiter}b.mp4"\n'
    assert [row["caption"] for row in tv.read_csv(write(text))] == [f"See\nalso{delimiter}b.mp4"]
    with pytest.raises(AnnotationError, match="line 2: a quote opens here"):
        tv.read_csv(write(f'video{delimiter}caption\na.mp4{delimiter}"{caption}"\n'))


def test_csv_times_are_floats_and_the_rest_is_text(write):
    text = 'id,clip,action,label,Start,END,caption\n007,a.mp4,run,x,1,,"two\nlines"\n1e3,b.mp4,hop,y,,1:01:01.5,NA\n'
    rows = tv.read_csv(write(text), video_column="clip", label_column="Action")
    assert list(rows) == [
        {
            "video": "a.mp4",
            "label": 1,
            "start": 1,
            "end": math.inf,
            "id": "007",
            "label_text": "x",
            "caption": "two\nlines",
        },
        {"video": "b.mp4", "label": 0, "start": 0, "end": 3661.5, "id": "1e3", "label_text": "y", "caption": "NA"},
    ]
    assert type(rows[0]["start"]) is float
    with pytest.raises(AnnotationError, match="line 1: there is no column 'verb'"):
        tv.read_csv("train.txt", video_column="clip", label_column="verb")


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (tv.read_list, "a.mp4 0\n\nTotal 14\n", "line 3: expected the path"),
        (tv.read_list, "clip 3\na.mp4 0\n", "line 1: expected the path"),
        pytest.param(tv.read_list, "a.mp4 0\n" * 20_000 + "b.mp4\n", "line 20001: .*no label", id="long"),
        (tv.read_list, "a.mp4 0\nb.mp4 1\nc.mp4 1O\n", "line 3: the label '1O'"),
        (tv.read_list, "a.mp4 0\nb.mp4 0.5\n", "line 2: the label '0.5'"),
        (tv.read_list, "a.mp4 0\nb.mp4 1,000\n", "line 2: .*'1,000'"),
        (tv.read_list, "a.mp4 0\nb.mp4 300 7\n", "line 2: .*columns="),
        (tv.read_list, "a.mp4,run,train\nb.mp4,run,val\n", "line 1: 'run,train' looks like several fields"),
        (tv.read_list, "path,label,split\na.mp4, run, train\n", "line 2: .*read_csv"),
        (tv.read_list, 'a.mp4,"run","train"\n', "line 1: .*several fields"),
        (tv.read_list, "a.mp4 run\nb.mp4 run,jump\n", "line 2: .*several fields"),
        (tv.read_list, "a.mp run\nb.mp4 walk\n", "line 1: expected the path"),
        (tv.read_list, "Title\nmy clip.mp,high jump\nb.mp4,walk\n", "line 2: expected the path"),
        (tv.read_list, "a.pm4\nb.mp4\n", "line 1: expected the path"),
        (tv.read_list, "run/amp4 run\nwalk/b.mp4 walk\n", "line 1: expected the path"),
        (tv.read_list, "a.mp4 run\nb.mp4 Run\n", "line 2: .*also spelled 'run'"),
        pytest.param(tv.read_list, b"a.mp4 0\n" * 3000 + b"caf\xe9.mp4 1\n", "line 3001: .*UTF-8", id="latin-1"),
        (tv.read_list, "a.mp4 0\n".encode("utf-16"), "line 1: .*UTF-8"),
        (tv.read_list, "\n", "names no videos"),
        (tv.read_list, ",video,label\n0,a.mp4,run\n", "line 1: .*use read_csv"),
        (tv.read_list, '"","video","label"\n"1","a.mp4","run"\n', "line 1: .*use read_csv"),
        (tv.read_list, "Title\nlabel\tclip\nrun\ta.mp4\n", "line 2: .*use read_csv"),
        (tv.read_csv, 'video,text\na.mp4,"x\nb.mp4,5"\n', "line 2: .*closes on line 3"),
        (tv.read_csv, 'video\ttext\n1\t"x\n2\t5"\n3\ty\t\n', "line 2: .*closes on line 3"),
        (tv.read_csv, "video,start_time,clip_start\na.mp4,1,2\n", "line 1: .*start_column="),
        (tv.read_csv, "a.mp4,0\n", "no header.*read_list"),
        (tv.read_csv, "video,label\n", "names no videos"),
        (tv.read_csv, "video,label\n,3\n", "line 2: .*no video"),
        (tv.read_csv, 'video,text\na.mp4,"x\ny"\nb.mp4,x,y\n', "line 4: expected 2 cells but got 3"),
        (tv.read_csv, 'video,text\na.mp4,"x\nb.mp4,y\n', "line 2: .*quotes"),
        (tv.read_csv, "video,start\na.mp4,NaN\n", "line 2: start is 'NaN'"),
        (tv.read_csv, 'video,end\na.mp4,"1,234"\n', "line 2: .*ambiguous"),
        (tv.read_csv, "video,x,x\na.mp4,1,2\n", "two columns"),
    ],
)
def test_errors_name_the_file_and_the_line(write, reader, text, message):
    with pytest.raises(AnnotationError, match=rf"^train\.txt.*{message}"):
        reader(write(text))


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("id,clip,action\n1,a.mov,run\n", {"id": "1", "action": "run"}),
        ('Export;;\nclip;start;label\n\n"a.mov";2;run\n', {"start": 2, "label": 0}),
        ("clip,preview,label\na.mov,a.gif,run\n", {"preview": "a.gif", "label": 0}),
        ("label\tclip\nrun\ta.mov\n", {"label": 0}),
    ],
)
def test_the_column_of_videos_is_found_under_any_name(write, tmp_path, text, fields):
    assert list(read_dataset(write(text))) == [{"video": "a.mov", **fields}]
    copy_annotations("train.txt", "new.txt", lambda index, video: "a.mp4")
    assert (tmp_path / "new.txt").read_text() == text.replace("a.mov", "a.mp4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,left,right\n1,a.mov,b.mov\n", "line 1: the columns 'left', 'right' all hold videos"),
        ("label,youtube_id,time_start,time_end\n" + "yoga,xyz,0,10\n" * 30, "give the folder of videos"),
        ('[{"id": "74", "template": "Moving [something] up"}]', "give the folder of videos"),
    ],
    ids=["two cameras", "kinetics", "ssv2"],
)
def test_a_file_of_no_known_format_gets_a_remedy(write, text, message):
    with pytest.raises(AnnotationError, match=message):
        read_dataset(write(text))


def test_splits_share_their_classes(write):
    train = tv.read_list(write("a.mp4 walk\nb.mp4 ice skating\nc.mp4 run\nd.mp4 -1\n"))
    assert (train.classes, labels(train)) == (["ice skating", "run", "walk"], [2, 0, 1, -1])
    val = tv.read_list(write("e.mp4 walk\nf.mp4 Ice_Skating\ng.mp4 1\n"), classes=train.classes)
    assert (val.classes, labels(val)) == (train.classes, [2, 0, 1])
    for unknown in ("swim", "3"):
        with pytest.raises(AnnotationError, match=f"line 2: the label '{unknown}' is not one of the 3"):
            tv.read_list(write(f"e.mp4 walk\nf.mp4 {unknown}\n"), classes=train.classes)
    with pytest.raises(TypeError, match="list of names"):
        tv.read_list("train.txt", classes={"walk": 1, "run": 0})
    with pytest.raises(ValueError, match="twice"):
        tv.read_list("train.txt", classes=["walk", "walk"])


@pytest.mark.parametrize("unlabelled", ["-1", "-1.0"])
def test_an_unlabelled_row_does_not_make_the_labels_numbers(write, unlabelled):
    rows = tv.read_list(write(f"a.mp4 run\nb.mp4 {unlabelled}\n"))
    assert (rows.classes, labels(rows)) == (["run"], [0, -1])


def test_both_encodings_of_an_accent_are_one_class(write):
    rows = tv.read_list(write("a.mp4 cafe\u0301\nb.mp4 caf\xe9\n"))
    assert (rows.classes, labels(rows)) == (["caf\xe9"], [0, 0])


def test_classes_named_by_numbers_are_looked_up_by_name(write):
    assert labels(tv.read_list(write("a.mp4 2\nb.mp4 10\n"), classes=["1", "10", "2"])) == [2, 1]
    with pytest.raises(AnnotationError, match="'0'"):
        tv.read_list(write("a.mp4 0\n"), classes=["1", "10", "2"])


def test_rows_are_a_compact_sequence(write):
    expected = [{"video": f"{n:07}.mp4", "label": n % 400} for n in range(20_000)]
    rows = tv.read_list(write("".join("{video} {label}\n".format(**row) for row in expected)))
    assert list(rows) == expected
    assert (rows[-1], list(rows[5:900:7][::-2])) == (expected[-1], expected[5:900:7][::-2])
    assert len(rows[:1].classes) == 400
    with pytest.raises(IndexError):
        rows[20_000]
    pickled = pickle.dumps(rows)
    assert list(pickle.loads(pickled)) == expected
    assert len(pickled) < 20_000 * (len("0000000.mp4") + 13)


def test_folders(write, tmp_path):
    for name in ("walk/b.MP4", "walk/day 1/a.webm", "run/c.avi", "run/._c.avi", "run/notes.txt", ".trash/d.mp4"):
        write("", f"data/{name}")
    (tmp_path / "data/run/up").symlink_to("..")
    rows = tv.read_folder("data")
    assert [row["video"] for row in rows] == ["data/run/c.avi", "data/walk/b.MP4", "data/walk/day 1/a.webm"]
    assert (labels(rows), rows.classes, list(read_dataset("data"))) == ([0, 1, 1], ["run", "walk"], list(rows))
    write("", "val/walk/e.mp4")
    assert labels(tv.read_folder("val", classes=rows.classes)) == [1]
    assert list(tv.read_folder("val/walk")) == list(read_dataset("val/walk/e.mp4")) == [{"video": "val/walk/e.mp4"}]
    with pytest.raises(AnnotationError, match="data/run: the label 'run'"):
        tv.read_folder("data", classes=["walk"])


def test_gifs_are_videos_unless_they_are_previews(write):
    videos = ["run/a.mp4", "run/b.gif", "run/c.nut", "thumbs up/a.GIF"]
    for name in (*videos, "run/a.gif", "run/a.mp4.gif", "run/a_preview.gif", "previews/a.gif"):
        write("", f"data/{name}")
    assert [row["video"] for row in tv.read_folder("data")] == [f"data/{name}" for name in videos]
    assert len(tv.read_folder("data/previews")) == len(read_dataset("data/run/a.gif")) == 1


def test_a_folder_over_http_has_the_same_classes():
    classes = ["100%", "a b", "a!", "café #1"]
    with http_server() as server:
        url = server.add("data/", "".join(f'<a href="{quote(name)}/">x</a>' for name in classes).encode())
        for name in classes:
            server.add(f"data/{name}", b'<a href="a%20b.mp4">x</a>')
        rows = tv.read_folder(url)
    assert (rows.classes, labels(rows)) == (classes, [0, 1, 2, 3])
    assert [row["video"] for row in rows] == [f"{url}{quote(name)}/a%20b.mp4" for name in classes]


def test_unclear_folders(write):
    write("", "data/run/a.mp4")
    write("", "data/loose.mp4")
    with pytest.raises(AnnotationError, match=r"loose\.mp4 lies beside"):
        tv.read_folder("data")
    assert list(read_dataset("data")) == [{"video": "data/loose.mp4"}, {"video": "data/run/a.mp4"}]
    write("", "pictures/a.jpg")
    with pytest.raises(AnnotationError, match="holds no file"):
        tv.read_folder("pictures")
    with pytest.raises(FileNotFoundError):
        tv.read_folder("gone")


def test_kinetics(write):
    header = "label,youtube_id,time_start,time_end,split\n"
    write(header + '"riding a bike",-ab_1,7,17,val\nabseiling,gone,0,10,val\nyoga,xyz,120.0,130.0,val\n', "val.csv")
    write("", "k/riding_a_bike/-ab_1_000007_000017.mp4")
    write("", "k/xyz_000120_000130.mp4.mkv")
    with pytest.raises(AnnotationError, match=r"line 3: k lacks 1 of 3 videos.*gone_000000_000010.*skip_missing"):
        tv.read_kinetics("val.csv", "k")
    rows = tv.read_kinetics("val.csv", "k", skip_missing=True)
    assert [row["video"] for row in rows] == ["k/riding_a_bike/-ab_1_000007_000017.mp4", "k/xyz_000120_000130.mp4.mkv"]
    assert (labels(rows), rows.classes) == ([1, 2], ["abseiling", "riding a bike", "yoga"])
    assert not {"start", "end"} & set(rows[0])
    write("", "short/xyz.mp4")
    test = tv.read_kinetics(write("youtube_id,time_start,time_end\nxyz,1,11\n"), "short", name="{youtube_id}")
    assert list(test) == [{"video": "short/xyz.mp4", "youtube_id": "xyz", "time_start": "1", "time_end": "11"}]


def test_ucf101(write):
    write("HammerThrow/v_1.avi 2\r\nHammering/v_2.avi 1\r\n", "splits/trainlist01.txt")
    write("HandStandPushups/v_3.avi\r\n", "splits/testlist01.txt")
    with pytest.raises(AnnotationError, match=r"no classInd\.txt"):
        tv.read_ucf101("splits/testlist01.txt", "ucf")
    write("1 Hammering\r\n2 HammerThrow\r\n3 HandstandPushups\r\n", "splits/classInd.txt")
    assert labels(tv.read_ucf101("splits/trainlist01.txt", "ucf")) == [1, 0]
    assert list(tv.read_ucf101("splits/testlist01.txt", "ucf")) == [
        {"video": "ucf/HandStandPushups/v_3.avi", "label": 2}
    ]


@pytest.mark.parametrize("prefix", ["labels/", "something-something-v2-"])
def test_ssv2(write, prefix):
    write(json.dumps({"Moving something up": "1", "Holding something": "0"}), f"{prefix}labels.json")
    entry = {"id": "74", "label": "moving a cup up", "template": "Moving [something] up", "placeholders": ["a cup"]}
    rows = tv.read_ssv2(write(json.dumps([entry]), f"{prefix}train.json"), "ss")
    assert list(rows) == [{"video": "ss/74.webm", "label": 1, "id": "74", "caption": "moving a cup up"}]
    assert rows.classes == ["Holding something", "Moving something up"]
    test = tv.read_ssv2(write('[{"id": "9"}]', f"{prefix}test.json"), "ss", extension=".mp4")
    assert list(test) == [{"video": "ss/9.mp4", "id": "9"}]
    with pytest.raises(AnnotationError, match="line 2: this is not JSON"):
        tv.read_ssv2(write('[{"id": "9"},\n{"id"}]'), "ss")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            '\ufeffMy list\r\n a.mp4\t00\r\n\r\nb b.avi 1\n# note\r"c.avi",2 \r\nd.avi 3',
            '\ufeffMy list\r\n\r\nx,1.mp4 1\n# note\r"x,2.mp4",2 \r\nd.avi 3',
        ),
        (
            'Title\r\nnote,Video,n\r\n"two\r\nlines",a.mp4,1\r\n,,\r\n"q"",\n", b.avi ,007\n=1,"c.avi",1.50\n,d.avi,',
            'Title\r\nnote,Video,n\r\n,,\r\n"q"",\n", "x,1.mp4",007\n=1,"x,2.mp4",1.50\n,d.avi,',
        ),
    ],
    ids=["list", "csv"],
)
def test_copies_keep_every_other_byte(write, tmp_path, before, after):
    copy_annotations(write(before), "same.txt", lambda index, video: video)
    assert (tmp_path / "same.txt").read_bytes() == before.encode()
    copy_annotations("train.txt", "new.txt", lambda index, video: [None, "x,1.mp4", "x,2.mp4", video][index])
    assert (tmp_path / "new.txt").read_bytes() == after.encode()
    assert [row["video"] for row in read_dataset("new.txt")] == ["x,1.mp4", "x,2.mp4", "d.avi"]


def test_copies_overwrite_nothing_and_leave_no_half_file(write, tmp_path):
    with pytest.raises(FileExistsError):
        copy_annotations(write("a.mp4 0\noops\n"), "train.txt", lambda index, video: None)
    with pytest.raises(AnnotationError, match="line 2"):
        copy_annotations("train.txt", "new.txt", lambda index, video: video)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("train.txt", "a.mp4 0\noops\n")]


CELL = st.text('a ,;|\t"\r\né', max_size=6).map(lambda text: f"x{text}.mp4")


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(CELL, CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_reading_and_renaming_agree_with_the_csv_module(tmp_path_factory, records, delimiter):
    folder = tmp_path_factory.mktemp("csv")
    with open(folder / "a.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("text", "video", "new"), *records])
    rows = tv.read_csv(folder / "a.csv", root="")
    assert [(row["text"], row["video"], row["new"]) for row in rows] == records
    copy_annotations(folder / "a.csv", folder / "b.csv", lambda index, video: records[index][2])
    with open(folder / "b.csv", encoding="utf-8", newline="") as file:
        assert list(csv.reader(file, delimiter=delimiter))[1:] == [[text, new, new] for text, _, new in records]
