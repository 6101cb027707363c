"""Test videos whose frames show their own number, and the plain decode that results are checked against."""

import os
import subprocess
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch

BITS = 10
OPTIONS = {
    "libx264": {
        "crf": "20",
        "preset": "veryfast",
        "x264-params": "keyint={gop}:scenecut=0:b-adapt=0:bframes={b}:ref=3",
    },
    "libx265": {
        "crf": "20",
        "preset": "ultrafast",
        "x265-params": "log-level=none:pools=none:keyint={gop}:min-keyint=1:scenecut=0:b-adapt=0:bframes={b}:open-gop=0"
        ":rc-lookahead=10",
    },
    "libvpx-vp9": {"crf": "24", "b": "0", "g": "{gop}", "cpu-used": "5", "auto-alt-ref": "1", "lag-in-frames": "16"},
    "libvpx": {"crf": "8", "b": "1M", "g": "{gop}", "cpu-used": "8"},
    "libsvtav1": {"crf": "24", "preset": "12", "g": "{gop}", "svtav1-params": "lp=1"},
    "mpeg4": {"qmin": "3", "qmax": "3", "g": "{gop}", "bf": "{b}"},
    "mpeg2video": {"qmin": "3", "qmax": "3", "g": "{gop}", "bf": "{b}"},
}


def draw(number, height=64, width=96):
    """The number in binary across the top quarter, and below it a coloured pattern that moves with the number."""
    y, x = np.mgrid[:height, :width].astype(np.float32)
    waves = [np.sin((x + 2 * number) / period + y / (period + 3) + period) for period in (5, 9, 14)]
    image = (128 + 50 * waves[0][..., None] + 40 * np.stack(waves, axis=-1)).astype(np.uint8)
    image[: height // 4] = 255 * (number >> (np.arange(width) * BITS // width) & 1)[:, None]
    return image


def frame_numbers(frames):
    """The numbers shown by whole, upright frames of shape [..., 3, H, W], as nested lists."""
    height, width = frames.shape[-2:]
    columns = ((torch.arange(BITS) + 0.5) * width / BITS).long()
    levels = frames.cpu()[..., 1, height // 8, columns].float()
    return ((levels > (128 if frames.dtype == torch.uint8 else 0.5)) << torch.arange(BITS)).sum(-1).tolist()


def write_video(
    path,
    num_frames=60,
    *,
    first=0,
    height=64,
    width=96,
    fps=30,
    codec="libx264",
    pixel_format="yuv420p",
    gop=16,
    b_frames=3,
    params="",
    options=None,
    container_options=None,
    pts=None,
    images=None,
    matrix=None,
):
    """Encode the frames numbered from `first`, or `images`. `params` are added to x264's or x265's own."""
    images = [draw(first + n, height, width) for n in range(num_frames)] if images is None else images
    if codec == "libx265" and len(images) < 3:
        b_frames = 0  # none would fit, and x265 would take the decoding times from uninitialised memory
    settings = {key: value.format(gop=gop, b=b_frames) for key, value in OPTIONS.get(codec, {}).items()}
    if params:
        settings[f"{codec[3:]}-params"] += f":{params}"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, Fraction(fps), settings | (options or {}))
        encoder = stream.codec_context
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = pixel_format, 1
        if matrix:
            a, b, c, d = (value << 16 for value in matrix)
            stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
        for n, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, format="rgb24")
            frame.pts, frame.time_base = n if pts is None else pts[n], 1 / Fraction(fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    # As root, SVT-AV1 leaves this thread real-time, which starves all others.
    if hasattr(os, "sched_getscheduler") and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def made_by_ffmpeg(request, path, *passes):
    """Run FFmpeg's program with each string of options. The folder TORCHVID_STREAMS keeps the result, if it is set.

    A GPU machine without the program can be given that folder.
    """
    path = Path(os.environ.get("TORCHVID_STREAMS", path.parent)) / path.name
    for options in () if path.exists() else passes:
        command = [request.getfixturevalue("ffmpeg"), "-v", "error", "-y", *options.split(), path.name]
        subprocess.run(command, cwd=path.parent, check=True)
    return path


def remux(source, target, edit=lambda packets: packets, container_options=None):
    """Copy a video into another file, passing the list of its packets through `edit`."""
    with av.open(str(source)) as original, av.open(str(target), "w", container_options=container_options) as copy:
        stream = copy.add_stream_from_template(original.streams.video[0], opaque=True)
        for packet in edit([packet for packet in original.demux(video=0) if packet.size]):
            packet.stream = stream
            copy.mux(packet)
    return target


def decode_sequentially(path):
    """Every frame, as PyAV gives it from the first packet to the last."""
    with av.open(str(path)) as container:
        stream = container.streams.best("video")
        stream.codec_context.flags |= av.codec.context.Flags.unaligned
        return list(container.decode(stream))
