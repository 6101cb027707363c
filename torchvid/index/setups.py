"""The points in a surveyed stream at which its format, its headers or its palette change."""

from functools import reduce

import numpy as np

from torchvid.index import bitstream
from torchvid.index.ffmpeg import decode_alone
from torchvid.index.formats import Colour, PictureFormat, check_size, format_of_frame, format_of_sequence
from torchvid.index.survey import Survey
from torchvid.index.table import Setup, Stream
from torchvid.sources import Reader


def find_setups(reader: Reader, survey: Survey, stream: Stream, first: PictureFormat, probed: Colour) -> list[Setup]:
    """``first`` is the first frame's format, and ``probed`` FFmpeg's mix of the container's tags with those it met."""
    if stream.codec.has_parameter_sets:
        formats = _formats_of_sequences(reader.name, survey, stream, first, probed)
    else:
        formats = _formats_of_keyframes(reader, survey, stream, probed)
    setups = [Setup(0, b"", first)]
    for packet in sorted({*survey.headers, *survey.palettes, *formats}):
        _, headers, picture, palette, _ = setups[-1]
        state = survey.headers.get(packet, headers), formats.get(packet, picture), survey.palettes.get(packet, palette)
        setups.append(Setup(packet, *state))
    return setups[1:]


def _formats_of_sequences(
    name: str, survey: Survey, stream: Stream, first: PictureFormat, probed: Colour
) -> dict[int, PictureFormat]:
    formats: dict[int, PictureFormat] = {}
    size, first_sequence = (first.width, first.height), None
    for packet, headers in survey.headers.items():
        if sequence := bitstream.read_configuration(stream.codec, headers).sequence:
            first_sequence = first_sequence or sequence
            container = probed.without(format_of_sequence(name, first_sequence, Colour(), size).colour)
            formats[packet] = format_of_sequence(name, sequence, container, size)
    return formats


def _formats_of_keyframes(reader: Reader, survey: Survey, stream: Stream, probed: Colour) -> dict[int, PictureFormat]:
    """Decodes one keyframe of each format, if there are several."""
    packets = (survey.flags >> bitstream.DIGEST_SHIFT).nonzero()[0]
    digests = survey.flags[packets] >> bitstream.DIGEST_SHIFT
    changes = np.diff(digests, prepend=0).nonzero()[0].tolist()
    if len(changes) < 2:
        return {}
    known: dict[int, PictureFormat | None] = {}
    for position in changes:
        if (digest := int(digests[position])) not in known:
            known[digest] = _format_at(reader, survey, stream, int(packets[position]))
    container = reduce(Colour.without, (picture.colour for picture in known.values() if picture), probed)
    return {
        int(packets[position]): picture._replace(colour=picture.colour.over(container))
        for position in changes
        if (picture := known[int(digests[position])])
    }


def _format_at(reader: Reader, survey: Survey, stream: Stream, packet: int) -> PictureFormat | None:
    ((data, origin, ((offset, size),)),) = survey.store.read(reader, [range(packet, packet + 1)])
    if (frame := decode_alone(stream, bytes(data[offset - origin :][:size]))) is None:
        return None
    check_size(reader.name, frame.width, frame.height)
    return format_of_frame(frame, stream.codec_name, Colour())
