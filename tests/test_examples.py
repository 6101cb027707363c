import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from videos import write_video

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments, launcher=()):
        command = [sys.executable, *launcher, EXAMPLES / name, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def accuracy(output):
    return float(re.search(r"Accuracy on .*: ([\d.]+)%", output)[1])


def test_the_classifier_learns_motion(run):
    output = run("train_classifier.py", "--epochs", "4")
    assert accuracy(output) > 90
    assert ("'nvdec_pictures': 0," in output) != torch.cuda.is_available()


def test_the_classifier_takes_a_list_of_unlike_videos(run, tmp_path):
    for n in range(5):
        write_video(tmp_path / f"data/{n}.mp4", 3 + 20 * n, height=48 + 16 * n, width=80)
    (tmp_path / "list.txt").write_text("".join(f"{n}.mp4 {n % 2}\n" for n in range(5)))
    output = run("train_classifier.py", "list.txt", "--root", "data", "--epochs", "1")
    assert "4 videos of 2 classes" in output and "'frames': 64," in output and "Accuracy on 1 held-out" in output


def test_distributed_training_resumes_on_another_number_of_ranks(run, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # two ranks cannot share a GPU
    assert "Resuming" not in run("train_distributed.py", "--epochs", "1")
    output = run("train_distributed.py", launcher=["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"])
    assert "Resuming 160 videos into epoch 0" in output and "Epoch 0:" not in output
    assert "Accuracy on 20 videos" in output and accuracy(output) > 70


def test_the_videomae_recipe_learns_and_scores_fifteen_views(run):
    output = run("finetune_videomae.py")
    assert "96 videos, 12 batches an epoch" in output and "20 videos, 15 views of each" in output
    assert accuracy(output) > 80


def test_the_videomae_recipe_fine_tunes_a_checkpoint(run, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.VideoMAEConfig(image_size=32, num_frames=2, **sizes)
    transformers.VideoMAEModel(config).save_pretrained(tmp_path / "tiny")
    write_video(tmp_path / "data/a.mp4", 12)
    (tmp_path / "list.csv").write_text("a.mp4 0\na.mp4 1\na.mp4 2\n")
    output = run("finetune_videomae.py", "list.csv", "list.csv", "--root=data", "--pretrained=tiny", "--epochs=2")
    assert "Accuracy on 3 videos, 15 views of each: 33.3%" in output  # one video cannot have three labels


def test_the_autoencoder_learns_from_every_bucket(run):
    output = run("train_autoencoder.py", "--epochs", "8")
    counts = list(map(int, re.findall(r"(\d+) videos in Bucket", output)))
    assert len(counts) == 9 and min(counts) > 0
    first, *_, last = map(float, re.findall(r"PSNR ([\d.]+) dB on 48 clips", output))
    assert last > first + 5


def test_the_autoencoder_takes_a_csv_with_an_empty_caption_and_a_missing_video(run, tmp_path):
    write_video(tmp_path / "data/a.mp4", 12)
    (tmp_path / "captions.csv").write_text('path,caption\na.mp4,"Waves, drifting"\na.mp4,\ngone.mp4,Lost\n')
    assert "dB on 3 clips" in run("train_autoencoder.py", "captions.csv", "--root", "data", "--epochs", "1")


def test_video_language_batches_keep_captions_with_their_videos(run):
    lengths = {"falling": 2, "rising": 3, "sliding": 4, "still": 5}
    expected = [
        f"{2 * seconds} frames of 56x56, the last at {seconds - 1 / 30:.2f} s, {4 * seconds} tokens: "
        f"The pattern is {motion}."
        for motion, seconds in lengths.items()
    ]
    assert sorted(run("video_language.py").splitlines()) == sorted(2 * expected)


def test_a_policy_learns_from_a_robot_dataset_that_is_decoded_once(run):
    output = run("robot_episodes.py")
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert last < first / 2
    cached, frames = map(int, re.search(r"(\d+) of (\d+) frames came from the cache", output).groups())
    assert cached >= frames * 0.8


def test_embeddings_pair_the_videos_of_one_pattern(run):
    pytest.importorskip("timm")
    pairs = re.findall(r"/(\d)-\w+\.mp4 is most like .*/(\d)-\w+\.mp4", run("embed_videos.py"))
    assert pairs == [(pattern, pattern) for pattern in "001122"]


def test_feature_extraction_continues_on_two_ranks_after_a_kill(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # two ranks cannot share a GPU
    counts = {f"{n % 2}/{n}.mp4": 12 - n for n in range(4)}
    for name, count in counts.items():
        write_video(tmp_path / "data" / name, 24 + 8 * count, height=32, width=48)
    (tmp_path / "data/0/empty.mp4").touch()
    # The third video's file is a pipe that nobody reads, so the first run is sure to be at work when it is killed.
    (tmp_path / "features/0").mkdir(parents=True)
    os.mkfifo(blocked := tmp_path / "features/0/2.mp4.draft")
    command = [sys.executable, EXAMPLES / "extract_features.py", "data"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as first:
        assert any("1.mp4.pt" in line for line in first.stdout)
        first.kill()
    blocked.unlink()
    blocked.write_bytes(b"half a file")
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    output = run("extract_features.py", "data", launcher=launcher)
    assert sorted(re.findall(r"(\d)\.mp4\.pt", output)) == ["2", "3"] and output.count("Skipping") == 1
    for name, count in counts.items():
        saved = torch.load(tmp_path / f"features/{name}.pt")
        assert saved["features"].shape == (count, 32) and saved["valid"].all()
        assert saved["seconds"] == pytest.approx([8 * n / 30 for n in range(count)])
    assert not list(tmp_path.rglob("*.draft"))


def test_the_matcher_learns_which_sound_is_a_clips_own(run):
    assert accuracy(run("match_sound.py")) > 85
