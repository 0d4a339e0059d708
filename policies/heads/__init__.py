"""Ways to turn features into an action chunk. Each module here defines a `Head`, and is a choice of `--policy`.

`Head(features, chunk_shape, width, depth)` is a module with two methods, both on normalised actions:
`loss(features, chunk)` returns a scalar, and `act(features)` returns a chunk.

Two things are optional. A head that acts on Gaussian noise may set `noise_size` and define `act(features, noise)`, so
that evaluation can give each episode noise of its own. A module may define a `VisualHead` for policies that see images.
"""

import pkgutil

HEADS = tuple(module.name for module in pkgutil.iter_modules(__path__))
