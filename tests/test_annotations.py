"""Rows from lists, CSV files, folders and the public benchmarks, and edited copies of the first two."""

import csv
import json
import math
import pickle
import zipfile
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import http_server
from videos import write_video

import torchvid as tv
from torchvid.annotations import AnnotationError, copy_annotations, read_dataset
from torchvid.annotations.copying import written_videos
from torchvid.annotations.dataset import read_with_warnings
from torchvid.samplers import UniformFrames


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
        "\ufeffpath label\nrun/a 1, b.mp4 0\n\ufeffpath label\n\ufeffcafé.AVI 12\n",
        "## Made by split.py\nsep=;\nrun/a 1, b.mp4;0\ncafé.AVI;12\n",
    ],
)
def test_lists_as_people_save_them(write, text):
    assert list(tv.read_list(write(text), root="data")) == list(read_dataset("train.txt", "data")) == TWO_ROWS


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffvideo,label\r\n"run/a 1, b.mp4",0\r\ncafé.AVI,12\r\n',
        "sep=;\nClass;File Name;\n0,0;run/a 1, b.mp4;\n;;\n12,0;café.AVI\n",
        "Video\n\nPATH\t LABEL \nrun/a 1, b.mp4\t0\n\nPATH\t LABEL \ncafé.AVI\t12",
        ',video_path, label\n0, "run/a 1, b.mp4", 0\n1, café.AVI , 12\n',
        '\ufeff"path","label"\r\n"run/a 1, b.mp4",0\r\n\ufeff"Path","Label"\r\n\ufeffcafé.AVI,12\r\n',
        'Exported by,me\n# old.mp4,3\npath,label\n"run/a 1, b.mp4",0\ncafé.AVI,12\n',
    ],
)
def test_csv_files_as_people_save_them(write, text):
    assert list(tv.read_csv(write(text), root="data")) == list(read_dataset("train.txt", "data")) == TWO_ROWS


@pytest.mark.parametrize(
    "first",
    [
        *("a,mp4 0", "a.mp4:0", "my clip 01 0", "My Holiday.divx run", "clip_001", "intro walk", "clip 3", "#1 run"),
        *("intro,run", "my first clip\trun", "video one run", "a.mp4 0b.mp4 1", "Training list", "Made by split.py"),
    ],
)
def test_a_first_line_that_is_no_row_is_an_error_like_any_other(write, first):
    for reader in (tv.read_list, read_dataset):
        with pytest.raises(AnnotationError, match=r"line 1: expected the path.*'# '.*skip_lines="):
            reader(write(f"{first}\nc.mp4,run\n"))
    expected = [{"video": "c.mp4", "label": 0}]
    assert list(tv.read_list("train.txt", skip_lines=1)) == expected
    assert list(read_dataset(write(f"# {first}\nc.mp4,run\n"))) == expected


@pytest.mark.parametrize("header", ["path label", "clip,action", "File Name", "video label split", "#path\tlabel"])
def test_a_header_and_the_title_above_it_are_not_rows(write, header):
    assert list(tv.read_list(write(f"My list\n{header}\na.mp4,run\n"))) == [{"video": "a.mp4", "label": 0}]


def test_rows_above_a_header_are_not_titles(write):
    for reader in (tv.read_csv, read_dataset):
        with pytest.raises(AnnotationError, match=r"line 1: 'a.mp4,0' may be a row.*skip_lines="):
            reader(write("a.mp4,0\npath,label\nz.mp4,1\n"))
    assert list(tv.read_csv("train.txt", skip_lines=1)) == [{"video": "z.mp4", "label": 1}]
    assert len(tv.read_list("train.txt")) == 2
    with pytest.raises(AnnotationError, match="line 1: '17,0' may be a row"):
        tv.read_csv(write("17,0\npath,label\n18,1\n"))
    assert len(tv.read_csv(write("note\n" * 30 + "path,label\na.mp4,1\n"), skip_lines=30)) == 1


def test_a_class_name_may_hold_a_comma(write):
    assert tv.read_list(write('a.mp4 push, then pull\nb.mp4,"up,down"\n')).classes == ["push, then pull", "up,down"]
    assert labels(tv.read_list(write("a.mp4,up,down\n"), classes=["left", "up,down"])) == [1]


def test_paths_start_at_the_files_folder(write):
    rows = tv.read_list(write("a.mp4\n/b.mp4\ns3://bucket/c.mp4?versionId=1\n", "lists/test.txt"))
    assert list(rows) == [{"video": video} for video in ("lists/a.mp4", "/b.mp4", "s3://bucket/c.mp4?versionId=1")]
    assert rows.classes == []


def test_a_number_ends_a_path_with_no_video_extension(write):
    rows = tv.read_list(write('run/clip 1\nmy clip.xyz 0\n"a.mp4 copy.mp4" 2\n'))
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
    "names", ["start_time,end_time", "Start (s),End (s)", "startSec,stopSec", "time_start,time_end", "begin,End [sec]"]
)
def test_spellings_of_start_and_end(write, names):
    assert list(tv.read_csv(write(f"video,{names}\na.mp4,1,2\n"))) == [{"video": "a.mp4", "start": 1, "end": 2}]


@pytest.mark.parametrize(
    ("names", "cells", "options"),
    [
        ("start,duration", "1,1.5", {}),
        ("start_ms,end_ms", "1000,2500", {}),
        ("Start (ms),Duration (s)", "1000,1.5", {}),
        ("startMillis,clip_duration_ms", "1000,1500", {}),
        ("start,end,duration", "1,2.5,60", {}),
        ("start_frame,stop_frame,start_timestamp,stop_timestamp", "7,9,00:00:01.00,00:00:02.50", {}),
        ("start_frame,end_frame", "30,75", {"fps": 30}),
        ("frame_start,frame_end,rate", "30,75,60/2", {"fps": "rate"}),
        ("start_frame,num_frames", "30,45", {"fps": 30, "duration_column": "num_frames"}),
        ("start,end", "1000,2500", {"time_unit": "ms"}),
        ("from,to", "1,2.5", {"start_column": "from", "end_column": "to"}),
        ("action_start_ms,z", "1000,2500", {"start_column": "action_start_ms", "end_column": "z", "time_unit": "ms"}),
    ],
)
def test_windows_in_any_unit_become_seconds(write, names, cells, options):
    rows = [tv.read_csv(write(f"video,{names}\na.mp4,{cells}\n"), **options)[0]]
    if options.keys() <= {"fps"}:
        rows.append(tv.read_list(write(f"a.mp4,{cells}\n"), columns=names.split(","), **options)[0])
    assert {(row["start"], row["end"]) for row in rows} == {(1, 2.5)}


def test_a_window_in_frames_gives_those_frames(write):
    write_video("a.mp4", 40, fps=30)
    write("video,start_frame,end_frame\n" + "".join(f"a.mp4,{first},{first + 4}\n" for first in range(30)))
    rows = tv.read_csv("train.txt", fps=30)
    (batch,) = tv.videos(rows).sample_clips(UniformFrames(4)).batch(30).decode_clips()
    assert batch["video_indices"].tolist() == [list(range(first, first + 4)) for first in range(30)]
    assert batch["start_frame"][:2] == ["0", "1"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("start_frame,end_frame", "unknown rate.*fps="),
        ("start_ms,duration", "states its unit.*time_unit="),
        ("start,end_frame", "states its unit"),
        ("action_start,action_end", "may bound the clips.*start_column="),
        ("start_us,end_us", "may bound the clips"),
        ("from,to", "may bound the clips"),
        ("offset,duration", "may bound the clips"),
        ("start,length", "may bound the clips.*duration_column="),
        ("start_time,clip_start", "could each be the start.*start_column="),
    ],
)
def test_unclear_windows_are_refused(write, names, message):
    write(f"video,{names}\na.mp4,1,2\n")
    for reader in (tv.read_csv, read_dataset):
        with pytest.raises(AnnotationError, match=f"line 1: .*{message}.*rename it"):
            reader("train.txt")
    rows, (warning,) = read_with_warnings("train.txt", None)
    assert list(rows) == list(tv.read_csv("train.txt", start_column=False, end_column=False))
    assert not {"start", "end"} & rows[0].keys()
    assert warning.startswith("the windows were not read: train.txt, line 1")


@pytest.mark.parametrize("names", ["duration,num_frames", "start_year,end_year", "first_seen,gender"])
def test_facts_about_a_video_bound_nothing(write, names):
    assert list(tv.read_csv(write(f"video,{names}\na.mp4,1,2\n"))[0]) == ["video", *names.split(",")]


@pytest.mark.parametrize(
    "mark", ["#N/A", "NaN", "nan", "NA", "<NA>", "NULL", "None", "#VALUE!", "#DIV/0!", "-", "?", "7"]
)
def test_a_missing_value_or_a_stray_number_is_no_class(write, mark):
    write(f"path,label\na.mp4,run\nb.mp4,{mark}\nc.mp4,walk\n")
    for reader in (tv.read_csv, tv.read_list):
        with pytest.raises(AnnotationError, match=r"line 3: the label .*classes="):
            reader("train.txt")
        assert labels(reader("train.txt", classes=["walk", "run", mark])) == [1, 2, 0]
    assert read_dataset("train.txt")[1] == {"video": "b.mp4", "label_text": mark}


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["run;jump", "walk"], ";"),
        (["run|jump", "walk"], "|"),
        (["run,jump", "walk"], ","),
        (["run, jump", "walk", "run"], ","),
        (["run  jump", "walk", "run", "jump"], " "),
        (["['run', 'jump']", "['walk']"], ","),
        (["1 0", "2"], " "),
        (["1,0", "2"], ","),
        (["[1, 0]", "[2]"], ","),
    ],
)
def test_several_labels_in_a_row(write, cells, separator):
    write("video,label\n" + "".join(f'a.mp4,"{cell}"\n' for cell in cells))
    with pytest.raises(AnnotationError, match=r"line 2: .*several labels.*label_separator="):
        tv.read_csv("train.txt")
    assert read_dataset("train.txt")[0]["label_text"] == cells[0]
    write("video,labels\n" + "".join(f'a.mp4,"{cell}"\n' for cell in [*cells[:2], "", "-1"]), "a.csv")
    write("".join(f"a.mp4 {cell}\n" for cell in [*cells[:2], "", "-1"]))
    for rows in (tv.read_csv("a.csv", label_separator=separator), tv.read_list("train.txt", label_separator=separator)):
        assert labels(rows) == [[0, 1], [2], [], []]
        assert rows.classes in (["jump", "run", "walk"], ["0", "1", "2"])


def test_one_label_that_looks_like_several(write):
    write('video,label\na.mp4,a;b\nb.mp4,"push, then pull"\n')
    assert tv.read_csv("train.txt", label_separator=False).classes == ["a;b", "push, then pull"]
    assert labels(tv.read_csv("train.txt", classes=["push, then pull", "a;b"])) == [1, 0]


def test_very_long_cells(write):
    caption, limit = "word, " * 100_000 + "\nend", csv.field_size_limit()
    write(f'caption,video\n"{caption}",a.mp4\nshort,b.mp4\n')
    assert [row["caption"] for row in read_dataset("train.txt")] == [caption, "short"]
    assert written_videos("train.txt") == ["a.mp4", "b.mp4"]
    assert csv.field_size_limit() == limit


def test_the_video_is_not_chosen_among_columns(write):
    assert tv.read_csv(write("url,path\nhttp://host/x.mp4,a.mp4\n"))[0]["video"] == "a.mp4"
    with pytest.raises(AnnotationError, match=r"'path', 'file' all hold videos.*video_column="):
        tv.read_csv(write("file,path\na.mp4,b.mp4\n"))
    assert tv.read_csv("train.txt", video_column="file")[0] == {"video": "a.mp4", "path": "b.mp4"}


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
    assert [row["caption"] for row in tv.read_csv("train.txt", quoted=True)] == [caption]
    write(f'video{delimiter}caption\na.mp4{delimiter}"Hi\nb.mp4{delimiter}5"\n')
    assert [row["caption"] for row in tv.read_csv("train.txt", quoted=False)] == ['"Hi', '5"']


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
        (tv.read_list, "# Title\nmy clip.mp,high jump\nb.mp4,walk\n", "line 2: expected the path"),
        (tv.read_list, "a.pm4\nb.mp4\n", "line 1: expected the path"),
        (tv.read_list, "run/amp4 run\nwalk/b.mp4 walk\n", "line 1: expected the path"),
        (read_dataset, "a.mp4 run\nb.mp4 Run\n", "line 2: .*also spelled 'run'"),
        pytest.param(tv.read_list, b"a.mp4 0\n" * 3000 + b"caf\xe9.mp4 1\n", "line 3001: .*UTF-8", id="latin-1"),
        (tv.read_list, "a.mp4 0\n".encode("utf-16"), "line 1: .*UTF-8"),
        (tv.read_list, "\n", "names no videos"),
        (tv.read_list, ",video,label\n0,a.mp4,run\n", "line 1: .*use read_csv"),
        (tv.read_list, '"","video","label"\n"1","a.mp4","run"\n', "line 1: .*use read_csv"),
        (tv.read_list, "# Title\nlabel\tclip\nrun\ta.mp4\n", "line 2: .*use read_csv"),
        (tv.read_csv, 'video,text\na.mp4,"x\nb.mp4,5"\n', "line 2: .*closes on line 3"),
        (tv.read_csv, 'video\ttext\n1\t"x\n2\t5"\n3\ty\t\n', "line 2: .*closes on line 3"),
        (tv.read_csv, 'video,text\n1,"x\n2,5"\n', "line 2: .*closes on line 3"),
        (tv.read_list, "run,a.mp4\nwalk,w/b.mp4\n", "line 1: a field seems to come before the path"),
        (tv.read_list, "a.mp4,b.mp4\n", "line 1: .*several fields"),
        (tv.read_csv, "path,label\na.mp4,run\nlabel,path\nwalk,b.mp4\n", "line 3: this is a header unlike"),
        (tv.read_csv, "path,label\n1,run\nvideo,class\n2,walk\n", "line 3: this is a header unlike"),
        (tv.read_csv, "path,label\na.mp4,3\nTotal,3\n", "line 3: 'Total' is no file's name"),
        (tv.read_csv, "path,label,label\na.mp4,3,4\n", "line 1: two columns are called 'label'"),
        (tv.read_csv, "path,start_ms\na.mp4,1.500\n", "line 2: .*ambiguous"),
        (tv.read_csv, "path,start,duration\na.mp4,1,PT11S\n", "line 2: duration is 'PT11S'"),
        pytest.param(tv.read_csv, "path,a\n" + 'a.mp4,"x\r\ny"\n' * 700 + 'b.mp4,"x"y\n', "line 1402: ", id="far"),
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
        ("movie,score\na.mov,3.5\n", {"score": "3.5"}),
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


def test_gifs_are_videos(write):
    videos = ["run/a.mp4", "run/b.gif", "run/c.nut", "thumbs up/a.GIF"]
    for name in (*videos, "run/a.mp4.gif", "run/d.mp4.part"):
        write("", f"data/{name}")
    assert [row["video"] for row in tv.read_folder("data")] == [f"data/{name}" for name in videos]


@pytest.mark.parametrize(
    "name",
    [
        *("run/a.gif", "run/b_preview.gif", "previews/a.gif", "run/@eaDir/a.mp4/small.mp4"),
        *("run/a.temp.mp4", "run/b.f137.mp4", "run/b.f251-drc.webm", "run/b.fhls-1080p.mp4"),
    ],
)
def test_a_file_that_may_be_no_row_is_neither_taken_nor_dropped(write, name):
    write("", "data/run/a.mp4")
    write("", f"data/{name}")
    for reader in (tv.read_folder, read_dataset):
        with pytest.raises(AnnotationError, match=f"data: {name} may be .*move such files.*is_video="):
            reader("data")
    assert len(tv.read_folder("data", is_video=lambda path: True)) == 2
    assert list(tv.read_folder("data", is_video=lambda path: path != name)) == [{"video": "data/run/a.mp4", "label": 0}]


def test_a_class_behind_a_broken_link_is_not_lost(write, tmp_path):
    write("", "data/walk/a.mp4")
    (tmp_path / "data/run").symlink_to("unmounted")
    with pytest.raises(AnnotationError, match="data/run: this link leads nowhere"):
        tv.read_folder("data")


@pytest.mark.parametrize("inside", ["", "data/"])
def test_a_root_inside_an_archive(write, inside):
    write_video("a.mp4", 3)
    with zipfile.ZipFile("v.zip", "w") as archive:
        archive.write("a.mp4", f"{inside}run/a.mp4")
        archive.writestr(f"{inside}list.txt", "run/a.mp4 0\n")
        archive.writestr(f"{inside}classInd.txt", "1 run\n")
    root, video = f"zip://{inside.rstrip('/')}::v.zip", f"zip://{inside}run/a.mp4::v.zip"
    listed = f"zip://{inside}list.txt::v.zip"
    for rows in (
        *(tv.read_folder(root), tv.read_list(write("run/a.mp4 0\n"), root), tv.read_list(listed)),
        *(read_dataset(root), read_dataset(listed), tv.read_ucf101(listed, root)),
    ):
        assert list(rows) == [{"video": video, "label": 0}]
        assert rows.column("video").tolist() == [video]
    assert len(tv.VideoDecoder(read_dataset(video)[0]["video"])) == 3


def test_a_folder_over_http_has_the_same_classes():
    classes = ["100%", "a b", "a!", "café #1"]
    with http_server() as server:
        url = server.add("data/", "".join(f'<a href="{quote(name)}/">x</a>' for name in classes).encode())
        for name in classes:
            server.add(f"data/{name}/", b'<a href="a%20b.mp4">x</a>')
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
    with pytest.raises(AnnotationError, match="line 3: this row has no youtube_id"):
        tv.read_kinetics(write(header + "yoga,xyz,120,130,val\nTotal,,120,130,\n"), "k", skip_missing=True)


def test_kinetics_takes_no_leftover_and_chooses_no_file(write):
    write("label,youtube_id,time_start,time_end\nrun,a,0,10\nwalk,a,0,10\nrun,b,0,10\n")
    for name in ("run/a.mp4", "run/a.temp.mp4", "run/a.gif", "walk/a.mp4", "run/b.f137.mp4", "run/b.mp4.part"):
        write("", f"k/{name}")
    options = {"name": "{youtube_id}", "skip_missing": True}
    assert [row["video"] for row in tv.read_kinetics("train.txt", "k", **options)] == ["k/run/a.mp4", "k/walk/a.mp4"]
    write("", "k/run/a.mkv")
    with pytest.raises(AnnotationError, match=r"line 2: run/a\.mkv and run/a\.mp4 could each.*is_video="):
        tv.read_kinetics("train.txt", "k", **options)
    assert len(tv.read_kinetics("train.txt", "k", is_video=lambda path: path.endswith(".mp4"), **options)) == 2


@pytest.mark.parametrize(
    "folders",
    [
        ["massaging_persons_head", "skiing_not_slalom"],
        ["massaging_person-s_head", "skiing_-not_slalom-"],
        ["massaging person's head", "skiing_(not_slalom)"],
    ],
)
def test_kinetics_folder_names_serve_as_classes(write, folders):
    names = ["massaging person's head", "skiing (not slalom)", "yoga"]
    write("label,youtube_id,time_start,time_end\n" + "".join(f"{name},{name[0]},0,10\n" for name in names))
    for folder in folders:
        write("", f"k/{folder}/{folder[0]}_000000_000010.mp4")
    rows = tv.read_kinetics("train.txt", "k", classes=tv.read_folder("k").classes, skip_missing=True)
    assert (labels(rows), rows.classes) == ([0, 1], folders)
    assert labels(tv.read_folder("k", classes=names[::-1])) == [2, 1]
    with pytest.raises(AnnotationError, match="'grade A-' is not one of"):
        tv.read_list(write("a.mp4 grade A-\n"), classes=["grade A"])


def test_ucf101(write):
    write("HammerThrow/v_1.avi 2\r\nHammering/v_2.avi 1\r\n", "splits/trainlist01.txt")
    write("HandStandPushups/v_3.avi\r\n", "splits/testlist01.txt")
    with pytest.raises(AnnotationError, match=r"no classInd\.txt"):
        tv.read_ucf101("splits/testlist01.txt", "ucf")
    write("", "splits/classInd.txt")
    with pytest.raises(AnnotationError, match=r"classInd\.txt: it names no classes"):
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
            '\ufeff# My list\r\n a.mp4\t00\r\n\r\nb b.avi 1\n# note\r"c.avi",2 \r\nd.avi 3',
            '\ufeff# My list\r\n\r\nx,1.mp4 1\n# note\r"x,2.mp4",2 \r\nd.avi 3',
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


@pytest.mark.parametrize("name", ["a\n.mp4", " a.mp4", "a\udcff.mp4", "a\t.mp4", "a", ""])
def test_a_path_that_would_not_read_back_is_refused(write, name):
    with pytest.raises(AnnotationError, match="cannot be written"):
        copy_annotations(write("video\tlabel\na.mp4\t0\nb.mp4\t1\n"), "new.txt", lambda index, video: name)


def test_a_message_shows_no_signature(write):
    with pytest.raises(AnnotationError, match="expected the path") as raised:
        tv.read_list(write("https://me:SECRET@host/a?sig=SECRET run\n"))
    assert "SECRET" not in str(raised.value)


NAME = st.text('a ,;|"é', max_size=6).map(lambda text: f"x{text}.mp4")
CELL = st.text('a ,;|\t"\r\né', max_size=6).map(lambda text: f"x{text}.mp4")


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(CELL, NAME, NAME), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_reading_and_renaming_agree_with_the_csv_module(tmp_path_factory, records, delimiter):
    folder = tmp_path_factory.mktemp("csv")
    with open(folder / "a.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("text", "video", "new"), *records])
    rows = tv.read_csv(folder / "a.csv", root="")
    assert [(row["text"], row["video"], row["new"]) for row in rows] == records
    copy_annotations(folder / "a.csv", folder / "b.csv", lambda index, video: records[index][2])
    with open(folder / "b.csv", encoding="utf-8", newline="") as file:
        assert list(csv.reader(file, delimiter=delimiter))[1:] == [[text, new, new] for text, _, new in records]
