"""Times one contender on one workload of clips, from file names to finished batches."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial

import torch

from benchmarks import frames, ours, peers
from benchmarks.checking import Sample, shrink
from benchmarks.timing import Outcome, Tally, clock, total
from benchmarks.training import Trainer, in_background
from benchmarks.videos import CORES, describe, unopened
from benchmarks.workers import Batches
from benchmarks.workloads import MEAN, STD, Bucketed, Job, Request, pixels_decoded

CONTENDERS: dict[str, Callable[[Job], AbstractContextManager[Batches]]] = {
    "torchvid": ours.loader,
    "torchvid-nvdec": partial(ours.loader, engine="nvdec"),
    "torchvid-cpu-engine": partial(ours.loader, engine="cpu"),
    "torchvid-dataloader": ours.dataloader,
    "torchvid-decode": ours.decode,
    "torchvid-decode-ahead": partial(ours.decode, reads_ahead=True),
    "torchvid-videodecoder": ours.video_decoder,
    "torchcodec": peers.torchcodec,
    "torchcodec-filters": partial(peers.torchcodec, decoder_transforms=True),
    "pynvvideocodec": peers.pynvvideocodec,
    "torchvision": frames.by_clip,
    "torchvision-batched": frames.by_batch,
}
DEFAULTS_FOR_IMAGES = {"cpu": ["torchvid", "torchvision"], "cuda": ["torchvid", "torchvision", "torchvision-batched"]}
WITHOUT_SOUND = {"torchvid-decode", "torchvid-decode-ahead", "torchvid-videodecoder", "pynvvideocodec"}
DEFAULTS = {
    "cpu": ["torchvid", "torchcodec", "torchcodec-filters"],
    "cuda": ["torchvid", "torchvid-nvdec", "torchcodec", "pynvvideocodec"],
}


def measure(contender: str, job: Job, runs: int, seconds: float) -> Outcome:
    """Warms the contender up, then times ``runs`` passes of about ``seconds`` each.

    A pass starts with nothing in flight and ends with its last batch, so no work from outside the clock is counted.
    """
    with ExitStack() as stack:
        batches = stack.enter_context(CONTENDERS[contender](job))
        outcome = Outcome([], _warm_up(batches, job))
        steps: Callable[[], Tally] = dict
        if job.workload.training:
            steps = stack.enter_context(in_background(_trainer()))
            alone = _step_seconds(steps, seconds)
        count = shortest = job.workload.shortest_run(job.device)
        while len(outcome.runs) < runs:
            run = _timed_pass(contender, batches, job, count, lambda: {**ours.PICTURES, **steps()})
            if run["seconds"] >= 0.75 * seconds:
                outcome.runs.append(run)
            else:
                count = shortest * math.ceil(count * seconds / run["seconds"] / shortest)
    if job.workload.training:
        outcome.details["model_slowdown_percent"] = 100 * (outcome.per("step_seconds", "steps") / alone - 1)
    outcome.details.update(_pictures(total(outcome.runs)))
    return outcome


def _warm_up(batches: Batches, job: Job) -> list[Sample]:
    """Starts every worker and decoder, on at most the first 300 frames of each clip. Returns clips of each shape."""
    requests = [
        replace(request, indices=[index for index in request.indices if index < request.indices[0] + 300])
        for request in job.workload.requests(job.videos, job.workload.shortest_run(job.device))
    ]
    checked = set(range(min(4, len(job.videos) + 1))) | {*{r.shape: n for n, r in enumerate(requests)}.values()}
    requests = [replace(r, seed=None) if n in checked else r for n, r in enumerate(requests)]  # PyAV cannot augment
    with _on_unopened_files(requests, job) as fresh:
        numbered = enumerate(zip(requests, itertools.chain.from_iterable(batches(fresh)), strict=True))
        return [Sample(r.path, r.indices, r.box, shrink(levels_of(clip))) for n, (r, clip) in numbered if n in checked]


def _timed_pass(contender: str, batches: Batches, job: Job, count: int, counters: Callable[[], Tally]) -> Tally:
    requests = job.workload.requests(job.videos, count)
    # The last clips go longest first. Workers then finish together, and a short pass runs at an endless one's rate.
    if not isinstance(job.workload, Bucketed):  # whose order is the pipeline's
        tail = slice(-job.workload.shortest_run(job.device), None)
        requests[tail] = sorted(requests[tail], key=lambda request: -pixels_decoded(request, describe(request.path)))
        if contender == "torchvid-dataloader" and job.device == "cpu":  # Its workers take whole batches, not clips.
            requests[tail] = [request for worker in range(CORES) for request in requests[tail][worker::CORES]]
    with _on_unopened_files(requests, job) as fresh:
        time.sleep(0.3 * job.workload.training)  # Until the end of the step that making the copies has slowed.
        with clock(job.device, counters) as tally:
            tally["items"] = sum(len(batch) for batch in batches(fresh))
    return tally


@contextmanager
def _on_unopened_files(requests: Sequence[Request], job: Job) -> Iterator[Sequence[Request]]:
    if job.workload.cameras:
        yield requests
        return
    if job.workload.as_images:
        with frames.in_own_folders(requests, job.work) as moved:
            yield moved
        return
    with unopened([request.path for request in requests], job.work) as copies:
        yield [replace(request, path=copy) for request, copy in zip(requests, copies, strict=True)]


def levels_of(clips: torch.Tensor) -> torch.Tensor:
    """Undoes the normalisation of the GPU's batches."""
    levels = clips.cpu().float()
    if clips.dtype == torch.uint8:
        return levels
    return 255 * (levels * torch.tensor(STD).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1))


def _pictures(totals: Tally) -> Tally:
    nvdec, cpu = totals.get("nvdec_pictures", 0), totals.get("cpu_pictures", 0)
    if not nvdec + cpu:
        return {}
    return {
        "pictures/clip": (nvdec + cpu) / totals["items"],
        "nvdec_pictures/s": nvdec / totals["seconds"],
        "cpu_pictures/s": cpu / totals["seconds"],
    }


@cache
def _trainer() -> Trainer:
    return Trainer("r3d-18", "cuda")


def _step_seconds(steps: Callable[[], Tally], seconds: float) -> float:
    """The time of a training step while nothing decodes, once the new thread and the GPU's clocks have settled."""
    time.sleep(1)
    with clock("cuda", steps) as tally:
        time.sleep(max(1, seconds))
    return tally["step_seconds"] / tally["steps"]
