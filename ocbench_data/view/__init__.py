"""Drawing the benchmark: the cameras and their ray tracer, what the scenes look like, videos and plots."""
