"""Running a model in environments: the rollout loop, the execution of chunks, and evaluation."""
