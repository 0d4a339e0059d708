"""The process and its machine: ranks, CPU and memory limits, locks, signals and worker processes."""
