"""Recording every step of a rollout in our simulator, with the keys that a dataset uses."""

from collections.abc import Mapping

import numpy as np

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_policies.rollout.adapters import BatchedAdapter
from ocbench_policies.rollout.loop import Observer, Prediction

Arrays = dict[str, np.ndarray]
STATE_KEYS = ("observation.state", "qpos", "qvel", "button_states", "dynamics_info")
"""What a dataset stores of the state before each step, where the task has it."""
RESERVED_KEYS = (*STATE_KEYS, "action", "chunk_start", "outcome", "seed")
RESERVED_PREFIXES = ("next.", "final.", "oracle.")


class EpisodeRecorder(Observer):
    """Keeps the states, actions and rewards of a batch of episodes, and the model's extra outputs.

    Args:
        envs: The environments that are being played.
    """

    def __init__(self, envs: BatchedAdapter) -> None:
        self.envs = envs
        self.step = 0
        # Each has the shape (environments, step limit + 1, ...). Rows that are never written take no memory.
        self.columns: Arrays = {}
        self.extra_keys: list[str] = []

    def on_reset(self) -> None:
        self._write_states(np.arange(self.envs.env.num_envs))

    def on_prediction(self, prediction: Prediction) -> None:
        for key in prediction.extras:
            if key in RESERVED_KEYS or key.startswith(RESERVED_PREFIXES):
                raise UsageError(f"the model's extra output {key!r} has the name of a recorded column: rename it")
        self.extra_keys = list(prediction.extras)
        extras = {key: values.numpy() for key, values in prediction.extras.items()}
        self.write(prediction.running, self.step, extras | {"chunk_start": np.ones(len(prediction.running), bool)})

    def on_step(self, stepped: np.ndarray, rewards: np.ndarray) -> None:
        actions = self.envs.env.applied_action().numpy(force=True)[stepped]
        self.write(stepped, self.step, {"action": actions, "next.reward": rewards})
        self.step += 1
        self._write_states(stepped)

    def write(self, indices: np.ndarray, steps: np.ndarray | int, values: Mapping[str, np.ndarray]) -> None:
        """Store a row of each column for some environments, at one step or at a step for each."""
        for key, rows in values.items():
            if key not in self.columns:
                shape = (self.envs.env.num_envs, self.envs.step_limit + 1, *rows.shape[1:])
                self.columns[key] = np.zeros(shape, rows.dtype)
            self.columns[key][indices, steps] = rows

    def episode(self, index: int, length: int, outcome: Outcome) -> Arrays:
        """Return a copy of one environment's episode, time first, with its last state under `final.KEY`."""
        arrays = {key: rows[index, :length].copy() for key, rows in self.columns.items()}
        arrays |= {f"final.{key}": self.columns[key][index, length].copy() for key in STATE_KEYS if key in arrays}
        steps = np.arange(length)
        latest_prediction = np.maximum.accumulate(np.where(arrays["chunk_start"], steps, 0))
        arrays |= {key: arrays[key][latest_prediction] for key in self.extra_keys}
        is_last = steps == length - 1
        return arrays | {"next.done": is_last, "next.truncated": is_last & (outcome == Outcome.TIMEOUT)}

    def _write_states(self, indices: np.ndarray) -> None:
        states = self.envs.simulator_state(indices)
        self.write(indices, self.step, {key: states[key] for key in STATE_KEYS if key in states})
