"""Torch datasets that serve training samples from stored episodes. Nothing here imports a simulator.

`ChunkDataset` (chunks.py) joins the steps of serving a sample:

1. selection.py chooses the steps at which samples start.
2. decoding.py decompresses their episodes into flat arrays, which shared.py shares between processes.
3. order.py shuffles the samples and splits them among the ranks.
4. windows.py cuts samples out of the flat arrays, and images.py adds their camera frames.
5. batching.py groups them into batches.
"""
