"""Any stretch of sound is that of a whole decode, in every codec and container, and AudioDecoder is TorchCodec's."""

import functools
import io
import pickle
import random
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import torch
from sounds import KINDS, decode_whole, tune, write_kind, write_sound

import torchvid as tv
from torchvid.engine import errands

# The largest differences between a stretch and the whole. docs/sound.md states them.
TOLERANCES = {"opus": 1e-4}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return functools.cache(functools.partial(write_kind, tmp_path_factory.mktemp("sound")))


def assert_close(samples, expected, tolerance):
    torch.testing.assert_close(samples, expected, rtol=0, atol=tolerance)


def assert_is_whole(samples, expected, tolerance=1e-6, is_resampled=True):
    """FFmpeg's resampler may end a sample early. Some of its default decoders also dither or round otherwise."""
    assert 0 <= samples.shape[1] - expected.shape[1] <= is_resampled
    assert_close(samples[:, : expected.shape[1]], expected, tolerance)


def stretches(decoder, count=6):
    """Random stretches, the first samples and the last, each with the same stretch of the whole."""
    whole, rng = decoder.get_all_samples(), random.Random(0)
    length = whole.data.shape[1]
    starts = [rng.randrange(length) for _ in range(count)]
    for first, stop in [(0, 1), (3, 700), (length - 1, length), *((n, n + rng.randrange(1, 9000)) for n in starts)]:
        times = (whole.pts_seconds + sample / whole.sample_rate for sample in (first, stop))
        yield decoder.get_samples_played_in_range(*times).data, whole.data[:, first:stop]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rate", "channels"), [(None, None), (16000, 1)])
def test_the_whole_track_is_ffmpegs_and_any_stretch_is_part_of_it(file, kind, rate, channels):
    decoder = tv.AudioDecoder(file(kind), sample_rate=rate, num_channels=channels)
    whole, (expected, begin) = decoder.get_all_samples(), decode_whole(file(kind), rate, channels and "mono")
    codec = decoder.metadata.codec
    assert whole.pts_seconds == pytest.approx(begin, abs=1e-6)
    assert_is_whole(whole.data, expected, 1e-3 if codec in ("opus", "mp2", "ac3", "eac3") else 1e-6, bool(rate))
    for part, same in stretches(decoder):
        assert_close(part, same, TOLERANCES.get(codec, 1e-6))


@pytest.mark.parametrize(("rate", "layout"), [(8000, "stereo"), (22050, "mono"), (16001, "stereo"), (96000, "5.1")])
def test_any_rate_and_number_of_channels(file, rate, layout):
    decoder = tv.AudioDecoder(file("flac.mkv"), sample_rate=rate, num_channels=av.AudioLayout(layout).nb_channels)
    assert_is_whole(decoder.get_all_samples().data, decode_whole(file("flac.mkv"), rate, layout)[0])
    for part, same in stretches(decoder):
        assert_close(part, same, 1e-6)


def test_surround_sound_is_mixed_down(tmp_path):
    path = write_sound(tmp_path / "a.mp4", samples=tune(0.5, channels=6), frames=0)
    assert tv.AudioDecoder(path).metadata.num_channels == 6
    assert_close(
        tv.AudioDecoder(path, num_channels=2).get_all_samples().data, decode_whole(path, None, "stereo")[0], 1e-6
    )


@pytest.mark.parametrize(
    ("name", "rate", "options"),
    [("mp3.mp3", 16000, {"b": "8000"}), ("mp3.mp3", 44100, {"b": "32000"}), ("opus.ogg", 48000, {"b": "8000"})],
)
def test_codecs_that_reach_far_back_at_low_bit_rates(tmp_path, name, rate, options):
    codec = name.partition(".")[0]
    decoder = tv.AudioDecoder(write_sound(tmp_path / name, codec, rate=rate, frames=0, options=options))
    for part, same in stretches(decoder, 12):
        assert_close(part, same, {"opus": 2e-2}.get(codec, 1e-6))


def test_vorbis_with_blocks_of_both_sizes(tmp_path, ffmpeg):
    clicks = "aevalsrc=0.3*sin(2000*t)+0.6*lt(mod(t\\,0.23)\\,0.002):d=3"
    for path in (tmp_path / "a.ogg", tmp_path / "a.webm"):
        subprocess.run([ffmpeg, "-v", "error", "-f", "lavfi", "-i", clicks, "-c:a", "libvorbis", path], check=True)
        assert torch.equal(tv.AudioDecoder(path).get_all_samples().data, decode_whole(path)[0])
        assert all(torch.equal(*pair) for pair in stretches(tv.AudioDecoder(path), 20))


def test_aacs_noise_is_the_same_whatever_was_read_before(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 88200))
    path = write_sound(tmp_path / "a.m4a", samples=noise, frames=0, options={"b": "48000"})
    decoder = tv.AudioDecoder(path)
    first = decoder.get_samples_played_in_range(1, 1.5).data
    same = decoder.get_all_samples().data[:, 44100:66150]
    assert not torch.equal(first, same) and 0.98 < first.std() / same.std() < 1.02
    with ThreadPoolExecutor(4) as pool:
        again = pool.map(lambda start: decoder.get_samples_played_in_range(start, 1.5).data, [0.3, 1] * 4)
    assert all(torch.equal(each, first) for each in list(again)[1::2])


@pytest.mark.parametrize("kind", ["aac.mp4", "aac.mov", "aac.m4a", "mp3.mp4", "ac3.mp4", "eac3.mp4"])
def test_an_ordinary_mp4_needs_no_demuxer(file, kind, monkeypatch):
    monkeypatch.setattr(errands, "scan_sound", lambda *_: pytest.fail("it was demuxed"))
    assert tv.AudioDecoder(file(kind).read_bytes()).metadata.duration_seconds == pytest.approx(3, abs=0.04)


def test_a_file_is_demuxed_once(tmp_path, monkeypatch):
    path = write_sound(tmp_path / "a.ts", samples=tune(0.3), frames=0)
    expected = tv.AudioDecoder(path).get_all_samples().data
    monkeypatch.setattr(errands, "scan_sound", lambda *_: pytest.fail("it was demuxed again"))
    assert torch.equal(tv.AudioDecoder(path).get_all_samples().data, expected)


def test_the_end_of_a_long_mp4_is_read_as_cheaply_as_its_start(tmp_path):
    def repeated(packets):
        for number in range(20_000):
            packet = av.Packet(bytes(packets[5 + number % 30]))
            packet.stream, packet.time_base = packets[0].stream, packets[0].time_base
            packet.pts, packet.dts, packet.duration = 1024 * number, 1024 * number, 1024
            yield packet

    class Counted(io.FileIO):
        total = 0

        def read(self, size):
            self.total += size
            return super().read(size)

    with Counted(write_sound(tmp_path / "a.mp4", samples=tune(1), frames=0, edit=repeated)) as source:
        decoder, costs = tv.AudioDecoder(source), []
        for start in (1, 460):
            source.total = 0
            assert decoder.get_samples_played_in_range(start, start + 1).data.shape == (2, 44100)
            costs.append(source.total)
    assert 0 < costs[1] < 1.2 * costs[0] < (tmp_path / "a.mp4").stat().st_size / 300


def test_a_copy_that_was_cut_starts_where_its_edit_does(file, tmp_path, ffmpeg):
    path = tmp_path / "cut.mp4"
    subprocess.run([ffmpeg, "-v", "error", "-ss", "0.7", "-i", file("aac.mp4"), "-c", "copy", path], check=True)
    cut, whole = tv.AudioDecoder(path).get_all_samples(), tv.AudioDecoder(file("aac.mp4")).get_all_samples()
    assert cut.pts_seconds == 0
    assert_close(cut.data[:, :40_000], whole.data[:, 30_870:70_870], 1e-6)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.mp4"])
def test_missing_packets_leave_a_gap_of_zeros(file, tmp_path, name):
    path = write_sound(tmp_path / name, "ac3", frames=0, edit=lambda packets: packets[:30] + packets[40:])
    samples, expected = (tv.AudioDecoder(each).get_all_samples().data for each in (path, file(f"ac3{name[1:]}")))
    assert samples.shape[1] == pytest.approx(expected.shape[1], abs=44)
    assert not samples[:, 30 * 1536 : 39 * 1536].any()
    assert torch.equal(samples[:, : 29 * 1536], expected[:, : 29 * 1536])
    assert any(torch.equal(samples[:, 70_000 + n : 71_000 + n], expected[:, 70_000:71_000]) for n in range(-44, 45))


def restamped(shift):
    def edit(packets):
        for number, packet in enumerate(packets):
            packet.pts = packet.dts = packet.pts + shift(number)
        return packets

    return edit


def test_jitter_in_the_times_moves_no_sample(file, tmp_path):
    path = write_sound(tmp_path / "a.mkv", "ac3", frames=0, edit=restamped(lambda number: 1000 * (number % 5 == 3)))
    assert torch.equal(*(tv.AudioDecoder(each).get_all_samples().data for each in (path, file("ac3.mkv"))))


def test_sound_that_outruns_its_clock_is_kept_in_step(tmp_path):
    path = write_sound(tmp_path / "a.mkv", "ac3", frames=0, edit=restamped(lambda number: -50 * number))
    assert tv.AudioDecoder(path).metadata.duration_seconds == pytest.approx(3 - 86 * 50 / 44100, abs=0.016)


def test_recordings_joined_end_to_end_play_on(tmp_path):
    mono, stereo = (write_sound(tmp_path / f"{n}.ac3", "ac3", tune(1.5, channels=n), frames=0) for n in (1, 2))
    joined = tv.AudioDecoder(stereo.read_bytes() + mono.read_bytes()).get_all_samples().data
    parts = [tv.AudioDecoder(path, num_channels=2).get_all_samples().data for path in (stereo, mono)]
    assert_close(joined[:, -40_000:], parts[1][:, -40_000:], 1e-6)
    recording = write_sound(tmp_path / "a.ts", "mp2", tune(1.5), frames=0).read_bytes()
    once, twice = (tv.AudioDecoder(recording * n).metadata.num_samples for n in (1, 2))
    assert twice == 2 * once


def test_tags_after_an_mp3_are_no_damage(file):
    data = file("mp3.mp3").read_bytes()
    tagged = tv.AudioDecoder(data + b"TAG" + b"a title".ljust(125)).get_all_samples().data
    assert torch.equal(tagged[:, :130_000], tv.AudioDecoder(data).get_all_samples().data[:, :130_000])


@pytest.mark.parametrize("kind", ["flac.flac", "flac.mkv", "ac3.mp4"])
def test_checksums_are_verified(file, kind):
    with av.open(file(kind)) as container:
        packet = next(packet for packet in container.demux(audio=0) if packet.pts * packet.time_base > 1.5)
    data = bytearray(file(kind).read_bytes())
    data[data.index(bytes(packet)) + packet.size // 2] ^= 1
    decoder = tv.AudioDecoder(data)
    assert torch.equal(
        *(each.get_samples_played_in_range(2, 3).data for each in (decoder, tv.AudioDecoder(file(kind))))
    )
    with pytest.raises(tv.DamagedVideoError, match=r"its sound is damaged at 1\."):
        decoder.get_all_samples()


def test_a_file_that_is_cut_short_gives_what_it_holds(tmp_path):
    path = write_sound(tmp_path / "a.mp4", frames=0, container_options={"movflags": "faststart"})
    decoder = tv.AudioDecoder(path.read_bytes()[: path.stat().st_size // 2])
    assert torch.equal(*(each.get_samples_played_in_range(0, 1).data for each in (decoder, tv.AudioDecoder(path))))
    with pytest.raises(tv.TruncatedVideoError):
        decoder.get_samples_played_in_range(2, 3)


def test_a_change_of_rate_is_not_played_at_the_wrong_speed(tmp_path):
    paths = [
        write_sound(tmp_path / f"{rate}.ac3", "ac3", tune(1, rate), rate=rate, frames=0) for rate in (48000, 32000)
    ]
    decoder = tv.AudioDecoder(b"".join(path.read_bytes() for path in paths))
    assert decoder.get_samples_played_in_range(0, 0.9).data.shape == (2, 43200)
    with pytest.raises(tv.DamagedVideoError, match="its rate changes from 48,000 to 32,000 Hz"):
        decoder.get_all_samples()


def test_tracks_are_chosen_by_index(file, tmp_path, ffmpeg):
    for name in ("two.mp4", "two.mkv"):
        inputs = "-i", file("aac.mp4"), "-i", file("mp3.mp4"), "-map", "0", "-map", "1:a"
        default = "-disposition:a:0", "0", "-disposition:a:1", "default"
        subprocess.run([ffmpeg, "-v", "error", *inputs, "-c", "copy", *default, tmp_path / name], check=True)
        assert tv.AudioDecoder(tmp_path / name).stream_index == 2
        assert [tv.AudioDecoder(tmp_path / name, stream_index=n).metadata.codec for n in (1, 2)] == ["aac", "mp3"]
        with pytest.raises(ValueError, match=r"stream_index=0 is not one of its sound tracks, which are \[1, 2\]"):
            tv.AudioDecoder(tmp_path / name, stream_index=0)


def test_mistakes_are_named(file, tmp_path):
    with pytest.raises(tv.NoAudioStreamError, match=r"silent\.mp4: it has no sound"):
        tv.AudioDecoder(write_sound(tmp_path / "silent.mp4", None, frames=2))
    with pytest.raises(tv.MissingVideoError):
        tv.AudioDecoder(tmp_path / "missing.wav")
    with pytest.raises(tv.NotAVideoError):
        tv.AudioDecoder(b"not a sound at all")
    with pytest.raises(ValueError, match="sample_rate is in Hz"):
        tv.AudioDecoder(file("aac.mp4"), sample_rate=16)
    with pytest.raises(ValueError, match="num_channels must be at least 1"):
        tv.AudioDecoder(file("aac.mp4"), num_channels=0)
    decoder = tv.AudioDecoder(file("aac.mp4"))
    with pytest.raises(ValueError, match="must not be after"):
        decoder.get_samples_played_in_range(2, 1)
    with pytest.raises(ValueError, match="it plays from 0 to 3 s"):
        decoder.get_samples_played_in_range(4)
    assert decoder.get_samples_played_in_range(1, 1).data.shape == (2, 0)


def test_a_decoder_pickles(file):
    decoder = tv.AudioDecoder(file("aac.mp4"), sample_rate=8000, num_channels=1)
    assert torch.equal(pickle.loads(pickle.dumps(decoder)).get_all_samples().data, decoder.get_all_samples().data)


def test_limits_are_kept(file, tmp_path, monkeypatch):
    wav = bytearray(file("pcm_s24le.wav").read_bytes())
    struct.pack_into("<I", wav, 24, 10_000_000)
    with pytest.raises(tv.VideoLimitError, match="10,000,000 Hz"):
        tv.AudioDecoder(wav)
    monkeypatch.setattr(tv.limits, "MAX_KEPT_SOUND_BYTES", 1000)
    with pytest.raises(tv.VideoLimitError, match="splits the packets"):
        tv.AudioDecoder(file("aac.ts").read_bytes())


@pytest.mark.parametrize("kind", ["aac.m4a", "mp3.mp3", "opus.ogg", "vorbis.webm", "flac.flac", "ac3.ts"])
def test_mutated_files_raise_only_video_errors(file, kind):
    original, rng = file(kind).read_bytes(), random.Random(kind)
    for _ in range(25):
        data = bytearray(original)
        for _ in range(rng.choice([1, 4, 30])):  # mostly where the headers and the indices are
            data[rng.choice([rng.randrange(len(data)), rng.randrange(-1500, 400)])] = rng.randrange(256)
        try:
            decoder = tv.AudioDecoder(data, sample_rate=8000)
            begin = decoder.metadata.begin_stream_seconds
            samples = decoder.get_samples_played_in_range(begin, begin + 0.5)
        except tv.VideoError:
            continue
        assert samples.data.shape[1] <= 4001


@pytest.mark.parametrize("kind", ["aac.mp4", "mp3.mp3", "flac.flac", "pcm_s24le.wav", "opus.ogg", "ac3.mp4", "aac.ts"])
@pytest.mark.parametrize("options", [{}, {"sample_rate": 16000, "num_channels": 1}])
def test_it_gives_what_torchcodec_does(torchcodec, file, kind, options):
    ours, theirs = tv.AudioDecoder(file(kind), **options), torchcodec.decoders.AudioDecoder(file(kind), **options)
    assert set(vars(theirs.metadata)) <= set(vars(ours.metadata))
    for name in ("stream_index", "codec", "sample_rate", "num_channels", "time_base", "media_type"):
        assert getattr(ours.metadata, name) == getattr(theirs.metadata, name)
    for times in [(0, 2.5), (0.5, 1.25), (1.00003, 2.00007)]:
        theirs = torchcodec.decoders.AudioDecoder(file(kind), **options)  # a used one can fail to go back in AC-3
        (data, *facts), (expected, *their_facts) = (d.get_samples_played_in_range(*times) for d in (ours, theirs))
        assert facts == pytest.approx(their_facts, abs=1e-6)
        assert_close(data, expected, 1e-3)
