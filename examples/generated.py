"""The small videos that the examples use when they are given no data: a pattern that drifts across the picture."""

import json
import os
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray

FPS = 30
SIDE = 64
# Down and across. A horizontal flip keeps each class.
MOTIONS = {"falling": (1, 0), "rising": (-1, 0), "sliding": (0, 1), "still": (0, 0)}

os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder prints its settings otherwise


def draw(motion: str, rng: np.random.Generator, num_frames: int = 32) -> list[NDArray[np.uint8]]:
    """Frames of random coloured blobs. The picture wraps around, so no single frame gives the motion away."""
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE)))
    blobs = np.fft.ifft2(np.fft.fft2(rng.normal(size=(3, SIDE, SIDE))) * (frequency < 0.08)).real
    picture = (128 + 50 * blobs / blobs.std()).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
    velocity = np.multiply(MOTIONS[motion], (1, rng.choice([-1, 1]))) * rng.uniform(0.5, 1.5)
    return [np.roll(picture, (velocity * n).round().astype(int), axis=(0, 1)) for n in range(num_frames)]


def write_video(
    path: Path, pictures: list[NDArray[np.uint8]], encoder: str = "libx264", keyframe_spacing: int = 16
) -> Path:
    """Encode RGB pictures."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(encoder, FPS, {"g": str(keyframe_spacing), "threads": "1"})
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode(None))
    # As root, SVT-AV1 leaves this thread real-time, which starves all others.
    if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def write_class_folders(root: Path, videos_per_class: int, seed: int = 0) -> Path:
    """A folder of videos for each motion."""
    rng = np.random.default_rng(seed)
    for motion in MOTIONS:
        for number in range(videos_per_class):
            write_video(root / motion / f"{number:03}.mp4", draw(motion, rng))
    return root


def write_robot_dataset(root: Path, length: int = 24) -> Path:
    """In LeRobot's format v2.0. Each episode has a motion, which its two cameras show and which is its action."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, cameras = np.random.default_rng(0), ["observation.images.top", "observation.images.wrist"]
    for folder in ("data", "meta"):
        (root / folder).mkdir()
    for number, (motion, action) in enumerate(MOTIONS.items()):
        for camera in cameras:
            write_video(root / f"videos/{camera}/{number}.mp4", draw(motion, rng, length), "libsvtav1", 2)
        shared = {"action": np.array(action, np.float32), "episode_index": number, "task_index": number}
        frames = [shared | {"timestamp": frame / FPS} for frame in range(length)]
        pq.write_table(pa.Table.from_pylist(frames), root / f"data/{number}.parquet")
    actions = np.array(list(MOTIONS.values()))
    info = {
        "codebase_version": "v2.0",
        "fps": FPS,
        "chunks_size": 1000,
        "data_path": "data/{episode_index}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
        "features": {camera: {"dtype": "video", "shape": [SIDE, SIDE, 3]} for camera in cameras},
    }
    documents: dict[str, list[object]] = {
        "info.json": [info],
        "stats.json": [{"action": {"mean": actions.mean(0).tolist(), "std": actions.std(0).tolist()}}],
        "episodes.jsonl": [{"episode_index": number, "length": length} for number in range(len(MOTIONS))],
        "tasks.jsonl": [{"task_index": number, "task": motion} for number, motion in enumerate(MOTIONS)],
    }
    for name, lines in documents.items():
        (root / "meta" / name).write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return root
