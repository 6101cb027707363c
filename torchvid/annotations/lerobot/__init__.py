"""Robot datasets in LeRobot's formats v2.0, v2.1 and v3.0."""

from torchvid.annotations.lerobot.meta import is_lerobot
from torchvid.annotations.lerobot.recording import Recording
from torchvid.annotations.lerobot.rows import RobotRows, read_lerobot

__all__ = ["Recording", "RobotRows", "is_lerobot", "read_lerobot"]
