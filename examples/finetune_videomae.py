"""Trains on the data recipe with which VideoMAE is fine-tuned, and scores on 5 clips by 3 crops of each video.

python examples/finetune_videomae.py                                        # a small model, on generated videos
python examples/finetune_videomae.py train.csv val.csv --root data --pretrained MCG-NJU/videomae-base

The lists have lines of "path label", and --pretrained needs transformers. The paper also mixes the clips of a batch
and gives each layer its own learning rate. Both belong to the training loop, and are left out here.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from generated import MOTIONS, draw, write_video
from torch import nn
from tqdm import tqdm
from train_classifier import DEVICE, DTYPE, Classifier

import torchvid as tv
from torchvid.samplers import RandomIndexClips, RegularIndexClips
from torchvid.transforms import RandAugment, RandomErasing, RandomHorizontalFlip, RandomResizedCrop, Resize, ThreeCrop

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
REPEATS = 2


def training_loader(rows: tv.Rows, frames: int, stride: int, size: int, batch_size: int) -> tv.Loader:
    return tv.Loader(
        # Repeated augmentation: each video comes twice in an epoch, with other frames and other draws.
        tv.videos(rows, shuffle=True, seed=0, num_samples=REPEATS * len(rows))
        .sample_clips(RandomIndexClips(frames, stride=stride))
        .transform_clips(
            RandomResizedCrop(size),
            RandomHorizontalFlip(),  # Leave it out for Something-Something, whose labels tell left from right.
            # The paper's code augments whole frames and then crops. This way round touches only the pixels kept.
            RandAugment.from_timm("rand-m7-n4-mstd0.5-inc1", interpolation="bicubic"),
            RandomErasing(0.25, value="random"),
        )
        .batch(batch_size)
        .decode_clips(device=DEVICE, dtype=DTYPE, mean=MEAN, std=STD, on_error="replace")
    )


def evaluation_loader(rows: tv.Rows, frames: int, stride: int, size: int) -> tv.Loader:
    return tv.Loader(
        tv.videos(rows)
        .sample_clips(RegularIndexClips(frames, stride=stride, num_clips=5))
        .transform_clips(Resize(size), ThreeCrop(size))
        .batch(2)
        .decode_clips(device=DEVICE, dtype=DTYPE, mean=MEAN, std=STD, on_error="mask")
    )


class Pretrained(nn.Module):
    """A VideoMAE checkpoint with a new head, from clips of shape [B, T, C, H, W] to class scores."""

    def __init__(self, name: str, num_classes: int) -> None:
        from transformers import VideoMAEForVideoClassification

        super().__init__()
        self.body: Any = VideoMAEForVideoClassification.from_pretrained(
            name, num_labels=num_classes, ignore_mismatched_sizes=True
        )

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        with torch.autocast(clips.device.type, torch.bfloat16, enabled=clips.dtype == torch.bfloat16):
            scores: torch.Tensor = self.body(pixel_values=clips).logits
        return scores.float()


def train(model: nn.Module, loader: tv.Loader, epochs: int, learning_rate: float) -> None:
    model.train()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=epochs * len(loader))
    for epoch in range(epochs):
        for batch in tqdm(loader, f"Epoch {epoch + 1}", leave=False):
            nn.functional.cross_entropy(model(batch["video"]), batch["label"], label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()


@torch.no_grad()
def evaluate(model: nn.Module, loader: tv.Loader) -> None:
    model.eval()
    hits = []
    for batch in loader:
        videos, views = batch["video"].shape[:2]
        chances = model(batch["video"].flatten(0, 1)).softmax(1).unflatten(0, (videos, views)).mean(1)
        hits += (chances.argmax(1) == batch["label"])[batch["valid"]].tolist()
    print(f"Accuracy on {len(hits)} videos, {views} views of each: {np.mean(hits):.1%}")


def write_list(path: Path, videos_per_class: int, rng: np.random.Generator) -> Path:
    """Generated videos that are wider than they are high, so that their three crops differ."""
    with path.open("w") as lines:
        for label, motion in enumerate(MOTIONS):
            for number in range(videos_per_class):
                name = f"{path.stem}/{motion}-{number}.mp4"
                write_video(path.parent / name, [np.tile(each, (1, 2, 1))[:, :80] for each in draw(motion, rng, 16)])
                print(name, label, file=lines)
    return path


def run(args: argparse.Namespace, lists: list[Path], frames: int, stride: int, size: int) -> None:
    train_rows, test_rows = (tv.read_list(path, root=args.root) for path in lists)
    model: nn.Module
    if args.pretrained:
        model = Pretrained(args.pretrained, len(train_rows.classes))
        frames, size = model.body.config.num_frames, model.body.config.image_size
    else:
        model = Classifier(len(train_rows.classes))
    loader = training_loader(train_rows, frames, stride, size, args.batch_size)
    print(f"Training on {len(train_rows)} videos, {len(loader)} batches an epoch, on {DEVICE}")
    train(model.to(DEVICE), loader, args.epochs, learning_rate=1e-4 if args.pretrained else 5e-3)
    evaluate(model, evaluation_loader(test_rows, frames, stride, size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lists", nargs="*", type=Path, help="the list to train on, and the list to score on")
    parser.add_argument("--root", type=Path, help="where the lists' paths start; by default their own folder")
    parser.add_argument("--pretrained", metavar="NAME", help="a VideoMAE checkpoint, on Hugging Face or in a folder")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=16)
    args = parser.parse_args()
    if len(args.lists) not in (0, 2):
        parser.error("give two lists, or none")
    torch.manual_seed(0)
    if args.lists:
        run(args, args.lists, frames=16, stride=4, size=224)
    else:
        with tempfile.TemporaryDirectory() as folder:
            rng = np.random.default_rng(0)
            lists = [write_list(Path(folder, name), count, rng) for name, count in (("train.txt", 24), ("val.txt", 5))]
            run(args, lists, frames=4, stride=2, size=32)


if __name__ == "__main__":
    main()
