"""Behavioral cloning policies, their trainer, their evaluation and the paper's studies."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ocbench_policies.policy import Policy


def load_policy(source: str | Path, device: str = "cpu", *, revision: str | None = None) -> "Policy":
    """Load a trained policy from a run's folder, its `policy.safetensors`, or a Hub model repo that holds that file."""
    from ocbench_policies.checkpoint import read_policy

    return read_policy(source, revision).to(device).eval()
