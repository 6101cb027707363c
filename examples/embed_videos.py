"""Embeds each video as the mean of a pretrained image model's features over 8 frames, and finds its nearest neighbour.

pip install ".[examples]"
python examples/embed_videos.py            # generated videos, in pairs that show the same pattern
python examples/embed_videos.py videos     # a folder, a list, a CSV file or tar shards
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from generated import draw, write_video

import torchvid as tv
from torchvid.annotations import read_dataset
from torchvid.samplers import UniformFrames
from torchvid.transforms import CenterCrop, Resize

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@torch.no_grad()
def run(data: str | Path) -> None:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval().to(DEVICE)
    expects = timm.data.resolve_model_data_config(model)
    size = expects["input_size"][-1]
    rows = read_dataset(data)
    pipe = (
        tv.videos(rows)
        .sample_clips(UniformFrames(8))
        .transform_clips(Resize(int(size / expects["crop_pct"]), expects["interpolation"]), CenterCrop(size))
        .batch(8)
        .decode_clips(device=DEVICE, dtype=torch.float32, mean=expects["mean"], std=expects["std"], on_error="mask")
    )
    features, names = [], []
    for batch in tv.Loader(pipe):
        video, valid = batch["video"], batch["valid"]
        features.append(model(video.flatten(0, 1)).unflatten(0, video.shape[:2]).mean(1)[valid])
        names += [rows[row]["video"] for row in batch["row"][valid].tolist()]
    embeddings = torch.nn.functional.normalize(torch.cat(features))
    for position, name in enumerate(names):
        similarity = embeddings @ embeddings[position]
        similarity[position] = -1
        print(f"{name} is most like {names[int(similarity.argmax())]} ({similarity.max():.3f})")


def write_pairs(folder: Path) -> Path:
    for pattern in range(3):
        for motion in ("falling", "sliding"):
            write_video(folder / f"{pattern}-{motion}.mp4", draw(motion, np.random.default_rng(pattern)))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        run(data or write_pairs(Path(folder)))


if __name__ == "__main__":
    main()
