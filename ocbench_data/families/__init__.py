"""The benchmark's task families, a package each.

A family's `__init__` registers its tasks and imports no simulator. Its other modules are imported when they are needed:
`scene` (objects, rules and observation), `demonstrator`, `appearance` (how cameras draw it), `labels` and `subgoals`.
"""
