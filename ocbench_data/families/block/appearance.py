"""What the block tasks look like: coloured blocks, seen by the default cameras."""

from ocbench_data.view.appearance import Appearance
from ocbench_data.view.objects import draw_blocks

APPEARANCE = Appearance(draw_objects=draw_blocks)
