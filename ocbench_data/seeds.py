"""The random seed of each episode."""

import hashlib


def episode_seed(seed: int, split: str, index: int, redraws: int = 0) -> int:
    """Return a 63-bit seed that depends on the arguments alone. An environment reset with it starts that episode.

    Args:
        seed: The seed of the whole dataset or evaluation.
        split: The name of a stream of episodes, such as "train", "val" or "eval". Streams are independent.
        index: The episode's number within that stream.
        redraws: How many earlier attempts at this episode were discarded as invalid.
    """
    digest = hashlib.blake2b(f"{seed} {split} {index} {redraws}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
