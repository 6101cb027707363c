"""Any codec, container, group structure and series of requests gives the frames of a sequential decode."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import encode
from sequential import check_pixels
from videos import frame_numbers

import torchvid as tv

CONTAINERS = {
    "libx264": ["mp4", "mkv", "ts", "avi", "flv", "h264"],
    "libx265": ["mp4", "mkv", "ts", "hevc"],
    "libvpx-vp9": ["mp4", "webm"],
    "libvpx": ["webm"],
    "libsvtav1": ["mp4", "mkv"],
    "mpeg4": ["avi", "mp4", "mkv"],
    "mpeg2video": ["mpg", "ts", "mkv"],
}
PARAMETERS = {
    "libx264": {"open-gop": [0, 1], "b-pyramid": ["normal", "strict", "none"], "ref": [1, 3, 6], "slices": [1, 2]},
    "libx265": {"open-gop": [0, 1], "b-pyramid": [0, 1], "ref": [1, 3], "temporal-layers": [0, 2]},
}


@st.composite
def encodings(draw):
    codec = draw(st.sampled_from([*CONTAINERS, "libx264", "libx265"]))
    parameters = [f"{key}={draw(st.sampled_from(values))}" for key, values in PARAMETERS.get(codec, {}).items()]
    return {
        "suffix": draw(st.sampled_from(CONTAINERS[codec])),
        "codec": codec,
        "num_frames": draw(st.sampled_from([37, 50, 24, 9, 3])),
        "gop": draw(st.sampled_from([10, 7, 16, 250, 4, 2, 1])),
        "b_frames": draw(st.sampled_from([3, 2, 7, 1, 0])),
        "params": ":".join(parameters),
    }


def requests(count):
    """Scattered frames, or strided ones in order."""
    index = st.integers(0, count - 1)
    strided = st.builds(lambda start, step: list(range(start, count, step)[:12]), index, st.integers(1, 9))
    return st.lists(index, min_size=1, max_size=8) | strided


def test_requests_match_a_sequential_decode(device, tmp_path_factory):
    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(encodings(), st.data())
    def check(encoding, data):
        path = encode(tmp_path_factory.mktemp("drawn") / f"a.{encoding.pop('suffix')}", **encoding)
        frames, _ = check_pixels(path, tv.VideoDecoder(path, device=device))
        assert frame_numbers(frames) == list(range(encoding["num_frames"]))
        decoder = tv.VideoDecoder(path, device=device, num_ffmpeg_threads=data.draw(st.sampled_from([1, 4])))
        wanted = data.draw(st.lists(requests(len(frames)), min_size=3, max_size=5))
        for indices in wanted:
            assert torch.equal(decoder.get_frames_at(indices).data.cpu(), frames[indices])
            assert torch.equal(torch.stack([decoder[index] for index in indices]).cpu(), frames[indices])
        batch = tv.decode([tv.Clip(path, indices=indices) for indices in wanted], device=device, ragged=True)
        for clip, indices in zip(batch["video"], wanted, strict=True):
            assert torch.equal(clip.cpu(), frames[indices])

    check()
