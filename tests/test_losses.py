"""A file that lacks data is reported, gives only right frames, and keeps the indices of those that it still has."""

import random
import re
from functools import cache

import av
import numpy as np
import pytest
import surgery
import torch
from kinds import AV1, HEVC, MPEG2, MPEG4, OPEN_H264, OPEN_HEVC, VP8, VP9
from PIL import Image
from sequential import readable_frames
from videos import draw, frame_numbers, remux, write_video

import torchvid as tv

FRAMES, GOP, CELL = 64, 8, 188
SMALL_CLUSTERS = {"container_options": {"cluster_size_limit": "2000"}}
FRAGMENTS = "frag_keyframe+empty_moov+default_base_moof"
FILES = {
    "h264.mkv": SMALL_CLUSTERS,
    "hevc.mkv": OPEN_HEVC,
    "vp8.webm": VP8,
    "vp9.webm": VP9,
    "av1.webm": AV1,
    "h264.avi": {},
    "mpeg4.avi": MPEG4,
    "mjpeg.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "h264.flv": {},
    "wmv2.wmv": {"codec": "wmv2", "options": {"g": str(GOP), "qmax": "3"}},
    "indexed.mp4": {"container_options": {"movflags": f"{FRAGMENTS}+global_sidx"}},
    "fragments.mp4": {"container_options": {"movflags": FRAGMENTS}},
    "mpeg4.mp4": MPEG4 | {"container_options": {"movflags": "faststart"}},
    "vp8.ogv": VP8 | {"container_options": {"page_duration": "100000"}},
    "h264.ts": {},
    "open_h264.ts": OPEN_H264,
    "hevc.ts": OPEN_HEVC,
    "mpeg2.ts": MPEG2,
    "h264.m2ts": {},
    "mpeg2.mpg": MPEG2,
    "h264.h264": {"b_frames": 0},
}
TRANSPORT = [name for name in FILES if name.endswith("ts")]
STATING_NO_LENGTH = {*TRANSPORT, "fragments.mp4", "vp8.ogv", "mpeg2.mpg", "h264.h264"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")

    @cache
    def make(name, device="cpu"):
        path = write_video(folder / name, FRAMES, height=144, width=160, **FILES[name] | {"gop": GOP})
        assert tv.check(path).bad == []
        return path.read_bytes(), tv.VideoDecoder(path, device=device)[:]

    return make


def written(path, data):
    path.write_bytes(data)
    return path


def starts(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size and packet.pos is not None]


def errors_of_check(path):
    return [bad.error for bad in tv.check(path).bad]


@pytest.mark.parametrize("name", [name for name in FILES if name not in STATING_NO_LENGTH])
def test_file_that_is_shorter_than_it_says(tmp_path, original, name):
    data, frames = original(name)
    positions = starts(written(tmp_path / name, data))
    for size in positions[27], positions[34] + 20, int(0.7 * len(data)):
        path = written(tmp_path / f"{size}_{name}", data[:size])
        assert errors_of_check(path) == ["TruncatedVideoError"]
        decoder, readable = tv.VideoDecoder(path), readable_frames(path, frames)
        assert abs(len(decoder) - FRAMES) <= 2 or name == "wmv2.wmv"  # whose duration FFmpeg withholds
        assert readable >= set(range(sum(position < size for position in positions) - GOP))
        for key in -1, slice(None):
            with pytest.raises(tv.TruncatedVideoError, match="cut short"):
                decoder[key]
    assert [bad.error for bad in tv.prepare(path, tmp_path / "out").bad] == ["TruncatedVideoError"]


@pytest.mark.parametrize("name", sorted(STATING_NO_LENGTH))
def test_stream_that_ends_within_a_unit(tmp_path, original, name):
    data, frames = original(name)
    positions = starts(written(tmp_path / name, data))
    for size in (
        [positions[-1] + 50] if name.endswith(("ogv", "mpg")) else [at + CELL + 50 for at in positions[24:48:8]]
    ):
        path = written(tmp_path / f"{size}_{name}", data[:size])
        assert readable_frames(path, frames) >= set(range(16))
        assert errors_of_check(path) == ["TruncatedVideoError"] or name == "h264.h264"  # which has no units


def test_apng_that_is_cut_or_broken_never_passes_for_a_shorter_one(tmp_path):
    path = write_video(tmp_path / "a.apng", 12, codec="apng", pixel_format="rgb24")
    data, frames = path.read_bytes(), tv.VideoDecoder(path)[:]
    assert errors_of_check(written(tmp_path / "padded.apng", data + bytes(100))) == []
    assert readable_frames(written(tmp_path / "no_end.apng", data[:-12]), frames) >= set(range(11))
    sixth = [match.start() - 4 for match in re.finditer(b"fcTL", data)][5]
    for at in sixth, sixth + 3, sixth + 20, sixth + 38, sixth + 44, sixth + 80:
        broken = data[:at] + bytes(40) + data[at + 40 :]
        for number, damaged in enumerate([data[:at], broken, data[:at] + data[at + 7 :]]):
            path = written(tmp_path / f"{at}_{number}.apng", damaged)
            readable = readable_frames(path, frames)
            assert readable >= set(range(4)) and 5 not in readable
            with pytest.raises(tv.DamagedVideoError):
                tv.VideoDecoder(path)[:]


@pytest.mark.parametrize("pixel_format", ["rgb24", "pal8"])
def test_a_flipped_bit_in_an_apng_moves_no_frame(tmp_path, pixel_format):
    images = [Image.new("RGB", (8, 8), (50 * n, 20, 30)) for n in range(4)]
    if pixel_format == "pal8":
        colours = Image.fromarray(np.concatenate(images)).quantize(4)
        images = [image.quantize(palette=colours) for image in images]
    images[0].save(path := tmp_path / "a.apng", "PNG", save_all=True, append_images=images[1:])
    data, frames = path.read_bytes(), tv.VideoDecoder(path)[:]
    second = data.index(b"fcTL", data.index(b"IDAT")) - 4
    flips = [(at, 1) for at in range(second, second + 50)] + [(m.start(), 32) for m in re.finditer(b"PLTE", data)]
    for at, bit in flips:
        path = written(tmp_path / f"{at}.apng", data[:at] + bytes([data[at] ^ bit]) + data[at + 1 :])
        with pytest.raises(tv.VideoError):
            readable_frames(path, frames)
            tv.VideoDecoder(path)[:]


def test_fragmented_mp4_that_ends_between_the_fragments_of_its_index(tmp_path, original):
    data, frames = original("indexed.mp4")
    path = written(tmp_path / "a.mp4", data[: data.rindex(b"moof") - 4])
    assert errors_of_check(path) == ["TruncatedVideoError"]
    assert readable_frames(path, frames) == set(range(FRAMES - GOP))


@pytest.mark.parametrize("name", ["h264.mkv", "mpeg4.avi"])
def test_file_that_lacks_only_its_index_is_reported_and_gives_every_frame(tmp_path, original, name):
    data, frames = original(name)
    path = written(tmp_path / name, data[:-20])
    assert errors_of_check(path) == ["TruncatedVideoError"]
    assert torch.equal(tv.VideoDecoder(path)[:], frames)


@pytest.mark.parametrize("name", ["h264.mkv", "vp9.webm", "mpeg4.avi", "h264.flv"])
def test_download_whose_end_was_never_filled_in(tmp_path, original, name):
    data, frames = original(name)
    path = written(tmp_path / name, data[: len(data) // 2].ljust(len(data), b"\0"))
    assert errors_of_check(path) == ["TruncatedVideoError"]
    assert set(range(16)) <= readable_frames(path, frames) <= set(range(40))


@pytest.mark.parametrize("name", sorted(set(FILES) - {"h264.h264"}))
@pytest.mark.parametrize(
    "trailer", [bytes(70_000), b"\n", b"TAGa title".ljust(128, b"\0")], ids=["zeros", "newline", "ID3"]
)
def test_bytes_after_the_end_are_no_loss(tmp_path, original, name, trailer):
    data, frames = original(name)
    path = written(tmp_path / name, data + trailer)
    assert errors_of_check(path) == []
    assert torch.equal(tv.VideoDecoder(path)[:], frames)


@pytest.mark.parametrize("name", sorted(set(FILES) - {"h264.h264", "mpeg4.mp4", "fragments.mp4", "indexed.mp4"}))
def test_lost_block_is_damage_and_later_frames_keep_their_indices(tmp_path, original, name, device):
    (data, frames), generator = original(name, device), random.Random(name)
    positions = starts(written(tmp_path / name, data))
    for round_, fill in enumerate([bytes, bytes, generator.randbytes]):
        start, size = (
            generator.randrange(positions[len(positions) // 4], positions[len(positions) // 2]),
            max(len(data) // 12, 4096),
        )
        path = written(tmp_path / f"{round_}_{name}", data[:start] + fill(size) + data[start + size :])
        assert errors_of_check(path) == ["DamagedVideoError"]
        assert len(tv.VideoDecoder(path)) == FRAMES
        assert {*range(GOP), *range(FRAMES - GOP, FRAMES)} <= readable_frames(path, frames, device)


@pytest.mark.parametrize("name", ["h264.mkv", "vp9.webm", "mpeg4.avi"])
def test_loss_of_the_first_packets(tmp_path, original, name):
    data, frames = original(name)
    start = starts(written(tmp_path / name, data))[0] - 8
    path = written(tmp_path / f"lost_{name}", data[:start] + bytes(30) + data[start + 30 :])
    assert errors_of_check(path) == ["DamagedVideoError"]
    assert readable_frames(path, frames) >= set(range(2 * GOP, FRAMES))


@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts", "mpeg2.ts"])
def test_transport_stream_that_lost_any_one_packet_or_cell(tmp_path, original, name, device):
    data, frames = original(name, device)
    positions = starts(written(tmp_path / name, data))
    whole = [(positions[n], positions[n + 1]) for n in range(21, 21 + GOP)]
    cells = [(at + CELL, at + 2 * CELL) for at, _ in whole if data[at + CELL : at + CELL + 3] == b"G\1\0"]
    for start, stop in whole + cells:
        path = written(tmp_path / f"{start}_{name}", data[:start] + data[stop:])
        assert errors_of_check(path) == ["DamagedVideoError"]
        assert len(tv.VideoDecoder(path)) == FRAMES
        assert {*range(14), *range(42, FRAMES)} <= readable_frames(path, frames, device)


@pytest.mark.parametrize("name", TRANSPORT)
@pytest.mark.parametrize("byte", [b"\0", b"\xff"])
def test_padding_in_a_transport_stream_loses_nothing(tmp_path, original, name, byte):
    data, frames = original(name)
    middle = starts(written(tmp_path / name, data))[24] + 2 * (CELL + 4 * name.endswith("m2ts"))
    path = written(tmp_path / f"padded_{name}", data[:middle] + 100_000 * byte + data[middle:] + 100_001 * byte)
    assert errors_of_check(path) == []
    assert torch.equal(tv.VideoDecoder(path)[:], frames)


@pytest.mark.parametrize("suffix", ["ts", "mkv", "mp4"])
@pytest.mark.parametrize("source", ["h264.mkv", "hevc.mkv"])
def test_reference_that_was_lost_before_muxing(tmp_path, original, source, suffix, device):
    """The container is whole, so only the slices' headers show it."""
    data, frames = original(source, device)
    with av.open(str(written(tmp_path / source, data))) as container:
        packets = [packet for packet in container.demux() if packet.size]
    keyframe = next(n for n in range(20, FRAMES) if packets[n].is_keyframe)
    for lost in keyframe, next(n for n in range(keyframe, FRAMES) if packets[n].pts > packets[keyframe].pts):
        path = remux(
            written(tmp_path / source, data), tmp_path / f"{lost}.{suffix}", lambda p, n=lost: p[:n] + p[n + 1 :]
        )
        if suffix == "mp4":  # whose index says which frames there are
            frames_left = frames[np.rint(30 * tv.VideoDecoder(path).timeline.pts).astype(int)]
            assert tv.check(path, deep=True).bad
        else:
            frames_left = frames
            assert errors_of_check(path) == ["DamagedVideoError"]
        assert {*range(14), *range(42, FRAMES - 1)} <= readable_frames(path, frames_left, device)


@pytest.mark.parametrize(
    "settings",
    [
        {"params": "b-pyramid=strict:weightp=2:ref=6:bframes=7:open-gop=1"},
        {"params": "tff=1:weightb=1:cabac=0:slices=2"},
        {"params": "b-pyramid=none:intra-refresh=1:ref=1"},
        HEVC | {"params": "temporal-layers=3:bframes=7:ref=5:open-gop=1"},
        HEVC | {"params": "radl=2:min-keyint=40:weightb=1"},
    ],
    ids=str,
)
def test_intact_streams_lack_no_reference(tmp_path, settings):
    fading = [(draw(n) * (1 - n % 20 / 40)).astype(np.uint8) for n in range(90)]  # for weighted prediction
    path = write_video(tmp_path / "a.ts", images=fading, gop=40, **settings)
    assert tv.check(path, deep=True).bad == []


def test_avi_that_was_written_to_a_pipe_states_no_length(tmp_path, original):
    data, frames = original("mpeg4.avi")
    at = data.index(b"strh") + 40
    path = written(tmp_path / "a.avi", data[:at] + (1 << 30).to_bytes(4, "little") + data[at + 4 : len(data) // 2])
    assert errors_of_check(path) == ["TruncatedVideoError"]
    assert len(readable_frames(path, frames)) < len(tv.VideoDecoder(path)) < FRAMES


def test_joined_segments_of_a_varying_rate_lose_nothing(tmp_path):
    times = np.cumsum(np.tile([1, 1, 3, 1, 1, 1, 4, 1], 4)).tolist()
    options = {"b_frames": 0, "container_options": {"avoid_negative_ts": "disabled"}}
    parts = [write_video(tmp_path / f"{n}.ts", 14, first=n, pts=times[n:], **options) for n in (0, 14)]
    path = surgery.concatenate(tmp_path / "a.ts", *parts)
    assert errors_of_check(path) == []
    assert frame_numbers(tv.VideoDecoder(path)[:]) == list(range(28))


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_hevc_whose_slice_ends_in_zeros_is_damaged(tmp_path, original, suffix, device):
    data, frames = original("hevc.mkv", device)
    path = remux(written(tmp_path / "a.mkv", data), tmp_path / f"b.{suffix}")
    data, (offset, size, frame) = path.read_bytes(), max(surgery.packet_spans(path)[20:30], key=lambda span: span[1])
    path.write_bytes(data[: offset + size - 100] + bytes(100) + data[offset + size :])
    assert frame not in readable_frames(path, frames, device)


def test_a_length_that_no_file_could_have_costs_little(tmp_path, original):
    data, _ = original("vp9.webm")
    at = data.index(b"\x44\x89\x88") + 3  # the duration
    path = written(tmp_path / "a.webm", data[:at] + np.array(1e300, ">f8").tobytes() + data[at + 8 : len(data) // 2])
    decoder = tv.VideoDecoder(path)
    assert frame_numbers(decoder[3]) == 3
    assert len(decoder) < 2_000_000


@pytest.mark.parametrize("name", ["vp9.webm", "av1.webm"])
def test_zeroed_sector_within_a_picture_is_damage_though_decoders_accept_it(tmp_path, original, name, device):
    data, frames = original(name, device)
    offset, size, frame = surgery.packet_spans(written(tmp_path / name, data))[2 * GOP]
    path = written(tmp_path / f"zeroed_{name}", data[: offset + size - 600] + bytes(512) + data[offset + size - 88 :])
    assert errors_of_check(path) == ["DamagedVideoError"]
    assert readable_frames(path, frames, device) == set(range(FRAMES)) - set(range(frame, frame + GOP))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["vp8.webm", "vp9.webm", "av1.webm"])
def test_filled_block_has_the_same_outcome_on_both_devices(tmp_path, original, name):
    def outcome(source, **options):
        try:
            return tv.decode([source], **options)["video"].cpu().int()
        except tv.DamagedVideoError:
            return None

    (data, _), generator, raised = original(name), random.Random(0), 0
    spans = [span for span in surgery.packet_spans(written(tmp_path / name, data))[1:] if span[1] > 100]
    for offset, size, _ in generator.choices(spans, k=30):
        start = offset + generator.choice([1, generator.randrange(size - 64)])
        damaged = data[:start] + bytes(offset + size - start) + data[offset + size :]
        on_cpu, on_gpu = outcome(damaged), outcome(damaged, device="cuda", engine="nvdec")
        raised += on_cpu is None
        assert on_gpu is None if on_cpu is None else (on_gpu - on_cpu).abs().max() <= 1
    assert raised
