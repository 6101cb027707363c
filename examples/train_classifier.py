"""Trains a small video classifier, on the GPU if there is one, and scores it on a fifth of the videos held out.

python examples/train_classifier.py                          # generated videos that differ only in motion
python examples/train_classifier.py data                     # a folder for each class
python examples/train_classifier.py train.txt --root data    # lines of "path label"
"""

import argparse
import itertools
import pprint
import tempfile
from pathlib import Path

import torch
from generated import write_class_folders
from torch import nn
from torch.utils.data import random_split
from tqdm import tqdm

import torchvid as tv
from torchvid.samplers import RandomIndexClips, RegularIndexClips
from torchvid.transforms import CenterCrop, RandomHorizontalFlip, RandomResizedCrop, Resize

MEAN, STD = (0.45, 0.45, 0.45), (0.225, 0.225, 0.225)
DEVICE, DTYPE = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)


class Classifier(nn.Module):
    """Four 3-D convolutions, from clips of shape [B, T, C, H, W] to class scores."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for inputs, outputs in itertools.pairwise([3, 32, 48, 64, 96]):
            self.body.append(nn.Conv3d(inputs, outputs, 3, stride=(1, 2, 2), padding=1, bias=False))
            self.body.extend([nn.BatchNorm3d(outputs), nn.ReLU()])
        self.head = nn.Linear(96, num_classes)

    def forward(self, clips: torch.Tensor) -> torch.Tensor:
        with torch.autocast(clips.device.type, torch.bfloat16, enabled=clips.dtype == torch.bfloat16):
            scores: torch.Tensor = self.head(self.body(clips.transpose(1, 2)).mean((2, 3, 4)))
        return scores.float()


def train(model: Classifier, loader: tv.Loader, epochs: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * len(loader))
    with tqdm(total=epochs * len(loader), unit="batch") as progress:
        for epoch in range(epochs):
            for batch in loader:
                loss = nn.functional.cross_entropy(model(batch["video"]), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                schedule.step()
                progress.update()
            progress.set_postfix(epoch=epoch + 1, loss=loss.item())


@torch.no_grad()
def accuracy(model: Classifier, loader: tv.Loader) -> float:
    model.eval()
    hits = [(model(batch["video"]).argmax(1) == batch["label"])[batch["valid"]] for batch in loader]
    return torch.cat(hits).float().mean().item()


def run(data: Path, root: Path | None, epochs: int, frames: int = 16, stride: int = 4, size: int = 224) -> None:
    rows = tv.read_folder(data) if data.is_dir() else tv.read_list(data, root=root)
    train_rows, test_rows = random_split(rows, [0.8, 0.2])  # type: ignore[arg-type, var-annotated]
    train_loader = tv.Loader(
        tv.videos(train_rows, shuffle=True, seed=0)
        .sample_clips(RandomIndexClips(frames, stride=stride))
        .transform_clips(RandomResizedCrop(size), RandomHorizontalFlip())
        .batch(32)
        .decode_clips(device=DEVICE, dtype=DTYPE, mean=MEAN, std=STD, on_error="replace")
    )
    test_loader = tv.Loader(
        tv.videos(test_rows)
        .sample_clips(RegularIndexClips(frames, stride=stride))
        .transform_clips(Resize(size * 8 // 7), CenterCrop(size))
        .batch(32)
        .decode_clips(device=DEVICE, dtype=DTYPE, mean=MEAN, std=STD, on_error="mask")
    )
    print(f"Training on {len(train_rows)} videos of {len(rows.classes)} classes, on {DEVICE}")
    model = Classifier(len(rows.classes)).to(DEVICE)
    train(model, train_loader, epochs)
    pprint.pp(train_loader.stats)
    print(f"Accuracy on {len(test_rows)} held-out videos: {accuracy(model, test_loader):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, help="a list file, or a folder of class folders")
    parser.add_argument("--root", type=Path, help="where the list's paths start; by default its own folder")
    parser.add_argument("--epochs", type=int, default=12)
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.data:
        run(args.data, args.root, args.epochs)
    else:
        with tempfile.TemporaryDirectory() as folder:
            print("Generating videos")
            run(write_class_folders(Path(folder), 100), None, args.epochs, frames=8, stride=2, size=48)


if __name__ == "__main__":
    main()
