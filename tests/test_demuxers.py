"""What FFmpeg plays is read as it decodes it, and what is no video stays refused."""

import io
import random
import struct
import tempfile
import wave
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from sequential import check_access, check_pixels
from videos import decode_sequentially, draw, frame_numbers, write_video

import torchvid as tv
from torchvid.engine import containers

FRAMES = 12
HEIGHT, WIDTH = 64, 96


def muxed(muxer, codec, pixel_format="yuv420p", size=(HEIGHT, WIDTH), fps=25, **options):
    with tempfile.NamedTemporaryFile() as file:  # some muxers open their file again
        with av.open(file.name, "w", muxer) as container:
            stream = container.add_stream(codec, fps, {"g": "5", "qmax": "4", **options})
            encoder = stream.codec_context
            encoder.height, encoder.width, encoder.pix_fmt, encoder.thread_count = *size, pixel_format, 1
            for n in range(FRAMES):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(draw(n, *size), format="rgb24")))
            container.mux(stream.encode(None))
        return file.read()


def coded(codec="libx264", muxer="h264", **options):
    """The packets of a bare stream without B-frames, each with whether it is a keyframe."""
    with av.open(io.BytesIO(muxed(muxer, codec, bf="0", **options)), format=muxer) as container:
        return [(bytes(packet), packet.is_keyframe) for packet in container.demux() if packet.size]


def saved(image, kind="JPEG", **options):
    Image.fromarray(image).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def jpegs(count=FRAMES, size=(HEIGHT, WIDTH), **options):
    return [saved(draw(n, *size), **options) for n in range(count)]


def with_segment(jpeg, marker, body):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + jpeg[2:]


def with_thumbnail(jpeg):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + bytes(6)
    return with_segment(jpeg, 0xE1, exif + saved(draw(0, 48, 64), quality=95))


def multipart(header):
    return b"".join(b"--frame\r\nContent-Type: image/jpeg\r\n%s\r\n%s\r\n" % (header(j), j) for j in jpegs())


def dhav(codec_number, packets, sound_from=0):
    """As Dahua's recorders write it: 25 frames a second from noon on 1 January 2020, with A-law sound."""

    def chunk(kind, n, extension, data):
        size, date = 32 + len(extension) + len(data), 20 << 26 | 1 << 22 | 1 << 17 | 12 << 12 | n // 25
        header = struct.pack("<4sB3xIIIHBx", b"DHAV", kind, n, size, date, 40 * n, len(extension))
        return header + extension + data + struct.pack("<4sI", b"dhav", size)

    picture = struct.pack("<B3xHHBxBBB7x", 0x82, WIDTH, HEIGHT, 0x81, codec_number, 25, 0x88)
    return b"".join(
        chunk(0xFD if is_key else 0xFC, n, picture, data)
        + chunk(0xF0, n, bytes([0x83, 1, 0x0E, 2]), bytes(320)) * (n >= sound_from)
        for n, (data, is_key) in enumerate(packets)
    )


def hxvs():
    chunks = [struct.pack("<4s3I", b"HXVF", len(d), 40 * n, 2 - key) + d for n, (d, key) in enumerate(coded())]
    sound = struct.pack("<4s4I", b"HXAF", 324, 0, 0, 0) + bytes(320)
    return struct.pack("<4s3I", b"HXVS", WIDTH, HEIGHT, 0) + sound.join(chunks)


def luodat():
    header = struct.Struct("<4s4I16xI12xQI60x4s")
    return (
        b"luo ".ljust(0x1FFC, b"\0")
        + b" oul"
        + b"".join(
            header.pack(b"liu ", 1, WIDTH, HEIGHT, 25, is_key, n, len(data), b" uil") + data
            for n, (data, is_key) in enumerate(coded())
        )
    )


def ifv():
    packets, header = [data for data, _ in coded()], bytearray(0xF8)
    header[:17] = bytes.fromhex("11d2d3abbaa9cf118ee600c00c20536544")
    struct.pack_into("<HH8x4s48x4s68xI", header, 0x5C, WIDTH, HEIGHT, b"H264", b"PCMU", FRAMES)
    starts = accumulate(map(len, packets), initial=len(header) + 28 * FRAMES)
    index = [struct.pack("<II8xI8x", next(starts), len(data), 40 * n) for n, data in enumerate(packets)]
    return b"".join([header, *index, *packets])


def mvr():
    """Each chunk is a whole group of pictures."""
    groups = []
    for data, is_key in coded():
        groups += [bytes(16)] * is_key
        groups[-1] += data
    header = struct.pack("<3I36x4I", 4, WIDTH, HEIGHT, 40 * FRAMES, 8 * len(groups), len(groups), len(groups))
    starts = accumulate(map(len, groups), initial=512 + 8 * len(groups))
    index = [struct.pack("<II", 200 * n, next(starts)) for n in range(len(groups))]
    return b"".join([header.ljust(512, b"\0"), *index, *groups])


def nc():
    return b"".join(struct.pack("<4sxH9x", b"\0\0\1\xa5", len(data)) + data for data, _ in coded("mpeg4", "m4v"))


def iv8():
    """Pictures are cut into datagrams, of which the last has a flag."""
    return b"".join(
        struct.pack(">4HI4x", 257, len(part) + 12, 0x8060 | 0x80 * (at + 940 >= len(data)), 0, 3600 * n) + part
        for n, (data, _) in enumerate(coded("mpeg4", "m4v"))
        for at in range(0, len(data), 940)
        if (part := data[at : at + 940])
    )


def ingenient():
    return b"".join(struct.pack("<4sI40x", b"MJPG", len(jpeg)) + jpeg for jpeg in jpegs())


def ser(colour, depth, samples):
    header = struct.pack("<14s4x6I136x", b"LUCAM-RECORDER", colour, 0, WIDTH, HEIGHT, depth, FRAMES)
    return header + b"".join(samples(draw(n)).tobytes() for n in range(FRAMES))


def cine():
    """A Phantom camera's grey pictures: ten bits in each sixteen, bottom row first."""
    header = bytearray(0x1800)
    struct.pack_into("<2s3H12x4I", header, 0, b"CI", 44, 0, 1, FRAMES, 44, 84, len(header))
    struct.pack_into("<4x2I2H", header, 44, WIDTH, HEIGHT, 1, 16)
    struct.pack_into("<140x2sH624xI124xI", header, 84, b"ST", 0x163C, 1000, 10)
    pictures = [4 * draw(n)[::-1, :, 1].astype("<u2") for n in range(FRAMES)]
    chunks = [struct.pack("<II", 8, picture.nbytes) + picture.tobytes() for picture in pictures]
    starts = len(header) + 8 * FRAMES + len(chunks[0]) * np.arange(FRAMES, dtype="<u8")
    return b"".join([header, starts.tobytes(), *chunks])


def flic():
    """Only the first frame holds the palette, though each replaces every pixel."""
    palette = struct.pack("<IHHBB", 778, 4, 1, 0, 0) + bytes(level for level in range(256) for _ in range(3))
    body = b""
    for n in range(FRAMES):
        chunks = [palette] * (n == 0) + [struct.pack("<IH", 6 + HEIGHT * WIDTH, 16) + draw(n)[..., 1].tobytes()]
        body += struct.pack("<IHH8x", 16 + sum(map(len, chunks)), 0xF1FA, len(chunks)) + b"".join(chunks)
    return struct.pack("<I6HI108x", 128 + len(body), 0xAF12, FRAMES, WIDTH, HEIGHT, 8, 3, 40) + body


def webp(has_alpha=False, **options):
    """A patch moves over a background that stays, so that most frames cover only a part of the canvas."""
    images = [np.dstack([draw(0), np.full((HEIGHT, WIDTH), 255, np.uint8)]) for _ in range(FRAMES)]
    for n, image in enumerate(images):
        image[: HEIGHT // 4, :, :3] = draw(n)[: HEIGHT // 4]
        image[24:40, 6 * n : 6 * n + 16] = 200, 20 * n, 40, 100 if has_alpha else 255
    rest = list(map(Image.fromarray, images[1:]))
    return saved(images[0], "WEBP", save_all=True, append_images=rest, method=0, **{"duration": 40} | options)


def webp_of_both_kinds(first_is_lossless):
    """Every third frame changes between lossy and lossless, and all but the first leave the bottom as it was."""

    def chunk(name, data):
        return name + struct.pack("<I", len(data)) + data

    def sides(height):
        return (WIDTH - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")

    body = b"WEBP" + chunk(b"VP8X", b"\2\0\0\0" + sides(HEIGHT)) + chunk(b"ANIM", bytes(6))
    for n in range(FRAMES):
        height = HEIGHT // 2 if n else HEIGHT
        still = saved(draw(n)[:height], "WEBP", lossless=n // 3 % 2 != first_is_lossless, method=0)
        body += chunk(b"ANMF", bytes(6) + sides(height) + b"\x28\0\0\0" + still[12:])
    return chunk(b"RIFF", body)


# Each name begins with the demuxer that reads the file.
VIDEOS = {
    "webp_anim lossless": partial(webp, lossless=True),
    "webp_anim lossless with alpha": partial(webp, True, lossless=True),
    "webp_anim lossy": webp,
    "webp_anim lossy with alpha and keyframes": partial(webp, True, kmin=2, kmax=3),
    "webp_anim lossless, then lossy": partial(webp_of_both_kinds, True),
    "mjpeg": partial(muxed, "mjpeg", "mjpeg", "yuvj422p"),
    "mjpeg with JFIF": lambda: b"".join(jpegs(quality=98)),
    "mjpeg grey, then colour": lambda: b"".join([saved(draw(0)[..., 1]), *jpegs()[1:]]),
    "mjpeg with tables in every fifth": lambda: b"".join(
        saved(draw(n), quality=90 - n // 5 * 10, streamtype=2 * bool(n % 5)) for n in range(FRAMES)
    ),
    "mjpeg joined late": lambda: jpegs(1)[0][-300:] + b"".join(jpegs()),
    "mpjpeg": partial(multipart, lambda jpeg: b"Content-Length: %d\r\n" % len(jpeg)),
    "mpjpeg without lengths": partial(multipart, lambda jpeg: b""),
    **{
        f"{kind}_pipe": partial(muxed, "image2pipe", codec, pixel_format)
        for kind, codec, pixel_format in [
            ("bmp", "bmp", "bgr24"),
            ("dpx", "dpx", "rgb24"),
            ("j2k", "jpeg2000", "rgb24"),
            ("pgm", "pgm", "gray"),
            ("png", "png", "rgb24"),
            ("ppm", "ppm", "rgb24"),
            ("qoi", "qoi", "rgb24"),
        ]
    },
    "webp_pipe": lambda: b"".join(saved(draw(n), "WEBP", lossless=True, method=0) for n in range(FRAMES)),
    "dhav h264": lambda: dhav(8, coded()),
    "dhav hevc": lambda: dhav(12, coded("libx265", "hevc", **{"x265-params": "log-level=none:pools=none:bframes=0"})),
    "dhav mpeg4": lambda: dhav(1, coded("mpeg4", "m4v")),
    "dhav mjpeg": lambda: dhav(3, [(jpeg, True) for jpeg in jpegs()]),
    "hxvs": hxvs,
    "ifv": ifv,
    "luodat": luodat,
    "mvr": mvr,
    "ser grey": partial(ser, 0, 16, lambda image: 257 * image[..., 1].astype("<u2")),
    "ser bayer": partial(ser, 8, 8, lambda image: image[..., 1]),
    "ser bgr": partial(ser, 101, 8, lambda image: image[..., ::-1]),
    "gxf": partial(muxed, "gxf", "mpeg2video", size=(576, 48), bf="2"),
    "swf": partial(muxed, "swf", "flv"),
    "swf mjpeg": partial(muxed, "swf", "mjpeg", "yuvj420p"),
    "dirac": partial(muxed, "dirac", "vc2", b="3M"),
    "dnxhd": partial(muxed, "dnxhd", "dnxhd", "yuv422p", (128, 256), profile="dnxhr_lb", qmax="1024"),
    "h261": partial(muxed, "h261", "h261", size=(144, 176)),
    "flic": flic,
    "film_cpk": partial(muxed, "film_cpk", "cinepak", "rgb24", (16, 40), max_strips="1"),
    "roq": partial(muxed, "roq", "roqvideo", "yuvj444p", (32, 64), 30),
}


@pytest.fixture
def write(tmp_path):
    def write(data, name="video"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def pillow_frames(data):
    with Image.open(io.BytesIO(data)) as image:
        frames = [np.array(frame.convert("RGBA"))[..., :3] for frame in ImageSequence.Iterator(image)]
    return torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("name", VIDEOS)
def test_frames_are_those_of_a_sequential_decode(write, name, device):
    path = write(VIDEOS[name]())
    with av.open(path) as container:
        assert container.format.name in (name.split()[0], "jpeg_pipe")
    frames, _ = check_pixels(path, tv.VideoDecoder(path, device=device))
    assert frame_numbers(frames) == list(range(FRAMES))
    check_access(write(path.read_bytes(), "misnamed.jpg"), frames, device)


@pytest.mark.parametrize(
    ("make", "make_plain"),
    [
        (nc, partial(muxed, "m4v", "mpeg4")),
        (iv8, partial(muxed, "m4v", "mpeg4")),
        (ingenient, lambda: b"".join(jpegs())),
        (partial(muxed, "smjpeg", "mjpeg", "yuvj420p"), partial(muxed, "avi", "mjpeg", "yuvj420p")),
        (lambda: b"".join(map(with_thumbnail, jpegs())), lambda: b"".join(jpegs())),
        (lambda: bytes(100).join(jpegs()), lambda: b"".join(jpegs())),
        (lambda: b"".join(jpegs(progressive=True)), lambda: b"".join(jpegs())),
        (lambda: dhav(8, coded()[2:]), lambda: b"".join(data for data, _ in coded()[5:])),
    ],
    ids=[
        "nc",
        "iv8",
        "ingenient",
        "smjpeg",
        "mjpeg with thumbnails",
        "mjpeg with padding",
        "progressive mjpeg",
        "dhav joined late",
    ],
)
def test_wrapping_changes_no_frame(write, make, make_plain, device):
    """PyAV fails at the start or at the end of most of these."""
    plain, path = write(make_plain(), "plain"), write(make())
    frames, _ = check_pixels(plain, tv.VideoDecoder(plain, device=device))
    assert len(tv.VideoDecoder(path)) == len(frames)
    check_access(path, frames, device)


def test_cine_is_upright_and_fills_the_range(write, device):
    path = write(cine())
    decoder = tv.VideoDecoder(path, device=device)
    frames = decoder[:].cpu()
    np.testing.assert_allclose(frames[:, 0].int(), [draw(n)[..., 1] for n in range(FRAMES)], atol=1)
    np.testing.assert_allclose(decoder.timeline.pts, np.arange(FRAMES) / 1000)
    check_access(path, frames, device)


@pytest.mark.parametrize("has_alpha", [False, True])
def test_lossless_webp_is_what_libwebp_gives(has_alpha, device):
    data = webp(has_alpha, lossless=True)
    assert torch.equal(tv.VideoDecoder(data, device=device)[:].cpu(), pillow_frames(data))


def test_lossy_webp_has_its_chroma_where_libwebp_does(device):
    data = webp()
    np.testing.assert_allclose(tv.VideoDecoder(data, device=device)[0].cpu().int(), pillow_frames(data)[0], atol=2)


def test_lossless_webp_frames_after_lossy_ones_are_rounded_only(write, device):
    path = write(webp_of_both_kinds(first_is_lossless=False))
    frames = tv.VideoDecoder(path, device=device)[:].cpu()
    later = [frame.to_ndarray(format="rgb24") for frame in decode_sequentially(path)[3:]]
    np.testing.assert_allclose(frames[3:].permute(0, 2, 3, 1).int(), later, atol=2)
    check_access(path, frames, device)


def test_webp_plays_once_with_its_durations():
    durations = [40, 500, 20, 0] * 3
    decoder = tv.VideoDecoder(webp(duration=durations, loop=0))
    seconds = [(duration or 100) / 1000 for duration in durations]  # as browsers show a frame without a duration
    np.testing.assert_allclose([*decoder.timeline.pts, decoder.timeline.end], np.cumsum([0, *seconds]))


def test_dhav_keeps_its_clock_and_ignores_sound_that_starts_late():
    decoder = tv.VideoDecoder(dhav(8, coded() * 20, sound_from=230))
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC).timestamp()
    np.testing.assert_allclose(decoder.timeline.pts - noon, np.arange(240) / 25, atol=1e-6)
    last = decoder.get_frame_at(239)
    assert (frame_numbers(last.data), last.duration_seconds) == (11, pytest.approx(1 / 25, abs=1e-6))


def test_a_late_frame_of_dhav_is_read_without_those_before_it():
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(data := super().read(size))
            return data

    file = Counted(dhav(3, [(with_segment(jpeg, 0xFE, bytes(60_000)), True) for jpeg in jpegs(100)]))
    decoder = tv.VideoDecoder(file)
    file.total = 0
    assert frame_numbers(decoder[99]) == 99
    assert 0 < file.total < 1 << 20


@pytest.mark.parametrize("size", [(8, 8), (64, 96), (600, 900)], ids=str)
@pytest.mark.parametrize("has_jfif", [False, True])
def test_two_jpegs_are_a_video_and_one_is_not(size, has_jfif):
    noise = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)  # the largest takes over 1 MiB
    jpeg = saved(noise, quality=100, subsampling=0)
    jpeg = jpeg if has_jfif else jpeg[:2] + jpeg[20:]
    assert tv.VideoDecoder(jpeg * 2)[:].shape == (2, 3, *size)
    assert tv.VideoDecoder(jpeg)[:].shape == (1, 3, *size)


@pytest.mark.parametrize("kind", ["PPM", "JPEG2000", "AVIF"])
def test_rare_still_images_are_refused_as_such(write, kind):
    with pytest.raises(tv.NotAVideoError, match=r"a\.mjpeg: it is a still image"):
        tv.VideoDecoder(write(saved(draw(0), kind), "a.mjpeg"))


def sound():
    with wave.open(file := io.BytesIO(), "w") as recording:
        recording.setparams((1, 2, 8000, 0, "NONE", ""))
        recording.writeframes(random.Random(0).randbytes(16000))
    return file.getvalue()


NOT_VIDEOS = {
    "a.txt": lambda: b"\x1b[31mAll work and no play\n" * 500,
    "a.xb": lambda: b"XBIN\x1a" + struct.pack("<HHBB", 80, 25, 16, 0) + b"a\x07" * 2000,
    "a.srt": lambda: b"1\n00:00:01,000 --> 00:00:02,000\nHello\n\n" * 50,
    "a.svg": lambda: b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>',
    "a.yuv": lambda: draw(0).tobytes() * 4,
    "a.seq": lambda: bytes(256) + random.Random(0).randbytes(50_000),
    "a.cdg": lambda: (b"\x09\x01" + bytes(22)) * 500,
    "a.wav": sound,
    "a.ico": partial(saved, draw(0), "ICO"),
    "a.mlv": lambda: struct.pack("<4sI8s16xHHI12x", b"MLVI", 52, b"v2.0", 1, 0, 1),
    "a.mxg": lambda: b"".join(with_segment(jpeg, 0xFE, b"MXM\0" + bytes(20)) for jpeg in jpegs()),
}


@pytest.mark.parametrize("name", NOT_VIDEOS)
def test_other_files_are_refused_whatever_ffmpeg_makes_of_them(write, name):
    with pytest.raises(tv.NotAVideoError):
        tv.VideoDecoder(write(NOT_VIDEOS[name](), name))


@pytest.mark.parametrize("name", ["webp_anim lossy", "mjpeg", "mpjpeg", "mpjpeg without lengths", "dhav h264", "flic"])
def test_a_picture_that_is_cut_short_raises(name):
    data = VIDEOS[name]()
    with av.open(io.BytesIO(data)) as container:
        last = [bytes(packet) for packet in container.demux(video=0) if packet.size][-1]
    decoder = tv.VideoDecoder(data[: data.rindex(last) + len(last) * 3 // 4])
    assert torch.equal(decoder[: FRAMES - 1], tv.VideoDecoder(data)[:-1])
    if len(decoder) == FRAMES:
        with pytest.raises(tv.DamagedVideoError):
            decoder[-1]


def test_a_packet_that_claims_gigabytes_is_damage_and_no_lack_of_memory(tmp_path):
    path = tmp_path / "a.mp4"
    write_video(path, 32, b_frames=0, container_options={"movflags": "frag_keyframe+empty_moov"})
    data = bytearray(path.read_bytes())
    with av.open(path) as container:
        sizes = [packet.size for packet in container.demux(video=0)]
    struct.pack_into(">I", data, data.index(struct.pack(">I", sizes[20]), data.rindex(b"trun")), 2**31 - 1)
    decoder = tv.VideoDecoder(data)
    assert torch.equal(decoder[:16], tv.VideoDecoder(path)[:16])
    with pytest.raises(tv.DamagedVideoError):
        decoder[20]


def test_every_allowed_demuxer_exists_and_is_given_its_file():
    for name in containers.ALLOWED:
        demuxer = av.ContainerFormat(name, "r")
        assert demuxer.is_input, name
        assert not demuxer.no_file, name
