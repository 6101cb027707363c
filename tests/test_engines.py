"""Both engines give the pictures of a sequential decode, bit for bit, while dropping what they can."""

import numpy as np
import pytest
import reference
import torch
from videos import decode_sequentially, frame_numbers, made_by_ffmpeg, write_video

import torchvid as tv
from torchvid.engine import Look, Stats, Video, get_route, layout_of, resolve_device
from torchvid.samplers import RandomIndexClips
from torchvid.transforms import Framing, RandomResizedCrop

SIZE = {"height": 150, "width": 178}
STREAMS = {
    "h264.mp4": {},
    "h264_open.mp4": {"params": "open-gop=1"},
    "h264_cavlc_slices.mkv": {"params": "cabac=0:slices=3:ref=8:bframes=5"},
    "h264_mbaff.ts": {"params": "interlaced=1", "height": 152},
    "hevc.mp4": {"codec": "libx265"},
    "hevc_open.mp4": {"codec": "libx265", "params": "open-gop=1"},
    "hevc_layers.mp4": {"codec": "libx265", "params": "temporal-layers=2"},
    "hevc_10.mp4": {"codec": "libx265", "pixel_format": "yuv420p10le"},
    "hevc_444.mp4": {"codec": "libx265", "pixel_format": "yuv444p"},
    "vp8.webm": {"codec": "libvpx", "gop": 30},
    "vp8_partitions.webm": {"codec": "libvpx", "options": {"slices": "4", "error-resilient": "default+partitions"}},
    **{f"vp8_version_{n}.webm": {"codec": "libvpx", "options": {"profile": str(n)}} for n in (1, 2, 3)},
    "vp9.webm": {"codec": "libvpx-vp9", "gop": 30},
    "vp9_odd.mp4": {"codec": "libvpx-vp9", "height": 151, "width": 179},
}
# PyAV's encoder makes neither 10-bit VP9 nor hidden frames, so FFmpeg's program does, in two passes.
WITH_HIDDEN = "-f lavfi -i testsrc2=s=180x152:d=2.4 -g 30 -cpu-used 4 -auto-alt-ref 1 -lag-in-frames 25 -c:v"
MADE_BY_FFMPEG = {
    "vp8_hidden.webm": "libvpx",
    "vp9_hidden.webm": "libvpx-vp9 -pix_fmt yuv420p",
    "vp9_10.mp4": "libvpx-vp9 -pix_fmt yuv420p10le",
}


@pytest.fixture(scope="module", params=[*STREAMS, *MADE_BY_FFMPEG])
def stream(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("engines")
    if name in STREAMS:
        return write_video(folder / name, **SIZE | STREAMS[name])
    return made_by_ffmpeg(request, folder / name, *(f"{WITH_HIDDEN} {MADE_BY_FFMPEG[name]} -pass {n}" for n in (1, 2)))


def decode_samples(path, frames, device):
    """Y, U and V at every pixel."""
    route, table = get_route(resolve_device(device), "nvdec" if device == "cuda" else "cpu", 2), Video(path).table
    height, width, _ = table.upright_shape
    out, stats = route.device.allocate((len(frames), 3, height, width), torch.float32), Stats()
    whole = (0, 0, height, width)
    framing = Framing(whole, whole, (height, width), False, False)
    slot = frames, [framing], out.data_ptr(), layout_of(out.shape, out.stride(), "CHW")
    route.submit(
        [(table.handle, [slot], 1, None, False, None, None)], [path], Look(out.dtype, keeps_yuv=True), out, stats
    ).finish()
    return out.cpu().double().numpy(), stats.snapshot()


def samples_of(frame):
    """What decode_samples must give for one of PyAV's frames."""
    planes = []
    for plane in reference.planes_of(frame):
        # Doubling chroma takes quarters and halves of whole numbers, which float32 holds exactly.
        rows, columns = (
            reference.weights(n, round(full / n), site, 0, full, 0, full, full, reference.triangle)
            for n, full, site in zip(plane.shape, (frame.height, frame.width), (0.5, 0), strict=True)
        )
        planes.append(rows @ plane @ columns.T)
    return np.stack(planes) / 2 ** frame.format.components[0].bits


def test_decoded_samples_equal_a_sequential_decode(stream, device):
    truth = np.stack([samples_of(frame) for frame in decode_sequentially(stream)[:60]])
    for frames in (np.arange(3, 60, 4), np.array([59, 14, 15, 16, 31, 14]), np.arange(60)):
        samples, stats = decode_samples(stream, frames, device)
        assert stats["nvdec_share"] == (device == "cuda"), stats["fallbacks"]
        assert np.array_equal(samples, truth[frames])


def test_unwanted_b_frames_are_not_decoded(tmp_path, device):
    _, stats = decode_samples(write_video(tmp_path / "a.mp4", 33, gop=33, **SIZE), np.array([32]), device)
    assert stats["nvdec_pictures"] + stats["cpu_pictures"] == 1 + 8 + 7  # the keyframe, each P and each middle B


@pytest.mark.gpu
def test_pixels_do_not_depend_on_the_engine(stream):
    clips = [
        tv.Clip(stream).with_sampler(RandomIndexClips(6, 3), (n,)).with_transforms([RandomResizedCrop(57)], (n,))
        for n in range(8)
    ]
    nvdec, cpu = (tv.decode(clips, device="cuda", dtype=torch.float32, engine=e)["video"] for e in ("nvdec", "cpu"))
    assert torch.equal(nvdec, cpu)
    assert (nvdec.cpu() - tv.decode(clips, dtype=torch.float32)["video"]).abs().max() < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("step", [1, 3])
def test_reading_onward_stays_on_nvdec(stream, step):
    decoder = tv.VideoDecoder(stream, device="cuda")
    frames = torch.stack([decoder[index] for index in range(0, 60, step)])
    assert torch.equal(frames, tv.VideoDecoder(stream, device="cuda", engine="cpu")[::step])
    assert decoder.stats["nvdec_share"] == 1
    assert decoder.stats["nvdec_pictures"] < 100


@pytest.mark.gpu
@pytest.mark.parametrize("codec", ["libx264", "libvpx"])
def test_decoders_are_resized_between_videos(tmp_path, codec):
    sizes = [(64, 96), (720, 1280), (338, 190), (1400, 800), (50, 50), (1080, 1920)]
    paths = [
        write_video(tmp_path / f"{h}.mkv", 5, first=10 * n, height=h, width=w, codec=codec)
        for n, (h, w) in enumerate(sizes)
    ]
    expected = tv.decode(paths, device="cuda", engine="cpu", ragged=True)["video"]
    order = np.random.default_rng(0).integers(len(paths), size=120).tolist()
    loader = tv.Loader(
        tv.videos([paths[n] for n in order]).batch(6).decode_clips(device="cuda", engine="nvdec", ragged=True)
    )
    clips = [clip for batch in loader for clip in batch["video"]]
    assert all(torch.equal(clip, expected[n]) for clip, n in zip(clips, order, strict=True))
    assert loader.stats["nvdec_share"] == 1, loader.stats["fallbacks"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"codec": "mpeg4"}, "always decoded on the CPU"),
        ({"codec": "libvpx", "height": 151, "width": 179}, "format is not the stream's"),
        ({"pixel_format": "yuv444p"}, "does not decode h264 yuv444p"),
        ({"codec": "libx265", "height": 48}, "only from"),
    ],
)
def test_the_cpu_decodes_what_nvdec_cannot(tmp_path, settings, reason):
    decoder = tv.VideoDecoder(write_video(tmp_path / "a.mkv", 20, **settings), device="cuda", engine="nvdec")
    frames = decoder[2:20:3]
    assert frames.is_cuda
    assert frame_numbers(frames) == list(range(2, 20, 3))
    assert reason in str(decoder.cpu_fallback)
    assert decoder.stats["nvdec_pictures"] == 0


@pytest.mark.gpu
def test_a_run_may_be_uploaded_in_several_parts_and_launches(tmp_path):
    for name, count, size in ("many.mp4", 80, SIZE), ("large.mp4", 12, {"height": 1080, "width": 1920}):
        path = write_video(tmp_path / name, count, gop=count, **size)
        nvdec, cpu = (tv.decode([path], device="cuda", engine=e, num_threads=1)["video"] for e in ("nvdec", "cpu"))
        assert frame_numbers(cpu) == [list(range(count))]
        assert torch.equal(nvdec, cpu)


@pytest.mark.parametrize("name", ["h264.mp4", "hevc.mp4", "vp9.webm"])
def test_a_decoder_that_is_used_again_gives_what_a_new_one_does(tmp_path, name):
    paths = [write_video(tmp_path / f"{n}{name}", first=100 * n, **SIZE | STREAMS[name]) for n in range(3)]
    clips = [tv.Clip(paths[n % 3], [32 + n, 57 - n]) for n in range(9)]
    used_again = [tv.decode([clip], num_threads=1)["video"] for clip in clips]
    for clip, frames in zip(clips, used_again, strict=True):
        tv.empty_cache()
        assert torch.equal(frames, tv.decode([clip], num_threads=1)["video"])
