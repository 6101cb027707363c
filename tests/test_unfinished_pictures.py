"""FFmpeg's VP8 decoder, which also decodes lossy WebP, says nothing when a picture's data runs out. torchvid raises."""

import io

import pytest
import surgery
from kinds import VP8
from PIL import Image
from sequential import readable_frames
from videos import draw, write_video

import torchvid as tv

FRAMES, GOP = 32, 8
DAMAGED = 2 * GOP + 3
IS_SHOWN = 0x10  # in the first byte of a VP8 frame


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("vp8") / "a.webm", FRAMES, height=144, width=160, **VP8 | {"gop": GOP})


def with_unfinished_picture(intact, path, is_hidden):
    data, (offset, size, _) = intact.read_bytes(), surgery.packet_spans(intact)[DAMAGED]
    # The tag now says that the first partition has 7 bytes, which hold the header but few macroblocks.
    tag = (data[offset] | 0xE0) & ~(IS_SHOWN * is_hidden)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data[:offset] + bytes([tag]) + bytes(size - 1) + data[offset + size :])
    return path


def webp(*numbers):
    first, *rest = (Image.fromarray(draw(number, height=144, width=160)) for number in numbers)
    first.save(file := io.BytesIO(), "WEBP", save_all=bool(rest), append_images=rest, duration=40, kmax=1)
    return file.getvalue()


def with_unfinished_last_frame(data):
    """Its first partition claims all but a few bytes of the second. libwebp refuses that."""
    start = data.rindex(b"VP8 ") + 8
    size = int.from_bytes(data[start - 4 : start], "little")
    damaged = data[:start] + (data[start] & 0x1F | (size - 14) << 5).to_bytes(3, "little") + data[start + 3 :]
    image = Image.open(io.BytesIO(damaged))
    image.seek(image.n_frames - 1)
    with pytest.raises(OSError, match="failed to read"):
        image.load()
    return damaged


def assert_deep_check_fails(path):
    assert [bad.error for bad in tv.check(path, deep=True).bad] == ["DamagedVideoError"]


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("is_hidden", [False, True])
def test_frames_raise_from_an_unfinished_picture_to_the_next_keyframe(tmp_path, intact, is_hidden, threads, device):
    frames = [
        frame for n, frame in enumerate(tv.VideoDecoder(intact, device=device)[:]) if n != DAMAGED or not is_hidden
    ]
    path = with_unfinished_picture(intact, tmp_path / "a.webm", is_hidden)
    readable = readable_frames(path, frames, device, num_ffmpeg_threads=threads)
    assert readable == set(range(len(frames))) - set(range(DAMAGED, 3 * GOP - is_hidden))


@pytest.mark.parametrize("is_hidden", [False, True])
def test_check_and_prepare_refuse_an_unfinished_picture(tmp_path, intact, is_hidden):
    assert_deep_check_fails(with_unfinished_picture(intact, tmp_path / "source/bad.webm", is_hidden))
    (tmp_path / "source/good.webm").write_bytes(intact.read_bytes())
    report = tv.prepare(tmp_path / "source", tmp_path / "target")
    assert [bad.error for bad in report.bad] == ["DamagedVideoError"]
    assert [path.stem for path in (tmp_path / "target").glob("*.mp4")] == ["good"]


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("count", [1, 5])
def test_unfinished_frame_of_a_webp_raises(tmp_path, count, threads, device):
    data = webp(*range(count))
    (path := tmp_path / "a.webp").write_bytes(with_unfinished_last_frame(data))
    frames = tv.VideoDecoder(data, device=device)[:]
    assert readable_frames(path, frames, device, num_ffmpeg_threads=threads) == set(range(count - 1))
    assert_deep_check_fails(path)


@pytest.mark.parametrize("threads", [1, 4])
def test_unfinished_webp_in_a_sequence_is_named(tmp_path, threads, device):
    (folder := tmp_path / "frames").mkdir()
    for number in range(6):
        data = webp(number)
        (folder / f"{number}.webp").write_bytes(with_unfinished_last_frame(data) if number == 3 else data)
    decoder = tv.VideoDecoder(tv.ImageSequence(folder), device=device, num_ffmpeg_threads=threads)
    with pytest.raises(tv.DamagedVideoError, match=r"3\.webp"):
        decoder[:]
    assert len(decoder.get_frames_at([0, 1, 2, 4, 5])) == 5
    (tmp_path / "list.txt").write_text("frames 6 0\n")
    assert_deep_check_fails(tmp_path / "list.txt")
