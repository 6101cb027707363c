"""Bounds that turn an absurd file or request into an error before it exhausts memory."""

MAX_FRAMES = 10_000_000
"""The most frames in one request."""

MAX_PIXELS = 16384 * 16384
"""The most pixels in one frame."""
