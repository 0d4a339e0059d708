"""Policies that learn from demonstrations, with their trainer, their evaluation and the studies of the paper.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that the commands can print their help
without loading torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
