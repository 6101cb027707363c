"""Videos within Parquet files, Arrow tables, DataFrames and Hugging Face datasets."""

import pickle
import random

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from servers import http_server
from torch.utils.data import DataLoader
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid import limits
from torchvid.samplers import UniformFrames
from torchvid.sources import open_source

COUNT = 8


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """Video n starts with the frame 10 n."""
    folder = tmp_path_factory.mktemp("videos")
    for n in range(COUNT):
        write_video(folder / f"{n}.mp4", 6, first=10 * n)
    return [{"bytes": (folder / f"{n}.mp4").read_bytes(), "path": f"{n}.mp4"} for n in range(COUNT)]


@pytest.fixture
def dataset(cells, monkeypatch):
    monkeypatch.setattr(datasets.Video, "decode_example", lambda *_, **__: pytest.fail("datasets decoded a video"))
    columns = {"video": cells, "label": [n % 2 for n in range(COUNT)], "n": range(COUNT), "ids": [[1, 2]] * COUNT}
    plain = datasets.Dataset.from_dict(columns)
    return plain.cast_column("video", datasets.Video()).cast_column("label", datasets.ClassLabel(names=["z", "a"]))


@pytest.fixture
def shards(dataset, tmp_path):
    for shard in range(2):
        dataset.shard(2, shard).to_parquet(tmp_path / f"train-{shard}.parquet", batch_size=3)
    return str(tmp_path / "train-*.parquet")


def content(source):
    with open_source(source) as reader:
        return reader.read(0, reader.size)


def pipeline(rows, on_error="raise", **order):
    clips = tv.videos(rows, **order).sample_clips(UniformFrames(6))
    return clips.batch(2).decode_clips(on_error=on_error)


def seen(batches):
    """Each valid row's number, having checked that its frames are that row's."""
    pairs = [
        (int(n), frames[0])
        for batch in batches
        for n, frames, valid in zip(batch["n"], frame_numbers(batch["video"]), batch["valid"], strict=True)
        if valid
    ]
    assert [first for _, first in pairs] == [10 * n for n, _ in pairs]
    return [n for n, _ in pairs]


def blobs(count, size, seed=0):
    """Like videos, they hardly compress, but for their headers."""
    rng = random.Random(seed)
    return [b"header " * 40 + rng.randbytes(rng.randrange(size // 2, size * 3 // 2)) for _ in range(count)]


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "lz4", "brotli"])
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"use_dictionary": False, "write_page_index": True, "use_content_defined_chunking": True},
        {"data_page_version": "2.0", "write_batch_size": 3, "dictionary_pagesize_limit": 1, "data_page_size": 1},
        {"write_statistics": False, "use_dictionary": False, "data_page_version": "2.0"},
    ],
    ids=["dictionary", "indexed", "dictionary then plain", "no statistics"],
)
def test_every_cell_has_the_bytes_that_were_written(tmp_path, compression, layout):
    rng = random.Random(1)
    pool = [*blobs(12, 20_000), bytes(70_000), b"x", None]
    values = rng.choices(pool, k=50)
    structs = [rng.choice([None, {"bytes": None, "path": "a.mp4"}]) if v is None else {"bytes": v} for v in values]
    required = [value or b"y" for value in values]
    kinds = [("video", pa.struct({"path": pa.string(), "bytes": pa.binary()})), ("other", pa.large_binary())]
    table = pa.table([structs, values, required], pa.schema([*kinds, pa.field("required", pa.binary(), False)]))
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=30, compression=compression, **layout)
    rows = tv.read_parquet(tmp_path / "t.parquet", "")
    for n in rng.sample(range(50), 50):
        row = rows[n]
        assert (row["other"], row["required"]) == (values[n], required[n])
        if values[n] is None:
            assert (row["video"] or None) == (structs[n] and "a.mp4")
        else:
            assert content(row["video"]) == values[n]


@pytest.mark.parametrize("writer", ["datasets", "pyarrow"])
def test_only_the_wanted_video_is_fetched(tmp_path, writer):
    values = blobs(24, 400_000, seed=2)
    table, path = pa.table({"video": [{"bytes": value, "path": "a.mp4"} for value in values]}), tmp_path / "t.parquet"
    if writer == "datasets":
        datasets.Dataset(table).cast_column("video", datasets.Video()).to_parquet(path)
    else:
        pq.write_table(table, path)  # With Snappy and a dictionary.
    with http_server() as server:
        rows = tv.read_parquet(server.add("t.parquet", path.read_bytes()) + "?key=secret")
        assert server.bytes_sent < 100_000 and len(pickle.dumps(rows)) < 5000 and "secret" not in repr(rows[0])
        assert [content(row["video"]) for row in rows] == values
        server.bytes_sent = 0
        assert content(rows[11]["video"]) == values[11]
        assert server.bytes_sent < len(values[11]) + (10 if writer == "datasets" else 132_000)


def test_shards_that_datasets_wrote(shards, device):
    rows = tv.read_parquet(shards)
    assert (rows.classes, rows[3]["label"], rows[3]["ids"]) == (["z", "a"], 1, [1, 2])
    assert tv.read_parquet(shards, classes=["a", "z"])[3]["label"] == 0
    pipe = tv.videos(rows, shuffle=True).sample_clips(UniformFrames(6)).batch(4).decode_clips(device=device)
    assert sorted(seen(pipe)) == list(range(COUNT))
    assert len(tv.VideoDecoder(rows[5]["video"])) == 6


@pytest.mark.parametrize("kind", ["parquet", "dataset"])
def test_ranks_workers_and_resuming(kind, shards, dataset):
    def read():
        return tv.read_parquet(shards) if kind == "parquet" else dataset

    ranks = [pickle.loads(pickle.dumps(pipeline(read(), shuffle=True, rank=rank, world_size=2))) for rank in (0, 1)]
    assert sorted(seen(ranks[0]) + seen(ranks[1])) == list(range(COUNT))
    assert sorted(seen(DataLoader(pipeline(read()), batch_size=None, num_workers=2))) == list(range(COUNT))
    loader, resumed = (tv.Loader(pipeline(read(), shuffle=True)) for _ in range(2))
    next(batches := iter(loader))
    resumed.load_state_dict(state := loader.state_dict())
    assert seen(resumed) == seen(batches)
    reordered = read().select(range(COUNT)[::-1]) if kind == "dataset" else read()[::-1]
    with pytest.raises(ValueError):
        tv.Loader(pipeline(reordered, shuffle=True)).load_state_dict(state)


def test_probing_joining_and_buckets(shards, dataset, tmp_path):
    rows = tv.concat([tv.read_parquet(shards), dataset.select([7, 2])])
    for _ in range(2):
        assert tv.probe_rows(rows, tmp_path / "cache").metadata.num_frames.tolist() == [6] * 10
    assert pq.read_table(tmp_path / "cache").num_rows == COUNT and rows.classes == ["z", "a"]
    assert sorted(seen(tv.videos(rows).bucket_clips([tv.Bucket(6, (64, 96), 2)]).decode_clips())) == sorted(
        [*range(COUNT), 7, 2]
    )


def test_bad_cells_fail_alone_and_are_named(cells, tmp_path):
    videos = [cells[0], None, {"bytes": b"no video" * 9, "path": "x.mp4"}, cells[3], {"bytes": b"", "path": None}]
    pq.write_table(table := pa.table({"video": videos, "n": range(5)}), path := tmp_path / "t.parquet")
    for rows in (tv.read_parquet(path), table, table.to_pandas()):
        assert seen(pipeline(rows, "mask")) == [0, 3]
    report = tv.check(path)
    assert [(bad.video, bad.error) for bad in report.bad] == [
        (f"row 1 of {path}", "MissingVideoError"),
        (f"x.mp4 in row 2 of {path}", "NotAVideoError"),
        (f"row 4 of {path}", "NotAVideoError"),
    ]
    with pytest.raises(ValueError, match="bad_rows"):
        tv.check(path, write_list=tmp_path / "good.parquet")
    with pytest.raises(ValueError, match="write the videos out"):
        tv.prepare(path, tmp_path / "out")
    assert len(tv.preview(path, count=5).info["errors"]) == 3


def test_a_rewritten_file_gives_no_other_rows_video(cells, tmp_path):
    pq.write_table(pa.table({"video": cells}), path := tmp_path / "t.parquet", compression="none")
    rows = tv.read_parquet(path)
    content(rows[0]["video"])
    pq.write_table(pa.table({"video": cells[::-1]}), path, compression="none")
    with pytest.raises(tv.ChangedVideoError, match="row 0 of"):
        tv.decode([rows[0]])


def test_bad_files_and_limits(cells, tmp_path, monkeypatch):
    table, path = pa.table({"video": [cell["bytes"] for cell in cells]}), tmp_path / "t.parquet"
    pq.write_table(table, path)
    rows, whole = tv.read_parquet(path), path.read_bytes()
    monkeypatch.setattr(limits, "MAX_PARQUET_PAGE_BYTES", 1000)
    with pytest.raises(tv.VideoLimitError, match=r"row 1 of .*compression='none'"):
        tv.decode([rows[1]])
    monkeypatch.setattr(limits, "MAX_PARQUET_ROWS", 7)
    pq.write_table(table[:3], path, use_dictionary=False, column_encoding="DELTA_LENGTH_BYTE_ARRAY")
    with pytest.raises(tv.AnnotationError, match="delta-encoded"):
        tv.read_parquet(path)
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    causes = {whole: "MAX_PARQUET_ROWS", whole[:-9]: "cut short", b"": "empty", pointer: "LFS", b"a,b": "not a Parquet"}
    for data, cause in causes.items():
        path.write_bytes(data)
        with pytest.raises(tv.AnnotationError, match=f"t.parquet: .*{cause}"):
            tv.read_parquet(path)


@pytest.mark.parametrize("options", [{"compression": "none", "write_page_index": True, "use_dictionary": False}, {}])
def test_any_damage_gives_one_of_our_errors(tmp_path, options):
    videos = [{"bytes": bytes([n]) * 9, "path": "a"} if n % 4 else None for n in range(12)]
    pq.write_table(pa.table({"video": videos, "label": range(12)}), tmp_path / "t", store_schema=False, **options)
    whole, rng, failures = (tmp_path / "t").read_bytes(), random.Random(0), 0
    for trial in range(250):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        (path := tmp_path / f"{trial}.parquet").write_bytes(damaged)
        try:
            for row in tv.read_parquet(path):
                row["video"] and content(row["video"])
        except (tv.AnnotationError, tv.VideoError):
            failures += 1
    assert failures > 30


def test_a_video_that_many_rows_share_is_held_once(cells, tmp_path):
    for name, order in (("few", [1, 0]), ("many", [1, 0] * 3000)):
        videos = pa.DictionaryArray.from_arrays(order, [cell["bytes"] for cell in cells])
        pq.write_table(pa.table({"mp4": videos}), path := tmp_path / name, store_schema=False)
        rows = tv.read_parquet(path, video_column="mp4")
        assert content(rows[-2]["video"]) == cells[1]["bytes"] and len(pickle.dumps(rows)) < 150_000


def test_lists_of_files_are_not_read_unasked(tmp_path):
    table = pa.table({"video": ["a.mp4"], "others": [[{"bytes": blobs(1, 50_000)[0], "path": "b.mp4"}]]})
    pq.write_table(table, path := tmp_path / "t.parquet")
    with pytest.raises(tv.AnnotationError, match=r"others.* within a list.*columns="):
        tv.read_parquet(path)
    assert tv.read_parquet(path, columns=["video"]).fields == ["video"]
    assert list(tv.read_parquet(path, "", columns=["video", "others"])) == table.to_pylist()


def test_a_list_of_videos_in_memory(cells):
    table = pa.table({"video": [[], cells[:2]]})
    dataset = datasets.Dataset(table).cast_column("video", datasets.List(datasets.Video())).select([1, 0, 1])
    for rows in (table[1:], table[1:].to_pandas(), dataset, dataset.with_transform(dict)):
        assert list(map(content, next(iter(tv.videos(rows)))["video"])) == [cell["bytes"] for cell in cells[:2]]


def test_other_columns_of_videos_are_cameras(dataset, tmp_path):
    two = dataset.add_column("wrist", dataset.data["video"].combine_chunks()[::-1], feature=datasets.Video())
    two.rename_column("video", "top").to_parquet(path := tmp_path / "t.parquet")
    with pytest.raises(tv.AnnotationError, match="'top', 'wrist' all hold videos"):
        tv.read_parquet(path)
    for rows in (tv.read_parquet(path, video_column="top"), two):
        batch = next(iter(tv.videos(rows).sample_clips(UniformFrames(6), ["video", "wrist"]).batch(1).decode_clips()))
        assert [frame_numbers(batch[key])[0][0] for key in ("video", "wrist")] == [0, 70]


def test_an_outage_is_no_bad_video(cells, tmp_path):
    pq.write_table(pa.table({"video": cells, "n": range(COUNT)}), path := tmp_path / "t.parquet")
    with http_server() as server:
        rows = tv.read_parquet(server.add("t.parquet", path.read_bytes()))
        assert seen(pipeline(rows)) == list(range(COUNT))
        server.status = 401
        with pytest.raises(tv.StorageError):
            seen(pipeline(rows, "mask"))


def test_a_dataset_after_select_shuffle_and_filter(dataset, tmp_path):
    dataset.save_to_disk(tmp_path / "saved")
    mapped = datasets.load_from_disk(tmp_path / "saved")
    chosen = mapped.select(range(1, COUNT)).shuffle(seed=0).filter(lambda n: n != 4, input_columns="n")
    assert seen(pipeline(chosen)) == list(chosen["n"]) != sorted(chosen["n"])
    rows = tv.videos(chosen).dataset
    assert rows.classes == ["z", "a"] and content(rows[0]["video"]) not in pickle.dumps(rows)
    assert content(pickle.loads(pickle.dumps(rows[0]))["video"]) == content(rows[0]["video"])


def test_a_dataset_keeps_its_format_and_its_transform(dataset):
    batch = next(iter(pipeline(dataset.with_format("torch", columns=["video", "ids"]))))
    assert torch.equal(batch["ids"], torch.tensor([[1, 2], [1, 2]])) and "n" not in batch
    doubled = dataset.select([3, 1]).with_transform(lambda rows: {**rows, "twice": [2 * n for n in rows["n"]]})
    assert seen(batches := list(pipeline(doubled))) == [3, 1] and batches[0]["twice"].tolist() == [6, 2]
    assert tv.probe_rows(doubled).metadata.ok.all() and doubled.features["video"].decode
    assert seen(pipeline(dataset.with_format("pandas"))) == list(range(COUNT))


@pytest.mark.parametrize("kind", ["arrow", "pandas", "pandas on arrow", "datasets"])
@pytest.mark.parametrize("holds", ["paths", "bytes", "both"])
def test_tables_in_memory(kind, holds, cells, tmp_path):
    for cell in cells[:2]:
        (tmp_path / cell["path"]).write_bytes(cell["bytes"])
    paths = [str(tmp_path / cell["path"]) for cell in cells[:2]]
    videos = {"paths": paths, "bytes": [cell["bytes"] for cell in cells[:2]], "both": [{"path": paths[0]}, cells[1]]}
    columns = {"start": [0.1, None, None], "end": [None, 0.1, None], "text": ["a", None, "c"], "n": [0, 1, 2]}
    table = pa.table({"video": [*videos[holds], None], **columns})
    table = {
        "arrow": lambda: table,
        "pandas": lambda: table.to_pandas().set_axis([9, 0, 5]),
        "pandas on arrow": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
        "datasets": lambda: datasets.Dataset(table),
    }[kind]()
    batches = iter(tv.videos(table).batch(1).decode_clips())
    first, second = next(batches), next(batches)
    assert (frame_numbers(first["video"]), frame_numbers(second["video"])) == ([[3, 4, 5]], [[10, 11, 12]])
    assert (first["text"], second["text"], second["n"].tolist()) == (["a"], [None], [1])
    with pytest.raises(tv.MissingVideoError, match="row 2 of the table"):
        next(batches)
