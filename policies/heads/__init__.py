"""Ways to turn features into an action chunk. Each module here defines a `Head`, and is a choice of `--policy`.

`Head(features, chunk_shape, width, depth)` is a module with two methods, both on normalised actions:
`loss(features, chunk)` returns a scalar, and `act(features)` returns a chunk.
"""

import pkgutil

HEADS = tuple(module.name for module in pkgutil.iter_modules(__path__))
