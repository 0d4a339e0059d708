"""Conversions between this project's datasets and other formats: the benchmark authors' shards, and LeRobot."""
