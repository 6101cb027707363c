"""Folders and lists of frames are videos."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from servers import http_server
from test_images import by_pillow, saved, without_segment
from torch.utils.data import DataLoader
from videos import draw, frame_numbers

import torchvid as tv
from torchvid.samplers import RandomIndexClips, UniformFrames
from torchvid.transforms import CenterCrop, RandomResizedCrop, Resize

FRAMES = 12


def write_frames(folder, template="img_{:05}.jpg", first=1, count=FRAMES, start=0, kind="JPEG"):
    folder.mkdir(parents=True)
    paths = [folder / template.format(first + index) for index in range(count)]
    for number, path in enumerate(paths, start):
        path.write_bytes(saved(kind, pixels=draw(number)))
    return paths


def numbered(folder, count=FRAMES):
    return tv.ImageSequence(folder, template="img_{:05}.jpg", count=count)


@pytest.fixture
def paths(tmp_path):
    return write_frames(tmp_path / "a")


@pytest.fixture
def listing(tmp_path):
    for number in range(4):
        write_frames(tmp_path / "data" / f"clip {number}x", start=20 * number)
    (path := tmp_path / "data/train.txt").write_text("".join(f"clip {n}x {FRAMES} {n % 2}\n" for n in range(4)))
    return path


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
def test_each_frame_is_its_own_file(tmp_path, kind, device):
    paths = write_frames(tmp_path / "a", "Take 2, frame {}." + kind, first=5, kind=kind)
    for other in ("._Take 2, frame 1.jpg", "notes.txt"):
        (tmp_path / "a" / other).write_text("not a frame")
    (tmp_path / "a/folder.jpg").mkdir()
    alone = tv.decode(paths, device=device)["video"][:, 0]
    assert frame_numbers(alone) == list(range(FRAMES))
    by_name = tv.ImageSequence(tmp_path / "a", template="Take 2, frame {}." + kind, first=5, count=FRAMES)
    for sequence in tv.ImageSequence(tmp_path / "a"), tv.ImageSequence(paths), by_name:
        decoder = tv.VideoDecoder(pickle.loads(pickle.dumps(sequence)), device=device)
        assert torch.equal(decoder[:], alone)
        assert torch.equal(torch.stack(list(decoder)), alone)
        assert torch.equal(decoder.get_frames_at([7, 0, 7]).data, alone[[7, 0, 7]])


def test_the_rate_gives_the_times(paths):
    decoder = tv.VideoDecoder(tv.ImageSequence(paths, fps=30000 / 1001))
    assert decoder.metadata.average_fps == pytest.approx(29.97, abs=1e-3)
    assert decoder.metadata.duration_seconds == pytest.approx(FRAMES * 1001 / 30000)
    assert frame_numbers(decoder.get_frame_played_at(0.105).data) == 3
    assert len(tv.thumbnails(tv.ImageSequence(paths), every=4).data) == 3


def test_no_python_runs_for_local_files(paths):
    """Only the threads that run errands could read a file for the engine."""
    calls = []
    tv.decode([tv.ImageSequence(paths)])
    for source in paths[0], tv.ImageSequence(paths), tv.ImageSequence(paths[0].parent), numbered(paths[0].parent):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("torchvid.engine.errands._KINDS", [lambda *arguments: calls.append(arguments) or 1 / 0] * 6)
            assert tv.decode([source])["valid"].all()
    assert not calls


def test_only_the_first_and_the_wanted_files_are_fetched(paths, device):
    with http_server() as server:
        urls = [server.add(f"a/{path.name}", path.read_bytes()) for path in paths]
        page = "".join(f'<a href="{path.name}">' for path in reversed(paths)).encode()
        server.route = lambda path, headers: (200, page, {"Content-Type": "text/html"}) if path == "/a/" else None
        for sequence in tv.ImageSequence(urls), numbered(server.url("a")), tv.ImageSequence(server.url("a/")):
            server.paths_seen.clear()
            assert frame_numbers(tv.decode([tv.Clip(sequence, [3, 9])], device=device)["video"]) == [[3, 9]]
            assert {path[-6:-4] for path in server.paths_seen if path != "/a/"} == {"01", "04", "10"}
        del server.files["a/img_00004.jpg"]
        with pytest.raises(tv.MissingVideoError, match=r"img_00004\.jpg") as caught:
            tv.decode([tv.Clip(numbered(server.url("a?token=secret")), [3])])
        assert "secret" not in str(caught.value) + repr(numbered(server.url("a?token=secret")))


def test_an_outage_is_no_missing_frame(paths):
    with http_server() as server:
        urls = [server.add(path.name, path.read_bytes()) for path in paths]
        server.faults = [503]
        assert frame_numbers(tv.decode([tv.Clip(tv.ImageSequence(urls), [0])])["video"]) == [[0]]


@pytest.mark.parametrize("index", [0, 5])
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (Path.unlink, tv.MissingVideoError),
        (lambda path: path.write_bytes(b""), tv.NotAVideoError),
        (lambda path: path.write_bytes(b"<html>Not found</html>"), tv.NotAVideoError),
        (lambda path: (path.unlink(), os.mkfifo(path)), tv.NotAVideoError),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), tv.TruncatedVideoError),
        (lambda path: path.write_bytes(path.read_bytes()[:900] + b"\xff\xd9"), tv.DamagedVideoError),
    ],
)
def test_a_bad_frame_keeps_its_index_and_spoils_no_other(paths, index, spoil, error, device):
    spoil(paths[index])
    others = [other for other in range(FRAMES) if other != index]
    for sequence in numbered(paths[0].parent), tv.ImageSequence(paths):
        decoder = tv.VideoDecoder(sequence, device=device)
        assert frame_numbers(decoder.get_frames_at(others).data) == others
        with pytest.raises(error, match=paths[index].name):
            decoder[:]
        clips = [tv.Clip(sequence, [index]), tv.Clip(sequence, [index + 1])]
        assert tv.decode(clips, on_error="mask", device=device)["valid"].tolist() == [False, True]


def test_each_frame_has_its_own_format(tmp_path, device):
    picture = draw(5)
    files = [
        saved(pixels=picture, optimize=True),
        without_segment(saved(pixels=picture), 0xC4),
        saved(pixels=picture, subsampling=0),
        saved(pixels=picture, mode="L"),
        saved(pixels=picture, mode="CMYK"),
        saved("PNG", pixels=picture),
        saved("WEBP", pixels=picture),
        saved(pixels=picture[::-1, ::-1], orientation=3),
        saved(pixels=picture.transpose(1, 0, 2)[::-1], orientation=6),
        saved(pixels=draw(5, 128, 256)),
        saved(pixels=draw(5, 16, 48)),
    ]
    paths = [tmp_path / f"{index}.jpg" for index in range(len(files))]
    for path, data in zip(paths, files, strict=True):
        path.write_bytes(data)
    frames = tv.VideoDecoder(tv.ImageSequence(paths), device=device, transforms=[CenterCrop((40, 60))])[:].cpu()
    for frame, data in zip(frames, files, strict=True):
        whole = torch.nn.functional.interpolate(
            by_pillow(data)[None].float(), (64, 96), mode="bilinear", antialias=True
        )
        assert (frame - whole[0, :, 12:52, 18:78]).abs().mean() < 1.5
    assert not tv.check(tmp_path, deep=True).bad


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda folder: tv.ImageSequence(folder / "none"), tv.MissingVideoError, "none: No such file"),
        (lambda folder: numbered(folder / "none"), tv.MissingVideoError, r"img_00001\.jpg: No such file"),
        (lambda folder: tv.ImageSequence(folder.parent), tv.NotAVideoError, "holds no JPEG"),
        (lambda folder: tv.ImageSequence(folder / "img_00001.jpg"), tv.NotAVideoError, "not a folder"),
        (lambda folder: numbered(folder, 0), tv.NotAVideoError, "count of frames is 0"),
        (lambda folder: numbered(folder, 10**15), tv.VideoLimitError, "10,000,000 frames"),
        (lambda folder: tv.ImageSequence([]), ValueError, "at least one"),
        (lambda folder: tv.ImageSequence([b"bytes"]), TypeError, "not bytes"),
        (lambda folder: tv.ImageSequence(folder, fps=0), ValueError, "fps"),
        (lambda folder: tv.ImageSequence(folder, count=3), ValueError, "go together"),
        (lambda folder: tv.ImageSequence(folder, template="%05d.jpg", count=3), ValueError, "must hold one number"),
    ],
)
def test_a_bad_sequence_says_why(paths, make, error, cause):
    with pytest.raises(error, match=cause):
        tv.probe(make(paths[0].parent))


@pytest.mark.parametrize(
    "text",
    [
        "a/x 300 1\nb y 20 0\n",
        "\ufeff# frames\r\n\r\na/x\t300\t1\r\nb y\t20\t0",
        'frame_dir,total_frames,label\na\\x,300,1\n"b y",20.0,0\n,,\n',
        "  a/x   300   run \nb y;20;jump\n",
    ],
)
def test_a_list_is_read_without_its_folders(tmp_path, text):
    (tmp_path / "list.txt").write_text(text, newline="")
    rows = tv.read_rawframes(tmp_path / "list.txt", "/data", "{:03d}.png", first=0, fps=12)
    expected = [
        tv.ImageSequence(f"/data/{folder}", 12, template="{:03}.png", first=0, count=count)
        for folder, count in [("a/x", 300), ("b y", 20)]
    ]
    assert [(row["video"], row["label"]) for row in rows] == list(zip(expected, [1, 0], strict=True))


@pytest.mark.parametrize(
    ("text", "problem"),
    [("", "names no folders"), ("a 3 1\nb\n", "line 2: expected a folder"), ("clip 1 300 5\n", "put it in quotes")],
)
def test_a_bad_list_says_why(tmp_path, text, problem):
    (tmp_path / "list.txt").write_text(text)
    with pytest.raises(tv.AnnotationError, match=problem):
        tv.read_rawframes(tmp_path / "list.txt")


def test_a_list_may_have_several_labels_or_none(tmp_path):
    (path := tmp_path / "list.txt").write_text("a 3 1 4\nb 3 2\n")
    assert [row["label"] for row in tv.read_rawframes(path, label_separator=" ")] == [[1, 4], [2]]
    path.write_text("a 3\n")
    assert tv.read_rawframes(path)[0].keys() == {"video"}


def pipeline(rows, **options):
    clips = tv.videos(rows, shuffle=True).sample_clips(RandomIndexClips(3, stride=2))
    return clips.transform_clips(RandomResizedCrop(32)).batch(1).decode_clips(**options)


def test_workers_and_resuming_give_the_same_batches(listing):
    rows = tv.read_rawframes(listing)
    whole = [batch["video"] for batch in tv.Loader(pipeline(rows))]
    in_workers = [batch["video"] for batch in DataLoader(pipeline(rows), batch_size=None, num_workers=2)]
    assert torch.equal(torch.cat(in_workers), torch.cat(whole))
    next(batches := iter(loader := tv.Loader(pipeline(rows))))
    state = loader.state_dict()
    del batches
    moved = shutil.copytree(listing.parent, listing.parent.with_name("moved")) / listing.name
    (resumed := tv.Loader(pipeline(tv.read_rawframes(moved)))).load_state_dict(state)
    assert torch.equal(torch.cat([batch["video"] for batch in resumed]), torch.cat(whole[1:]))
    with pytest.raises(ValueError, match=r"rows|dataset"):
        (other := tv.Loader(pipeline(rows[::-1]))).load_state_dict(state)
        next(iter(other))


def test_a_missing_folder_is_replaced(listing, device):
    shutil.rmtree(listing.parent / "clip 1x")
    clips = tv.videos(tv.read_rawframes(listing)).sample_clips(UniformFrames(2)).transform_clips(Resize(32))
    (batch,) = clips.batch(4).decode_clips(on_error="replace", device=device)
    assert batch["valid"].all()
    assert {first // 20 for first, _ in frame_numbers(batch["video"])} == {0, 2, 3}


def test_probing_notices_changes(listing, tmp_path):
    cache = tmp_path / "probed.parquet"
    assert tv.probe_rows(tv.read_rawframes(listing), cache=cache).metadata.num_frames.tolist() == [FRAMES] * 4
    (listing.parent / "clip 0x/img_00001.jpg").write_bytes(saved(pixels=draw(0, 32, 48)))
    listing.write_text(listing.read_text().replace(f"1x {FRAMES}", "1x 5"))
    found = tv.probe_rows(tv.read_rawframes(listing, fps=10), cache=cache).metadata
    assert found.width.tolist() == [48, 96, 96, 96]
    assert found.duration_seconds.tolist() == pytest.approx([1.2, 0.5, 1.2, 1.2])


def test_check_finds_missing_frames_and_writes_the_rest(listing):
    (listing.parent / "clip 1x/img_00007.jpg").unlink()
    (listing.parent / "clip 2x/img_00012.jpg").write_bytes(saved()[:900])
    report = tv.check(listing, write_list=listing.with_name("good.txt"))
    assert [bad.error for bad in report.bad] == ["MissingVideoError", "TruncatedVideoError"]
    assert report.total_bytes == sum(path.stat().st_size for path in listing.parent.glob("clip [03]x/*"))
    assert listing.with_name("good.txt").read_text() == "clip 0x 12 0\nclip 3x 12 1\n"


def test_the_tools_find_how_frames_are_named(tmp_path):
    write_frames(tmp_path / "a", "{}.png", first=0, kind="PNG")
    (tmp_path / "list.txt").write_text(f"gone 3 0\na {FRAMES} 1\n")
    assert tv.check(tmp_path / "list.txt").bad_rows == [0]
    for data in tmp_path / "list.txt", tmp_path / "a", tmp_path / "a/0.png":
        errors = tv.preview(data, count=2, sampler=UniformFrames(1)).info["errors"]
        assert len(errors) == (data.suffix == ".txt")


def test_prepare_makes_a_video_of_each_folder(listing, tmp_path):
    assert tv.prepare(listing, tmp_path / "out").written == 4
    rows = tv.read_list(tmp_path / "out/train.txt")
    assert [row["label"] for row in rows] == [0, 1, 0, 1]
    assert frame_numbers(tv.VideoDecoder(rows[2]["video"])[:]) == list(range(40, 40 + FRAMES))
    assert tv.probe(rows[2]["video"]).average_fps == pytest.approx(30)
    (listing.parent / "clip 1x/img_00007.jpg").write_bytes(saved(pixels=draw(99, 128, 192), mode="L"))
    (listing.parent / "clip 3x/img_00007.jpg").write_bytes(saved(pixels=draw(0), orientation=3))
    report = tv.prepare(listing, tmp_path / "out")
    assert (report.written, report.up_to_date, len(report.bad)) == (1, 2, 1)
    assert frame_numbers(tv.VideoDecoder(rows[1]["video"])[5:8]) == [25, 99, 27]


def test_prepare_takes_one_folder_or_one_image(paths, tmp_path):
    assert tv.prepare(f"{paths[0].parent}/", tmp_path / "out").written == 1
    assert frame_numbers(tv.VideoDecoder(tmp_path / "out/a.mp4")[:]) == list(range(FRAMES))
    assert tv.prepare(paths[3], tmp_path / "out").written == 1
    assert frame_numbers(tv.VideoDecoder(tmp_path / "out/img_00004.mp4")[:]) == [3]
