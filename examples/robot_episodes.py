"""Trains a small policy on a LeRobot dataset: from each camera's recent past, it predicts the next few actions.

python examples/robot_episodes.py [FOLDER_OR_URL]
"""

import argparse
import tempfile
from pathlib import Path

import torch
from generated import write_robot_dataset
from torch import nn

import torchvid as tv
from torchvid.transforms import RandomCrop, Resize

HISTORY = [-3, 0]  # frames from the present one
HORIZON = [0, 1, 2, 3]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_policy(cameras: int, joints: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(cameras * len(HISTORY) * 3, 64, 5, stride=2),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3, stride=2),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, len(HORIZON) * joints),
        nn.Unflatten(1, (len(HORIZON), joints)),
    )


def train(root: str | Path, epochs: int, cache_bytes: int) -> None:
    dataset = tv.read_lerobot(root)
    cameras, stats = dataset.cameras, dataset.stats["action"]
    wanted = {"action": HORIZON} | dict.fromkeys(cameras, HISTORY)
    rows = tv.read_lerobot(root, {key: [step / dataset.fps for step in steps] for key, steps in wanted.items()})
    loader = tv.Loader(
        tv.videos(rows, shuffle=True, seed=0)
        .transform_clips(Resize((32, 32)), RandomCrop(28), key=cameras)
        .batch(32)
        .decode_clips(device=DEVICE, dtype=torch.float32, mean=0.5, std=0.25, cache_bytes=cache_bytes)
    )
    mean, std = (torch.tensor(stats[name], dtype=torch.float32, device=DEVICE) for name in ("mean", "std"))
    policy = make_policy(len(cameras), len(mean)).to(DEVICE)
    optimizer = torch.optim.AdamW(policy.parameters(), 3e-3)
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            pictures = torch.cat([batch[camera].flatten(1, 2) for camera in cameras], 1)
            errors = policy(pictures) - (batch["action"] - mean) / std.clamp(min=1e-6)
            # Actions past the end of an episode only repeat its last one.
            counts = ~batch["action_is_pad"] & batch["valid"][:, None]
            loss = (errors.square().mean(-1) * counts).sum() / counts.sum().clamp(min=1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
    print(f"{loader.stats['cached_frames']} of {loader.stats['frames']} frames came from the cache")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", help="by default, a small generated one")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--cache-gib", type=float, default=4, help="host memory for decoded pictures")
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        train(options.dataset or write_robot_dataset(Path(folder)), options.epochs, int(options.cache_gib * 2**30))


if __name__ == "__main__":
    main()
