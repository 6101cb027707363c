import subprocess
from pathlib import Path

from conftest import missing

TESTS = Path(__file__).parent


def test_the_nvdec_declarations_match_nvidias_headers():
    if not Path("/usr/include/ffnvcodec").exists():
        missing("Debian's libffmpeg-nvenc-dev", "TORCHVID_REQUIRE_TOOLS")
    command = ["g++", "-std=c++20", "-fsyntax-only", f"-I{TESTS.parent}/torchvid/csrc", "native/nvcuvid_layout.cpp"]
    compiled = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
