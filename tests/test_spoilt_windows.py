"""Sliding windows of a long video that is bad, and the memory that their sound takes."""

import shutil

import pytest
from sounds import write_sound
from videos import write_video

import torchvid as tv
from torchvid.batches import BatchJob, DecodeOptions
from torchvid.datapipes.failures import MAX_FAILED_ROWS
from torchvid.engine import Stats
from torchvid.transforms import Resize

SMALL = {"height": 32, "width": 48}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    path = tmp_path_factory.mktemp("spoilt") / "long.mp4"
    return write_video(path, 480, container_options={"movflags": "faststart"}, **SMALL)


@pytest.mark.parametrize("ragged", [False, True])
def test_masked_windows_keep_their_shape_far_into_a_video(long, tmp_path, ragged):
    gone = shutil.copy(long, tmp_path / "gone.mp4")
    rows = tv.windows([long, gone], 16)
    gone.unlink()
    pipe = tv.videos(rows).transform_clips(Resize((8, 8))).sample_audio(8000, duration={16: 0.5}).batch(5)
    batches = list(pipe.decode_clips(on_error="mask", ragged=ragged))
    assert [bool(valid) for batch in batches for valid in batch["valid"]] == [True] * 30 + [False] * 30
    assert {clip.shape for batch in batches for clip in batch["video"]} == {(16, 3, 8, 8)}


def test_sound_counts_towards_the_memory_of_a_batch(tmp_path):
    clips = tv.videos([tv.Clip(write_sound(tmp_path / "a.mp4"), [0])] * 2).sample_audio(48000, 2, duration=2.0)
    job = BatchJob(list(clips), DecodeOptions(device="cpu"), Stats(), hurry=True)
    job.plan()
    planned, batch = job.nbytes, job.finish()
    assert planned == sum(batch[key].nbytes for key in ("video", "video_audio", "video_audio_is_pad"))


@pytest.mark.parametrize("on_error", ["mask", "replace"])
def test_one_long_video_that_is_cut_short_does_not_end_the_pass(long, tmp_path, on_error):
    cut = tmp_path / "cut.mp4"
    cut.write_bytes(long.read_bytes()[: long.stat().st_size // 2])
    loader = tv.Loader(tv.videos(tv.windows([cut, long], 2)).batch(16).decode_clips(on_error=on_error))
    batches = list(loader)
    assert len(batches) == 30 and batches[-1]["valid"].all()
    assert loader.stats["masked"] + loader.stats["replaced"] > MAX_FAILED_ROWS


def test_many_bad_videos_still_end_the_pass(long, tmp_path):
    rows = tv.windows([long, *(tmp_path / f"{number}.mp4" for number in range(2 * MAX_FAILED_ROWS))], 16)
    with pytest.raises(tv.VideoError, match="gives up"):
        list(tv.videos(rows).batch(16).decode_clips(on_error="mask"))
