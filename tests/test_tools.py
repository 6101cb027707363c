"""``check``, ``bench`` and the contact sheets."""

import io
import subprocess
import sys
import tarfile
import time

import numpy as np
import pytest
import torch
from PIL import Image
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.samplers import RegularIndexClips
from torchvid.sheet import Strip, draw_sheet
from torchvid.tools import Spread
from torchvid.tools.fidelity import fidelity
from torchvid.tools.speed import Workload
from torchvid.transforms import RandomHorizontalFlip


@pytest.fixture
def data(tmp_path):
    """Three good videos, and one each that is empty, cut short and damaged within."""
    folder = tmp_path / "data"
    write_video(folder / "run/a.mp4", 30)
    write_video(folder / "run/b.avi", 90, codec="mpeg4", gop=12, b_frames=0)
    whole = write_video(
        folder / "walk/c d.mp4", 60, width=128, container_options={"movflags": "faststart"}
    ).read_bytes()
    (folder / "run/empty.mp4").touch()
    (folder / "walk/cut.mp4").write_bytes(whole[:-2000])
    (folder / "walk/damaged.mp4").write_bytes(whole[:-2000] + bytes(600) + whole[-1400:])
    return folder


def errors(report):
    return {bad.video.rpartition("/")[2]: bad.error for bad in report.bad}


def test_check_finds_damage_only_when_deep(data):
    found = {"empty.mp4": "NotAVideoError", "cut.mp4": "TruncatedVideoError"}
    assert errors(tv.check(data)) == found
    assert errors(tv.check(data, deep=True)) == found | {"damaged.mp4": "DamagedVideoError"}


def test_check_sums_up_the_good_videos(data):
    report = tv.check(data, deep=True)
    assert (report.rows, report.videos, report.bad_rows) == (6, 6, [2, 4, 5])
    assert (report.codecs, report.sizes) == ({"h264": 2, "mpeg4": 1}, {"96x64": 2, "128x64": 1})
    assert report.total_seconds == pytest.approx(6)
    assert report.total_bytes == sum(
        (data / name).stat().st_size for name in ("run/a.mp4", "run/b.avi", "walk/c d.mp4")
    )
    assert report.spreads["frames"] == Spread(30, 60, 90)
    assert report.spreads["keyframe_spacing"] == Spread(12, 16, 16)


def test_check_lists_a_folder_with_its_labels(data, tmp_path):
    tv.check(data, deep=True, write_list=tmp_path / "lists/good.txt")
    assert (tmp_path / "lists/good.txt").read_text() == (
        "../data/run/a.mp4 0\n../data/run/b.avi 0\n../data/walk/c d.mp4 1\n"
    )


@pytest.mark.parametrize("classes", [range(12), range(1, 13), ["007", "10"], ["180", "run"], ["+1", "-1", "0"]])
def test_a_folders_list_has_its_labels_whatever_the_classes_are_called(tmp_path, classes):
    for name in classes:
        write_video(tmp_path / f"data/{name}/a.mp4", 1)
    folder = tv.read_folder(tmp_path / "data")
    assert folder.classes == list(map(str, classes))
    tv.check(tmp_path / "data", write_list=tmp_path / "all.txt")
    for names in (None, folder.classes):
        assert list(tv.read_list(tmp_path / "all.txt", classes=names)) == list(folder)


def test_check_drops_rows_with_bad_videos_or_empty_windows(data):
    lines = ["path,start,end\n", "run/a.mp4,0,1\n", "run/a.mp4,5,6\n", "run/gone.mp4,0,1\n", "run/b.avi,2,9\n"]
    (data / "all.csv").write_text("".join(lines))
    report = tv.check(data / "all.csv", write_list=data / "good.csv")
    assert errors(report) == {"a.mp4": "SamplingError", "gone.mp4": "MissingVideoError"}
    assert (report.rows, report.videos, report.bad_rows) == (4, 3, [1, 2])
    assert (data / "good.csv").read_text() == lines[0] + lines[1] + lines[4]
    with pytest.raises(FileExistsError, match=r"all\.csv exists"):
        tv.check(data / "all.csv", write_list=data / "all.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run/a.mp4 0 50 60\n", "no window was checked"),
        ("1,run/a.mp4,run\n", "no path leads to a file"),
        ("run/empty.mp4 run\nrun/a.mp4 walk\n", "good.txt has no video left of the class 'run'"),
    ],
)
def test_check_warns_of_what_a_list_leaves_unclear(data, text, message):
    (data / "all.txt").write_text(text)
    assert message in tv.check(data / "all.txt", write_list=data / "good.txt").warnings[0]


def test_check_reads_tar_files(data, tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as tar:
        tar.add(data / "run/a.mp4", "a.mp4")
        tar.add(data / "walk/cut.mp4", "cut.mp4")
    assert tv.check(tmp_path / "shard.tar").bad_rows == [1]
    with pytest.raises(ValueError, match="members of tar files"):
        tv.check(tmp_path / "shard.tar", write_list=tmp_path / "good.txt")


def test_check_without_a_good_video(data):
    report = tv.check(data / "run/empty.mp4")
    assert (report.bad_rows, report.spreads, report.codecs) == ([0], {}, {})


def test_bench_counts_pictures_before_and_after_prepare(tmp_path, device):
    for name in "ab":
        write_video(tmp_path / f"{name}.mp4", 61, gop=100, b_frames=0)
    report = tv.bench(tmp_path, device=device, size=32, seconds=0.1)
    gain = report.prepared
    assert (report.speed.pictures_per_clip, report.speed.failed_clips, report.speed.reopens_files) == (61, 0, True)
    assert report.speed.limit in ("cpu", "nvdec", "opening", "reading")
    assert (gain.videos, gain.before.pictures_per_clip) == (2, 61)
    assert 16 < gain.after.pictures_per_clip < 22
    assert gain.psnr > 36
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "b.mp4"]


def test_bench_survives_some_bad_videos_but_not_all(data):
    (data / "some.txt").write_text("run/a.mp4\n" * 9 + "run/empty.mp4\n")
    report = tv.bench(data / "some.txt", device="cpu", size=32, seconds=0.1, batch_size=10)
    assert report.speed.clips == 9 * report.speed.failed_clips > 0
    assert report.prepared.videos == 1
    with pytest.raises(tv.VideoError):
        tv.bench(data / "run/empty.mp4", device="cpu", seconds=0.01)


def test_slow_storage_is_named_as_the_limit(data):
    class SlowFile(io.BytesIO):
        def read(self, size=-1):
            time.sleep(0.2)
            return super().read(size)

    rows = [SlowFile((data / "run/a.mp4").read_bytes()) for _ in range(2)]
    assert Workload("cpu", size=32).measure(rows, 0.1).limit in ("opening", "reading")


def test_fidelity_is_the_peak_signal_to_noise_ratio(tmp_path):
    def flat(name, colour, side):
        images = [np.full((side, side, 3), colour, np.uint8)]
        return write_video(tmp_path / name, images=images, codec="png", pixel_format="rgb24")

    result = fidelity(flat("a.avi", (100, 100, 100), 64), flat("b.avi", (110, 100, 100), 32))
    assert result == pytest.approx([10 * np.log10(255**2 / (100 / 3)), 20 * np.log10(255 / 2.99)])


def tiles(sheet, height=64, width=96):
    """The frames on a sheet, found by their top left corners, in reading order."""
    pixels = torch.from_numpy(np.array(sheet.convert("RGB")))
    is_drawn = (pixels != pixels[0, 0]).any(-1).float()
    is_corner = is_drawn.unfold(0, height, 1).mean(-1).unfold(1, width, 1).mean(-1) > 0.995
    return torch.stack([pixels[y : y + height, x : x + width] for y, x in is_corner.nonzero()]).permute(0, 3, 1, 2)


@pytest.mark.parametrize("options", [{}, {"dimension_order": "NHWC"}, {"output_dtype": torch.float32}])
def test_a_sheet_shows_every_frame_in_order(data, options):
    frames = tv.VideoDecoder(data / "run/a.mp4", **options).get_frames_in_range(0, 30, 3)
    assert torch.equal(tiles(tv.contact_sheet(frames)), tv.VideoDecoder(data / "run/a.mp4")[::3])


@pytest.mark.parametrize(
    "options",
    [{}, {"layout": "CTHW"}, {"layout": "THWC", "ragged": True}, {"dtype": torch.bfloat16, "mean": 0.45, "std": 0.2}],
)
def test_a_sheet_shows_a_batch_with_views(data, options, device):
    pipe = tv.videos([data / "run/a.mp4"] * 2).sample_clips(RegularIndexClips(2, num_clips=2)).batch(2)
    (batch,) = pipe.decode_clips(device=device, **options)
    assert frame_numbers(tiles(tv.contact_sheet(batch))) == [0, 1, 28, 29] * 2


def test_a_sheet_names_the_keys_that_hold_clips(data):
    batch = tv.decode([{"left": tv.Clip(data / "run/a.mp4", indices=[3]), "label": 0}])
    assert frame_numbers(tiles(tv.contact_sheet(batch, key="left"))) == [3]
    for options in ({}, {"key": "label"}):
        with pytest.raises(ValueError, match=r"pass key=.*\['left'\]"):
            tv.contact_sheet(batch, **options)


def test_preview_draws_what_the_pipeline_gives_with_its_facts(data):
    (data / "one.txt").write_text("run/a.mp4 jog\n")
    sampler, flip = RegularIndexClips(3, stride=20), RandomHorizontalFlip(1)
    sheet = tv.preview(data / "one.txt", sampler=sampler, transforms=[flip], count=2)
    title = f"{data}/run/a.mp4   label jog   box 96x64 at (0, 0)   flipped"
    frames = tv.VideoDecoder(data / "run/a.mp4").get_frames_at([0, 20, 20]).data.flip(-1)
    expected = Strip(title, frames, ["#0  0.000 s", "#20  0.667 s", "#20  0.667 s  pad"])
    assert sheet.tobytes() == draw_sheet([expected] * 2).tobytes()
    assert sheet.tobytes() != draw_sheet([expected._replace(captions=[""] * 3)] * 2).tobytes()


def test_preview_follows_its_seed_and_gets_past_bad_videos(data):
    first, again, other = (tv.preview(data / "run", count=6, seed=seed) for seed in (0, 0, 1))
    assert first.tobytes() == again.tobytes() != other.tobytes()
    assert first.info["errors"] == [f"{data}/run/empty.mp4: the file is empty"] * 2
    assert len(tiles(first)) == 4 * 8


def test_a_notebook_shows_the_first_frames(data):
    decoder = tv.VideoDecoder(data / "run/b.avi")
    clips = decoder.get_clips_at(np.arange(90).reshape(9, 10))
    for frames, shown in [(clips, range(64)), (clips[1], range(10, 20)), (clips[2, 3], [23])]:
        assert frame_numbers(tiles(Image.open(io.BytesIO(frames._repr_png_())))) == list(shown)
    assert clips[:0]._repr_png_() is None


def test_sheets_refuse_no_frames_and_too_many():
    frames = tv.FrameBatch(torch.zeros(3000, 3, 2, 2), torch.zeros(3000), torch.zeros(3000))
    with pytest.raises(ValueError, match="no frame"):
        tv.contact_sheet(frames[:0])
    with pytest.raises(ValueError, match="at most 2048"):
        tv.contact_sheet(frames)


def test_libraries_are_imported_only_when_they_are_needed():
    code = """
import sys, torchvid as tv
assert not {"PIL.Image", "click", "pyarrow"} & sys.modules.keys()
tv.videos(["a.mp4"])
assert not {"pandas", "datasets"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
