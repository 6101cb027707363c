"""Robot datasets laid out as LeRobot writes them. Each picture shows its frame's `index`, plus 200 for each camera."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from videos import draw, write_video

FPS = 30
LENGTHS = (7, 12, 1, 9)
TASKS = ("pick up the cube", "put it in the böx")
TOP, WRIST, SIDE, DEPTH = (f"observation.images.{name}" for name in ("top", "wrist", "side", "depth"))
HEIGHT, WIDTH = 64, 96


def codes_of(index, depth=12):
    """A plane in which neighbouring pixels and frames all differ."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return ((index * 131 + y * 97 + x * 13) % (1 << depth)).astype(np.uint16 if depth > 8 else np.uint8)


def write_codes(path, planes, pixel_format="gray12le"):
    """A lossless video of these luma planes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        params = "lossless=1:log-level=none:pools=none:keyint=2:bframes=0"
        stream = container.add_stream("libx265", FPS, {"x265-params": params, "preset": "ultrafast"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *planes[0].shape, pixel_format
        for luma in planes:
            frame = av.VideoFrame(encoder.width, encoder.height, pixel_format)
            for number, plane in enumerate(frame.planes):
                padded = np.zeros((plane.height, plane.line_size // luma.itemsize), luma.dtype)
                padded[:, : plane.width] = 100 if number else luma
                plane.update(padded.tobytes())
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def as_cell(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return {"bytes": file.getvalue(), "path": f"frame.{kind.lower()}"}


def features_of(index):
    """Those of a frame that are not in every dataset."""
    return {
        "observation.state": [index / 3, -index / 7, 1.0],
        "action": [index + 0.5, index * 2.0],
        "touch": [[index % 256, 1, 2], [3, 4, 255]],
        "next.done": index % 5 == 0,
        "note": f"note {index}",
    }


def write_lerobot(root, version="v3.0", videos=(TOP, WRIST), images=None, depth=None, lengths=LENGTHS):
    """In v3.0, files hold two episodes each. `images` maps a camera to its cell for an index; `depth` is its info."""
    is_shared, images, starts = version == "v3.0", images or {}, np.cumsum([0, *lengths]).tolist()
    features = {key: {"dtype": "video", "shape": [HEIGHT, WIDTH, 3]} for key in videos}
    for key, cell_of in images.items():
        shape = np.atleast_3d(Image.open(io.BytesIO(cell_of(0)["bytes"]))).shape
        features[key] = {"dtype": "image", "shape": shape}
    if depth is not None:
        features[DEPTH] = {"dtype": "video", "shape": [HEIGHT, WIDTH, 1], "info": {"is_depth_map": True, **depth}}
    chunk, name = ("chunk_index", "file-{file_index:03d}") if is_shared else ("episode_chunk", "e{episode_index:06d}")
    info = {
        "codebase_version": version,
        "fps": FPS,
        "chunks_size": 1 if is_shared else 3,
        "total_episodes": len(lengths),
        "data_path": f"data/chunk-{{{chunk}:03d}}/{name}.parquet",
        "video_path": f"videos/{{video_key}}/chunk-{{{chunk}:03d}}/{name}.mp4",
        "features": features,
    }
    write_lines(root / "meta/info.json", [info])
    for file, first in enumerate(range(0, len(lengths), 1 + is_shared)):
        episodes = range(len(lengths))[first : first + 1 + is_shared]
        indices = range(starts[first], starts[episodes.stop])
        place = {"chunk_index": file, "file_index": 0, "episode_chunk": first // 3, "episode_index": first}
        write_table(root / info["data_path"].format(**place), _frames(episodes, starts, images), row_group_size=5)
        for number, key in enumerate(videos):
            path = root / info["video_path"].format(video_key=key, **place)
            write_video(path, len(indices), first=indices.start + 200 * number, gop=2, b_frames=0)
        if depth is not None:
            write_codes(root / info["video_path"].format(video_key=DEPTH, **place), list(map(codes_of, indices)))
        if is_shared:
            listed = [_listed(n, lengths[n], file, (starts[n] - indices.start) / FPS, features) for n in episodes]
            write_table(root / f"meta/episodes/chunk-{file:03}/file-000.parquet", pa.Table.from_pylist(listed))
    actions = np.array([features_of(index)["action"] for index in range(starts[-1])])
    if version == "v2.1":
        parts = enumerate(np.split(actions, starts[1:-1]))
        write_lines(root / "meta/episodes_stats.jsonl", [{"episode_index": n, "stats": _stats(a)} for n, a in parts])
    else:
        write_lines(root / "meta/stats.json", [_stats(actions)])
    if is_shared:
        write_table(root / "meta/tasks.parquet", pa.table({"task_index": [0, 1], "task": TASKS}))
    else:
        write_lines(root / "meta/tasks.jsonl", [{"task_index": n, "task": task} for n, task in enumerate(TASKS)])
        write_lines(root / "meta/episodes.jsonl", [{"episode_index": n, "length": k} for n, k in enumerate(lengths)])
    return root


def side_image(index):
    return as_cell(draw(index + 400))


def write_lines(path, documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(each)}\n" for each in documents))


def write_table(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def _frames(episodes, starts, images):
    rows = [
        features_of(index)
        | {key: cell_of(index) for key, cell_of in images.items()}
        | {"timestamp": frame / FPS, "frame_index": frame, "episode_index": n, "index": index, "task_index": n % 2}
        for n in episodes
        for frame, index in enumerate(range(starts[n], starts[n + 1]))
    ]
    table = pa.Table.from_pylist(rows)
    kinds = {"timestamp": pa.float32(), "action": pa.list_(pa.float32(), 2), "touch": pa.list_(pa.list_(pa.uint8()))}
    return table.cast(pa.schema([(field.name, kinds.get(field.name, field.type)) for field in table.schema]))


def _listed(number, length, file, offset, cameras):
    row = {"episode_index": number, "length": length, "data/chunk_index": file, "data/file_index": 0}
    for key in cameras:
        row |= {f"videos/{key}/chunk_index": file, f"videos/{key}/file_index": 0}
        row |= {f"videos/{key}/from_timestamp": offset}
    return row


def _stats(values):
    stats = {name: getattr(values, name)(0).tolist() for name in ("min", "max", "mean", "std")}
    return {"action": stats | {"count": [len(values)]}}
