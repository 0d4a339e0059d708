"""Restoring which objects were asleep in the worlds of a `mujoco.batch.Batch`, so that a saved state replays exactly.

MuJoCo puts an object at rest to sleep: it skips the object, and keeps what it last computed for it. That was computed
from the object's present position at zero velocity, so one forward pass with everything awake gives the same numbers
again. All else that a world remembers is the array `tree_asleep`, with an entry for each kinematic tree.

MuJoCo's Python API can read that array from a `Batch` but cannot write it, which is why this module uses ctypes. Each
world is rebuilt in an `MjData` of our own, and copied over the batch's with MuJoCo's C functions. The addresses of the
batch's `MjData` are not exposed either, so they are learnt once from a callback, which MuJoCo passes them to.
"""

import ctypes
import functools
import threading
from pathlib import Path

import mujoco
import numpy as np
from mujoco.batch import Batch

FULLY_AWAKE = -(1 + mujoco.mjMINAWAKE)
"""The entry of `tree_asleep` for a moving tree. At rest it counts up to -1, and then the tree falls asleep. The entry
of a sleeping tree is the index of the next one in its island, which is the cycle of trees that touch each other."""

_Pointer = ctypes.c_void_p
_callback_lock = threading.Lock()
_address_by_time: dict[float, int] = {}


@functools.cache
def _c_library() -> ctypes.CDLL:
    """Return the MuJoCo library that the Python package has loaded."""
    folder = Path(mujoco.__file__).parent
    return ctypes.CDLL(str(next(path for name in ("libmujoco.*", "mujoco.dll") for path in folder.glob(name))))


@ctypes.CFUNCTYPE(None, _Pointer, _Pointer)
def _record_address(model: int, data: int) -> None:
    """Record the address of an `MjData` under its simulation time. MuJoCo calls this as its control callback."""
    time = ctypes.c_double()
    _c_library().mj_getState(_Pointer(model), _Pointer(data), ctypes.byref(time), int(mujoco.mjtState.mjSTATE_TIME))
    _address_by_time[time.value] = data


def is_valid_sleep_state(tree_asleep: np.ndarray) -> bool:
    """Return whether MuJoCo could have written a (worlds, trees) `tree_asleep`: its islands must form cycles."""
    trees = np.arange(tree_asleep.shape[1])
    successors = np.where(tree_asleep < 0, trees, tree_asleep)
    return bool((tree_asleep >= FULLY_AWAKE).all() and (np.sort(successors, axis=1) == trees).all())


class SleepRestorer:
    """Writes `tree_asleep` into the worlds of a batch that keeps an `MjData` for each. Making one resets the batch."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.scratch = batch, mujoco.MjData(batch.model)
        # The callback is global, so each world gets a negative time, which tells it from those of other threads.
        times = -1.0 - np.arange(batch.nsim)
        batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)
        batch.time = times
        with _callback_lock:
            previous = mujoco.get_mjcb_control()
            mujoco.set_mjcb_control(_record_address)
            try:
                batch.forward()
            finally:
                mujoco.set_mjcb_control(previous)
            self.addresses = [_Pointer(_address_by_time[time]) for time in times]
            _address_by_time.clear()

    def restore(self, world: int, tree_asleep: np.ndarray) -> None:
        """Give one world its (trees,) `tree_asleep`. Its row of `batch.state` must already be in place."""
        model, data = self.batch.model, self.scratch
        mujoco.mj_resetData(model, data)
        mujoco.mj_setState(model, data, self.batch.state[world], mujoco.mjtState.mjSTATE_INTEGRATION)
        mujoco.mj_forward(model, data)
        data.tree_asleep[:] = tree_asleep
        for accelerations in (data.qacc, data.qacc_smooth):  # MuJoCo zeroes these as an object falls asleep
            accelerations[tree_asleep[model.dof_treeid] >= 0] = 0
        _c_library().mj_updateSleep(_Pointer(model._address), _Pointer(data._address))
        _c_library().mj_copyData(self.addresses[world], _Pointer(model._address), _Pointer(data._address))
