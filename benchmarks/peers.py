"""TorchCodec and PyNvVideoCodec at their best settings. Each is imported only in the process that runs it."""

import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from benchmarks.videos import Video
from benchmarks.workers import Batches, PerThread, frame_reader, in_processes, in_threads, resize
from benchmarks.workloads import RECIPES, SOUND_RATE, SOUND_SECONDS, Job, Request

_NVDEC_CACHE_CAPACITY = 256
"""Enough that TorchCodec, which reuses a decoder only at the same size, never has to make one twice."""


def torchcodec(job: Job, decoder_transforms: bool = False) -> AbstractContextManager[Batches]:
    """Approximate seeking, in processes on the CPU and threads on the GPU. Cameras' decoders stay open.

    ``decoder_transforms`` crops and resizes with FFmpeg's filters in place of torch, which works on the CPU only.
    """
    from torchcodec.decoders import AudioDecoder, VideoDecoder, set_nvdec_cache_capacity

    def open_decoder(request: Request) -> Any:
        transforms = _filters(request, crop=not job.workload.cameras) if decoder_transforms else None
        return VideoDecoder(request.path, device=job.device, seek_mode="approximate", transforms=transforms)

    frames_of = frame_reader(open_decoder, job)

    def read(request: Request) -> torch.Tensor:
        if job.workload.sound:  # It is not collated, and its start is not looked up, which both favour TorchCodec.
            sound = AudioDecoder(request.path, sample_rate=SOUND_RATE, num_channels=1)
            start = request.indices[0] / job.workload.specs[0].fps
            sound.get_samples_played_in_range(start, start + SOUND_SECONDS).data.to(job.device)
        frames = frames_of(request)
        return _finished(frames if decoder_transforms else resize(request.box.crop(frames), request.size), request)

    if job.device == "cpu":
        return in_processes(read, job)
    set_nvdec_cache_capacity(_NVDEC_CACHE_CAPACITY)
    return in_threads(read, job)


def pynvvideocodec(job: Job) -> AbstractContextManager[Batches]:
    """One decoder per thread, reconfigured for each file; for cameras, one per thread and file."""
    kept = PerThread()

    def read(request: Request) -> torch.Tensor:
        key = request.path if job.workload.cameras else None
        if key not in kept.decoders:
            kept.decoders[key] = simple_decoder(request.path, job.videos)
        elif not job.workload.cameras:
            kept.decoders[key].reconfigure_decoder(str(request.path))
        frames = stacked(kept.decoders[key].get_batch_frames_by_index(request.indices))
        return _finished(resize(request.box.crop(frames), request.size), request)

    return in_threads(read, job)


def simple_decoder(path: Path, videos: Sequence[Video]) -> Any:
    """A planar RGB decoder in torch's context and on its current stream, large enough for any of ``videos``."""
    import PyNvVideoCodec as nvc

    context = ctypes.c_void_p()
    ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
    return nvc.SimpleDecoder(
        str(path),
        gpu_id=torch.cuda.current_device(),
        cuda_context=context.value,
        cuda_stream=torch.cuda.current_stream().cuda_stream,
        use_device_memory=True,
        # The limits apply to the coded size, which is a whole number of blocks.
        max_width=-(-max(video.width for video in videos) // 64) * 64,
        max_height=-(-max(video.height for video in videos) // 64) * 64,
        need_scanned_stream_metadata=path.suffix == ".webm",  # Its header has no frame count.
        output_color_type=nvc.OutputColorType.RGBP,
    )


def stacked(frames: Sequence[Any]) -> torch.Tensor:
    """PyNvVideoCodec's planar frames, which its decoder owns, as a ``[T, 3, H, W]`` tensor."""
    planes = torch.stack([from_dlpack(frame) for frame in frames])
    return planes.view(len(frames), 3, -1, planes.shape[-1])


def _finished(frames: torch.Tensor, request: Request) -> torch.Tensor:
    """Resized frames, after torchvision's transforms if the request has any."""
    return frames if request.seed is None else _augmentation()(frames.byte())


@cache
def _augmentation() -> Any:
    from torchvision.transforms import v2

    return v2.Compose(RECIPES["both"](v2))


def _filters(request: Request, crop: bool) -> list[Any]:
    from torchcodec.transforms import RandomCrop, Resize

    box = request.box

    class Crop(RandomCrop):  # type: ignore[misc]
        """TorchCodec's random crop, placed at the request's box."""

        def _make_transform_spec(self, input_dims: object) -> str:
            return f"crop, {box.height}, {box.width}, {box.left}, {box.top}"

    return [Crop((box.height, box.width)), Resize(request.size)] if crop else [Resize(request.size)]
