"""Trains a small video autoencoder on clips of several lengths and shapes, with a decoder that reads their captions.

python examples/train_autoencoder.py                             # generated videos, wide and tall, long and short
python examples/train_autoencoder.py captions.csv --root data    # with the columns "video" and "caption"
"""

import argparse
import csv
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
from generated import MOTIONS, draw, write_video
from torch import nn

import torchvid as tv
from torchvid.transforms import RandomHorizontalFlip

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FPS = 16
BATCH_SIZES = {17: 2, 5: 4, 1: 8}  # by the number of frames: the shorter the clips, the more of them fit
WORDS = 4096


class Autoencoder(nn.Module):
    """Codes clips of shape [B, 3, T, H, W] at a quarter of their height and width, in a sixth of their numbers."""

    def __init__(self, width: int = 32, latent: int = 8) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv3d(3, width, (1, 4, 4), stride=(1, 4, 4)), nn.SiLU(), nn.Conv3d(width, latent, 3, padding=1)
        )
        self.words = nn.EmbeddingBag.from_pretrained(torch.zeros(WORDS, latent), freeze=False)
        self.decoder = nn.Sequential(
            nn.Conv3d(latent, width, 3, padding=1), nn.SiLU(), nn.ConvTranspose3d(width, 3, (1, 4, 4), stride=(1, 4, 4))
        )

    def forward(self, clips: torch.Tensor, captions: list[str]) -> torch.Tensor:
        hashes = [[zlib.crc32(word.encode()) % WORDS for word in caption.lower().split()] for caption in captions]
        words = torch.tensor([word for caption in hashes for word in caption], dtype=torch.long, device=clips.device)
        starts = torch.tensor([0, *map(len, hashes[:-1])], device=clips.device).cumsum(0)
        restored: torch.Tensor = self.decoder(self.encoder(clips) + self.words(words, starts)[..., None, None, None])
        return restored


def make_loader(captions: Path, root: Path | None, side: int, cache: Path | None) -> tv.Loader:
    rows = tv.probe_rows(tv.read_csv(captions, root, label_column=False), cache)
    if "caption" not in rows.fields:
        raise SystemExit(f'{captions} needs a column "caption", but has only {rows.fields}')
    sizes = [(side, side), (side * 3 // 4, side * 5 // 4), (side * 5 // 4, side * 3 // 4)]
    buckets = [tv.Bucket(frames, size, batch_size) for frames, batch_size in BATCH_SIZES.items() for size in sizes]
    requests = tv.videos(rows, shuffle=True, seed=0).bucket_clips(
        buckets, fps=FPS, transforms=[RandomHorizontalFlip()], allow_empty=True
    )
    for bucket, count in zip(buckets, requests.counts, strict=True):
        print(f"{count:8} videos in {bucket}")
    return tv.Loader(
        requests.decode_clips(device=DEVICE, dtype=torch.float32, mean=0.5, std=0.5, layout="CTHW", on_error="replace")
    )


def train(loader: tv.Loader, epochs: int) -> None:
    model = Autoencoder().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * len(loader))
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        errors = []
        for batch in loader:
            clips, valid = batch["video"], batch["valid"]
            error = (model(clips, batch["caption"]) - clips).square().flatten(1).mean(1)
            optimizer.zero_grad()
            (error * valid).mean().backward()  # The rows that fill up a bucket's last batch do not count.
            optimizer.step()
            schedule.step()
            errors.append(error.detach()[valid])
        # Pixels span 2, from -1 to 1.
        print(
            f"Epoch {epoch}: PSNR {10 * (4 / torch.cat(errors).mean()).log10():.1f} dB on {sum(map(len, errors))} clips"
        )


def write_captioned_videos(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    lines = [("video", "caption")]
    for number in range(48):
        motion, (height, width) = [*MOTIONS][number % 4], [(64, 64), (36, 64), (64, 36)][number % 3]
        pictures = [picture[:height, :width] for picture in draw(motion, rng, [40, 12, 12, 3, 3][number % 5])]
        lines.append((write_video(folder / f"{number}.mp4", pictures).name, f"Coloured blobs, {motion}."))
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(lines)
    return folder / "captions.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captions", nargs="?", type=Path, help="a CSV file")
    parser.add_argument("--root", type=Path, help="where its paths start; by default its own folder")
    parser.add_argument("--cache", type=Path, help="a file that keeps the videos' sizes and lengths between runs")
    parser.add_argument("--epochs", type=int, default=12)
    args = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        captions, side = (args.captions, 128) if args.captions else (write_captioned_videos(Path(folder)), 32)
        train(make_loader(captions, args.root, side, args.cache), args.epochs)


if __name__ == "__main__":
    main()
