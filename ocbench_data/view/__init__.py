"""Seeing the benchmark: what the scenes look like, the cameras, videos and plots."""
