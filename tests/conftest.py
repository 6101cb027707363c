import importlib
import os
import shutil
import signal

import pytest
import torch
from servers import http_server

os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder prints its settings otherwise
# gcsfs would otherwise ask Google for a bucket's type. It reads this when it is imported, which datasets does too.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
torch.set_num_threads(1)  # its threads spin while they wait for one another, which is slow beside other test workers
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with Ctrl-C ignored


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        missing("a GPU", "TORCHVID_REQUIRE_GPU")


def missing(what, switch):
    (pytest.fail if os.environ.get(switch) == "1" else pytest.skip)(f"needs {what}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def server():
    with http_server() as server:
        yield server


@pytest.fixture(scope="session")
def ffmpeg():
    """FFmpeg's own program, for the files and filters that PyAV's build lacks."""
    return shutil.which("ffmpeg") or missing("the ffmpeg program", "TORCHVID_REQUIRE_TOOLS")


@pytest.fixture(scope="session")
def torchcodec():
    """It loads only beside a CUDA build of torch and FFmpeg's shared libraries."""
    try:
        return importlib.import_module("torchcodec")
    except (ImportError, OSError, RuntimeError) as error:
        missing(f"TorchCodec ({str(error).splitlines()[0]})", "TORCHVID_REQUIRE_TORCHCODEC")
