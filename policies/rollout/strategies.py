"""The names of the control strategies. They are apart from `control.py` so that a command's help needs no torch."""

from typing import Literal

Control = Literal["open-loop", "closed-loop", "replanning", "delayed", "randomly-delayed"]
"""How predicted chunks are executed. `ChunkController` describes each choice."""
