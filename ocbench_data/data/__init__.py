"""Torch datasets that serve training samples from episodes. Nothing here imports a simulator.

`ChunkDataset` (chunks.py) joins the steps of serving a sample:

1. schema.py works out what a sample holds, and labels.py labels the segments.
2. selection.py chooses the steps at which samples start, and weights.py says how often each is served.
3. decoding.py decompresses their episodes into flat arrays, which shared.py shares between processes.
4. order.py shuffles the samples and splits them among the ranks.
5. windows.py cuts samples out of the flat arrays, and images.py adds their camera frames.
6. batching.py groups them into batches.

`MixedChunks` (mixture.py) draws from several such datasets. `EpisodeList` (episodes.py) serves episodes from memory.
"""
