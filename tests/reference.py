"""A plain float64 statement of what the kernel computes: resize each plane, then convert and clip."""

import numpy as np

LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def planes_of(frame):
    """The samples of a planar PyAV frame."""
    dtype = np.dtype("u1" if frame.format.components[0].bits == 8 else "<u2")
    return [
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width].astype(np.float64)
        for plane in frame.planes[:3]
    ]


def triangle(x):
    return np.maximum(1 - np.abs(x), 0)


def cubic(x, a=-0.5):
    x = np.abs(x)
    return np.where(x < 1, (a + 2) * x**3 - (a + 3) * x**2 + 1, np.where(x < 2, a * (x**3 - 5 * x**2 + 8 * x - 4), 0))


def weights(samples, share, site, start, length, low, high, size, kernel):
    """The [size, samples] matrix that resamples pixels [start, start + length), reading only [low, high)."""
    centres = np.arange(samples) * share + 0.5 + site * (share - 1)  # in pixels
    targets = start + (np.arange(size) + 0.5) * length / size
    matrix = kernel((centres - targets[:, None]) / max(length / size, share))
    matrix *= (centres > low + 0.5 - share) & (centres < high - 0.5 + share)
    return matrix / matrix.sum(1, keepdims=True)


def convert(frame, box=None, size=None, *, bounds=None, matrix="bt601", full=False, site=(0.5, 0), bicubic=False):
    """RGB in 0..1, as [3, H, W]. Boxes are (top, left, height, width) and `site` is (down, across)."""
    box = box or (0, 0, frame.height, frame.width)
    size, bounds = size or box[2:], bounds or box
    depth = frame.format.components[0].bits
    resized = []
    for plane in planes_of(frame):
        rows, columns = (
            weights(
                plane.shape[axis],
                round(pixels / plane.shape[axis]),
                site[axis],
                box[axis],
                box[axis + 2],
                bounds[axis],
                bounds[axis] + bounds[axis + 2],
                size[axis],
                cubic if bicubic else triangle,
            )
            for axis, pixels in enumerate((frame.height, frame.width))
        )
        resized.append(rows @ plane @ columns.T)
    unit, peak = 2 ** (depth - 8), 2**depth - 1
    if frame.format.is_rgb:
        return np.clip(np.stack([resized[2], resized[0], resized[1]]) / peak, 0, 1)
    y = resized[0] / peak if full else (resized[0] - 16 * unit) / (219 * unit)
    u, v = [(plane - 128 * unit) / (peak if full else 224 * unit) for plane in resized[1:]] or (0, 0)
    red_weight, blue_weight = LUMA_WEIGHTS[matrix]
    red, blue = y + 2 * (1 - red_weight) * v, y + 2 * (1 - blue_weight) * u
    green = (y - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
    return np.clip(np.stack([red, green, blue]), 0, 1)
