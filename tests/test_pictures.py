"""What a file says about its pictures counts in every container alike, whoever finds the packets."""

import struct
from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest
import surgery
import torch
from kinds import AV1, FRAGMENTS, FRAMES, HEVC, MPEG4, VP9, encode
from sequential import check_access, check_pixels, shown_frames, to_rgb
from videos import frame_numbers, made_by_ffmpeg, remux

import torchvid as tv
from torchvid.transforms import Resize

CODECS = {"h264": {}, "hevc": HEVC}
CONTAINERS = ["mp4", "fragments.mp4", "mkv", "ts"]


def copy_as(source, container, edit=lambda packets: packets):
    options = FRAGMENTS if container.startswith("fragments") else None
    return remux(source, source.with_name(f"copy.{container}"), edit, options)


def with_unit(unit, is_first=True):
    """Puts a NAL unit into each keyframe of an MP4."""
    unit = len(unit).to_bytes(4) + unit

    def edit(packets):
        changed = (surgery.with_data(p, unit + bytes(p) if is_first else bytes(p) + unit) for p in packets)
        return [new if old.is_keyframe else old for old, new in zip(packets, changed, strict=True)]

    return edit


def with_message(codec, kind, payload):
    return with_unit({"h264": b"\x06", "hevc": b"\x4e\x01"}[codec] + bytes([kind, len(payload)]) + payload + b"\x80")


def assert_refused(path, cause):
    with pytest.raises(tv.NotAVideoError, match=cause):
        tv.VideoDecoder(path)[:]


@pytest.mark.parametrize("container", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(("pixel_format", "kind", "top"), [("gray", "u1", 255), ("gray12le", "<u2", 4095)])
def test_grey_keeps_its_stored_values(tmp_path, device, container, pixel_format, kind, top):
    codes = (np.arange(4096).reshape(64, 64) % (top + 1)).astype(kind)
    with av.open(str(path := tmp_path / f"a.{container}"), "w") as output:
        options = {"x265-params": "lossless=1:log-level=none:pools=none:bframes=0"}
        stream = output.add_stream("libx265", 30, options, width=64, height=64, pix_fmt=pixel_format)
        frame = av.VideoFrame(64, 64, pixel_format)
        frame.planes[0].update(codes.tobytes())
        for frame.pts in range(20):
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    ours = tv.VideoDecoder(path, device=device, output_dtype=torch.float32)[3].cpu().numpy()
    assert (np.rint(ours * top) == codes).all()


@pytest.mark.parametrize("pixel_format", ["rgb555le", "rgb565le", "bgr565be", "rgb444le", "rgb8"])
def test_shallow_rgb_reaches_white(tmp_path, device, pixel_format):
    images = [np.full((32, 48, 3), 255, np.uint8), np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype="u1")]
    path = encode(tmp_path / "a.nut", images=images, codec="rawvideo", pixel_format=pixel_format)
    frames = tv.VideoDecoder(path, device=device)[:].cpu().permute(0, 2, 3, 1).numpy()
    assert (frames == [frame.to_ndarray(format="rgb24") for frame in shown_frames(path)]).all()
    assert pixel_format not in ("rgb555le", "rgb565le") or (frames[0] == 255).all()


@pytest.mark.parametrize(("codec", "container"), list(product(CODECS, CONTAINERS)))
def test_hlg_that_only_a_message_announces(tmp_path, device, codec, container):
    def tagged(transfer):
        params = f"colorprim=bt2020:colormatrix=bt2020nc:transfer={transfer}"
        return encode(tmp_path / f"{transfer}.mp4", 20, **CODECS[codec], pixel_format="yuv420p10le", params=params)

    path = copy_as(tagged("bt2020-10"), container, with_message(codec, 147, b"\x12"))
    assert next(shown_frames(path)).color_trc == 18
    decoder = tv.VideoDecoder(path, device=device)
    assert decoder.metadata.color_transfer_characteristic == "arib-std-b67"
    assert torch.equal(decoder[17:], tv.VideoDecoder(tagged("arib-std-b67"), device=device)[17:])


@pytest.mark.parametrize(("codec", "container"), list(product(CODECS, CONTAINERS)))
def test_orientation_that_only_a_message_states(tmp_path, codec, container):
    source, shapes = encode(tmp_path / "a.mp4", 20, **CODECS[codec], height=48, width=64), set()
    for flips, quarters in (0, 1), (0, 2), (0, 3), (2, 0), (1, 1), (2, 1):
        persistence = "01001" if codec == "h264" else "11000"
        payload = int(f"0{flips:02b}{quarters << 14:016b}{persistence}", 2).to_bytes(3)
        path = copy_as(source, container, with_message(codec, 47, payload))
        shapes.add(check_pixels(path, tv.VideoDecoder(path.read_bytes()), step=19)[0].shape[2:])
    assert shapes == {(48, 64), (64, 48)}


@pytest.mark.parametrize("container", ["mp4", "fragments.mp4", "mkv", "ivf"])
def test_chroma_position_of_av1(tmp_path, device, container):
    source = encode(tmp_path / "a.mp4", 3, **AV1)
    path = copy_as(
        surgery.filtered(source, tmp_path / "b.mp4", "av1_metadata=chroma_sample_position=colocated"), container
    )
    expected = to_rgb(next(shown_frames(path)), (144, 160), site=(0, 0))
    assert np.abs(tv.VideoDecoder(path, device=device)[0].cpu().numpy() - expected).max() <= 1.5


@pytest.mark.parametrize("settings", [{}, HEVC, VP9, MPEG4], ids=["h264", "hevc", "vp9", "mpeg4"])
def test_aspect_that_only_the_track_header_states(tmp_path, settings):
    path = encode(tmp_path / "a.mp4", 3, **settings)
    surgery.edit_box(path, "moov/trak/tkhd", lambda body: body[:-8] + struct.pack(">II", 240 << 16, 144 << 16))
    path.write_bytes(path.read_bytes().replace(b"pasp", b"free"))
    with av.open(str(path)) as container:
        assert tv.probe(path).pixel_aspect_ratio == container.streams.video[0].sample_aspect_ratio == Fraction(3, 2)
    assert tv.VideoDecoder(path, transforms=[Resize(72)])[0].shape == (3, 72, 120)


@pytest.mark.parametrize("container", [None, "fragments.mp4", "mkv"])
@pytest.mark.parametrize(
    "settings", [{}, VP9, MPEG4, {"matrix": (0, -1, 1, 0)}], ids=["h264", "vp9", "mpeg4", "turned"]
)
def test_crop_that_only_the_container_states(tmp_path, device, container, settings):
    path = encode(tmp_path / "a.mp4", 6, **settings)
    whole, is_turned = tv.VideoDecoder(path.read_bytes(), device=device)[:], "matrix" in settings
    surgery.add_to_description(path, b"clap", struct.pack(">8i", 130, 1, 120, 1, -8, 1, 2, 1))
    path = copy_as(path, container) if container else path
    with av.open(str(path)) as opened:
        assert struct.unpack("<4I", opened.streams.video[0].codec_context.coded_side_data["frame_cropping"]) == (
            14,
            10,
            7,
            23,
        )
    expected = whole[..., 23:-7, 14:-10] if is_turned else whole[..., 14:-10, 7:-23]
    decoder = tv.VideoDecoder(path, device=device)
    assert (decoder.metadata.height, decoder.metadata.width) == expected.shape[2:]
    assert decoder.metadata.pixel_aspect_ratio == 1
    assert (decoder[:].int() - expected)[..., 1:-1, 1:-1].abs().max() <= 1
    tv.prepare(path, tmp_path / "out")
    (prepared,) = (tmp_path / "out").glob("*.mp4")
    assert (tv.VideoDecoder(prepared, device=device)[:].float() - expected).abs().mean() < 3


@pytest.mark.parametrize("container", ["mp4", "mkv", "ts"])
def test_ictcp_is_refused_by_name(tmp_path, container):
    assert_refused(encode(tmp_path / f"a.{container}", 20, **HEVC, params="colormatrix=ictcp"), "ICtCp")


def test_matrix_that_follows_from_the_primaries(tmp_path, device):
    def tagged(matrix):
        path = encode(tmp_path / f"{matrix}.mp4", 3, params=f"colorprim=bt709:colormatrix={matrix}")
        return tv.VideoDecoder(path, device=device)[:].int()

    assert (tagged("chroma-derived-nc") - tagged("bt709")).abs().max() <= 1


@pytest.mark.parametrize("container", [None, "mkv"])
@pytest.mark.parametrize(("profile", "compatibility"), [(5, 0), (8, 1)])
def test_dolby_vision_record(tmp_path, container, profile, compatibility):
    record = struct.pack(">BBHB19x", 1, 0, profile << 9 | 3 << 3 | 0b101, compatibility << 4)
    path = surgery.add_to_description(
        encode(tmp_path / "a.mp4", 3, **HEVC), b"dvcC" if profile < 8 else b"dvvC", record
    )
    path = copy_as(path, container) if container else path
    if compatibility:
        assert frame_numbers(tv.VideoDecoder(path)[:]) == [0, 1, 2]
    else:
        assert_refused(path, "Dolby Vision.*profile 5")


@pytest.mark.parametrize("container", [*CONTAINERS, "hevc"])
def test_dolby_vision_that_only_the_bitstream_shows(tmp_path, container):
    def with_metadata(start):  # of the unit, as in files of that profile
        return copy_as(source, container, with_unit(b"\x7c\x01" + bytes.fromhex(start), is_first=False))

    source = encode(tmp_path / "a.mp4", 20, **HEVC)
    assert len(tv.VideoDecoder(with_metadata("190809084061365080").read_bytes())[:]) == 20
    assert_refused(with_metadata("190809004061B65080"), "Dolby Vision.*profile 5")


@pytest.mark.parametrize("codec", ["prores_ks", "mjpeg"])
def test_each_picture_of_any_codec_is_converted_by_its_own_tags(tmp_path, device, request, codec):
    changes = {
        "prores_ks": [f"-bsf:v prores_metadata=colorspace={name}" for name in ("smpte170m", "bt709")],
        "mjpeg": ["-pix_fmt yuvj420p", "-pix_fmt yuv420p -color_range tv -strict unofficial"],
    }
    source, packets = encode(tmp_path / "a.mp4", 2), []
    parts = [
        made_by_ffmpeg(request, tmp_path / f"{codec}_{number}.mov", f"-i {source} -c:v {codec} {tags}")
        for number, tags in enumerate(changes[codec])
    ]
    for part in parts:
        with av.open(str(part)) as container:
            packets += [packet for packet in container.demux() if packet.size]
    path = remux(parts[0], tmp_path / "b.mov", lambda _: surgery.numbered(packets))
    assert len({(frame.colorspace, frame.color_range) for frame in shown_frames(path)}) == 2
    check_pixels(path, tv.VideoDecoder(path, device=device))


@pytest.mark.parametrize("container", ["mp4", "mkv"])
@pytest.mark.parametrize(("codec", "lead"), [("h264", "6ec0800f"), ("h264", "09f0"), ("hevc", "460150")])
def test_start_codes_within_a_unit_that_has_a_length(tmp_path, device, container, codec, lead):
    def joined(packet):
        data, units = bytes(packet), [bytes.fromhex(lead)]
        while data:
            size = 4 + int.from_bytes(data[:4])
            units, data = [*units, data[4:size]], data[size:]
        body = b"\0\0\0\1".join(units)
        return surgery.with_data(packet, len(body).to_bytes(4) + body)

    source = encode(tmp_path / "a.mp4", **CODECS[codec])
    path = copy_as(source, container, lambda packets: list(map(joined, packets)))
    assert len(list(shown_frames(path))) == FRAMES
    check_access(path, tv.VideoDecoder(source, device=device)[:].cpu(), device)
