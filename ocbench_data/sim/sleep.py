"""Restoring which objects were asleep in the worlds of a `mujoco.batch.Batch`.

MuJoCo skips a sleeping object, and keeps what it last computed for it. That was computed from the object's present
position at zero velocity, so one forward pass with everything awake gives the same numbers again. All else that a world
remembers is `tree_asleep`. A `Batch` lets Python read that array but not write it, so each world is rebuilt in an
`MjData` of our own, and copied over the batch's with MuJoCo's C functions.
"""

import ctypes
import functools
import threading
from pathlib import Path

import mujoco
import numpy as np
from mujoco.batch import Batch

FULLY_AWAKE = -(1 + mujoco.mjMINAWAKE)
"""In `tree_asleep`. An object at rest counts up from here to -1. A sleeping one names the next in its island."""

_Pointer = ctypes.c_void_p
_callback_lock = threading.Lock()
_seen_by_callback: dict[float, int] = {}


@functools.cache
def _c_library() -> ctypes.CDLL:
    """Return the MuJoCo library that the Python package has loaded."""
    folder = Path(mujoco.__file__).parent
    return ctypes.CDLL(str(next(path for name in ("libmujoco.*", "mujoco.dll") for path in folder.glob(name))))


@ctypes.CFUNCTYPE(None, _Pointer, _Pointer)
def _note_address(model: int, data: int) -> None:
    """A control callback that notes where an `MjData` is, under the time on its clock."""
    time = ctypes.c_double()
    _c_library().mj_getState(_Pointer(model), _Pointer(data), ctypes.byref(time), int(mujoco.mjtState.mjSTATE_TIME))
    _seen_by_callback[time.value] = data


def is_valid(tree_asleep: np.ndarray) -> bool:
    """Return whether every (worlds, trees) row is one that MuJoCo could have written: its islands form cycles."""
    trees = np.arange(tree_asleep.shape[1])
    successors = np.where(tree_asleep < 0, trees, tree_asleep)
    return bool((tree_asleep >= FULLY_AWAKE).all() and (np.sort(successors, axis=1) == trees).all())


class SleepRestorer:
    """Writes `tree_asleep` into the worlds of a persistent batch. Making one resets the batch."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.scratch = batch, mujoco.MjData(batch.model)
        # Callbacks are global, so the worlds are told from those of other threads by their negative times.
        times = -1.0 - np.arange(batch.nsim)
        batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)
        batch.time = times
        with _callback_lock:
            previous = mujoco.get_mjcb_control()
            mujoco.set_mjcb_control(_note_address)
            try:
                batch.forward()
            finally:
                mujoco.set_mjcb_control(previous)
            self.addresses = [_Pointer(_seen_by_callback[time]) for time in times]
            _seen_by_callback.clear()

    def restore(self, world: int, tree_asleep: np.ndarray) -> None:
        """Call it once the world's row of `batch.state` is in place."""
        model, data = self.batch.model, self.scratch
        mujoco.mj_resetData(model, data)
        mujoco.mj_setState(model, data, self.batch.state[world], mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_forward(model, data)
        data.tree_asleep[:] = tree_asleep
        for accelerations in (data.qacc, data.qacc_smooth):  # MuJoCo zeroes these as an object falls asleep
            accelerations[tree_asleep[model.dof_treeid] >= 0] = 0
        _c_library().mj_updateSleep(_Pointer(model._address), _Pointer(data._address))
        _c_library().mj_copyData(self.addresses[world], _Pointer(model._address), _Pointer(data._address))
