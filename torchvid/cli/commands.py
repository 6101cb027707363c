"""The subcommands and their options."""

import inspect
import json
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, get_args

import click
import torch

from torchvid import tools
from torchvid.cli import text
from torchvid.cli.chains import parse_chain
from torchvid.decoders import AudioDecoder, VideoDecoder, probe, thumbnails
from torchvid.drafts import discard_drafts, whole_file
from torchvid.engine import Engine
from torchvid.errors import VideoError, printable
from torchvid.samplers import RandomIndexClips, UniformFrames
from torchvid.transforms import Letterbox, RandomHorizontalFlip, RandomResizedCrop, ResizeToCover, Transform

BAD_VIDEOS, MISUSE, FAILURE, INTERRUPTED = 1, 2, 3, 130

_Command = TypeVar("_Command", bound=Callable[..., None])
_FITS = {"crop": ResizeToCover, "pad": Letterbox}
_COUNT = click.IntRange(min=1)
_root = click.option("--root", metavar="FOLDER", help="Where a list's relative paths start, if not at the list.")
_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
_threads = click.option("--threads", "num_threads", type=_COUNT, help="By default, one for each core.")


class _Program(click.Group):
    """Turns the errors that users can mend into one line and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            # An orderly exit would first wait for the threads that silent storage is holding.
            discard_drafts()
            os._exit(INTERRUPTED)
        except (ValueError, OSError, RuntimeError) as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            is_misuse = isinstance(error, ValueError | FileNotFoundError | FileExistsError)
            sys.exit(BAD_VIDEOS if isinstance(error, VideoError) else MISUSE if is_misuse else FAILURE)


def _option_of(
    function: Callable[..., object], flag: str, help: str, **settings: Any
) -> Callable[[_Command], _Command]:
    """An option with the default of the function's parameter of the same name."""
    default = inspect.signature(function).parameters[flag.removeprefix("--").replace("-", "_")].default
    return click.option(flag, default=default, help=help, **settings)


def _print(as_json: bool, fields: dict[str, Any], lines: list[str], has_bad_videos: bool = False) -> None:
    click.echo(json.dumps(fields, indent=2, default=str) if as_json else "\n".join(map(printable, lines)))
    if has_bad_videos:
        sys.exit(BAD_VIDEOS)


def _print_shared(as_json: bool, report: tools.CheckReport | tools.PrepareReport, lines: list[str]) -> None:
    """One rank prints the report, and all exit with its status."""
    if report.is_lead:
        # torchrun ends every rank once one has exited with an error, which must not cut the report short.
        handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            _print(as_json, asdict(report), lines)
        finally:
            signal.signal(signal.SIGTERM, handler)
    if report.bad:
        sys.exit(BAD_VIDEOS)


@click.group(cls=_Program, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="torchvid")
def main() -> None:
    """Look at video datasets, and make them load faster.

    DATA is a folder, a list, a CSV file, Parquet or JSON Lines files, tar shards, a LeRobot dataset or one video. The
    exit status is 0 if all is well, 1 if some video is bad, 2 for a mistake in the command or the annotations, and 3 if
    storage or the GPU failed.
    """


@main.command("probe")
@click.argument("video")
@_json
def probe_command(video: str, as_json: bool) -> None:
    """Describe one video, and say whether NVDEC takes it."""
    about, refusal = probe(video), _nvdec_refusal(video)
    fields = asdict(about) | {"nvdec": not refusal, "nvdec_refusal": refusal or None}
    _print(as_json, fields, text.of_video(about, refusal, _sound(video) if about.has_audio else "none"))


def _sound(video: str) -> str:
    try:
        return text.of_sound(AudioDecoder(video).metadata)
    except VideoError as error:  # The pictures are still of use.
        return f"unreadable: {error.cause}"


def _nvdec_refusal(video: str) -> str:
    if not torch.cuda.is_available():
        return "torch sees no CUDA device"
    try:
        return "; ".join(VideoDecoder(video, device="cuda").cpu_fallback.reasons)
    except RuntimeError as error:
        return str(error)


@main.command("check")
@click.argument("data")
@_root
@click.option("--deep", is_flag=True, help="Decode every frame, and all sound.")
@click.option("--write-list", metavar="FILE", help="Write the good rows to a new file.")
@_threads
@_json
def check_command(data: str, as_json: bool, **options: Any) -> None:
    """Find bad videos, and sum up the others."""
    report = tools.check(data, **options)
    _print_shared(as_json, report, text.of_check(report))


@main.command("show")
@click.argument("data")
@_root
@click.option("-o", "--output", default="sheet.png", type=click.Path(dir_okay=False, path_type=Path), help="The image.")
@_option_of(tools.preview, "--count", "Clips to show.", type=_COUNT)
@click.option("--num-frames", default=8, type=_COUNT, help="Frames in a clip.")
@click.option("--stride", default=4, type=click.IntRange(min=0), help="0 spreads the frames over the whole video.")
@click.option("--size", default=224, type=_COUNT, help="The side of the random resized crop.")
@click.option("--augment/--no-augment", default=True, help="Crop and flip at random, or show whole frames.")
@click.option("--fit", type=click.Choice(list(_FITS)), help="Fit frames to --size as bucket_clips does, instead.")
@click.option("--transforms", "chain", type=parse_chain, metavar="CHAIN", help='Then these, as in "RandAugment(4, 7)".')
@_option_of(tools.preview, "--seed", "Chooses the rows, the frames and the transforms' draws.")
@click.option("--thumbnails", "every", type=int, metavar="N", help="Show one video's best frame of every N instead.")
def show_command(
    data: str,
    output: Path,
    num_frames: int,
    stride: int,
    size: int,
    augment: bool,
    fit: str | None,
    chain: list[Transform] | None,
    every: int | None,
    **options: Any,
) -> None:
    """Draw a contact sheet of what a model would see."""
    from PIL.Image import SAVE, registered_extensions

    if (image_format := registered_extensions().get(output.suffix.lower())) not in SAVE:
        problem = printable(f"{output} is not an image's name; end it with .png or .jpg")
        raise click.BadParameter(problem, param_hint="--output")
    if every is None:
        sampler = RandomIndexClips(num_frames, stride=stride) if stride else UniformFrames(num_frames)
        crops = [_FITS[fit](size)] if fit else [RandomResizedCrop(size), RandomHorizontalFlip()] if augment else []
        sheet = tools.preview(data, sampler=sampler, transforms=[*crops, *(chain or ())], **options)
    elif chain:
        raise click.UsageError("--transforms applies to clips, so it does not go with --thumbnails")
    else:
        sheet = tools.contact_sheet(thumbnails(data, every))
    with whole_file(output) as draft:
        sheet.save(draft, image_format)
    errors = sheet.info.get("errors", [])
    _print(False, {}, [*dict.fromkeys(errors), f"wrote {output}"], bool(errors))


@main.command("bench")
@click.argument("data")
@_root
@click.option("--device", help="cpu, cuda or cuda:N. By default, the GPU if there is one.")
@_option_of(tools.bench, "--engine", "Who decodes for a GPU.", type=click.Choice(get_args(Engine)))
@_option_of(tools.bench, "--num-frames", "Frames in a clip.")
@_option_of(tools.bench, "--stride", "The step between them.")
@_option_of(tools.bench, "--size", "The side of the random resized crop.")
@_option_of(tools.bench, "--batch-size", "Clips in a batch.")
@_option_of(tools.bench, "--seconds", "Roughly how long a measurement lasts.")
@_option_of(tools.bench, "--sample", "Videos to try prepare on; 0 for none.")
@_json
def bench_command(data: str, as_json: bool, **options: Any) -> None:
    """Measure clips per second, and what prepare would gain."""
    report = tools.bench(data, **options)
    _print(as_json, asdict(report), text.of_bench(report), report.speed.failed_clips > 0)


def _parse_shard(value: str) -> tuple[int, int]:
    index, _, count = value.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise ValueError(f"expected I/N, such as 0/4, but got {value!r}")
    return int(index), int(count)


@main.command("prepare")
@click.argument("source")
@click.argument("target")
@_root
@_option_of(tools.prepare, "--short-side", "The most pixels on the shorter side.")
@click.option("--quality", type=int, help="A CRF from 1 (best) to 51. By default 13, or more to at most double a file.")
@click.option("--shard", type=_parse_shard, metavar="I/N", help="Do only part I of N, counted from 0.")
@_threads
@_json
def prepare_command(source: str, target: str, as_json: bool, **options: Any) -> None:
    """Re-encode a dataset so that it loads several times faster.

    SOURCE is a folder, a list, a table of paths or one video, and is never changed. TARGET is a folder. Run the same
    command again to continue after an interruption. Under torchrun or srun, the ranks share the work.
    """
    report = tools.prepare(source, target, **options)
    _print_shared(as_json, report, text.of_prepare(report))
