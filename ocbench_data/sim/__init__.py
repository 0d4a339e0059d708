"""The simulated robot, its kinematics and control, and the two physics back ends, MuJoCo and MuJoCo Warp.

A simulation holds a batch of independent worlds. Most code here is Warp kernel code, which runs on a CPU or a GPU.
"""

import warp as wp

wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)  # no banner, and no line per module loaded
