"""The scripted demonstrators, and the oracle that is built on them.

A demonstrator chooses a *subtask*, such as moving one block. A *skill* turns the subtask into a *plan* of waypoints.
A *controller* follows the plan, giving a target pose for the gripper at each step, and inverse kinematics turns that
target into an action. `demonstrator.py` has the loop, and `spec.py` says what a task family provides.
"""
