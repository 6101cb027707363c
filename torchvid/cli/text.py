"""Reports as lines for people to read."""

from collections.abc import Mapping
from datetime import timedelta

from tqdm import tqdm

from torchvid.decoders import AudioMetadata, VideoMetadata
from torchvid.tools import BenchReport, CheckReport, PrepareReport, Spread
from torchvid.tools.reports import first_few

_LIMITS = {
    "cpu": "decoding on the CPU; more cores, NVDEC or prepare would help",
    "nvdec": "NVDEC; prepare would leave it fewer and smaller pictures",
    "opening": "opening and indexing files; faster storage or MP4 files would help",
    "reading": "reading packets; faster storage or smaller files would help",
}


def of_sound(sound: AudioMetadata) -> str:
    channels = {1: "mono", 2: "stereo"}.get(sound.num_channels, f"{sound.num_channels} channels")
    time = f"{sound.duration_seconds:.3f} s from {sound.begin_stream_seconds:.3f} s"
    return f"{sound.codec}, {sound.sample_rate} Hz, {channels}, {time}"


def of_video(video: VideoMetadata, nvdec_refusal: str, sound: str) -> list[str]:
    claim = video.num_frames_from_header
    tags = {
        "matrix": video.color_space,
        "primaries": video.color_primaries,
        "transfer": video.color_transfer_characteristic,
    }
    colour = [f"{video.color_range} range", *(f"{name} {tag or 'untagged'}" for name, tag in tags.items())]
    aspect = video.pixel_aspect_ratio
    return _table(
        {
            "codec": f"{video.codec}, {video.pixel_format}",
            "size": f"{video.width}x{video.height}" + (f", pixel aspect {aspect}" if aspect != 1 else ""),
            "frames": f"{video.num_frames}"
            + (f" (its header says {claim})" if claim not in (None, video.num_frames) else ""),
            "time": f"{video.duration_seconds:.3f} s from {video.begin_stream_seconds:.3f} s",
            "rate": f"{video.average_fps:.5g} frames/s",
            "keyframes": f"{video.num_keyframes}, at most {video.max_keyframe_spacing} frames apart",
            "colour": ", ".join(colour),
            "rotation": f"{video.rotation % 360:g} degrees anticlockwise" if video.rotation else "none",
            "sound": sound,
            "NVDEC": f"no: {nvdec_refusal}" if nvdec_refusal else "yes",
        }
    )


def of_check(report: CheckReport) -> list[str]:
    rows = {"rows": f"{report.rows}, of which {len(report.bad_rows)} bad", "videos": str(report.videos)}
    if report.spreads:
        rows["total"] = f"{_duration(report.total_seconds)}, {_bytes(report.total_bytes)}"
        rows |= {"codecs": _commonest(report.codecs), "sizes": _commonest(report.sizes)}
        rows["with sound"] = str(report.videos_with_audio)
    for name, spread in report.spreads.items():
        rows[name.replace("_", " ")] = _spread(spread, ".6g")
    return _with_problems(report, rows)


def of_bench(report: BenchReport) -> list[str]:
    speed, gain = report.speed, report.prepared
    rows = {
        "speed": f"{speed.clips_per_second:.1f} clips/s on {report.device}, with {report.cores} cores",
        "a clip takes": f"{speed.pictures_per_clip:.1f} pictures, {_bytes(speed.bytes_per_clip)}",
        "on NVDEC": f"{speed.nvdec_share:.0%} of the pictures" if report.device != "cpu" else "",
        "not on NVDEC": "; ".join(speed.fallbacks),
        "limit": _LIMITS[speed.limit],
        "failed": f"{speed.failed_clips} clips; run torchvid check" if speed.failed_clips else "",
        "note": "rows were used more than once, so caches helped" if speed.reopens_files else "",
    }
    if gain is not None:
        rates = f"{gain.before.clips_per_second:.1f} to {gain.after.clips_per_second:.1f} clips/s"
        rows["prepare gains"] = f"{gain.speedup:.1f}x: from {rates} on {gain.videos} of the videos"
        rows["prepare costs"] = (
            f"{gain.size_ratio:.2f}x the size, {gain.psnr:.1f} dB, about {_duration(gain.dataset_seconds)} for all"
        )
    return _table(rows)


def of_prepare(report: PrepareReport) -> list[str]:
    rows = {
        "videos": f"{report.written} written, {report.up_to_date} up to date, {len(report.bad)} bad",
        "size": f"{_bytes(report.target_bytes)}, from {_bytes(report.source_bytes)}",
        "CRF": _spread(report.quality, "g"),
        "PSNR in dB": _spread(report.psnr, ".1f"),
        "moved": f"{len(report.removed)} removed from where their sources were" if report.removed else "",
        "lists": first_few(report.annotations),
    }
    return _with_problems(report, rows)


def _table(rows: Mapping[str, str]) -> list[str]:
    """Rows without a value are left out."""
    width = max(map(len, rows))
    return [f"{name:{width}}  {value}" for name, value in rows.items() if value]


def _spread(spread: Spread | None, form: str) -> str:
    return f"{spread.min:{form}} to {spread.max:{form}}, median {spread.median:{form}}" if spread else ""


def _with_problems(report: CheckReport | PrepareReport, rows: dict[str, str]) -> list[str]:
    bad = [f"bad: {video.video}: {video.cause}" for video in report.bad]
    warnings = [f"warning: {warning}" for warning in report.warnings]
    return bad + warnings + _table(rows | {"ranks": str(report.ranks) if report.ranks > 1 else ""})


def _commonest(counts: Mapping[str, int]) -> str:
    return first_few([f"{name} ({count})" for name, count in counts.items()])


def _bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B")


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
