"""An MP4's answers are the same before and after its packets have proved its index wrong."""

import io

import pytest
import surgery
import torch
from kinds import FRAMES, HEVC, KINDS, copied
from servers import http_server
from videos import frame_numbers, remux, write_video

import torchvid as tv
from torchvid.samplers import RandomIndexClips


def starting_late(packets):
    packets[5].is_keyframe = True
    return surgery.numbered(packets[5:])


def with_notes_at(place, unit=b"\x06\x05\x11" + 17 * b"x" + b"\x80"):
    def insert(packets):
        packets.insert(place, surgery.with_data(packets[min(place, FRAMES - 1)], len(unit).to_bytes(4) + unit))
        return surgery.numbered(packets)

    return copied(insert, b_frames=0)


WRONG = {
    "late start": (copied(starting_late, b_frames=0), range(16, FRAMES)),
    "late start in hevc": (copied(starting_late, b_frames=0, **HEVC), range(16, FRAMES)),
    "headers first": (with_notes_at(0), range(FRAMES)),
    "end of stream": (with_notes_at(FRAMES, b"\x0b"), range(FRAMES)),
    "sample without a picture": (with_notes_at(21), [*range(21), *range(20, FRAMES)]),
    **{
        name: (KINDS[f"{name}.mp4"].make, range(FRAMES)) for name in ("all_keys", "no_ctts", "new_size", "headers_once")
    },
}


@pytest.mark.parametrize("name", WRONG)
def test_answers_do_not_depend_on_earlier_reads(tmp_path, device, name):
    def answers(source):
        pipe = tv.videos(6 * [source], seed=3).sample_clips(RandomIndexClips(2)).batch(6).decode_clips(device=device)
        batch, decoder = next(iter(pipe)), tv.VideoDecoder(source, device=device)
        found = decoder.metadata, decoder.timeline.pts.tolist(), frame_numbers(decoder[-3]), tv.check(path).bad
        return *found, batch["video_indices"].tolist(), frame_numbers(batch["video"])

    make, numbers = WRONG[name]
    path = make(tmp_path / "a.mp4")
    before, decoder = answers(path), tv.VideoDecoder(path, device=device)
    assert len(decoder) == len(numbers)
    assert frame_numbers(decoder[:]) == [frame_numbers(frame) for frame in decoder] == list(numbers)
    assert decoder.metadata == before[0] and decoder.timeline.pts.tolist() == before[1]
    assert answers(path) == before == answers(path.read_bytes())
    assert tv.check(path, deep=True).bad == []


@pytest.mark.parametrize(
    "message", [b"", b"\x06\x05\xff\xff\xff\x03" + 768 * b"x" + b"\x80"], ids=["sets", "message first"]
)
def test_replaced_parameter_sets_are_found_in_any_source_at_any_length(tmp_path, device, message):
    def join(packets):
        record = (tmp_path / "b.mp4").read_bytes().partition(b"avcC")[2][6:]
        sequence = record[2 : 2 + int.from_bytes(record[:2])]
        record = record[len(sequence) + 3 :]
        units = filter(None, [message, sequence, record[2 : 2 + int.from_bytes(record[:2])]])
        later[0] = surgery.with_data(
            later[0], b"".join(len(unit).to_bytes(4) + unit for unit in units) + bytes(later[0])
        )
        return surgery.numbered(packets + later)

    settings, later = {"height": 64, "width": 64, "gop": 2, "b_frames": 0}, []
    second = write_video(tmp_path / "b.mp4", 20, **settings, options={"crf": "34"})
    remux(
        second,
        tmp_path / "unused.mp4",
        lambda packets: later.extend(surgery.with_data(p, bytes(p)) for p in packets) or packets,
    )
    path = remux(write_video(tmp_path / "a.mp4", 600, **settings), tmp_path / "joined.mp4", join)
    expected = tv.VideoDecoder(second, device=device)[11]
    with http_server() as server:
        for source in (
            path,
            path.read_bytes(),
            io.BufferedReader(io.BytesIO(path.read_bytes())),
            server.add("a", path.read_bytes()),
        ):
            assert torch.equal(tv.VideoDecoder(source, device=device)[611], expected)
