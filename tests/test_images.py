"""Still images are videos of one frame, and agree with Pillow."""

import io
import random
import struct
import tarfile
import zlib
from functools import partial

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from servers import http_server
from surgery import with_data
from videos import draw, frame_numbers, remux, write_video

import torchvid as tv
from torchvid.transforms import CenterCrop

PICTURE = draw(5, 75, 101)


def saved(kind="JPEG", mode="RGB", pixels=PICTURE, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def by_ffmpeg(codec, pixel_format, **options):
    context = av.CodecContext.create(codec, "w")
    context.height, context.width = PICTURE.shape[:2]
    context.pix_fmt, context.options = pixel_format, options
    frame = av.VideoFrame.from_ndarray(PICTURE).reformat(format=pixel_format)
    return b"".join(map(bytes, context.encode(frame) + context.encode(None)))


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def with_segment(jpeg, marker, body):
    return jpeg[:2] + segment(marker, body) + jpeg[2:]


def without_segment(jpeg, marker):
    while (start := jpeg.find(bytes([0xFF, marker]))) >= 0:
        jpeg = jpeg[:start] + jpeg[start + 2 + int.from_bytes(jpeg[start + 2 : start + 4]) :]
    return jpeg


def sampled_440():
    """A square 4:2:2 picture has as many blocks as a 4:4:0 one, so it can be read as a scrambled one of those."""
    jpeg = saved(pixels=draw(5, 96, 96) // 4 + 96, subsampling=1)
    start = jpeg.index(b"\xff\xc0") + 11
    return jpeg[:start] + b"\x12" + jpeg[start + 1 :]


def with_black(**options):
    inks = np.dstack([255 - PICTURE, PICTURE[::-1, :, 0] // 2])
    Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes()).save(file := io.BytesIO(), **options)
    return file.getvalue()


def ycck():
    """Pillow stores its four channels inverted and otherwise as they are, so they can be relabelled."""
    samples = np.dstack([Image.fromarray(255 - PICTURE).convert("YCbCr"), 255 - PICTURE[::-1, :, 0] // 2])
    Image.frombytes("CMYK", samples.shape[1::-1], (255 - samples).tobytes()).save(file := io.BytesIO(), "JPEG")
    jpeg = file.getvalue().replace(b"C\x11\0M\x11\0Y\x11\0K", b"\1\x11\0\2\x11\0\3\x11\0\4")
    jpeg = jpeg.replace(b"C\0M\0Y\0K\0", b"\1\0\2\0\3\0\4\0")
    start = jpeg.index(b"Adobe") + 11
    return jpeg[:start] + b"\2" + jpeg[start + 1 :]


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I;16"):  # which Pillow would clip
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    return torch.from_numpy(np.array(image.convert("RGBA"))[..., :3]).permute(2, 0, 1)


def run_length_bmp():
    rows = b"".join(bytes([3, row, 5, 3 - row, 0, 0]) for row in range(4)) + b"\0\1"
    header = struct.pack("<IiiHHII8xII", 40, 8, 4, 1, 8, 1, len(rows), 4, 0) + random.Random(0).randbytes(16)
    return b"BM" + struct.pack("<I4xI", 14 + len(header) + len(rows), 14 + len(header)) + header + rows


def small():
    return saved(pixels=draw(1, 32, 48))


LOSSY = {
    "4:2:0": saved,
    "4:2:2": partial(saved, subsampling=1),
    "4:4:4": partial(saved, subsampling=0),
    "4:4:0": sampled_440,
    "4:2:2 as FFmpeg writes it": partial(by_ffmpeg, "mjpeg", "yuvj422p"),
    "4:4:4 as FFmpeg writes it": partial(by_ffmpeg, "mjpeg", "yuvj444p"),
    "progressive": partial(saved, progressive=True),
    "optimised, with restarts": partial(saved, optimize=True, restart_marker_blocks=3),
    "grey": partial(saved, mode="L"),
    "grey progressive": partial(saved, mode="L", progressive=True),
    "RGB": partial(saved, keep_rgb=True),
    "RGB by its names alone": lambda: without_segment(saved(keep_rgb=True), 0xEE),
    "CMYK": partial(with_black, format="JPEG"),
    "CMYK progressive": partial(with_black, format="JPEG", progressive=True),
    "CMYK without Adobe's segment": lambda: without_segment(with_black(format="JPEG"), 0xEE),
    "YCCK": ycck,
    "without Huffman tables": lambda: without_segment(saved(), 0xC4),
    "with a thumbnail of its own size": lambda: with_segment(
        saved(), 0xE0, b"JFXX\0\x10" + saved(pixels=255 - PICTURE)
    ),
    "with broken EXIF": lambda: with_segment(saved(), 0xE1, b"Exif\0\0II*\0\x08\0\0\0\xff\xff"),
    "with a comment that FFmpeg heeds": partial(saved, comment="CS=ITU601"),
    "with a gain map": lambda: saved() + small() + small(),
    "with a film": lambda: saved() + random.Random(0).randbytes(5000) + b"\xff\xd8\xff\xe0" + bytes(100),
    "MPO": partial(saved, "MPO", save_all=True, append_images=[Image.fromarray(255 - PICTURE)]),
    "one pixel": partial(saved, pixels=PICTURE[40:41, :1]),
    "WebP": partial(saved, "WEBP"),
    "WebP with alpha": lambda: saved("WEBP", "RGBA", np.dstack([PICTURE, PICTURE[..., 0] | 1])),
}
EXACT = {
    **{f"PNG {mode}": partial(saved, "PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")},
    **{f"BMP {mode}": partial(saved, "BMP", mode) for mode in ("RGB", "RGBA", "L", "P", "1")},
    **{f"TIFF {mode}": partial(saved, "TIFF", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")},
    **{
        f"TIFF {way}": partial(saved, "TIFF", compression=way) for way in ("tiff_lzw", "tiff_adobe_deflate", "packbits")
    },
    "BMP run-length": run_length_bmp,
    "TIFF of a fax": partial(saved, "TIFF", "1", compression="group4"),
    "TIFF of two pages": partial(saved, "TIFF", save_all=True, append_images=[Image.fromarray(255 - PICTURE)]),
    "PNG half transparent": lambda: saved("PNG", "RGBA", np.dstack([PICTURE, PICTURE[..., 0]])),
    "PNG with a transparent colour": partial(saved, "PNG", "L", transparency=255),
    "PNG of 4 bits": partial(saved, "PNG", "P", bits=4),
    "PNG interlaced": partial(by_ffmpeg, "png", "rgb24", flags="+ildct"),
    "WebP lossless": partial(saved, "WEBP", lossless=True),
}
WITHIN_ONE = {
    **{f"PNG {name}": partial(by_ffmpeg, "png", name) for name in ("rgb48be", "rgba64be", "gray16be")},
    **{f"TIFF {name}": partial(by_ffmpeg, "tiff", name) for name in ("rgb48le", "gray16le")},
    "BMP of 16 bits": partial(by_ffmpeg, "bmp", "rgb565le"),
    "TIFF CMYK": partial(with_black, format="TIFF"),
}
KINDS = LOSSY | EXACT | WITHIN_ONE


@pytest.mark.parametrize("name", KINDS)
def test_an_image_is_what_pillow_reads(name, device):
    decoder = tv.VideoDecoder(data := KINDS[name](), device=device)
    expected = by_pillow(data)
    assert (len(decoder), decoder.metadata.height, decoder.metadata.width) == (1, *expected.shape[1:])
    errors = (decoder[0].cpu().float() - expected).abs()
    assert errors.max() <= (4 if name in LOSSY else 1 if name in WITHIN_ONE else 0)
    assert errors.mean() < 1 or errors.numel() == 3


def test_subsampled_inks_are_close_to_pillow():
    data = with_black(format="JPEG", subsampling=2)
    assert (tv.VideoDecoder(data)[0].float() - by_pillow(data)).abs().mean() < 4


@pytest.mark.parametrize("name", KINDS)
def test_the_header_says_what_ffmpeg_will_give(name):
    data = KINDS[name]()
    if name.startswith(("4:", "grey", "PNG RGB", "WebP l")):
        with av.open(io.BytesIO(data)) as container:
            assert tv.probe(data).pixel_format == next(container.decode(video=0)).format.name
    assert not tv.VideoDecoder(data)._video.table.description.is_demuxed


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 10))
def test_an_image_is_turned_as_its_exif_says(kind, orientation, device):
    data = saved(kind, orientation=orientation)
    frame = tv.VideoDecoder(data, device=device, transforms=[CenterCrop((51, 61))])[0].cpu().float()
    expected = by_pillow(data)
    top, left = (expected.shape[1] - 51) // 2, (expected.shape[2] - 61) // 2
    assert (frame - expected[:, top : top + 51, left : left + 61]).abs().mean() < 0.7


def test_an_image_may_be_any_source(tmp_path):
    (path := tmp_path / "no extension").write_bytes(data := saved())
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        tar.add(path, "a.jpg")
    with http_server() as server:
        sources = [path, data, io.BytesIO(data), tv.TarMember(tmp_path / "a.tar", 512, len(data), "a.jpg")]
        frames = tv.decode([*sources, server.add("a.jpg", data)])["video"]
    assert frames.shape == (5, 1, 3, 75, 101)
    assert (frames == frames[0]).all()


def test_a_remote_image_is_fetched_once():
    data = saved("BMP", pixels=draw(0, 900, 1200))
    with http_server() as server:
        tv.decode([server.add("a.bmp", data)])
        assert server.bytes_sent < 1.2 * len(data)


@pytest.mark.parametrize("name", ["4:2:0", "progressive", "PNG RGB"])
def test_images_are_kept_in_the_cache(name, tmp_path, device):
    (path := tmp_path / "a.jpg").write_bytes(KINDS[name]())
    loader = tv.Loader(tv.videos([path]).batch(1).decode_clips(device=device, cache_bytes=1 << 20))
    (first,), (second,) = loader, loader
    assert torch.equal(first["video"], second["video"])
    assert loader.stats["cached_frames"] == 1


def test_readers_take_images_when_asked(tmp_path):
    (tmp_path / "a.jpg").write_bytes(saved())
    (tmp_path / "numbered.txt").write_text("a.jpg 3\n")
    (tmp_path / "quoted.txt").write_text('"a.jpg" cat\n')
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "a.jpg", "a.jpg")
    asked = {"is_video": lambda name: name.endswith(".jpg")}
    datasets = [tv.read_folder(tmp_path, **asked), tv.read_tars(tmp_path / "a.tar", **asked)]
    datasets += map(tv.read_list, tmp_path.glob("*.txt"))
    assert tv.decode([row["video"] for rows in datasets for row in rows])["video"].shape == (4, 1, 3, 75, 101)


def test_images_and_videos_share_buckets(tmp_path, device):
    for number, kind in enumerate(["JPEG", "PNG"], 1):
        (tmp_path / f"{number}.{kind}").write_bytes(saved(kind, pixels=draw(number)))
    write_video(tmp_path / "a.mp4", 12)
    buckets = [tv.Bucket(1, (32, 48), 2), tv.Bucket(8, (32, 48), 1)]
    batches = tv.videos(sorted(tmp_path.iterdir())).bucket_clips(buckets).decode_clips(device=device)
    shown = {batch["video"].shape[1]: frame_numbers(batch["video"]) for batch in batches}
    assert shown.keys() == {1, 8}
    assert sorted(shown[1]) == [[1], [2]]
    assert [row["video"] for row in tv.read_folder(tmp_path)] == [str(tmp_path / "a.mp4")]


@pytest.mark.parametrize("name", ["4:2:0", "progressive", "PNG RGB", "WebP", "BMP RGB", "TIFF RGB", "TIFF tiff_lzw"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.97])
def test_an_image_that_is_cut_short_raises(name, share, tmp_path):
    data = KINDS[name]()
    (path := tmp_path / "a.jpg").write_bytes(data[: max(int(len(data) * share), 20)])
    with pytest.raises(tv.TruncatedVideoError, match=r"a\.jpg: the image is cut short"):
        tv.decode([path])
    assert [bad.error for bad in tv.check(path).bad] == ["TruncatedVideoError"]


@pytest.mark.parametrize("name", ["BMP RGB", "BMP L", "BMP 1"])
@pytest.mark.parametrize("lost", [1, 40])
def test_a_bmp_that_lacks_fewer_bytes_than_its_rows_are_padded_with_raises(name, lost):
    with pytest.raises(tv.TruncatedVideoError, match="the image is cut short"):
        tv.decode([KINDS[name]()[:-lost]])


@pytest.mark.parametrize("name", ["4:2:0", "PNG RGB", "TIFF tiff_lzw"])
def test_damage_within_an_image_raises(name):
    data = KINDS[name]()
    middle = len(data) // 2
    with pytest.raises(tv.DamagedVideoError, match="the image is damaged"):
        tv.decode([data[:middle] + b"\xff\0" * 50 + data[middle + 100 :]])


def test_a_png_that_lacks_its_last_chunk_of_pixels_raises():
    data = saved("PNG", pixels=np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8))
    with pytest.raises(tv.DamagedVideoError, match="the image is damaged"):
        tv.decode([data[: data.rindex(b"IDAT") - 4] + data[data.rindex(b"IEND") - 4 :]])


def png_chunks(*chunks):
    return b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)


def png_start(pixels, is_interlaced):
    header = b"IHDR" + struct.pack(">II5B", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, is_interlaced)
    return b"\x89PNG\r\n\x1a\n" + png_chunks(header)


def png_rows(pixels, is_interlaced):
    seven = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    passes = seven if is_interlaced else [(0, 0, 1, 1)]
    rows = [row for left, top, across, down in passes for row in pixels[top::down, left::across] if row.size]
    return b"".join(b"\0" + row.tobytes() for row in rows)


def interlaced_png(pixels, edit=zlib.compress):
    """A PNG of RGB pixels in seven passes. `edit` makes its data from their rows."""
    data = edit(png_rows(pixels, True))
    return png_start(pixels, True) + png_chunks(b"IDAT" + data[:9], b"IDAT" + data[9:], b"IEND")


@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 9), (9, 1), (2, 3), (5, 4), (8, 8), (13, 21)])
def test_small_interlaced_pngs(height, width):
    data = interlaced_png(PICTURE[-height:, :width])
    assert torch.equal(tv.VideoDecoder(data)[0], by_pillow(data))


@pytest.mark.parametrize("pixel_format", ["monob", "gray", "ya8", "rgba", "gray16be", "rgba64be"])
def test_interlacing_changes_no_pixel_of_a_png(pixel_format):
    plain, interlaced = by_ffmpeg("png", pixel_format), by_ffmpeg("png", pixel_format, flags="+ildct")
    assert plain != interlaced
    assert torch.equal(tv.VideoDecoder(interlaced)[0], tv.VideoDecoder(plain)[0])


@pytest.mark.parametrize("edit", [lambda rows: zlib.compress(rows)[:-100], lambda rows: zlib.compress(rows[:-1])])
def test_an_interlaced_png_that_lacks_the_end_of_its_last_pass_raises(edit):
    with pytest.raises(tv.DamagedVideoError, match="some of its pixels are missing"):
        tv.decode([interlaced_png(PICTURE, edit)])


def png_video(path, pictures, is_interlaced, loss):
    """The third picture suffers the loss. Every frame has a comment with a wrong checksum, which is harmless."""
    start, frames = png_start(pictures[0], is_interlaced), []
    for number, pixels in enumerate(pictures):
        rows, lost = png_rows(pixels, is_interlaced), loss if number == 2 else None
        data = zlib.compress(rows[:-400] if lost == "rows" else rows)[: -100 if lost == "end" else None]
        is_later = path.suffix == ".apng" and number > 0
        frame = png_chunks((b"fdAT" + (2 * number).to_bytes(4) if is_later else b"IDAT") + data)
        frame = frame[:-104] + bytes(100) + frame[-4:] if lost == "zeros" else frame
        frames.append(png_chunks(b"tEXtComment\0a")[:-4] + bytes(4) + frame)
    if path.suffix == ".apng":
        control = struct.pack(">4I2H2B", *pictures[0].shape[1::-1], 0, 0, 1, 30, 0, 0)
        frames = [png_chunks(b"fcTL" + max(2 * n - 1, 0).to_bytes(4) + control) + f for n, f in enumerate(frames)]
        return start + png_chunks(b"acTL" + struct.pack(">II", len(frames), 0)) + b"".join(frames) + png_chunks(b"IEND")
    frames = [start + frame + png_chunks(b"IEND") for frame in frames]
    if path.suffix == ".png":
        return b"".join(frames)
    model = write_video(path.with_stem("model"), codec="png", pixel_format="rgb24", images=pictures)
    return remux(model, path, lambda packets: map(with_data, packets, frames))


@pytest.mark.parametrize("suffix", [".mov", ".avi", ".png", ".apng"])
@pytest.mark.parametrize("is_interlaced", [False, True])
@pytest.mark.parametrize("loss", [None, "rows", "end", "zeros"])
def test_a_png_that_has_lost_data_raises_within_a_video(tmp_path, suffix, is_interlaced, loss):
    pictures = np.random.default_rng(0).integers(0, 6, (4, 40, 48, 3), np.uint8) * 40
    decoder = tv.VideoDecoder(png_video(tmp_path / f"a{suffix}", pictures, is_interlaced, loss), dimension_order="NHWC")
    assert len(decoder) == 4
    if loss:
        with pytest.raises(tv.DamagedVideoError):
            decoder[2]
    for number in range(4) if not loss else (0, 1) if suffix == ".apng" else (0, 1, 3):
        assert np.array_equal(decoder[number], pictures[number])


@pytest.mark.parametrize("flags", ["-ildct", "+ildct"])
def test_an_apng_whose_frames_cover_parts_of_the_picture(tmp_path, flags):
    pictures = np.stack([PICTURE] * 3)
    pictures[1:, 5:18, 7:30], pictures[2, 40:43, 50] = 200, 100
    path = write_video(
        tmp_path / "a.apng", codec="apng", pixel_format="rgb24", images=pictures, options={"flags": flags}
    )
    assert np.array_equal(tv.VideoDecoder(path, dimension_order="NHWC")[:], pictures)


def test_an_apng_with_a_palette_and_a_picture_outside_the_animation():
    cover, *frames = (Image.fromarray(draw(number)).convert("P") for number in range(3))
    cover.save(file := io.BytesIO(), "PNG", save_all=True, append_images=frames, default_image=True)
    expected = [np.asarray(frame.convert("RGB")) for frame in frames]
    assert np.array_equal(tv.VideoDecoder(file.getvalue(), dimension_order="NHWC")[:], expected)


def huge_png():
    header = b"IHDR" + struct.pack(">II5B", 2**31 - 1, 2**31 - 1, 8, 2, 0, 0, 0)
    return saved("PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + saved("PNG")[33:]


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (huge_png, tv.VideoLimitError, "over the limit"),
        (lambda: saved().replace(struct.pack(">HH", 75, 101), b"\xf0\0\xf0\0"), tv.VideoLimitError, "61440x61440"),
        (lambda: saved().replace(b"\xff\xc0", b"\xff\xc9"), tv.NotAVideoError, "arithmetic"),
        (lambda: without_segment(saved(), 0xDB), tv.DamagedVideoError, "malformed"),
        (partial(saved, "TIFF", compression="jpeg"), tv.NotAVideoError, "compression"),
        (partial(saved, "TIFF", "F"), tv.NotAVideoError, "integers"),
    ],
)
def test_what_cannot_be_read_says_why(make, error, cause):
    with pytest.raises(error, match=cause):
        tv.decode([make()])


def test_an_image_has_one_stream():
    assert tv.probe(saved(), stream_index=0).num_frames == 1
    with pytest.raises(ValueError, match="stream_index=1"):
        tv.probe(saved(), stream_index=1)


def test_mutated_images_give_a_frame_or_a_video_error():
    rng = random.Random(0)
    for data in (make() for make in KINDS.values()):
        for _ in range(12):
            mutant = bytearray(data)
            for _ in range(rng.randint(1, 3)):
                mutant[rng.randrange(min(len(data), rng.choice([40, 700])))] = rng.choice(
                    [0, 1, 255, rng.randrange(256)]
                )
            batch = tv.decode([tv.Clip(bytes(mutant), transforms=[tv.transforms.Resize((8, 8))])], on_error="mask")
            assert batch["valid"].shape == (1,)
