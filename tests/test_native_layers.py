"""The folders of csrc depend one way, as lint-imports checks for Python."""

import re
from pathlib import Path

CSRC = Path(__file__).parents[1] / "torchvid" / "csrc"
# Lowest first. "" stands for the headers at the top of csrc.
LAYERS = ["", "parse", "storage", "libav", "index", "kernel", "plan", "ffmpeg", "sound", "engine", "cuda", "python"]


def layer_of(path):
    return LAYERS.index(path.parts[0] if len(path.parts) > 1 else "")


def test_each_folder_includes_only_those_below_it():
    includes = [
        (path.relative_to(CSRC), Path(header))
        for path in CSRC.rglob("*")
        if path.suffix in (".h", ".cpp", ".cu")
        for header in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    ]
    assert includes
    assert [(path, header) for path, header in includes if layer_of(header) > layer_of(path)] == []
