"""Batches for a Qwen-style video-language model, read in place from WebDataset-style tar shards.

python examples/video_language.py                              # generated shards
python examples/video_language.py "shards/{000..127}.tar"      # each holds NAME.mp4 beside NAME.txt
"""

import argparse
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from generated import FPS, MOTIONS, draw, write_video

import torchvid as tv
from torchvid.samplers import UniformFrames
from torchvid.transforms import FitPixels

PATCH = 28  # pixels a side; a token is a patch of two frames
MEAN, STD = (0.481, 0.458, 0.408), (0.269, 0.261, 0.276)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def run(shards: str) -> None:
    budget = FitPixels(768 * PATCH**2, total_pixels=16384 * PATCH**2, multiple_of=PATCH, interpolation="bicubic")
    pipe = (
        tv.videos(tv.read_tars(shards), shuffle=True, seed=0)
        .sample_clips(UniformFrames(fps=2, min_frames=4, max_frames=768, multiple_of=2))
        .transform_clips(budget)
        .batch(4)
        .decode_clips(device=DEVICE, dtype=torch.bfloat16, mean=MEAN, std=STD, ragged=True, on_error="replace")
    )
    for batch in tv.Loader(pipe):
        for video, seconds, caption in zip(batch["video"], batch["video_pts"], batch["txt"], strict=True):
            frames, _, height, width = video.shape
            tokens = (frames // 2) * (height // PATCH) * (width // PATCH)
            print(f"{frames} frames of {width}x{height}, the last at {seconds[-1]:.2f} s, {tokens} tokens: {caption}")


def write_shards(folder: Path) -> str:
    rng = np.random.default_rng(0)
    for shard in range(2):
        with tarfile.open(folder / f"{shard}.tar", "w") as tar:
            for seconds, motion in enumerate(MOTIONS, 2):
                video = write_video(folder / f"{shard}-{motion}.mp4", draw(motion, rng, seconds * FPS))
                caption = video.with_suffix(".txt")
                caption.write_text(f"The pattern is {motion}.")
                tar.add(video, video.name)
                tar.add(caption, caption.name)
    return f"{folder}/*.tar"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards", nargs="?", help="a path or URL, with braces or * for several")
    shards = parser.parse_args().shards
    with tempfile.TemporaryDirectory() as folder:
        run(shards or write_shards(Path(folder)))


if __name__ == "__main__":
    main()
