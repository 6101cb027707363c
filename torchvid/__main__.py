"""``python -m torchvid``."""

from torchvid.cli import main

main(prog_name="torchvid")
