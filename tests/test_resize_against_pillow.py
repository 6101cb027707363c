"""What docs/migrating.md says of resizing planes in place of an RGB frame."""

import av
import numpy as np
import pytest
from PIL import Image
from reference import planes_of
from videos import write_video

import torchvid as tv
from torchvid.transforms import Resize

SIZE = (40, 56)
# BT.601, from limited-range Y, U and V to R, G and B.
MATRIX = np.array([[1.164383, 0, 1.596027], [1.164383, -0.391762, -0.812968], [1.164383, 2.017232, 0]])


def resized(plane, method, shift=0.0):
    height, width = plane.shape
    padded = np.pad(plane, ((0, 0), (0, 1)), "edge") if shift else plane
    picture = Image.fromarray(padded.astype(np.float32))
    return np.array(picture.resize(SIZE[::-1], method, box=(shift, 0, width + shift, height)))


@pytest.mark.parametrize("method", [Image.BILINEAR, Image.BICUBIC])
def test_resizing_is_pillows_of_each_plane_and_nearer_the_original_than_that_of_rgb(tmp_path, method):
    original = 255 * np.random.default_rng(0).integers(2, size=(10, 14, 3), dtype=np.uint8).repeat(9, 0).repeat(9, 1)
    video = write_video(tmp_path / "blocks.mp4", images=[original], options={"qp": "0"})
    ours = tv.VideoDecoder(video, transforms=[Resize(SIZE, interpolation=method)])[0].numpy()
    with av.open(video) as container:
        y, u, v = planes_of(next(container.decode(video=0)))
    # A chroma sample lies on the left one of its two pixels, a quarter of its own width from their middle.
    planes = [resized(y, method) - 16, resized(u, method, 0.25) - 128, resized(v, method, 0.25) - 128]
    assert np.abs(ours - np.tensordot(MATRIX, planes, 1).clip(0, 255))[..., :-2].max() <= 1

    def in_rgb(frame):
        return np.stack([resized(plane, method) for plane in frame]).clip(0, 255)

    usual, truth = in_rgb(tv.VideoDecoder(video)[0].numpy()), in_rgb(original.transpose(2, 0, 1))
    assert np.abs(ours - usual).max() > 30
    assert np.square(ours - truth).mean() < np.square(usual - truth).mean()
