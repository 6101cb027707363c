"""Rows from WebDataset-style shards."""

import gzip
import io
import lzma
import pickle
import tarfile

import pytest
from servers import http_server

from torchvid.annotations import AnnotationError, read_dataset, read_tars
from torchvid.sources import open_source


def tar_of(files, format=tarfile.PAX_FORMAT):
    """``files`` maps each name to its content, or to the type and target of a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as tar:
        for name, content in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def content_of(member):
    with open_source(member) as reader:
        return reader.read(0, reader.size)


@pytest.fixture
def rows_of(tmp_path):
    def read(archive, **options):
        (tmp_path / "a.tar").write_bytes(archive if isinstance(archive, bytes) else tar_of(archive))
        return read_tars(tmp_path / "a.tar", **options)

    return read


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_side_files_become_fields(rows_of, format):
    key = "v1.0/" + "é" * 120
    files = {
        "v1.0": (tarfile.DIRTYPE, ""),
        f"{key}.cls": b"3\n",
        f"{key}.json": b'{"fps": 30}',
        f"{key}.mp4": b"first",
        f"{key}.en.txt": "a café".encode(),
        f"{key}.wav": b"sound",
        "._b.mp4": b"macOS metadata",
        "b.WEBM": b"second",
        "b.cls": b"0",
        "README": b"no video owns this",
    }
    rows = pickle.loads(pickle.dumps(rows_of(tar_of(files, format))))
    first, second = rows
    assert [content_of(first.pop("video")), content_of(first.pop("wav"))] == [b"first", b"sound"]
    assert first == {"label": 3, "key": key, "json": {"fps": 30}, "en.txt": "a café"}
    assert content_of(second.pop("video")) == b"second"
    assert second == {"label": 0, "key": "b", "json": None, "en.txt": None, "wav": None}
    assert len(rows.classes) == 4


def test_dotted_names_and_repeated_names_lose_nothing(rows_of):
    files = [("a.left.mp4", b"L"), ("a.right.mp4", b"R"), ("a.left.txt", b"left"), ("a.json", b"7")]
    files += [("b.mp4", b"1" * 9000), ("b.txt", b"one"), ("b.mp4", b"2"), ("b.txt", b"two")]
    assert [(row["key"], row["txt"], row["json"], content_of(row["video"])[:1]) for row in rows_of(files)] == [
        ("a.left", "left", 7, b"L"),
        ("a.right", None, 7, b"R"),
        ("b", "one", None, b"1"),
        ("b", "two", None, b"2"),
    ]


def test_joined_tars_lose_nothing(rows_of):
    parts = [{"a.mp4": b"1"}, {}, {"a.txt": b"two", "a.mp4": b"2"}, {"b.mp4": b"3", "b.wav": b"sound"}]
    rows = rows_of(b"".join(map(tar_of, parts)))
    assert [(content_of(row["video"]), row["txt"]) for row in rows] == [(b"1", None), (b"2", "two"), (b"3", None)]
    assert [row["wav"] and content_of(row["wav"]) for row in rows] == [None, None, b"sound"]


def test_the_nearest_side_file_wins_and_none_hides_another_field(rows_of):
    rows = rows_of({"a.json": b"1", "a.l.json": b"2", "a.l.mp4": b"", "a.r.mp4": b"", "a.key": b"k"})
    assert [(row["key"], row["json"], row["key_file"].name) for row in rows] == [
        ("a.l", 2, "a.key"),
        ("a.r", 1, "a.key"),
    ]


def test_several_labels_and_unusual_videos(rows_of, tmp_path):
    files = {"a.mp4": b"", "a.cls": b"2 0\n", "b.divx": b"", "b.cls": b"1"}
    rows = rows_of(files, label_separator=" ", is_video=lambda name: not name.endswith(".cls"))
    assert [row["label"] for row in rows] == [[0, 2], [1]]
    assert read_dataset(tmp_path / "a.tar")[0]["cls"] == "2 0\n"


def test_hard_links_and_shared_classes(rows_of):
    files = {"a.mp4": b"video", "a.cls": b"walk", "b.mp4": (tarfile.LNKTYPE, "a.mp4"), "b.cls": b"run"}
    rows = rows_of(files, classes=["walk", "jump", "run"])
    assert [(content_of(row["video"]), row["label"]) for row in rows] == [(b"video", 0), (b"video", 2)]


def test_patterns(tmp_path):
    for name in ("a-08", "a-09", "a-10", "b-09"):
        (tmp_path / f"{name}.tar").write_bytes(tar_of({f"{name}.mp4": b"x"}))

    def keys(*patterns):
        return [row["key"] for row in read_tars(f"{tmp_path}/{pattern}" for pattern in patterns)]

    assert keys("a-{08..10}.tar") == keys("a-*.tar") == ["a-08", "a-09", "a-10"]
    assert keys("{b,a}-09.tar") == keys("b-09.tar", "a-0[9].tar") == ["b-09", "a-09"]
    assert len(read_dataset(tmp_path / "*.tar")) == 4
    for patterns, cause in (
        (["a-{09..11}.tar"], "a-11.tar: no file"),
        (["a-{10..08}.tar"], "backwards"),
        ([], "no sh"),
    ):
        with pytest.raises(AnnotationError, match=cause):
            keys(*patterns)


def test_remote_shards_are_indexed_without_their_videos():
    files = {f"{n}.{kind}": (b"%d" % n) * size for n in range(4) for kind, size in (("mp4", 500_000), ("txt", 2))}
    with http_server() as server:
        for shard in range(2):
            server.add(f"{shard}.tar", tar_of(files))
        rows = read_tars(server.url("{0..1}.tar"))
        assert server.bytes_sent < 0.1 * 4_000_000
        assert [row["txt"] for row in rows] == ["00", "11", "22", "33"] * 2
        assert content_of(rows[6]["video"]) == files["2.mp4"]


GOOD = tar_of({"a.mp4": b"a" * 512, "b.mp4": b"b" * 5000})


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (gzip.compress(GOOD), "compressed with gzip"),
        (lzma.compress(GOOD), "compressed with xz"),
        (b"words" * 500, "not a tar"),
        (GOOD[:3000], "cut short"),
        (GOOD[:1024], "cut short"),
        (GOOD[:1024] + b"!" * 512 + GOOD[1536:], "byte 1024"),
        (GOOD + b"words" * 500, "what follows an end mark"),
        (GOOD + gzip.compress(GOOD), "compressed with gzip"),
        (GOOD[:1024] + bytes(512) + GOOD[1536:], "what follows an end mark"),
        ([("a.mp4", b"1"), ("a.mp4", b"2"), ("a.txt", b"two")], "2 of a.mp4 and 1 of a.txt"),
        ({"a.mp4": b"x", "a.temp.mp4": b"x"}, "a.temp.mp4 may be left from an unfinished download"),
        ({"a.jpg": b"x"}, "no videos"),
        ({"a.mp4": (tarfile.SYMTYPE, "elsewhere.mp4")}, "--dereference"),
        ({"a.mp4": b"x", "a.json": b"{"}, "a.json is malformed"),
        ({"a.mp4": b"x", "a.cls": b"1", "b.mp4": b"x"}, "no label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives_are_named(rows_of, archive, cause):
    with pytest.raises(AnnotationError, match=rf"a\.tar: .*{cause}"):
        rows_of(archive)


def test_a_gif_is_a_video_unless_its_sample_has_another(rows_of):
    rows = rows_of({"a.gif": b"", "a.mp4": b"", "b.gif": b"", "c.rgb.nut": b"", "c.small.gif": b""})
    assert [row["video"].name for row in rows] == ["a.mp4", "b.gif", "c.rgb.nut"]
    assert (rows[0]["gif"].name, rows[2]["small.gif"].name) == ("a.gif", "c.small.gif")
