"""The robot, its kinematics and the two physics back ends."""

import warp as wp

wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)  # no banner, and no line per module loaded
