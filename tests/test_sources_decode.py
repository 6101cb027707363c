"""Every kind of source decodes to the frames of its file, and a failure of storage is never taken for a bad file."""

import contextlib
import errno
import io

import numpy as np
import pytest
import surgery
import test_sources
import torch
from videos import draw, frame_numbers, remux, write_video

import torchvid as tv
from torchvid.sources import retry


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "DELAYS", (0, 0))


@pytest.fixture(scope="module", params=["mp4", "mkv", "ts"])
def path(request, tmp_path_factory):
    path = write_video(tmp_path_factory.mktemp("sources") / f"a.{request.param}")
    path.write_bytes(path.read_bytes() + bytes(-path.stat().st_size % 4))  # one kind of source holds 32-bit words
    return path


@pytest.fixture(scope="module", params=["mkv", "flv", "ts"])
def large(request, tmp_path_factory):
    """A file that takes several reads to index. FFmpeg's demuxer makes those of FLV and TS."""
    images = np.random.default_rng(0).integers(256, size=(30, 240, 320, 3), dtype=np.uint8)
    path = tmp_path_factory.mktemp("large") / f"a.{request.param}"
    return write_video(path, images=list(images), options={"crf": "10", "preset": "ultrafast"}).read_bytes()


@pytest.mark.parametrize("kind", test_sources.KINDS)
def test_every_source_gives_the_frames_of_its_file(path, kind, monkeypatch):
    monkeypatch.setattr(test_sources, "CONTENT", path.read_bytes())
    indices = [59, 3, 17, 18, 40]
    expected = tv.VideoDecoder(path).get_frames_at(indices).data
    assert frame_numbers(expected) == indices
    with contextlib.ExitStack() as stack:
        source = test_sources.KINDS[kind](path, stack.enter_context)
        assert torch.equal(tv.VideoDecoder(source).get_frames_at(indices).data, expected)
        batch = tv.decode([tv.Clip(source, indices=indices)] * 2)
        assert torch.equal(batch["video"], torch.stack([expected] * 2))


def test_a_few_frames_of_a_long_remote_mp4_cost_a_small_share_of_it(tmp_path, server):
    """Ten minutes, made of the same two seconds again and again."""
    noise = np.random.default_rng(0).integers(24, size=(60, 64, 96, 3), dtype=np.uint8)
    images = [np.maximum(draw(n), noise[n]) ^ noise[n] for n in range(60)]
    short = write_video(tmp_path / "short.mp4", images=images, gop=60, b_frames=0, options={"crf": "12"})
    path = remux(
        short, tmp_path / "a.mp4", lambda ps: surgery.numbered([surgery.with_data(p, bytes(p)) for p in ps * 300])
    )
    decoder = tv.VideoDecoder(server.add("a.mp4", path.read_bytes()))
    indices = np.arange(8) * 2207 + 1000
    assert decoder.timeline.duration == 600
    assert frame_numbers(decoder.get_frames_at(indices).data) == (indices % 60).tolist()
    assert server.bytes_sent < path.stat().st_size / 10


def test_an_outage_is_not_masked(path, server):
    url = server.add("a", path.read_bytes())
    clips = [tv.Clip(url, indices=[5]), tv.Clip(server.url("absent"), indices=[5])]
    assert tv.decode(clips, on_error="mask")["valid"].tolist() == [True, False]
    server.status = 503
    with pytest.raises(tv.StorageError, match="503"):
        tv.decode(clips, on_error="mask")
    with pytest.raises(tv.StorageError, match="503"):
        list(tv.videos([{"video": clip} for clip in clips]).batch(2).decode_clips(on_error="mask"))


class Failing(io.BytesIO):
    """Its storage goes away for good after some reads."""

    def __init__(self, content, reads):
        super().__init__(content)
        self.reads_left = reads

    def read(self, size=-1):
        self.reads_left -= 1
        if self.reads_left < 0:
            raise OSError(errno.EIO, "the disk went away")
        return super().read(size)


def test_an_outage_at_any_read_is_not_a_shorter_video(large, capfd):
    healthy = Failing(large, 1000)
    assert len(tv.VideoDecoder(healthy, num_ffmpeg_threads=1)[:]) == 30
    assert 1000 - healthy.reads_left > 3
    for reads in range(1000 - healthy.reads_left):
        with pytest.raises(tv.StorageError, match="the disk went away"):
            tv.VideoDecoder(Failing(large, reads), num_ffmpeg_threads=1)[:]
    assert capfd.readouterr().err == ""


def test_an_outage_while_scanning_leaves_no_table_behind(large, server):
    tv.VideoDecoder(server.add("healthy", large))
    url = server.add("a", large)
    server.faults = [None] * (len(server.paths_seen) - 1) + [503] * 3
    with pytest.raises(tv.StorageError):
        tv.VideoDecoder(url)
    assert len(tv.VideoDecoder(url)) == 30
