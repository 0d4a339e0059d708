"""Generate, store, serve and learn from the demonstrations of the OCBench manipulation benchmark.

The public names are listed in `__init__.pyi`. Each is imported on first use, so reading a dataset loads no simulator
and generating one loads no torch.
"""

import lazy_loader

from ocbench_data.envs.registry import register_environments

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_environments()
