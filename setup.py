"""Builds torchvid's two native libraries against Python's stable ABI. docs/install.md lists the switches."""

import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils import cpp_extension

CSRC = Path("torchvid/csrc")
HEADERS = sorted(CSRC.rglob("*.h"))
CUDA_SOURCES = [CSRC / "python/cuda_module.cpp", *CSRC.glob("cuda/*.cpp"), *CSRC.glob("cuda/*.cu")]
# Turing, Ampere (which also serves Ada), Hopper, and Blackwell's two families.
ARCHITECTURES = (75, 80, 90, 100, 120)
# The compiler's own dependency files miss the headers of .cu files, so a changed header changes every command line.
HEADERS_DIGEST = "-DTORCHVID_HEADERS=0x" + hashlib.sha256(b"".join(map(Path.read_bytes, HEADERS))).hexdigest()[:8]
CXX_FLAGS = [
    *("-std=c++20", "-O3", "-g0", "-fno-trapping-math", "-fno-math-errno", "-fvisibility=hidden", "-Wno-psabi"),
]


def library(name: str, sources: list[Path], **settings: object) -> Extension:
    return cpp_extension.CppExtension(
        f"torchvid.{name}",
        sorted(map(str, sources)),
        depends=list(map(str, HEADERS)),
        py_limited_api=True,
        **settings,
    )


def cpu_library() -> Extension:
    sources = [path for path in CSRC.rglob("*.cpp") if path not in CUDA_SOURCES]
    # GCC clips with its minimum and maximum instructions only under these. The kernel never meets a NaN.
    flags = [*CXX_FLAGS, "-ffinite-math-only", "-fno-signed-zeros"]
    return library("_cpu", sources, include_dirs=[str(CSRC.resolve())], extra_compile_args={"cxx": flags})


def find_cuda_toolkit() -> Path | None:
    """CUDA_HOME, else NVIDIA's wheel, else the usual folder. The nvcc on PATH may be a wrapper, so it is not asked."""
    wheels = importlib.util.find_spec("nvidia")
    in_wheels = [Path(folder, "cu13") for folder in wheels.submodule_search_locations or []] if wheels else []
    candidates = [*map(Path, filter(None, [os.environ.get("CUDA_HOME")])), *in_wheels, Path("/usr/local/cuda")]
    return next((folder for folder in candidates if (folder / "bin/nvcc").exists()), None)


def architecture_flags(toolkit: Path) -> list[str]:
    """Code for each of ARCHITECTURES that the toolkit knows. Later cards compile the last one's PTX."""
    known = subprocess.check_output([toolkit / "bin/nvcc", "--list-gpu-code"], text=True).split()
    numbers = [number for number in ARCHITECTURES if f"sm_{number}" in known]
    targets = [*((number, "sm") for number in numbers), (numbers[-1], "compute")]
    return [f"-gencode=arch=compute_{number},code={kind}_{number}" for number, kind in targets]


def cuda_library(toolkit: Path) -> Extension:
    # CUDAExtension refuses to run under a CPU build of torch, and nothing here needs torch's CUDA libraries.
    cpp_extension.CUDA_HOME = str(toolkit)
    is_new_glibc = [int(part) for part in platform.libc_ver()[1].split(".")] >= [2, 42]
    glibc_flags = ["-U_GNU_SOURCE", "-D_DEFAULT_SOURCE"] if is_new_glibc else []  # nvcc 13.0 fails without them
    return library(
        "_cuda",
        CUDA_SOURCES,
        include_dirs=[str(CSRC.resolve()), str(toolkit / "include")],
        library_dirs=[str(toolkit / "lib64"), str(toolkit / "lib")],
        libraries=["cudart_static", "dl", "rt", "pthread"],
        extra_compile_args={
            "cxx": CXX_FLAGS,
            "nvcc": ["-std=c++17", "-O3", HEADERS_DIGEST, *architecture_flags(toolkit), *glibc_flags],
        },
        extra_link_args=["-Wl,--exclude-libs,ALL"],
    )


def libraries() -> list[Extension]:
    if os.environ.get("TORCHVID_CPU_ONLY") == "1" or sys.platform != "linux" or torch.version.hip:
        return [cpu_library()]
    if toolkit := find_cuda_toolkit():
        return [cpu_library(), cuda_library(toolkit)]
    print("torchvid: found no CUDA toolkit, so this build decodes on the CPU only", file=sys.stderr)
    return [cpu_library()]


setup(
    ext_modules=libraries(),
    cmdclass={"build_ext": cpp_extension.BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
