"""The seed of each episode."""

import hashlib


def episode_seed(seed: int, split: str, index: int, redraws: int = 0) -> int:
    """63 bits that depend on nothing else. An environment reset with them starts that episode."""
    digest = hashlib.blake2b(f"{seed} {split} {index} {redraws}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
