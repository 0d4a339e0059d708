"""Building the policy and the algorithm that a run's config asks for, with random weights."""

from dataclasses import replace
from typing import Any

from ocbench_data.actions import get_action_space
from ocbench_policies.algorithms import load_algorithm
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.policy import Policy
from ocbench_policies.training.config import RunConfig

FIELDS_FROM_CONFIG = (
    *("task", "width", "depth", "chunk_length", "history", "control"),
    *("encoder", "crop", "blind", "features", "action_space"),
)
"""The fields that `Architecture` and `RunConfig` share."""
SMALLEST_RESOLUTION = 32
"""The smallest images that timm's encoders take [pixels]."""


def architecture_of(config: RunConfig, **from_data: Any) -> Architecture:
    """Return the architecture that a config asks for, given the fields that depend on the data."""
    fields: dict[str, Any] = config.values_of(FIELDS_FROM_CONFIG) | {
        "head": config.policy,
        "head_options": {"candidates": config.candidates} if config.candidates else {},
        "action_size": get_action_space(config.action_space).size,
        "tasks": config.tasks if len(config.tasks) > 1 else (),
    }
    return Architecture(**fields | from_data)


def smallest_architecture(config: RunConfig) -> Architecture:
    """Return the config's architecture with the smallest inputs that any data could give it."""
    state_size = 0 if config.visual else 1
    return architecture_of(
        replace(config, features="handcrafted"), state_size=state_size, resolution=SMALLEST_RESOLUTION
    )


def untrained_policy(config: RunConfig, architecture: Architecture) -> Policy:
    """Return a policy with the head through which the config's algorithm acts."""
    return Policy(architecture, load_algorithm(config.algorithm).actor)


def new_algorithm(config: RunConfig, policy: Policy) -> Algorithm:
    """Return the config's algorithm for a policy. It has no optimiser until it is prepared."""
    algorithm = load_algorithm(config.algorithm)
    return algorithm(policy, **config.values_of(algorithm.hyperparameters))
