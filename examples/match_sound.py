"""Learns whether a clip and a sound belong together, from videos of a lamp that hums while it is lit.

python examples/match_sound.py

Nothing but timing tells the pairs apart, so the model learns only if each clip comes with exactly its own sound.
"""

import tempfile
from pathlib import Path

import av
import numpy as np
import torch
from generated import FPS, SIDE
from torch import nn

import torchvid as tv
from torchvid.samplers import RandomIndexClips

STORED_RATE, SAMPLE_RATE = 44100, 6000
NUM_FRAMES = 16
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def write_lamp(path: Path, rng: np.random.Generator, num_frames: int = 60) -> Path:
    is_lit = rng.random(num_frames) < 0.5
    volume = is_lit.repeat(STORED_RATE // FPS)
    hum = 0.4 * volume * np.sin(2 * np.pi * rng.uniform(400, 900) * np.arange(len(volume)) / STORED_RATE)
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", FPS, {"threads": "1"}, width=SIDE, height=SIDE)
        sound = container.add_stream("aac", STORED_RATE, layout="mono")
        for picture in rng.integers(0, 60, (num_frames, SIDE, SIDE, 3)) + 180 * is_lit.reshape(-1, 1, 1, 1):
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture.astype(np.uint8), format="rgb24")))
        samples = av.AudioFrame.from_ndarray(hum[None].astype(np.float32), "fltp", "mono")
        samples.sample_rate, samples.pts = STORED_RATE, 0
        container.mux([*video.encode(None), *sound.encode(samples), *sound.encode(None)])
    return path


class Matcher(nn.Module):
    """Describes each frame, and the sound that plays during it, and scores how well the two agree."""

    def __init__(self, features: int = 8) -> None:
        super().__init__()
        self.see = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.BatchNorm1d(12), nn.Linear(12, features))
        self.hear = nn.Sequential(nn.AdaptiveAvgPool1d(NUM_FRAMES), nn.BatchNorm1d(1), nn.Conv1d(1, features, 1))
        self.bias = nn.Parameter(torch.ones(()))

    def forward(self, video: torch.Tensor, audio: torch.Tensor) -> torch.Tensor:
        """Logits ``[2, B]``: for each clip with its own sound, and with that of its neighbour in the batch."""
        seen, heard = self.see(video.flatten(0, 1)).unflatten(0, video.shape[:2]), self.hear(audio.abs()).mT
        return torch.stack([self.bias - (seen - sound).square().mean((1, 2)) for sound in (heard, heard.roll(1, 0))])


def loader(paths: list[Path], num_samples: int) -> tv.Loader:
    return tv.Loader(
        tv.videos(paths, shuffle=True, seed=0, num_samples=num_samples)
        .sample_clips(RandomIndexClips(NUM_FRAMES))
        .sample_audio(SAMPLE_RATE)
        .batch(16)
        .decode_clips(device=DEVICE, dtype=torch.float32)
    )


def main() -> None:
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), Matcher().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    belongs = torch.tensor([[1.0], [0.0]], device=DEVICE)
    with tempfile.TemporaryDirectory() as folder:
        paths = [write_lamp(Path(folder, f"{number}.mp4"), rng) for number in range(12)]
        for batch in loader(paths[:8], 640):
            logits = model(batch["video"], batch["video_audio"])
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(logits, belongs.expand_as(logits)))
            optimizer.step()
        model.eval()
        with torch.no_grad():
            logits = torch.cat([model(batch["video"], batch["video_audio"]) for batch in loader(paths[8:], 96)], 1)
    print(f"Accuracy on {logits.numel()} pairs from held-out videos: {((logits > 0) == belongs).float().mean():.1%}")


if __name__ == "__main__":
    main()
