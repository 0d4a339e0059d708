"""The training loop, with its configuration, data, checkpoints and metrics."""
