"""A recipe for each kind of awkward file, with what must come out of it."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import av
import numpy as np
import surgery
from videos import draw, remux, write_video

FRAMES = 40
SIZE = {"height": 144, "width": 160}  # the least that NVDEC takes in every codec
HEVC, VP8, VP9, AV1 = ({"codec": name} for name in ("libx265", "libvpx", "libvpx-vp9", "libsvtav1"))
MPEG2, MPEG4 = {"codec": "mpeg2video", "b_frames": 2}, {"codec": "mpeg4", "b_frames": 2}
OPEN_H264, OPEN_HEVC = {"params": "open-gop=1", "gop": 15}, {"params": "open-gop=1", "gop": 15, **HEVC}
BT709 = "colorprim=bt709:transfer=bt709:colormatrix=bt709"
MATRICES = [(a, 0, 0, d) for a in (1, -1) for d in (1, -1)] + [(0, b, c, 0) for b in (1, -1) for c in (1, -1)]


class Kind(NamedTuple):
    make: Callable
    numbers: Sequence[int] | None = range(FRAMES)
    """The numbers that the frames show, or None where only a sequential decode can tell."""
    is_steady: bool = True
    """Whether the frames come 30 to the second."""
    colours: Sequence[tuple[str, bool]] | None = None
    """Each frame's matrix and whether its range is full. FFmpeg tags the frames around a change with stale ones."""


def encode(path, num_frames=FRAMES, **settings):
    return write_video(path, num_frames, **SIZE | settings)


def plain(**settings):
    return Kind(partial(encode, **settings))


def beside(path, suffix, **settings):
    return encode(path.with_name(f"{path.name}.{suffix}"), **settings)


def copied(edit, suffix="mp4", **settings):
    return lambda path: remux(beside(path, suffix, **settings), path, edit)


def edited(edit, *arguments, **settings):
    return lambda path: edit(encode(path, **settings), *arguments)


def all_keyframes(packets):
    for packet in packets:
        packet.is_keyframe = True
    return packets


def only_first_keyframe(packets):
    for packet in packets[1:]:
        packet.is_keyframe = False
    return packets


def from_second_keyframe(packets):
    return packets[[n for n, packet in enumerate(packets) if packet.is_keyframe][1] :]


def shifted(seconds):
    def shift(packets):
        for packet in packets:
            ticks = round(seconds / packet.time_base)
            packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
        return packets

    return shift


def repeat_some_times(packets):
    for before, packet in zip(packets[4::10], packets[5::10], strict=True):
        packet.pts = packet.dts = before.pts
    return packets


def with_placeholders(make):
    """Every fifth packet yields no picture."""

    def insert(packets):
        for number in range(4, len(packets), 5):
            packets.insert(number, surgery.with_data(packets[number], make(number)))
        return surgery.numbered(packets)

    return insert


def joined_late(path, **settings):
    """A capture that begins in the middle of a group of pictures, and of a packet."""
    with av.open(str(encode(path, **settings))) as container:
        positions = [packet.pos for packet in container.demux(video=0) if packet.size]
    data = path.read_bytes()
    path.write_bytes(data[: positions[0]] + data[positions[5] + 188 :])
    return path


def joined(first, second, restart=False, **expectations):
    """Two encodes in one stream."""

    def make(path):
        later = {"first": 20, "pts": range(20) if restart else range(20, 40)} | second
        is_raw = path.suffix in (".h264", ".hevc", ".m2v")
        suffix = path.suffix[1:] if is_raw else "ts"
        exact = {} if is_raw else {"container_options": {"avoid_negative_ts": "disabled", "max_delay": "700000"}}
        parts = [
            beside(path, f"{n}.{suffix}", num_frames=20, **exact | part | {"gop": 8})
            for n, part in enumerate((first, later))
        ]
        if path.suffix == f".{suffix}":
            return surgery.concatenate(path, *parts)
        return remux(surgery.concatenate(path.with_name(f"{path.name}.ts"), *parts), path)

    return Kind(make, **expectations)


def headers_sent_once(path, settings=("cabac=1", "cabac=0")):
    """Several encodes in one stream, where each one's parameter sets come only with its first picture."""
    length = FRAMES // len(settings)
    parts = [
        beside(path, f"{first}.h264", num_frames=length, first=first, gop=4, b_frames=0, params=params)
        for first, params in zip(range(0, FRAMES, length), settings, strict=True)
    ]
    for part in parts:
        sets = part.read_bytes().partition(b"\0\0\1\6")[0]
        part.write_bytes(sets + part.read_bytes().replace(sets, b""))
    return remux(surgery.concatenate(path.with_suffix(".264"), *parts), path, surgery.numbered)


def second_description(path):
    """Two encodes in one track, with the second's parameter sets in the container alone."""
    with av.open(
        str(beside(path, "b.mp4", num_frames=20, first=20, gop=8, b_frames=0, height=192, params="cabac=0"))
    ) as later:
        more, record = [packet for packet in later.demux() if packet.size], later.streams[0].codec_context.extradata
        side_data = av.packet.PacketSideData(av.packet.packet_sidedata_type_from_literal("new_extradata"), len(record))
        side_data.update(record)
        more[0].set_sidedata(side_data)
        return copied(lambda packets: surgery.numbered(packets + more), "a.mp4", num_frames=20, gop=8, b_frames=0)(path)


def changed_midway(change, settings, **expectations):
    def make(path):
        with av.open(str(beside(path, "b.webm", num_frames=20, first=20, **settings | change))) as later:
            more = [packet for packet in later.demux(video=0) if packet.size]
            return copied(lambda packets: surgery.numbered(packets + more), "a.webm", num_frames=20, **settings)(path)

    return Kind(make, **expectations)


def cropped(name, **settings):
    sides = "crop_left=6:crop_right=2:crop_top=4:crop_bottom=10"

    def make(path):
        images = [np.pad(draw(n, 146, 168), ((4, 10), (6, 2), (0, 0))) for n in range(FRAMES)]
        return surgery.filtered(beside(path, "mp4", images=images, **settings), path, f"{name}_metadata={sides}")

    return Kind(make)


def turned(matrix, **settings):
    """Stored so that the matrix, which takes (x, y) to (ax + cy, bx + dy), shows it upright."""
    a, b, c, d = matrix

    def make(path):
        images = [draw(n, **SIZE)[:: b or d, :: a or c] for n in range(12)]
        images = [np.ascontiguousarray(image.swapaxes(0, 1) if b else image) for image in images]
        return encode(path, images=images, matrix=matrix, **settings)

    return Kind(make, range(12))


def among_other_streams(path, decoy):
    """Sound, then another video stream, then the film."""
    with av.open(str(beside(path, "mp4"))) as film, av.open(str(path), "w") as container:
        sound = container.add_stream("aac", 16000, layout="mono")
        if decoy == "cover":
            other = container.add_stream("mjpeg", 30, width=320, height=288, pix_fmt="yuvj420p")
            other.disposition = av.stream.Disposition.attached_pic
        else:
            other = container.add_stream("libx264", 30, width=96, height=64)
        main = container.add_stream_from_template(film.streams.video[0])
        main.disposition = av.stream.Disposition.default
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 20000), np.float32), "fltp", "mono")
        silence.sample_rate = 16000
        container.mux(sound.encode(silence) + sound.encode(None))
        for number in range(1 if decoy == "cover" else FRAMES):
            container.mux(
                other.encode(
                    av.VideoFrame.from_ndarray(
                        draw(500 + number, other.codec_context.height, other.codec_context.width)
                    )
                )
            )
        container.mux(other.encode(None))
        for packet in film.demux(video=0):
            if packet.size:
                packet.stream = main
                container.mux(packet)
    return path


def overstate_length(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"avih") + 24] = data[data.index(b"strh") + 40] = 90
    path.write_bytes(data)
    return path


def with_palette(path, codec):
    """Each frame has a palette of its own."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 30, pix_fmt="pal8", **SIZE)
        for number in range(12):
            levels = np.roll(np.arange(256, dtype=np.uint8), number)
            palette = np.column_stack([np.full(256, 255, np.uint8), levels // 2, levels, ~levels])
            indices = draw(number, **SIZE)[..., 1] + np.uint8(number)
            container.mux(stream.encode(av.VideoFrame.from_ndarray((indices, palette), format="pal8")))
        container.mux(stream.encode(None))
    return path


def short(codec, pixel_format, **settings):
    return Kind(partial(encode, num_frames=12, gop=6, codec=codec, pixel_format=pixel_format, **settings), range(12))


UNTAGGED, TAGGED = 20 * [("bt601", False)], 20 * [("bt709", False)]
LARGER = {"height": 192, "width": 240}
UNEVEN = [*range(10), *range(10, 40, 3), *range(70, 90)]
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov+skip_trailer"}
WRAP = Fraction(2**33, 90000) - Fraction(1, 2)
TICKS = 512  # of one frame in an MP4

KINDS = {
    # Groups of pictures
    **{f"h264.{suffix}": plain() for suffix in ("mp4", "mkv", "avi", "ts", "flv", "h264", "mpg", "nut")},
    **{f"hevc.{suffix}": plain(**HEVC) for suffix in ("mp4", "mkv", "ts", "hevc")},
    **{f"open_h264.{suffix}": plain(**OPEN_H264) for suffix in ("mp4", "avi", "ts", "h264")},
    **{f"open_hevc.{suffix}": plain(**OPEN_HEVC) for suffix in ("mp4", "mkv", "ts", "hevc")},
    **{f"vp9.{suffix}": plain(**VP9) for suffix in ("mp4", "webm", "ivf")},
    **{f"av1.{suffix}": plain(**AV1) for suffix in ("mp4", "mkv")},
    **{f"mpeg2.{suffix}": plain(**MPEG2) for suffix in ("mpg", "ts", "mkv", "m2v")},
    **{f"mpeg4.{suffix}": plain(**MPEG4) for suffix in ("avi", "mp4", "ts")},
    "mpeg1.mpg": plain(codec="mpeg1video", options={"bf": "2", "qmax": "4"}),
    "wmv2.wmv": plain(codec="wmv2", options={"qmax": "4"}),
    "sorenson.flv": plain(codec="flv", options={"qmax": "4"}),
    "live_vp8.webm": plain(**VP8, container_options={"live": "1"}),
    "hevc_layers.mp4": plain(**HEVC, params="temporal-layers=3"),
    "hevc_leading.mp4": plain(**HEVC, params="radl=2:min-keyint=16"),
    "slices.mp4": plain(params="slices=3"),
    "fragments.mp4": plain(container_options=FRAGMENTS),
    "fragments_hevc.mp4": plain(**OPEN_HEVC, container_options=FRAGMENTS),
    "one_frame.mp4": Kind(partial(encode, num_frames=1), [0]),
    "one_frame.webm": Kind(partial(encode, num_frames=1, **VP9), [0]),
    # Keyframes that are not what they are said to be
    **{f"intra_refresh.{s}": plain(b_frames=0, params="intra-refresh=1:ref=1") for s in ("mp4", "mkv", "ts")},
    "intra_refresh_hevc.mp4": plain(**HEVC, b_frames=0, params="intra-refresh=1:ref=1"),
    **{f"all_keys.{suffix}": Kind(copied(all_keyframes)) for suffix in ("mp4", "mkv")},
    "all_keys_hevc.mp4": Kind(edited(surgery.drop_table, "stss", **HEVC)),
    "all_keys_vp9.mp4": Kind(edited(surgery.drop_table, "stss", **VP9)),
    "all_keys_av1.mkv": Kind(copied(all_keyframes, **AV1)),
    **{f"interlaced_mpeg4.{s}": plain(**MPEG4, gop=12, options={"flags": "+ildct"}) for s in ("avi", "mp4")},
    "all_keys_mpeg4.avi": Kind(copied(all_keyframes, "avi", **MPEG4)),
    "all_keys_msmpeg4.avi": Kind(copied(all_keyframes, "avi", codec="msmpeg4", options={"qmax": "4"})),
    "all_keys_qtrle.mov": Kind(edited(surgery.drop_table, "stss", codec="qtrle", pixel_format="rgb24")),
    "one_key.mp4": Kind(copied(only_first_keyframe)),
    # Starts that do not decode
    **{f"at_cra.{s}": Kind(copied(from_second_keyframe, **OPEN_HEVC), range(15, FRAMES)) for s in ("mkv", "mp4", "ts")},
    **{f"at_open.{s}": Kind(copied(from_second_keyframe, **OPEN_H264), range(15, FRAMES)) for s in ("mkv", "mp4")},
    "at_open_mpeg2.ts": Kind(copied(from_second_keyframe, "ts", **MPEG2), None),
    "late.ts": Kind(joined_late, range(16, FRAMES)),
    "late.mp4": Kind(copied(lambda packets: packets[5:]), range(16, FRAMES)),
    "late.mkv": Kind(copied(lambda packets: packets[5:]), range(16, FRAMES)),
    "late_open.ts": Kind(partial(joined_late, **OPEN_H264), range(15, FRAMES)),
    "late_hevc.ts": Kind(partial(joined_late, **OPEN_HEVC), range(15, FRAMES)),
    "late_mpeg2.ts": Kind(partial(joined_late, **MPEG2), None),
    "late_vp9.webm": Kind(copied(lambda packets: packets[5:], **VP9), range(16, FRAMES)),
    # Packets that are not one picture each
    "packed.avi": Kind(copied(surgery.pack_b_frames, "avi", codec="mpeg4", b_frames=1), None),
    "uncoded.avi": Kind(
        copied(with_placeholders(surgery.uncoded_picture), "avi", codec="mpeg4", b_frames=0), is_steady=False
    ),
    "one_byte.avi": Kind(
        copied(with_placeholders(lambda _: b"\x7f"), "avi", codec="mpeg4", b_frames=0), is_steady=False
    ),
    "uncoded_with_b.avi": Kind(copied(with_placeholders(surgery.uncoded_picture), "avi", **MPEG4), None, False),
    "skipped.avi": Kind(partial(encode, pts=UNEVEN, codec="mpeg4", b_frames=0), is_steady=False),
    "fields.h264": Kind(surgery.write_field_coded, range(24), False),
    **{
        f"fields.{suffix}": Kind(
            lambda path: remux(surgery.write_field_coded(path.with_suffix(".264")), path, surgery.numbered),
            range(24),
            False,
        )
        for suffix in ("mp4", "ts")
    },
    **{f"interlaced.{suffix}": plain(params="tff=1", height=160) for suffix in ("mp4", "ts")},
    "interlaced.mpg": plain(**MPEG2, options={"flags": "+ildct+ilme"}),
    # Times
    **{f"offset.{suffix}": Kind(copied(shifted(10))) for suffix in ("mp4", "mkv")},
    **{f"uneven.{suffix}": Kind(partial(encode, pts=UNEVEN), is_steady=False) for suffix in ("mp4", "mkv", "ts")},
    "repeated_times.mkv": Kind(copied(repeat_some_times, b_frames=0), is_steady=False),
    "wrapping.ts": Kind(copied(shifted(WRAP))),
    "wrapping_mpeg2.ts": Kind(copied(shifted(WRAP), "ts", **MPEG2)),
    "restart.ts": joined({}, {}, restart=True),
    "restart_hevc.ts": joined(OPEN_HEVC, OPEN_HEVC, restart=True),
    "restart_mpeg2.ts": joined(MPEG2, MPEG2, restart=True),
    "no_ctts.mp4": Kind(copied(surgery.numbered)),
    "no_ctts_hevc.mp4": Kind(copied(surgery.numbered, **OPEN_HEVC)),
    "decoding_times.mkv": Kind(copied(surgery.numbered)),
    "negative_ctts.mp4": plain(container_options={"movflags": "negative_cts_offsets"}),
    "cut.mp4": Kind(copied(shifted(Fraction(-9, 30))), range(9, FRAMES)),
    "cut_hevc.mp4": Kind(copied(shifted(Fraction(-17, 30)), **OPEN_HEVC), range(17, FRAMES)),
    "cut_mpeg4.mp4": Kind(copied(shifted(Fraction(-9, 30)), **MPEG4), range(9, FRAMES)),
    "trimmed.mp4": Kind(edited(surgery.set_edits, (7 * TICKS, 700)), range(5, 26)),
    "two_edits.mp4": Kind(
        edited(surgery.set_edits, (5 * TICKS, 200), (22 * TICKS, 500)), [*range(3, 9), *range(20, 35)], False
    ),
    "edits_in_reverse.mp4": Kind(
        edited(surgery.set_edits, (22 * TICKS, 300), (5 * TICKS, 300), (5 * TICKS, 100)),
        [*range(20, 29), *range(3, 12), *range(3, 6)],
        False,
    ),
    # Headers and streams
    "wrong_count.avi": Kind(edited(overstate_length, **MPEG4)),
    "latin1.avi": Kind(edited(surgery.replace_bytes, b"Lavf", b"Lav\xe9", **MPEG4)),
    "cover.mp4": Kind(partial(among_other_streams, decoy="cover")),
    **{f"preview.{suffix}": Kind(partial(among_other_streams, decoy="preview")) for suffix in ("mp4", "mkv")},
    # Geometry
    **{f"matrix_{n}.{s}": turned(matrix) for n, matrix in enumerate(MATRICES) for s in ("mp4", "mkv")},
    "matrix_mpeg4.mov": turned(MATRICES[5], **MPEG4),
    **{f"cropped.{suffix}": cropped("h264") for suffix in ("mp4", "ts")},
    "cropped_hevc.mp4": cropped("hevc", **HEVC),
    "padded.mp4": plain(height=146, width=162),
    "odd.webm": plain(**VP9, height=147, width=161),
    "tiny_hevc.mp4": plain(**HEVC, height=64, width=96),
    "wide_pixels.mp4": plain(params="sar=3/2"),
    # Changes in mid-stream
    **{
        f"new_{change}.{suffix}": joined({}, settings)
        for change, settings in {
            "size": LARGER,
            "depth": {"pixel_format": "yuv420p10le"},
            "entropy_coder": {"params": "cabac=0:ref=1"},
        }.items()
        for suffix in ("ts", "h264", "mkv", "mp4")
    },
    **{f"new_size_hevc.{s}": joined(HEVC, HEVC | LARGER) for s in ("ts", "mp4")},
    **{
        f"new_colour.{suffix}": joined(
            {}, {"params": f"{BT709}:fullrange=on"}, colours=UNTAGGED + 20 * [("bt709", True)]
        )
        for suffix in ("ts", "h264", "mkv", "mp4")
    },
    **{f"colour_dropped.{s}": joined({"params": BT709}, {}, colours=TAGGED + UNTAGGED) for s in ("ts", "mp4")},
    **{f"headers_once.{suffix}": Kind(headers_sent_once) for suffix in ("mp4", "mkv")},
    "headers_back.mp4": Kind(partial(headers_sent_once, settings=("cabac=1", "cabac=0", "cabac=1", "cabac=1"))),
    **{f"second_description.{suffix}": Kind(second_description) for suffix in ("mp4", "flv")},
    "new_size_mpeg2.ts": joined(MPEG2, MPEG2 | LARGER, numbers=None, is_steady=False),
    "new_colour_mpeg2.ts": joined(MPEG2, MPEG2 | {"options": {"colorspace": "bt709"}}, colours=UNTAGGED + TAGGED),
    "new_size_vp8.webm": changed_midway(LARGER, VP8),
    **{
        f"new_{change}_{codec}.{suffix}": changed_midway(later, settings, colours=colours)
        for change, later, colours in [
            ("size", LARGER, None),
            ("colour", {"options": {"colorspace": "bt709"}}, UNTAGGED + TAGGED),
        ]
        for codec, settings in [("vp9", VP9), ("av1", AV1)]
        for suffix in ("mkv", "mp4")
    },
    # Colour and samples
    "bt709.mp4": short("libx264", "yuv420p", params=BT709),
    "bt709.webm": short("libvpx-vp9", "yuv420p", options={"colorspace": "bt709", "color_range": "pc"}),
    "full_range.mp4": short("libx264", "yuvj420p"),
    "hdr10.mp4": short("libx265", "yuv420p10le", params="colorprim=bt2020:transfer=smpte2084:colormatrix=bt2020nc"),
    **{f"h264_{name}.mp4": short("libx264", name) for name in ("yuv422p", "yuv444p", "yuv420p10le", "gray")},
    **{f"hevc_{name}.mkv": short("libx265", name) for name in ("yuv444p", "yuv420p12le", "gray", "gray12le", "gbrp")},
    **{f"vp9_{name}.webm": short("libvpx-vp9", name) for name in ("yuv444p", "yuv440p", "gbrp", "yuva420p")},
    **{f"ffv1_{name}.mkv": short("ffv1", name) for name in ("bgra", "yuva444p16le", "gray16le", "yuv410p", "gbrp12le")},
    **{f"raw_{name}.nut": short("rawvideo", name) for name in ("yuyv422", "nv12", "0bgr", "rgb48be", "ya8")},
    "h264_rgb.mp4": short("libx264rgb", "rgb24"),
    "av1_10.mp4": short("libsvtav1", "yuv420p10le"),
    "raw_bgr.avi": short("rawvideo", "bgr24"),
    "raw.y4m": short("rawvideo", "yuv420p"),
    "mjpeg.avi": short("mjpeg", "yuvj422p"),
    "prores.mov": short("prores_ks", "yuva444p10le"),
    "png.mov": short("png", "rgba"),
    "animated.gif": Kind(partial(encode, num_frames=12, codec="gif", pixel_format="rgb8"), range(12), False),
    "animated.apng": short("apng", "rgb24"),
    "palette.gif": Kind(partial(with_palette, codec="gif"), range(12), False),
    "palette.avi": Kind(partial(with_palette, codec="rawvideo"), range(12)),
    "palette_changes.avi": Kind(partial(with_palette, codec="msrle"), None),
    "palette.mov": Kind(partial(with_palette, codec="png"), range(12)),
    # FFmpeg predicts lossless blocks in another way once it has seen this version, which is in the first packet.
    **{
        f"old_x264.{suffix}": Kind(
            edited(
                surgery.replace_bytes,
                rb"x264 - core 1\d\d",
                b"x264 - core 140",
                pixel_format="yuv444p",
                options={"crf": "0"},
                params="cabac=0",
            ),
            None,
        )
        for suffix in ("mp4", "mkv")
    },
}
