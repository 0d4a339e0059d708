"""The dataset format: reading, writing, checking and publishing datasets. Nothing here imports a simulator."""

import os

# Arrow's own allocator reserves a gigabyte of address space at once, which fails under a cluster's `ulimit`.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
