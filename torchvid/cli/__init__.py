"""The ``torchvid`` command. Each subcommand calls one public function and prints what it returns."""

from torchvid.cli.commands import main

__all__ = ["main"]
