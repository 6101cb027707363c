"""Checks every way of asking for frames against PyAV's decode of the whole file from its first packet."""

import random

import av
import numpy as np
import reference
import torch

import torchvid as tv

MATRIX_NAMES = {1: "bt709", 9: "bt2020"}
CENTRED_CHROMA = "mjpeg", "mpeg1video", "flv1", "h263", "theora", "webp", "webp_anim"


def shown_frames(path):
    """Yields what a player shows: it passes over packets that fail, such as those before the first keyframe."""
    with av.open(str(path)) as container:
        stream = container.streams.best("video")
        stream.codec_context.thread_count = 1
        stream.codec_context.flags |= av.codec.context.Flags.unaligned
        if stream.codec_context.name == "h264":
            stream.codec_context.options = {"strict": "1"}  # or it drops frames while it learns the reordering delay
        for packet in container.demux(stream):
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                continue


def to_rgb(frame, size, site, colour=None):
    """Levels from 0 to 255, as [3, H, W], by the frame's own tags and not by torchvid's table."""
    layout = frame.format
    if layout.is_rgb or layout.has_palette or layout.name == "ya8":
        is_deep = layout.components[0].bits > 8
        return frame.to_ndarray(format="rgb48le" if is_deep else "rgb24").transpose(2, 0, 1) / (257 if is_deep else 1)
    is_full = frame.color_range == 2 or layout.name.startswith("gray")
    matrix, is_full = colour or (MATRIX_NAMES.get(frame.colorspace, "bt601"), is_full)
    if planar := {"yuyv422": "yuv422p", "nv12": "yuv420p"}.get(layout.name):
        frame = frame.reformat(format=planar)
    return 255 * reference.convert(frame, size=size, matrix=matrix, full=is_full, site=site)


def upright(image, frame):
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5])
    return (image.swapaxes(1, 2) if b else image)[:, :: b or d, :: a or c]


def check_pixels(path, decoder, step=1, colours=None):
    """Compare every `step`-th frame with the sequential decode's, and return those frames and all of its times."""
    site = (0.5, 0.5) if decoder.metadata.codec in CENTRED_CHROMA else (0.5, 0)
    frames, times, first = decoder[::step].cpu(), [], None
    for index, frame in enumerate(shown_frames(path)):
        first = first or frame
        times.append(frame.time)
        if index % step == 0 and index < len(decoder):
            expected = upright(to_rgb(frame, (first.height, first.width), site, colours and colours[index]), first)
            error = np.abs(frames[index // step].numpy() - expected).max()
            assert error <= 1.5, f"frame {index} is off by {error:.1f} levels"
    assert len(decoder) == len(times)
    return frames, times


def check_access(path, frames, device, step=1):
    """However they are asked for, frames `step` apart must be the very bytes of `frames`."""
    generator, count = random.Random(0), len(frames)
    decoder = tv.VideoDecoder(path, device=device, hdr="keep")
    for order in generator.sample(range(count), count), range(count), range(1 % count, count, 3):
        for n in order:
            assert torch.equal(decoder[n * step].cpu(), frames[n]), f"frame {n * step} of {order}"
    for start in range(0, count, 5):
        assert torch.equal(decoder[start * step : (start + 5) * step : step].cpu(), frames[start : start + 5]), start
    picks = torch.tensor([[generator.randrange(count) for _ in range(4)] for _ in range(3)])
    assert torch.equal(decoder.get_frames_at(picks[0] * step).data.cpu(), frames[picks[0]])
    clips = [tv.Clip(path, indices=(row * step).tolist()) for row in picks]
    assert torch.equal(tv.decode(clips, device=device, hdr="keep")["video"].cpu(), frames[picks])


def readable_frames(path, frames, device="cpu", **options):
    """The indices that give a frame, which must be the right one, asked for in turn and then each alone."""
    found = []
    for step in 1, -1:
        decoder = tv.VideoDecoder(path, device=device, **options)
        found.append(set())
        for index in range(len(decoder))[::step]:
            try:
                assert torch.equal(decoder[index], frames[index]), f"frame {index} is wrong"
                found[-1].add(index)
            except tv.DamagedVideoError as error:
                assert str(path) in str(error)
    assert found[0] >= found[1]
    return found[1]
