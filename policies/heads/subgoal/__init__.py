"""The subgoal policy, which chooses an object and a target and then moves the gripper to bring them together.

At every step it passes the observation through four small learned models, and remembers nothing:

1. `selector.py` chooses the subgoal: which object to act on, and the pose that the object should end in.
2. `grasp.py` tells whether the gripper is already carrying that object, and if not, where to take hold of it.
3. `motion.py` predicts a nearby waypoint on the way to the grasp or the target, and whether to shut the jaws.
4. `controller.py` turns the waypoint into the benchmark's joint actions.

Each sees only the few relative quantities that its job depends on, so a few hundred episodes are enough. They train
side by side, on labels that `hindsight.py` derives from the demonstrations' segments. No label is used when acting.
"""

from ocbench_policies.heads.subgoal.head import Head

__all__ = ["Head"]
