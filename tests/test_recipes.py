"""Each program of docs/recipes.md runs alone, on data that has a known answer."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from robots import LENGTHS, TOP, WRIST, features_of, write_lerobot
from sounds import FPS, decode_whole, write_sound
from videos import write_video

PAGE = Path(__file__).parents[1] / "docs/recipes.md"
RECIPES = dict(re.findall(r"^## ([^\n]*)\n.*?^```python\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(title):
    """The variables that the recipe leaves behind."""
    torch.manual_seed(0)
    exec(compile(RECIPES[title], f"{PAGE.name}: {title}", "exec"), variables := {})
    return variables


def write_plain(path, colours, height=32, width=48):
    """A video in which each frame has one colour."""
    return write_video(path, images=[np.full((height, width, 3), colour, np.uint8) for colour in colours])


def test_every_recipe_has_a_test():
    assert len(RECIPES) == PAGE.read_text().count("```python")
    assert [title for title in RECIPES if f"test_{re.sub('[ -]', '_', title.lower())}" not in globals()] == []


def test_classification():
    for split, shades in {"train": range(120, 240, 30), "val": (135, 195)}.items():
        for shade in shades:
            write_plain(f"actions/{split}/red/{shade}.mp4", [(shade, 40, 40)] * 32)
            write_plain(f"actions/{split}/blue/{shade}.mp4", [(40, 40, shade)] * 32)
        Path(f"actions/{split}/red/empty.mp4").touch()
    result = run("Classification")
    assert result["hits"].tolist() == [True] * 4
    assert (result["train"].stats["replaced"], result["val"].stats["masked"]) == (4, 1)


def test_video_generation(capsys):
    write_plain("long.mp4", [255] * 70)
    write_plain("tall.mp4", [255] * 40, height=48, width=32)
    write_plain("short.mp4", [255] * 5)
    names = ["long", "tall", "short", "missing"]
    Path("captions.csv").write_text("video,caption\n" + "".join(f"{name}.mp4,A {name} one\n" for name in names))
    result = run("Video generation")
    assert sorted(capsys.readouterr().out.splitlines()) == [
        "[1, 3, 33, 96, 160] A long one",
        "[2, 3, 17, 160, 96] A tall one",
        "[8, 3, 1, 96, 160] A short one",
    ]
    assert result["video"].min() > 0.97 and result["batch"]["valid"].sum() == 1 and result["loss"].isfinite()


def test_video_language(capsys):
    write_plain("a.mp4", [0] * 91, height=56, width=84)
    write_plain("b.mp4", [0] * 10, height=112, width=28)
    rows = [{"video": "a.mp4", "question": "Who?"}, {"video": "b.mp4", "question": "Why?"}]
    Path("questions.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    run("Video-language")
    assert capsys.readouterr().out.replace(" s><frame>", ">").splitlines() == [
        "[6, 6, 2352] <0.0><0.6><1.2><1.8><2.4><3.0>Who?",
        "[4, 4, 2352] <0.0><0.1><0.2><0.3>Why?",
    ]


def test_robots():
    write_lerobot(Path("pick"))
    result = run("Robots")
    batch, stats, ends = result["batch"], result["loader"].stats, np.cumsum(LENGTHS)
    assert batch[TOP].shape[1:] == batch[WRIST].shape[1:] == (2, 3, 64, 88)
    for index, actions in zip(batch["index"].tolist(), batch["action"].tolist(), strict=True):
        last = ends[ends > index][0] - 1
        assert actions == [features_of(min(index + ahead, last))["action"] for ahead in (0, 3, 6)]
    assert stats["batches"] == 6 and stats["cached_frames"] >= stats["frames"] * 2 / 3
    assert result["loss"].isfinite()


def test_sound():
    Path("concerts").mkdir()
    paths = [write_sound(Path(f"concerts/{number}.mp4")) for number in range(2)]
    write_sound(Path("concerts/silent.mp4"), codec=None)
    result = run("Sound")
    batch, (whole, begin) = result["batch"], decode_whole(paths[0], 16000, "mono")
    assert batch["video"].shape == (2, 3, 10, 112, 112) and result["loss"].isfinite()
    for pts, audio, is_pad in zip(
        *(batch[f"video_{key}"].cpu() for key in ("pts", "audio", "audio_is_pad")), strict=True
    ):
        first = round((float(pts[0] + pts[-1] + 1 / FPS) / 2 - 1 - begin) * 16000)
        assert is_pad.float().mean() < 0.1
        torch.testing.assert_close(
            audio[:, ~is_pad], whole[:, (first + torch.arange(32000))[~is_pad]], atol=1e-4, rtol=0
        )


def test_feature_extraction():
    greys = {"recordings/a.mp4": range(20, 180, 4), "recordings/c.mp4": range(200, 104, -4)}
    for path, levels in greys.items():
        write_plain(path, levels)
    Path("recordings/b.mp4").touch()
    result = run("Feature extraction")
    saved = torch.load("features.pt")
    windows = [(path, first) for path, levels in greys.items() for first in range(0, len(levels) - 15, 8)]
    assert saved["paths"] == [path for path, _ in windows]
    assert saved["seconds"] == pytest.approx([first / 30 for _, first in windows])
    levels = torch.tensor([greys[path][first : first + 16] for path, first in windows])
    clips = ((levels / 255 - 0.45) / 0.225)[:, None, :, None, None].expand(-1, 3, -1, 8, 8)
    torch.testing.assert_close(saved["features"], result["model"].cpu()(clips).detach(), atol=0.05, rtol=0)
    assert result["loader"].stats["cpu_pictures"] + result["loader"].stats["nvdec_pictures"] <= 64
