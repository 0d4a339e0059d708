"""Generating datasets: running the scripted demonstrators in worker processes, and storing what they do."""
