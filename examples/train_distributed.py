"""Trains on any number of ranks, resumes from its checkpoint if there is one, and evaluates with 5 clips x 3 crops.

python examples/train_distributed.py                                # one rank, on generated videos
torchrun --nproc-per-node 8 examples/train_distributed.py data      # data/train and data/val hold class folders
"""

import argparse
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from generated import write_class_folders
from torch.nn.parallel import DistributedDataParallel
from train_classifier import DEVICE, DTYPE, MEAN, STD, Classifier

import torchvid as tv
from torchvid.samplers import RandomIndexClips, RegularIndexClips
from torchvid.transforms import RandomHorizontalFlip, RandomResizedCrop, Resize, ThreeCrop

STEPS_BETWEEN_CHECKPOINTS = 5


def train(model: Classifier, loader: tv.Loader, epochs: int, checkpoint: Path) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
    parts: dict[str, Classifier | torch.optim.Optimizer | tv.Loader]
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    first_epoch = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch = saved["loader"]["epoch"]
        report(f"Resuming {saved['loader']['offset']} videos into epoch {first_epoch}")
    replica = DistributedDataParallel(model)
    for epoch in range(first_epoch, epochs):
        loader.set_epoch(epoch)
        for step, batch in enumerate(loader, 1):
            loss = torch.nn.functional.cross_entropy(replica(batch["video"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % STEPS_BETWEEN_CHECKPOINTS == 0 and dist.get_rank() == 0:  # the state is equal on all ranks
                draft = checkpoint.with_suffix(".draft")
                torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
                draft.replace(checkpoint)
                report(f"Epoch {epoch}: loss {loss.item():.3f}")


@torch.no_grad()
def evaluate(model: Classifier, loader: tv.Loader) -> None:
    model.eval()
    totals = torch.zeros(2, device=DEVICE)
    for batch in loader:
        views = batch["video"]  # [B, 15, T, C, H, W]
        scores = model(views.flatten(0, 1)).softmax(1).unflatten(0, views.shape[:2]).mean(1)
        # Bad files, and the repeats that even out the ranks, are not valid.
        hits = (scores.argmax(1) == batch["label"]) & batch["valid"]
        totals += torch.stack([hits.sum(), batch["valid"].sum()])
    dist.all_reduce(totals)
    report(f"Accuracy on {totals[1]:.0f} videos: {totals[0] / totals[1]:.1%}")


def report(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def run(data: Path, epochs: int, checkpoint: Path, size: int) -> None:
    train_rows = tv.read_folder(data / "train")
    train_pipe = (
        tv.videos(train_rows, shuffle=True, seed=0)
        .sample_clips(RandomIndexClips(8, stride=2))
        .transform_clips(RandomResizedCrop(size, scale=(0.5, 1)), RandomHorizontalFlip())
        .batch(8)
        .decode_clips(device=DEVICE, dtype=DTYPE, mean=MEAN, std=STD, on_error="replace")
    )
    val_pipe = (
        tv.videos(tv.read_folder(data / "val", classes=train_rows.classes))
        .sample_clips(RegularIndexClips(8, stride=2, num_clips=5))
        .transform_clips(Resize(size), ThreeCrop(size))
        .batch(2)
        .decode_clips(device=DEVICE, dtype=DTYPE, mean=MEAN, std=STD, on_error="mask")
    )
    model = Classifier(len(train_rows.classes)).to(DEVICE)
    train(model, tv.Loader(train_pipe), epochs, checkpoint)
    evaluate(model, tv.Loader(val_pipe))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    args = parser.parse_args()
    torch.manual_seed(0)
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    backend = dist.get_default_backend_for_device(DEVICE)
    if dist.is_torchelastic_launched():
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    if args.data:
        run(args.data, args.epochs, args.checkpoint, size=224)
    else:
        with tempfile.TemporaryDirectory() as folder:  # each rank generates the same videos
            write_class_folders(Path(folder, "train"), 40)
            write_class_folders(Path(folder, "val"), 5, seed=1)
            run(Path(folder), args.epochs, args.checkpoint, size=32)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
