"""A LeRobot-style dataset: each camera keeps all episodes in one AV1 file, and a sample is a step with its recent past.

python examples/robot_episodes.py
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from generated import FPS, MOTIONS, draw, write_video
from torch.utils.data import Dataset

import torchvid as tv
from torchvid.transforms import RandomCrop, Resize

CAMERAS = ("top", "wrist")
HISTORY = np.array([-0.2, -0.1, 0.0])  # seconds from the step
STEPS_PER_EPISODE = 24
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Steps(Dataset[dict[str, Any]]):
    """A row for each step. Its clips are only requests, so making one opens no file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.actions = torch.load(folder / "actions.pt")

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: int) -> dict[str, Any]:
        episode, step = divmod(index, STEPS_PER_EPISODE)
        start, end = episode * STEPS_PER_EPISODE / FPS, (episode + 1) * STEPS_PER_EPISODE / FPS
        times = step / FPS + HISTORY
        # A time before the episode takes its first frame and is marked as padding. One that misses a frame raises.
        clips = {
            camera: tv.Clip(self.folder / f"{camera}.mp4", times=times, start=start, end=end, tolerance=1e-4)
            for camera in CAMERAS
        }
        return {**clips, "action": self.actions[index]}


def record_episodes(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for camera in CAMERAS:
        pictures = [picture for motion in MOTIONS for picture in draw(motion, rng, STEPS_PER_EPISODE)]
        write_video(folder / f"{camera}.mp4", pictures, "libsvtav1", keyframe_spacing=2)
    actions = torch.tensor(list(MOTIONS.values()), dtype=torch.float32).repeat_interleave(STEPS_PER_EPISODE, 0)
    torch.save(actions, folder / "actions.pt")
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pipe = (
            tv.videos(Steps(record_episodes(Path(folder))), shuffle=True, seed=0)
            .transform_clips(RandomCrop(56), key="top")
            .transform_clips(Resize(32), key="wrist")
            .batch(32)
            .decode_clips(device=DEVICE, dtype=torch.float32)
        )
        for batch in tv.Loader(pipe):
            shapes = ", ".join(f"{key} {list(batch[key].shape)}" for key in (*CAMERAS, "action"))
            print(f"{shapes}, {batch['top_is_pad'].sum()} frames of padding")


if __name__ == "__main__":
    main()
