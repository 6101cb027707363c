"""Runs a video model over sliding windows of long videos, and writes one file of features for each video.

python examples/extract_features.py                   # generated videos, and a small untrained model
torchrun --nproc-per-node 8 examples/extract_features.py videos --out features --pretrained MCG-NJU/videomae-base

A file appears only when it is complete, and videos that have one are skipped. So after a kill, run it again, on any
number of processes.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from generated import MOTIONS, draw, write_video

import torchvid as tv
from torchvid.transforms import CenterCrop, Resize

RANK, RANKS = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
DEVICE = f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if torch.cuda.is_available() else "cpu"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Model = Callable[[torch.Tensor], torch.Tensor]


def load_model(pretrained: str | None) -> tuple[Model, int, int]:
    """A function from ``[B, T, C, H, W]`` to ``[B, D]``, and the number and the size of the frames that it takes."""
    if pretrained is None:
        torch.manual_seed(0)
        layer = torch.nn.Conv3d(3, 32, kernel_size=4, stride=4).to(DEVICE)
        return lambda video: layer(video.transpose(1, 2)).relu().mean((2, 3, 4)), 16, 32
    from transformers import VideoMAEModel

    model: Any = VideoMAEModel.from_pretrained(pretrained)
    model.to(DEVICE).eval()
    return lambda video: model(video).last_hidden_state.mean(1), model.config.num_frames, model.config.image_size


def own_videos(folder: Path, out: Path) -> tv.Rows:
    """This process's videos that have no file yet. Each video goes to one process, so none waits for another."""
    rows = tv.probe_rows(tv.read_folder(folder), cache=out / "probed.parquet")
    # From long to short, which evens out the work. Finished videos are dealt too, or the deal would depend on timing.
    rows = rows[np.argsort(-rows.metadata.num_frames, kind="stable")][RANK::RANKS]
    for video, error in zip(rows.column("video"), rows.metadata.error, strict=True):
        if error:
            print(f"Skipping {video}: {error}")
    is_done = np.array([target_of(video, folder, out).exists() for video in rows.column("video")], bool)
    return rows[np.flatnonzero(rows.metadata.ok & ~is_done)]


def target_of(video: str, folder: Path, out: Path) -> Path:
    return out / f"{os.path.relpath(video, folder)}.pt"


@torch.no_grad()
def features_of(videos: tv.Rows, options: argparse.Namespace) -> Iterator[tuple[int, torch.Tensor, float, bool]]:
    """For each window in order: its video's row, its features, when it starts, and whether it could be decoded."""
    model, num_frames, size = load_model(options.pretrained)
    pipe = (
        tv.videos(tv.windows(videos, num_frames, options.stride, options.hop), rank=0, world_size=1)
        .transform_clips(Resize(size), CenterCrop(size))
        .batch(options.batch_size)
        .decode_clips(device=DEVICE, dtype=torch.float32, mean=MEAN, std=STD, on_error="mask")
    )
    for batch in tv.Loader(pipe):
        features, starts = model(batch["video"]).cpu(), batch["video_pts"][:, 0].tolist()
        yield from zip(batch["source_row"].tolist(), features, starts, batch["valid"].tolist(), strict=True)


def run(folder: Path, options: argparse.Namespace) -> None:
    options.out.mkdir(parents=True, exist_ok=True)
    if not (videos := own_videos(folder, options.out)):
        return
    for row, windows in groupby(features_of(videos, options), key=lambda window: window[0]):
        _, features, seconds, valid = zip(*windows, strict=True)
        target = target_of(videos[row]["video"], folder, options.out)
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(draft := target.with_suffix(".draft"), "wb") as file:
            torch.save({"features": torch.stack(features), "seconds": seconds, "valid": torch.tensor(valid)}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        print(f"{target}: {len(valid)} windows, {valid.count(False)} damaged", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--out", type=Path, default=Path("features"))
    parser.add_argument("--pretrained", help="a VideoMAE checkpoint, which needs transformers")
    parser.add_argument("--stride", type=int, default=2)
    parser.add_argument("--hop", type=int, default=8)
    parser.add_argument("--batch-size", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as generated:
        if options.folder is None:
            for number, motion in enumerate(MOTIONS, 1):
                write_video(Path(generated, f"{motion}.mp4"), draw(motion, np.random.default_rng(0), 100 * number))
        run(options.folder or Path(generated), options)


if __name__ == "__main__":
    main()
