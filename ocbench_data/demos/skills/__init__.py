"""Skills that several families use. A skill turns a subtask into waypoints.

Each has a `plan_*` function, which plans from the beginning, and a `resume_*` function, which also works out from the
state how far the subtask has got. They serve as a `Planner`'s `plan` and `resume`.
"""
