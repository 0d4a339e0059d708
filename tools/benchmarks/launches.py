"""Counting the kernels that a control step of the `warp` back end launches on a GPU.

MuJoCo Warp chooses other kernels on a GPU than on a CPU. Without a GPU they are counted on the simulated one.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import simulated_cuda
import warp as wp

from ocbench_data.sim import physics_warp
from ocbench_data.sim.devices import usable_gpus
from ocbench_data.tasks.simulation import Simulation


class Launch(NamedTuple):
    """A kernel launch that was listed, and not made."""

    kernel: wp.Kernel
    block_dim: int | None
    """The threads in a block, or None for Warp's default."""
    in_loop: bool
    """Whether it is in the solver's loop, which repeats until the last world of the batch has converged."""


@contextlib.contextmanager
def listed_launches() -> Iterator[list[Launch]]:
    """List the launches that have work to do, in place of making them. No kernel is compiled."""
    launches: list[Launch] = []
    loops: list[object] = []

    def launch(kernel: wp.Kernel, dim: Any, *_: object, block_dim: int | None = None, **__: object) -> None:
        if np.prod(dim):
            launches.append(Launch(kernel, block_dim, bool(loops)))

    def loop(condition: wp.array, while_body: Callable[..., None], **arguments: Any) -> None:
        loops.append(condition)
        while_body(**arguments)
        loops.pop()

    def branch(condition: wp.array, on_true: Callable[..., None], **arguments: Any) -> None:
        """Count a branch as taken. In a large batch, some object wakes or falls asleep in most substeps."""
        on_true(**arguments)

    def block_size(kernel: wp.Kernel, device: object = None) -> tuple[int, int]:
        """Asking CUDA would compile the kernel, so answer as if 8 blocks fitted on each of an H100's processors."""
        return 256, 8 * 132

    with mock.patch.multiple(
        wp,
        launch=launch,
        launch_tiled=launch,
        capture_while=loop,
        capture_if=branch,
        get_suggested_block_size=block_size,
    ):
        yield launches


def count_here(task: str, worlds: int, *, fused: bool) -> tuple[int, int]:
    """Return how many kernels a control step launches in this process.

    The first count is of those in its graph, and the second of those that run if every solve takes all its iterations.
    Unless `fused`, MuJoCo Warp's own step is counted in place of ours.
    """
    with mock.patch.object(physics_warp, "can_fuse", physics_warp.can_fuse if fused else lambda _: False):
        sim = Simulation(task, worlds, backend="warp")
    with listed_launches() as launches:
        sim.program()
    return len(launches), sum(physics_warp.SOLVER_ITERATIONS if launch.in_loop else 1 for launch in launches)


def count_launches(tasks: Sequence[str], worlds: int) -> dict[str, list[tuple[int, int]]]:
    """Return `count_here` on a GPU for each task: with the fused solver, then with MuJoCo Warp's own step."""
    if usable_gpus():
        return {task: [count_here(task, worlds, fused=fused) for fused in (True, False)] for task in tasks}
    environment = os.environ | simulated_cuda.environment(run_kernels=False)
    return json.loads(subprocess.check_output([sys.executable, "-m", __name__, str(worlds), *tasks], env=environment))


if __name__ == "__main__":
    print(json.dumps(count_launches(sys.argv[2:], int(sys.argv[1]))))
