"""The Gymnasium spaces of one environment of a `BatchedEnv`, and the observations that belong to them.

The cameras' sensors are `rgb`, `depth` [m], `segmentation`, `intrinsics` and `extrinsics`. Each adds an array with a
row for the front, side and wrist camera. `ocbench_data.view.sensors` gives their shapes and meanings.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from ocbench_data.actions import get_action_space
from ocbench_data.envs.batched import BatchedEnv
from ocbench_data.store.schema import CAMERAS
from ocbench_data.view.sensors import sensor_layout

Observation = Any
"""An array or, if sensors were asked for, a dictionary of arrays."""
SENSOR_BOUNDS = {"rgb": (0, 255), "depth": (0, np.inf), "segmentation": (0, 255)}
"""The least and greatest value of each sensor. The matrices are unbounded."""


def action_space_of(batch: BatchedEnv) -> "Box[Any]":
    """Return the space of one environment's action."""
    space = get_action_space(batch.action_space_name)
    return Box(np.array(space.low, np.float32), np.array(space.high, np.float32), dtype=np.float32)


def observation_space_of(batch: BatchedEnv, sensors: Sequence[str]) -> "Box[Any] | Dict":
    """Return the space of one environment's observation, as `with_sensors` makes it."""
    state = Box(-np.inf, np.inf, batch.states().shape[1:], np.float32)  # a vector, without the batch's axis
    own = _sensor_space(batch, "rgb") if batch.task.visual else state
    return Dict({_own_key(batch): own} | {s: _sensor_space(batch, s) for s in sensors}) if sensors else own


def with_sensors(batch: BatchedEnv, sensors: Sequence[str], observations: np.ndarray) -> Observation:
    """Return the task's own observations of all environments, in a dictionary with the sensors' if there are any.

    The task's own are under `state`, or under `rgb` in a visual task.
    """
    if not sensors:
        return observations
    readings = batch.sense(sensor for sensor in sensors if sensor != _own_key(batch))
    return {_own_key(batch): observations} | {sensor: tensor.numpy(force=True) for sensor, tensor in readings.items()}


def row_of(observations: Observation, env: int) -> Observation:
    """Return one environment's part of what `with_sensors` returns."""
    if isinstance(observations, dict):
        return {key: rows[env] for key, rows in observations.items()}
    return observations[env]


def _own_key(batch: BatchedEnv) -> str:
    return "rgb" if batch.task.visual else "state"


def _sensor_space(batch: BatchedEnv, sensor: str) -> "Box[Any]":
    shape, dtype = sensor_layout(sensor, batch.resolution)
    low, high = SENSOR_BOUNDS.get(sensor, (-np.inf, np.inf))
    return Box(low, high, (len(CAMERAS), *shape), np.dtype(dtype).type)
