"""A simulated machine with two CUDA GPUs, for taking the GPU branches of the code where there is no GPU.

Start any Python program with `environment()`. In it, and in every Python process that it starts, Warp and torch find
`cuda:0` and `cuda:1`. Their memory is the host's and their kernels run on the CPU, so results are real. Whatever CUDA
would refuse, or would leave to chance, raises a `CudaFault`: see `driver.py` for the rules.

It cannot show speed, CUDA's compiler, `torch.compile` or NCCL itself. MuJoCo Warp takes its CPU branches, because its
CUDA kernels cannot run on a host. With `run_kernels=False` it takes its CUDA branches, and no kernel runs.
"""

import os
from pathlib import Path

MODE_VARIABLE = "SIMULATED_CUDA"
"""The environment variable that is set in a process with simulated GPUs: `run`, or `trace` if no kernel runs."""


def environment(*, run_kernels: bool = True) -> dict[str, str]:
    """Return the environment variables that give a Python process the simulated GPUs, and hide any real one."""
    folder = Path(__file__).parent
    path = [str(folder / "startup"), str(folder.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        MODE_VARIABLE: "run" if run_kernels else "trace",
        "PYTHONPATH": os.pathsep.join(path),
        "CUDA_VISIBLE_DEVICES": "",
    }


def is_active() -> bool:
    """Return whether this process has the simulated GPUs."""
    return MODE_VARIABLE in os.environ
