"""Test files with sound, and the plain decode of a whole track that results are checked against."""

from fractions import Fraction

import av
import numpy as np
import torch

ENCODERS = {"mp3": "libmp3lame", "opus": "libopus"}
PLAIN_AAC = {"aac_pns": "0", "aac_coder": "fast"}  # Without noise substitution, which differs after a seek.
FLASHES = 12, 37, 58  # frames
FPS = 25
# A codec, and a container.
KINDS = [
    *("aac.mp4", "aac.mov", "aac.mkv", "aac.ts", "aac.flv", "aac.m4a", "aac.aac"),
    *("mp3.mp4", "mp3.avi", "mp3.mkv", "mp3.mp3", "mp2.mpg"),
    *("opus.webm", "opus.mp4", "opus.ogg", "vorbis.webm", "vorbis.ogg"),
    *("flac.mkv", "flac.mp4", "flac.flac", "alac.m4a"),
    *("ac3.mp4", "ac3.ts", "ac3.mkv", "eac3.mp4"),
    *("pcm_s16le.mov", "pcm_s16le.avi", "pcm_s24le.wav", "pcm_f32le.mkv", "adpcm_ima_wav.wav"),
]
SOUND_ONLY = {".m4a", ".aac", ".mp3", ".ogg", ".flac", ".wav"}


def tune(seconds=3.0, rate=44100, channels=2):
    """A rising tone in each channel, so that no two stretches are alike, and a shift by one sample shows."""
    time = np.arange(round(seconds * rate)) / rate
    waves = [np.sin(2 * np.pi * (300 + 170 * channel + 400 * time) * time) for channel in range(channels)]
    return 0.3 * np.stack(waves)


def beeps(rate, start=0.0, seconds=3.0):
    """Silence from `start`, but for a beep as each flash begins."""
    time = start + np.arange(round(seconds * rate)) / rate
    is_on = sum((time >= frame / FPS) & (time < (frame + 1) / FPS) for frame in FLASHES)
    return np.stack([0.5 * is_on * np.sin(2 * np.pi * 2000 * time)] * 2)


def write_sound(
    path,
    codec="aac",
    samples=None,
    *,
    rate=44100,
    start=0.0,
    video_start=0,
    frames=75,
    fps=FPS,
    options=None,
    container_options=None,
    edit=lambda packets: packets,
):
    """Encode sound that starts at `start` seconds, and dark frames with flashes that start at frame `video_start`.

    The list of the sound's packets passes through `edit`. With no frames there is no video, and with no codec no sound.
    """
    samples = tune(rate=rate) if samples is None else samples
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(samples)]
    with av.open(str(path), "w", container_options=container_options) as container:
        packets = []
        if frames:
            name = {".webm": "libvpx", ".avi": "mpeg4", ".mpg": "mpeg2video"}.get(path.suffix, "libx264")
            video = container.add_stream(name, fps, {"g": "12"}, width=64, height=48, pix_fmt="yuv420p", thread_count=1)
        if codec:
            settings = {"strict": "experimental"} | (options or (PLAIN_AAC if codec == "aac" else {}))
            sound = container.add_stream(ENCODERS.get(codec, codec), rate, settings, layout=layout)
            whole = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32), "fltp", layout)
            whole.sample_rate, whole.pts, whole.time_base = rate, round(start * rate), Fraction(1, rate)
            pieces = av.AudioResampler("fltp", layout, rate, frame_size=1000)
            pieces = [*pieces.resample(whole), *pieces.resample(None), None]
            packets += edit([packet for piece in pieces for packet in sound.encode(piece)])
        for number in range(video_start, frames):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), 255 * (number in FLASHES), np.uint8), "rgb24")
            frame.pts, frame.time_base = number, 1 / Fraction(fps)
            packets += video.encode(frame)
        packets += video.encode(None) if frames else []
        container.mux(packets)
    return path


def write_kind(folder, kind):
    path = folder / kind
    return write_sound(
        path, path.stem, rate=48000 if path.stem == "opus" else 44100, frames=25 * (path.suffix not in SOUND_ONLY)
    )


def decode_whole(path, rate=None, layout=None):
    """All samples as PyAV gives them, from the first packet to the last, and when the first of them plays."""
    with av.open(str(path)) as container:
        stream = container.streams.best("audio")
        frames = list(container.decode(stream))
        begin = frames[0].time or 0.0
        resampler = av.AudioResampler("fltp", layout, rate)
        for frame in frames:
            frame.pts = None
        parts = [part.to_ndarray() for frame in [*frames, None] for part in resampler.resample(frame)]
    return torch.from_numpy(np.concatenate(parts, axis=1)), begin
