"""What a call into torchvid relies on in other libraries, and the shortcuts that keep it cheap."""

import numpy as np
import pytest
import torch
from videos import frame_numbers, write_video

import torchvid as tv
from torchvid.batches.frame_choice import at_exact_times, at_times
from torchvid.engine import get_device
from torchvid.timeline import Timeline


def test_torch_still_says_whether_cuda_was_inherited_through_a_fork():
    assert torch.cuda._is_in_bad_fork() is False


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.bfloat16, torch.float32, torch.float64])
def test_host_memory_has_the_shape_and_dtype_asked_for(dtype):
    tensor = get_device(torch.device("cpu")).allocate((2, 3, 5), dtype)
    assert (tensor.shape, tensor.dtype, tensor.is_contiguous()) == ((2, 3, 5), dtype, True)
    assert tensor.untyped_storage().nbytes() == 30 * dtype.itemsize


def test_a_decoder_finds_the_frames_that_its_timeline_does(tmp_path):
    decoder = tv.VideoDecoder(write_video(tmp_path / "a.mp4", 40, fps=30))
    timeline = decoder.timeline
    starts = timeline.pts[1:]
    times = np.concatenate([[0], starts, np.nextafter(starts, 0), starts - 1e-6, starts + 0.01])
    assert frame_numbers(decoder.get_frames_played_at(times).data) == timeline.playing_at(times).tolist()


def test_the_shortcut_for_exact_times_agrees_with_the_general_search():
    rng = np.random.default_rng(0)
    pts = 3 + np.cumsum(rng.choice([1e-4, 0.02, 0.05], 200))
    timeline, taken = Timeline(pts, pts[-1] + 0.05, np.array([0])), 0
    for _ in range(500):
        times = tuple((rng.choice(pts, 3) - pts[0] + rng.uniform(-1.2e-4, 1.2e-4, 3)).tolist())
        if (short := at_exact_times(times, 0.0, None, 1e-4, timeline)) is not None:
            general = at_times(times, 0.0, None, 1e-4, timeline, timeline)
            assert (short.indices.tolist(), short.is_pad.tolist()) == (
                general.indices.tolist(),
                general.is_pad.tolist(),
            )
            taken += 1
    assert 20 < taken < 480
