"""The command line: what it prints, and its exit status."""

import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest
import torch
from PIL import Image
from videos import write_video

import torchvid as tv
from torchvid.transforms import RandAugment, RandomApply, RandomRotation, ResizeToCover


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in a folder that holds two videos under ``data``, and checks its status."""
    from click.testing import CliRunner

    from torchvid.cli import main

    monkeypatch.chdir(tmp_path)
    write_video("data/run/a.mp4", 40, matrix=(0, -1, 1, 0), params="colormatrix=bt709")
    write_video("data/walk/b.avi", 40)

    def run(command, status=0):
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in command else result.output

    return run


def test_probe(run):
    fields = run("probe data/run/a.mp4 --json")
    expected = {"codec": "h264", "width": 64, "height": 96, "num_frames": 40, "average_fps": 30, "rotation": 90}
    expected |= {"max_keyframe_spacing": 16, "color_space": "bt709", "nvdec": torch.cuda.is_available()}
    assert {name: fields[name] for name in expected} == pytest.approx(expected)
    text = run("probe data/run/a.mp4")
    assert all(part in text for part in ("64x96", "30 frames/s", "at most 16", "matrix bt709", "90 degrees", "NVDEC"))


def test_check(run):
    assert "h264 (2)" in run("check data --deep")
    Path("data/run/\x1b[2J\n.mp4").touch()
    assert "bad: data/run/\\x1b[2J\\n.mp4: the file is empty\n" in run("check data", 1)
    report = run("check data --json --write-list good.txt", 1)
    assert report["bad"] == [
        {"video": "data/run/\x1b[2J\n.mp4", "error": "NotAVideoError", "cause": "the file is empty"}
    ]
    assert run("check good.txt --json")["rows"] == 2


@pytest.mark.parametrize("label", ["3.7", ""])
def test_every_command_takes_labels_that_are_not_classes(run, label):
    Path("data/all.csv").write_text(f"video,label\nrun/a.mp4,{label}\nwalk/b.avi,1\n")
    assert "warning: the labels were not read as classes: data/all.csv, line 2" in run("check data/all.csv")
    run("show data/all.csv --count 1")
    run("bench data/all.csv --device cpu --size 32 --seconds 0.05 --sample 0")
    run("prepare data/all.csv out")
    assert Path("out/all.csv").read_text() == f"video,label\nrun/a.mp4,{label}\nwalk/b.mp4,1\n"


def test_gif_and_nut_files(run):
    write_video("more/a.nut", 3)
    first, *others = (Image.new("RGB", (32, 32), (80 * number, 0, 0)) for number in range(3))
    first.save("more/b.gif", save_all=True, append_images=others, duration=100)
    assert run("check more/b.gif --deep --json")["codecs"] == {"gif": 1}
    assert run("prepare more out --json")["written"] == 2


def test_show(run):
    run("show data --count 2 --num-frames 3 --size 48")
    run("show data --count 2 --stride 0 --no-augment -o wide.jpg")
    with Image.open("sheet.png") as narrow, Image.open("wide.jpg") as wide:
        assert (narrow.format, wide.format) == ("PNG", "JPEG")
        assert narrow.width < wide.width
    run("show data --count 1 --size 48 --fit crop")
    with Image.open("sheet.png") as sheet:
        assert sheet.tobytes() == tv.preview("data", count=1, transforms=[ResizeToCover(48)]).tobytes()
    run(
        "show data --count 1 --size 48 --fit crop --transforms RandomApply([RandomRotation((-9,-5))],p=1),RandAugment()"
    )
    chain = [ResizeToCover(48), RandomApply([RandomRotation((-9, -5))], p=1), RandAugment()]
    with Image.open("sheet.png") as sheet:
        assert sheet.tobytes() == tv.preview("data", count=1, transforms=chain).tobytes()
        assert sheet.tobytes() != tv.preview("data", count=1, transforms=chain[:1]).tobytes()
    run("show data/run/a.mp4 --thumbnails 10")
    with Image.open("sheet.png") as sheet:
        assert sheet.tobytes() == tv.contact_sheet(tv.thumbnails("data/run/a.mp4", 10)).tobytes()
    Path("data/run/empty.mp4").touch()
    assert "empty.mp4: the file is empty" in run("show data", 1)


def test_bench(run):
    options = "--device cpu --seconds 0.05 --size 32"
    assert all(part in run(f"bench data {options}") for part in ("clips/s on cpu", "limit", "prepare gains", "dB"))
    report = run(f"bench data {options} --sample 0 --num-frames 1 --json")
    assert report["prepared"] is None
    assert 1 <= report["speed"]["pictures_per_clip"] < 16


def test_prepare(run):
    assert "1 written, 0 up to date, 0 bad" in run("prepare data small --short-side 32 --quality 30 --shard 1/2")
    assert tv.probe("small/walk/b.mp4").height == 32
    Path("data/run/empty.mp4").touch()
    report = run("prepare data small --short-side 32 --quality 30 --json", 1)
    assert (report["written"], report["up_to_date"], len(report["bad"])) == (1, 1, 1)


def test_warnings_are_printed_and_leave_the_status(run):
    Path("windows.txt").write_text("data/run/a.mp4 0 50 60\n")
    assert "warning: the fields after the paths have no names" in run("check windows.txt")
    Path("data/ids.csv").write_text("label,path\nrun,elsewhere/b.avi\n")
    assert "warning: not copied: data/ids.csv" in run("prepare data small")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("probe gone.mp4", 1, "gone.mp4: No such file"),
        ("check gone", 2, "gone"),
        ("check data --write-list data/run/a.mp4", 2, "exists"),
        ("show data -o data/run/a.mp4", 2, "not an image's name"),
        ("show data/run/a.mp4 --thumbnails 1", 2, "at least 2"),
        ("show data --transforms print(1)", 2, "print is not one of the transforms"),
        ("show data --transforms RandAugment", 2, "or a call such as"),
        ("show data --transforms RandAugment(4", 2, "never closed"),
        ("show data --transforms RandAugment(ops=4)", 2, "unexpected keyword argument 'ops'"),
        ("show data --transforms ColorJitter(1),Resize(9)", 2, "move ColorJitter after"),
        ("show data/run/a.mp4 --thumbnails 9 --transforms RandAugment()", 2, "does not go with --thumbnails"),
        ("bench data --seconds 0", 2, "seconds must be"),
        ("bench data --device gpu", 2, "gpu"),
        ("prepare data small --shard 3", 2, "expected I/N"),
        ("prepare data small --shard 4/4", 2, "0 <= I < N"),
        ("prepare data data/small", 2, "within the source"),
        ("prepare data/walk data/run/a.mp4/small", 3, "Not a directory"),
    ],
)
def test_errors_are_one_line_and_a_status(run, command, status, message):
    assert message in run(command, status).splitlines()[-1]


@pytest.mark.parametrize("command", ["probe", "check", "show", "bench", "prepare"])
def test_every_command_is_documented_with_its_options(run, command):
    manual = Path(__file__).parents[1].joinpath("docs/command-line.md").read_text()
    flags = {word.strip(",") for word in run(f"{command} --help").split() if word.startswith("--")} - {"--help"}
    assert flags
    assert [flag for flag in flags if flag not in manual] == []


def test_progress_shows_on_a_terminal_and_stays_out_of_the_report(run):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "torchvid", "check", "data", "--json"]
    environment = os.environ | {"PYTHONPATH": str(Path(tv.__file__).parents[1])}
    report = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env=environment, check=True).stdout
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(4096)
    assert b"0/2" in shown
    assert json.loads(report)["videos"] == 2
    assert "0/2" not in run("check data")
