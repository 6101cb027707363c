import importlib.resources
import os
import subprocess
import sys

import pytest
import torch
from videos import write_video

from torchvid.engine.cuda import check_driver, cuda_ops

DECODE_ON_THE_CPU = """
import os, sys, torch, torchvid as tv
tv.VideoDecoder(sys.argv[1])[0]
tv.videos([sys.argv[1]]).batch(1).decode_clips(device="cuda")
assert not torch.cuda.is_initialized()
assert "torchvid._cuda" not in sys.modules
# Even asking whether there is a GPU would leave a forked child unable to use it.
if os.fork() == 0:
    os._exit(torch.cuda._is_in_bad_fork())
assert os.wait()[1] == 0
"""

DECODE_WITH_EACH_ENGINE = """
import sys, torchvid as tv
for engine in ("cpu", "auto", "nvdec"):
    decoder = tv.VideoDecoder(sys.argv[1], device="cuda", engine=engine)
    print(engine, decoder[:].device.type, *decoder.stats["fallbacks"])
"""


@pytest.fixture
def python(tmp_path):
    def run(code, **environment):
        command = [sys.executable, "-c", code, write_video(tmp_path / "a.mp4", 2)]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)

    return run


def test_importing_and_building_a_pipeline_leave_cuda_alone(python):
    done = python(DECODE_ON_THE_CPU)
    assert done.returncode == 0, done.stderr


def test_without_a_gpu_the_error_gives_the_cause_and_the_remedy(python):
    done = python("import sys, torchvid as tv; tv.VideoDecoder(sys.argv[1], device='cuda')", CUDA_VISIBLE_DEVICES="")
    message = done.stderr.splitlines()[-1]
    assert message.startswith("RuntimeError") and "device='cpu'" in message
    assert ("no GPU is visible" if torch.version.cuda else "torch has no CUDA") in message


@pytest.mark.gpu
def test_without_the_drivers_video_library_the_cpu_decodes_unless_nvdec_is_required(python, tmp_path):
    (tmp_path / "libnvcuvid.so.1").touch()  # found ahead of the driver's, and fails to load
    done = python(DECODE_WITH_EACH_ENGINE, LD_LIBRARY_PATH=f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    plain, fallen_back = done.stdout.splitlines()
    assert plain == "cpu cuda"
    assert fallen_back.startswith("auto cuda NVDEC is out of reach") and "libnvcuvid.so.1" in fallen_back
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video. Or pass engine='cpu'" in done.stderr.splitlines()[-1]


def test_an_old_driver_is_told_how_to_build_for_it():
    check_driver(built_with=12080, driver_runs=12020)
    check_driver(built_with=12080, driver_runs=13000)
    with pytest.raises(RuntimeError, match=r"Update the driver, or build with a CUDA 12 toolkit: CUDA_HOME="):
        check_driver(built_with=13000, driver_runs=12080)


def test_a_cpu_only_build_says_how_to_get_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "torchvid._cuda", None)  # the import system then finds no such library
    with pytest.raises(RuntimeError, match=r"built without CUDA.*TORCHVID_CPU_ONLY"):
        cuda_ops.__wrapped__()


def test_the_package_is_marked_as_typed():
    assert (importlib.resources.files("torchvid") / "py.typed").is_file()
