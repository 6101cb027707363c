"""``sample_audio``, and what the tools say of sound."""

import io
import tarfile
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from servers import http_server
from sounds import FLASHES, FPS, beeps, decode_whole, tune, write_sound
from torch.utils.data import DataLoader

import torchvid as tv
from torchvid.cli import main
from torchvid.engine import errands
from torchvid.samplers import RandomIndexClips, RandomTimeClips, RegularIndexClips, UniformFrames
from torchvid.transforms import RandomCrop, Resize

RATE = 16000
PER_FRAME = RATE // FPS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_sound(folder / "good.mp4")
    write_sound(folder / "silent.mp4", None)
    data = bytearray((folder / "good.mp4").read_bytes())
    with av.open(folder / "good.mp4") as container:
        packet = list(container.demux(audio=0))[87]  # from 2 s on
    data[packet.pos : packet.pos + packet.size] = b"\x5a" * packet.size
    (folder / "damaged.mp4").write_bytes(data)
    return folder


@pytest.fixture(scope="module")
def good(folder):
    return folder / "good.mp4"


@pytest.fixture(scope="module")
def whole(good):
    return decode_whole(good, RATE, "mono")[0]


def hear(rows, device="cpu", audio=None, **options):
    """One batch of all the rows."""
    pipe = tv.videos(rows).sample_audio(RATE, **audio or {}).batch(len(rows)).decode_clips(device=device, **options)
    (batch,) = tv.Loader(pipe)
    return batch


def assert_is_stretch(samples, whole, first):
    torch.testing.assert_close(samples.cpu(), whole[:, first : first + samples.shape[1]], rtol=0, atol=1e-6)


def assert_all_are_their_frames(batch, whole):
    indices, sounds = batch["video_indices"].flatten(0, -2), batch["video_audio"].flatten(0, -3)
    for frames, samples in zip(indices.tolist(), sounds, strict=True):
        assert samples.shape == (1, (frames[-1] + 1 - frames[0]) * PER_FRAME)
        assert_is_stretch(samples, whole, frames[0] * PER_FRAME)


@pytest.mark.parametrize(
    "sampler",
    [RandomIndexClips(4, 3), RandomTimeClips(3, 5), UniformFrames(4), RegularIndexClips(4, num_clips=3)],
    ids=lambda sampler: type(sampler).__name__,
)
def test_each_clip_comes_with_its_own_sound(good, whole, sampler, device):
    clips = tv.videos([good] * 6, seed=1).sample_clips(sampler)
    for batch in tv.Loader(clips.sample_audio(RATE).batch(3).decode_clips(device=device)):
        audio, is_pad = batch["video_audio"], batch["video_audio_is_pad"]
        assert (audio.dtype, audio.device.type, is_pad.dtype, is_pad.device.type) == (
            torch.float32,
            device,
            torch.bool,
            device,
        )
        assert is_pad.shape == audio[..., 0, :].shape and not is_pad.any()
        assert_all_are_their_frames(batch, whole)


def test_views_share_their_sound_and_the_stage_changes_no_draw(good, whole):
    def run(rows):
        clips = rows.sample_clips(RandomIndexClips(2, num_clips=2)).transform_clips(RandomCrop(8), num_views=3)
        return next(iter(clips.batch(2).decode_clips()))

    batch, plain = run(tv.videos([good] * 2).sample_audio(RATE)), run(tv.videos([good] * 2))
    assert batch["video_audio"].shape == (2, 6, 1, 2 * PER_FRAME)
    assert_all_are_their_frames(batch, whole)
    assert torch.equal(batch["video_box"], plain["video_box"]) and torch.equal(batch["video"], plain["video"])
    assert "video_audio" not in plain


def test_a_duration_is_centred_and_padded(good, whole, folder, device):
    clips = [
        tv.Clip(good, [30, 34]),
        tv.Clip(good, [0, 0]),
        tv.Clip(good, [74, 73]),
        tv.Clip(folder / "silent.mp4", [3, 4]),
    ]
    batch = hear(clips, device, {"duration": 1.0})
    audio, is_pad = batch["video_audio"].cpu(), batch["video_audio_is_pad"].cpu()
    early, late = 8000 - PER_FRAME // 2, 8000 + PER_FRAME
    assert_is_stretch(audio[0], whole, round(32.5 * PER_FRAME) - 8000)
    assert_is_stretch(audio[1, :, early:], whole, 0)
    assert_is_stretch(audio[2, :, :late], whole, 48000 - late)
    samples = torch.arange(RATE)
    assert torch.equal(is_pad, torch.stack([samples < 0, samples < early, samples >= late, samples >= 0]))
    assert not audio[:, 0][is_pad].any()


def test_a_gap_is_padding(tmp_path):
    path = write_sound(tmp_path / "a.mkv", "ac3", edit=lambda packets: packets[:30] + packets[40:])
    batch = hear([tv.Clip(path, [20, 40])], audio={"channels": 2})
    (gap,) = batch["video_audio_is_pad"][0].nonzero().T
    times = [0.8 + gap[0] / RATE, 0.8 + gap[-1] / RATE, len(gap) / RATE]
    assert times == pytest.approx([(30 * 1536 - 256) / 44100, (40 * 1536 - 256) / 44100, 15360 / 44100], abs=2e-3)
    assert not batch["video_audio"][0, :, gap].any() and batch["video_audio"][0, :, gap[0] - 9 : gap[0]].all()


def assert_in_step(path):
    decoder = tv.VideoDecoder(path)
    flashes = (decoder[:].float().mean((1, 2, 3)) > 128).nonzero().flatten().tolist()
    assert len(flashes) == len(FLASHES)
    for samples in hear([tv.Clip(path, [frame - 2, frame + 2]) for frame in flashes])["video_audio"]:
        energy = samples[0].square()
        centre = (energy * torch.arange(len(energy))).sum() / energy.sum()
        assert centre / RATE == pytest.approx(2.5 / FPS, abs=2e-3)


# These containers record the encoder's delay. In AVI, nothing says that MP3 starts with 25 ms of it.
@pytest.mark.parametrize(
    "kind",
    ["aac.mp4", "aac.ts", "aac.mkv", "mp3.mp4", "opus.webm", "vorbis.webm", "flac.mkv", "ac3.ts", "pcm_s16le.mov"],
)
@pytest.mark.parametrize("late", ["sound", "pictures"])
def test_flashes_and_beeps_come_out_together_also_after_prepare(tmp_path, kind, late):
    (tmp_path / "source").mkdir()
    codec, start, video_start = kind.partition(".")[0], 0.25 * (late == "sound"), 7 * (late == "pictures")
    samples = beeps(48000, start, 2.5)
    path = write_sound(
        tmp_path / "source" / kind, codec, samples, rate=48000, start=start, video_start=video_start, frames=64
    )
    assert_in_step(path)
    tv.prepare(tmp_path / "source", tmp_path / "target")
    assert_in_step(next((tmp_path / "target").glob("*.mp4")))


def test_unequal_clips_need_a_duration_or_a_list(good, whole, device):
    clips = [tv.Clip(good, [3, 5]), tv.Clip(good, [10, 20])]
    with pytest.raises(ValueError, match="Pass sample_audio a duration"):
        hear(clips, device)
    with pytest.raises(ValueError, match="Pass sample_audio a duration"):
        hear([tv.Clip(good, [[3, 5], [10, 20]])], device, ragged=True)
    batch = hear(clips, device, ragged=True)
    assert [tuple(each.shape) for each in batch["video_audio_is_pad"]] == [(3 * PER_FRAME,), (11 * PER_FRAME,)]
    assert_is_stretch(batch["video_audio"][1], whole, 10 * PER_FRAME)
    listed = hear([{"video": clips}, {"video": []}], device, ragged=True)["video_audio"]
    assert listed[1] == [] and all(map(torch.equal, listed[0], batch["video_audio"])) and len(listed[0]) == 2


def test_times_rounded_to_milliseconds_make_no_clip_longer(tmp_path):
    path = write_sound(tmp_path / "a.mkv", "flac", tune(1), frames=30, fps=Fraction(30000, 1001))
    assert hear([tv.Clip(path, [first, first + 3]) for first in range(27)])["video_audio"].shape == (27, 1, 2135)


def test_buckets_take_a_duration_for_each_length(good, whole):
    rows = [{"video": good, "start": 1.0, "end": end} for end in (1.2, 1.2, 2.5, 2.5)]
    buckets = [tv.Bucket(2, (16, 16), 2), tv.Bucket(8, (16, 16), 2)]
    pipe = tv.videos(rows).sample_audio(RATE, duration={2: 0.2, 8: 0.6}).bucket_clips(buckets, fps=12).decode_clips()
    batches = {batch["video"].shape[1]: batch for batch in pipe}
    assert {frames: batch["video_audio"].shape[2] for frames, batch in batches.items()} == {2: 3200, 8: 9600}
    first, *_, last = batches[8]["video_indices"][1].tolist()
    assert_is_stretch(batches[8]["video_audio"][1], whole, (first + last + 1) * PER_FRAME // 2 - 4800)
    with pytest.raises(ValueError, match="none for a clip of 2 frames"):
        hear([tv.Clip(good, [0, 1])], audio={"duration": {8: 0.6}})


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_every_kind_of_source(tmp_path, name):
    path = write_sound(tmp_path / name, samples=tune(1), frames=25)
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(path, name)
    data = path.read_bytes()
    with http_server() as server, path.open("rb") as opened:
        member = tv.read_tars(tmp_path / "shard.tar")[0]["video"]
        sources = [path, data, io.BytesIO(data), opened, member, server.add(name, data)]
        audio = hear([tv.Clip(source, [10, 20]) for source in sources])["video_audio"]
    assert audio[0].abs().max() > 0.3 and (audio == audio[0]).all()


def test_workers_and_resuming_give_the_same_sound(good):
    def pipe():
        clips = tv.videos([good] * 8, seed=3).sample_clips(RandomIndexClips(2))
        return clips.sample_audio(RATE).batch(2).decode_clips()

    expected = [batch["video_audio"] for batch in tv.Loader(pipe())]
    in_workers = DataLoader(pipe(), batch_size=None, num_workers=2, multiprocessing_context="fork")
    assert torch.equal(torch.cat([batch["video_audio"] for batch in in_workers]), torch.cat(expected))
    first, second = tv.Loader(pipe()), tv.Loader(pipe())
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    del batches
    assert torch.equal(torch.cat([batch["video_audio"] for batch in second]), torch.cat(expected[1:]))


def test_damage_raises_only_where_sound_is_asked_for(folder, whole, device):
    path = folder / "damaged.mp4"
    assert tv.decode([tv.Clip(path, [48, 52])], device=device)["valid"].all()
    assert_all_are_their_frames(hear([tv.Clip(path, [10, 20]), tv.Clip(path, [60, 70])], device), whole)
    with pytest.raises(tv.DamagedVideoError, match=r"damaged\.mp4: its sound is damaged at 1\.997 s"):
        hear([tv.Clip(path, [48, 52])], device)


@pytest.mark.parametrize("ragged", [False, True])
def test_on_error_covers_sound(folder, whole, ragged, device):
    clips = [tv.Clip(folder / "missing.mp4", [0, 4]), *(tv.Clip(folder / "damaged.mp4", [n, n + 4]) for n in (48, 8))]
    masked = hear(clips, device, on_error="mask", ragged=ragged)
    assert masked["valid"].tolist() == [False, False, True]
    assert [bool(each.any()) for each in masked["video_audio"]] == [False, False, True]
    assert [bool(each.all()) for each in masked["video_audio_is_pad"]] == [True, True, False]
    for samples in hear(clips, device, on_error="replace", ragged=ragged)["video_audio"]:
        assert_is_stretch(samples, whole, 8 * PER_FRAME)


def test_a_batch_of_only_bad_rows_still_has_sound(folder, good):
    clips = tv.videos([good, folder / "missing.mp4"]).sample_clips(RandomIndexClips(2)).transform_clips(Resize((8, 8)))
    _, bad = clips.sample_audio(RATE, 2, 0.5).batch(1).decode_clips(on_error="mask")
    assert bad["video_audio"].shape == (1, 2, 8000) and bad["video_audio_is_pad"].all()


def test_sound_costs_nothing_unless_it_is_there_and_wanted(tmp_path, monkeypatch):
    monkeypatch.setattr(errands, "scan_sound", lambda *_: pytest.fail("it was demuxed"))
    assert tv.decode([write_sound(tmp_path / "a.mkv", "flac", tune(0.2), frames=4)])["valid"].all()
    assert hear([write_sound(tmp_path / "b.mkv", None, frames=4)])["video_audio_is_pad"].all()


def test_mistakes_are_named(good):
    rows = tv.videos([tv.Clip(good, [0])])
    for arguments, message in [((16,), "in Hz"), ((RATE, 65), "at most 64"), ((RATE, 1, 0), "duration must be")]:
        with pytest.raises(ValueError, match=message):
            rows.sample_audio(*arguments)
    with pytest.raises(ValueError, match="already asked"):
        list(rows.sample_audio(RATE).sample_audio(RATE))
    with pytest.raises(ValueError, match="'video_audio'; give the rows' field another name"):
        hear([{"video": tv.Clip(good, [0]), "video_audio": 1}])
    with pytest.raises(ValueError, match="must go through sample_audio"):
        tv.decode([*rows.sample_audio(RATE), tv.Clip(good, [0])])
    with pytest.raises(tv.VideoLimitError, match="over the limit"):
        hear([tv.Clip(good, [0])], audio={"duration": 1e9})


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_probing_tells_which_videos_have_sound(tmp_path, suffix):
    paths = [write_sound(tmp_path / f"{codec}.{suffix}", codec, tune(0.2), frames=4) for codec in ("mp3", None)]
    assert [tv.probe(path).has_audio for path in paths] == [True, False]
    for _ in ("probed", "cached"):
        rows = tv.probe_rows([*paths, tmp_path / "missing.mp4"], cache=tmp_path / "cache.parquet")
        assert rows.metadata.has_audio.tolist() == [True, False, False] and len(rows[rows.metadata.has_audio]) == 1


def test_probe_and_check_cover_sound(folder):
    lines = [CliRunner().invoke(main, ["probe", str(folder / name)]).output for name in ("good.mp4", "silent.mp4")]
    assert "sound      aac, 44100 Hz, stereo, 3.000 s from 0.000 s\n" in lines[0] and "sound      none\n" in lines[1]
    quick, deep = tv.check(folder), tv.check(folder, deep=True)
    assert (quick.bad, quick.videos_with_audio) == ([], 2)
    assert [bad.cause for bad in deep.bad] == ["its sound is damaged at 1.997 s (a packet cannot be decoded)"]


def test_sheets_draw_a_waveform_under_a_clip_with_sound(folder, tmp_path):
    def waveform(sheet):
        """Its height in each column."""
        return (np.asarray(sheet) == (96, 200, 255)).all(axis=2).sum(axis=0)

    path = write_sound(tmp_path / "beeps.mp4", samples=beeps(44100))
    heights = waveform(tv.contact_sheet(hear([tv.Clip(path, range(10, 14))])))
    (drawn,), (loud,) = heights.nonzero(), (heights > 20).nonzero()
    assert [(edge - drawn[0]) / len(drawn) for edge in loud[[0, -1]]] == pytest.approx([0.5, 0.75], abs=0.02)
    assert waveform(tv.preview(path, count=1)).any() and not waveform(tv.preview(folder / "silent.mp4", count=1)).any()
    damaged = tv.preview(folder / "damaged.mp4", sampler=UniformFrames(8), count=1)
    assert "its sound is damaged" in damaged.info["errors"][0] and damaged.height > 80


def test_sliding_windows_come_with_their_sound(good, whole, device):
    pipe = tv.videos(tv.windows([good], 5, hop=2)[:36]).sample_audio(RATE).batch(4).decode_clips(device=device)
    batches = list(tv.Loader(pipe))
    assert len(batches) == 9
    for batch in batches:
        assert_all_are_their_frames(batch, whole)
    windows = tv.videos(tv.windows([good], 8, hop=6)).sample_audio(RATE, duration=0.32)
    *_, last = tv.Loader(windows.batch(4).decode_clips(device=device))
    assert last["video_audio"].shape[1:] == (1, 8 * PER_FRAME) and last["video_audio_is_pad"][-1].any()


def test_images_are_silent(tmp_path):
    Image.new("RGB", (16, 16)).save(tmp_path / "1.png")
    for source in (tmp_path / "1.png", tv.ImageSequence(tmp_path)):
        assert hear([source], audio={"duration": 0.1})["video_audio_is_pad"].all()
        with pytest.raises(tv.NoAudioStreamError):
            tv.AudioDecoder(source)
