"""The former home of `episode_seed`."""

from ocbench_data.seeds import episode_seed as episode_seed
