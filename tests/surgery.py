"""Makes the files that no encoder in PyAV writes, by editing packets and boxes or by spelling out a bitstream."""

import re
import struct
from fractions import Fraction

import av
import numpy as np
from reference import planes_of
from videos import draw


def edit_box(path, route, change, name=None):
    """Pass the body of the box at `route`, such as moov/trak/tkhd, through `change`. The moov must come last."""

    def edited(data, names):
        start = 0
        while data[start + 4 : start + 8] != names[0]:
            start += struct.unpack_from(">I", data, start)[0]
        end = start + int.from_bytes(data[start : start + 4])
        body = edited(data[start + 8 : end], names[1:]) if names[1:] else change(data[start + 8 : end])
        label = name if name and not names[1:] else names[0]
        return data[:start] + struct.pack(">I4s", 8 + len(body), label) + body + data[end:]

    path.write_bytes(edited(path.read_bytes(), route.encode().split(b"/")))
    return path


def add_to_description(path, name, body):
    """Add a box, such as clap, to the description of an MP4's samples."""

    def extend(stsd):
        entry = stsd[12:] + struct.pack(">I4s", 8 + len(body), name) + body
        return stsd[:8] + (4 + len(entry)).to_bytes(4) + entry

    return edit_box(path, "moov/trak/mdia/minf/stbl/stsd", extend)


def drop_table(path, name):
    """Turn a sample table, such as stss, into padding."""
    return edit_box(path, f"moov/trak/mdia/minf/stbl/{name}", bytes, b"free")


def set_edits(path, *edits):
    """Each edit is a start in the track's ticks, or -1 for a pause, and a duration in milliseconds."""
    entries = b"".join(struct.pack(">IiI", duration, start, 1 << 16) for start, duration in edits)
    return edit_box(path, "moov/trak/edts/elst", lambda _: struct.pack(">II", 0, len(edits)) + entries)


def _chunk(name, body):
    return struct.pack("<4sI", name, len(body)) + body + bytes(len(body) % 2)


def _chunks(data):
    while data:
        name, size = struct.unpack_from("<4sI", data)
        yield name, data[8 : 8 + size]
        data = data[8 + size + size % 2 :]


def to_open_dml(path, parts=3):
    """Spread an AVI file that FFmpeg wrote over several RIFF chunks, as it does itself beyond 1 GiB."""
    data = path.read_bytes()
    start, end = data.index(b"movi") - 8, data.rindex(b"idx1")
    head, packets = bytearray(data[:start]), list(_chunks(data[start + 12 : end]))
    old_index = list(struct.iter_unpack("<4sIII", data[end + 8 :]))
    indexes = {name: [] for name in sorted({name for name, _ in packets})}
    result = b""
    for numbers in np.array_split(range(len(packets)), parts):
        opening = b"AVIX" if result else head[8:]
        origin = len(result) + 8 + len(opening) + 8
        movi, entries = b"movi", {name: [] for name in indexes}
        for number in numbers:
            (name, body), is_key = packets[number], old_index[number][1] & 0x10
            entries[name].append(struct.pack("<II", len(movi) + 8, len(body) | (not is_key) << 31))
            movi += _chunk(name, body)
        for name, own in entries.items():
            index = _chunk(b"ix" + name[:2], struct.pack("<HBBI4sQ4x", 2, 0, 1, len(own), name, origin) + b"".join(own))
            indexes[name].append(struct.pack("<QII", origin + len(movi), len(index), len(own)))
            movi += index
        ending = b"" if result else _chunk(b"idx1", data[end + 8 :][: 16 * len(numbers)])
        result += _chunk(b"RIFF", bytes(opening) + _chunk(b"LIST", movi) + ending)
    result = bytearray(result)
    for name, own in indexes.items():  # FFmpeg leaves room for these, marked as padding
        at = head.index(struct.pack("<HBBI4s", 4, 0, 0, 0, name))
        index = struct.pack("<HBBI4s12x", 4, 0, 0, len(own), name) + b"".join(own)
        result[at - 8 : at - 4], result[at : at + len(index)] = b"indx", index
    at = head.index(b"odmldmlh")
    result[at - 8 : at - 4] = b"LIST"
    struct.pack_into("<I", result, at + 12, sum(name.endswith(b"dc") for name, _ in packets))
    path.write_bytes(result)
    return path


def replace_bytes(path, pattern, replacement):
    data, count = re.subn(pattern, replacement, path.read_bytes())
    assert count
    path.write_bytes(data)
    return path


def concatenate(target, *parts):
    target.write_bytes(b"".join(part.read_bytes() for part in parts))
    return target


def with_data(packet, data):
    """A copy of the packet that holds other bytes."""
    copy = av.Packet(len(data))
    copy.update(data)
    for field in ("pts", "dts", "duration", "time_base", "is_keyframe"):
        setattr(copy, field, getattr(packet, field))
    return copy


def numbered(packets, first=0):
    """Stamp packets in decoding order, 30 to the second."""
    for number, packet in enumerate(packets, first):
        packet.time_base, packet.pts, packet.dts, packet.duration = Fraction(1, 30), number, number, 1
    return packets


def filtered(source, target, description):
    """Copy a video through one of FFmpeg's bitstream filters."""
    with av.open(str(source)) as original, av.open(str(target), "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0], opaque=True)
        bitstream_filter = av.BitStreamFilterContext(description, original.streams.video[0], stream)
        for packet in original.demux(video=0):
            for result in bitstream_filter.filter(packet if packet.size else None):
                result.stream = stream
                copy.mux(result)
    return target


def packet_spans(path):
    """The offset and size of each video packet of an MP4, Matroska or AVI file, and the frame that it shows."""
    data = path.read_bytes()
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    times = sorted(packet.pts for packet in packets)
    return [(data.index(bytes(packet), packet.pos), packet.size, times.index(packet.pts)) for packet in packets]


def uncoded_picture(tick):
    """An MPEG-4 part 2 picture header that announces no picture, for a clock of 30 ticks."""
    return b"\0\0\1\xb6" + int(f"0101{tick % 30:05b}1001111", 2).to_bytes(2)


def pack_b_frames(packets):
    """Put each B-picture in the packet before it and leave a placeholder behind, as DivX and Xvid do."""
    data = [bytes(packet) for packet in packets]
    for number, picture in enumerate(data):
        if picture[picture.index(b"\0\0\1\xb6") + 4] >> 6 == 2:
            data[number - 1 : number + 1] = data[number - 1] + picture, uncoded_picture(number)
    data = [picture.replace(b"\0\0\1\xb3", b"\0\0\1\xb2DivX503b1393p\0\0\1\xb3") for picture in data]
    return numbered(list(map(with_data, packets, data)))


def _golomb(*values):
    return "".join(f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1) for value in values)


def _aligned(bits):
    return int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))


def _unit(header, body):
    return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", body)


def _raw_slice(header, planes):
    """Macroblocks that hold their samples uncompressed (I_PCM)."""
    tiles = [
        plane.reshape(plane.shape[0] // side, side, -1, side).swapaxes(1, 2).reshape(-1, side * side)
        for plane, side in zip(planes, (16, 8, 8), strict=True)
    ]
    blocks = [block.tobytes() for block in np.hstack(tiles).astype(np.uint8)]
    return _aligned(header + _golomb(25)) + _aligned(_golomb(25)).join(blocks) + b"\x80"


def declare_size(path, side):
    """Give raw H.264 a sequence parameter set for square pictures of another size."""
    fields = _golomb(0, 1, 0, 0) + "00" + _golomb(0, 2, 3) + "0" + _golomb(side // 16 - 1, side // 16 - 1) + "11001"
    sequence = _unit(0x67, bytes([100, 0, 62]) + _aligned(fields))
    return replace_bytes(path, b"(?s)\0\0\0\1\x67.*?(?=\0\0\0\1)", lambda _: sequence)


def write_field_coded(path, num_frames=24, gop=8):
    """Raw 160x160 H.264 in which two frames of every three are coded as a pair of fields (H.264, 7.3)."""
    sequence = f"{77:08b}{0:08b}{30:08b}" + _golomb(0, 0, 0, 4, 2) + "0" + _golomb(9, 4) + "00100"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000"
    units = []
    for number in range(num_frames):
        planes = planes_of(av.VideoFrame.from_ndarray(draw(number, 160, 160)).reformat(format="yuv420p"))
        count = number % gop
        if count == 0:
            units += _unit(0x67, _aligned(sequence + "1")), _unit(0x68, _aligned(picture + "1"))
        for field in [None] if number % 3 == 2 else [0, 1]:
            is_idr = count == 0 and field != 1
            header = _golomb(0, 7, 0) + f"{count:04b}" + ("0" if field is None else f"1{field}")
            header += _golomb(number) * is_idr + f"{2 * count + (field or 0):08b}" + "0" * (1 + is_idr) + _golomb(0)
            rows = planes if field is None else [plane[field::2] for plane in planes]
            units.append(_unit(0x65 if is_idr else 0x61, _raw_slice(header, rows)))
    path.write_bytes(b"".join(units))
    return path


def write_restarted_counts(path):
    """Raw 96x64 H.264 of seven frames. The fourth restarts the order counts without being an IDR (H.264, 8.2.1)."""
    sequence = f"{77:08b}{0:08b}{30:08b}" + _golomb(0, 0, 0, 4, 1) + "0" + _golomb(5, 3) + "1100"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000"
    units = [_unit(0x67, _aligned(sequence + "1")), _unit(0x68, _aligned(picture + "1"))]
    for number, (frame_num, count) in enumerate([(0, 0), (1, 4), (2, 8), (3, 12), (1, 2), (2, 6), (3, 10)]):
        planes = planes_of(av.VideoFrame.from_ndarray(draw(number)).reformat(format="yuv420p"))
        marking = {0: "00", 3: "1" + _golomb(5, 0)}.get(number, "0")
        header = _golomb(0, 7, 0) + f"{frame_num:04b}" + _golomb(0) * (number == 0) + f"{count:08b}" + marking
        units.append(_unit(0x61 if number else 0x65, _raw_slice(header + _golomb(0), planes)))
    path.write_bytes(b"".join(units))
    return path
