"""csrc/cuda_module.cpp, which csrc/cuda/workers.h and csrc/cuda/uploader.h explain."""

from collections.abc import Sequence

from torchvid._cpu import Buffer, Converter

def versions() -> tuple[int, int]: ...
def capabilities(device: int, codec: int, is_444: bool, depth: int, /) -> list[int]: ...
def start(device: int, engines: int, threads: int, /) -> None: ...
def submit(
    device: int,
    job: int,
    codec: int,
    is_444: bool,
    depth: int,
    width: int,
    height: int,
    headers: Buffer,
    payload: Buffer,
    packets: Buffer,
    views: Buffer,
    writes: Sequence[tuple[int, int, int]],
    cursor: int,
    continues: bool,
    /,
) -> None:
    """The buffers must live until the job is collected or withdrawn."""

def withdraw(device: int, job: int, /) -> int: ...
def cancel(device: int, job: int, /) -> None: ...
def collect(device: int, /) -> list[tuple[int, str]]: ...
def close_cursor(device: int, cursor: int, /) -> None: ...
def stop(device: int, /) -> None: ...
def make_converter(device: int, /) -> Converter: ...
