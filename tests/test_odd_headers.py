"""Bitstream headers that are legal but rare, or crafted to do harm."""

import re

import numpy as np
import pytest
import surgery
import torch
from videos import decode_sequentially, frame_numbers, write_video

import torchvid as tv

START = b"\0\0\1"
SLICE = re.compile(b"(?=\0\0\1\x65)")  # where a picture of an H.264 keyframe begins


def message(body):
    """An SEI unit of H.264."""
    return START + b"\x06" + body + b"\x80"


def keyframe(path, **settings):
    return write_video(path, 1, b_frames=0, **settings).read_bytes()


def test_large_headers_that_change_at_every_keyframe_are_refused(tmp_path):
    whole, path = keyframe(tmp_path / "a.avi", codec="mpeg4"), tmp_path / "a.m4v"
    ((offset, size, _),) = surgery.packet_spans(tmp_path / "a.avi")
    data = whole[offset : offset + size]
    at, user_data = data.index(START + b"\xb6"), START + b"\xb2"
    pictures = [user_data + b"y%d" % number + data[at:] for number in range(100)]
    path.write_bytes(data[:at] + b"".join(pictures))
    assert len(tv.VideoDecoder(path)) == 100
    path.write_bytes(data[:at] + user_data + b"x" * 100_000 + b"".join(pictures))
    with pytest.raises(tv.VideoLimitError, match=r"a\.m4v: its codec's headers are too large"):
        tv.VideoDecoder(path)


def test_large_headers_with_a_format_that_changes_at_every_keyframe_are_refused(tmp_path):
    headers, picture = SLICE.split(keyframe(path := tmp_path / "a.h264"))
    picture_set = re.search(b"(?s)\0\0\1\x68.*?(?=\0\0)", headers)[0]
    pictures = b"".join(message(bytes([147, 1, transfer])) + picture for transfer in [1, 16] * 500)
    path.write_bytes(headers + pictures)
    assert len(tv.VideoDecoder(path)) == 1000
    path.write_bytes(headers + picture_set + bytes([0x80]) * 8000 + pictures)
    with pytest.raises(tv.VideoLimitError, match="headers are too large"):
        tv.VideoDecoder(path)


def test_order_counts_that_restart_without_a_keyframe(tmp_path):
    path = surgery.write_restarted_counts(tmp_path / "a.h264")
    by_pyav = np.stack([frame.to_ndarray(format="rgb24") for frame in decode_sequentially(path)])
    assert frame_numbers(torch.from_numpy(by_pyav).movedim(-1, 1)) == list(range(7))
    assert frame_numbers(tv.VideoDecoder(path)[:]) == list(range(7))


def test_a_very_long_parameter_set_serves_later_keyframes(tmp_path):
    small = keyframe(path := tmp_path / "a.h264")
    headers, picture = SLICE.split(keyframe(path, first=1, height=96, width=144))
    padded = headers.replace(b"\0" + START + b"\x68", b"\x55" * 9000 + b"\0" + START + b"\x68")
    assert padded != headers
    later = SLICE.split(keyframe(path, first=2, height=96, width=144))[1]
    path.write_bytes(small + padded + picture + later)
    assert frame_numbers(tv.VideoDecoder(path)[2]) == 2


def test_an_empty_message_does_not_take_its_value_from_the_next(tmp_path):
    headers, picture = SLICE.split(keyframe(path := tmp_path / "a.h264"))
    plain = tv.VideoDecoder(headers + picture)[0]
    path.write_bytes(headers + message(bytes([147, 0, 16, 1, 1])) + picture)  # as a transfer function, 16 is PQ
    assert torch.equal(tv.VideoDecoder(path)[0], plain)
