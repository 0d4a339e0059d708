"""The labels of the hanoi family. Its one subtask, `hanoi`, moves a disk to a peg."""

from ocbench_data.tasks.labels import Landmark, SubtaskLabels, TaskLabels, observed_pose
from ocbench_data.tasks.registry import Task

PEGS = ("left", "middle", "right")
"""Where each peg stands, as the front camera sees it."""
RADIUS = 0.1
"""Half the length of the largest disk, rounded up [m]. It is the extent of a disk, and of a peg with disks on it."""


def labels(task: Task) -> TaskLabels:
    """Return the objects and subtasks of a hanoi task."""
    colours = (*("red", "orange")[: task.size - 1], "blue")  # from the smallest disk to the largest

    def sentence(disk: int, peg: int) -> str:
        return f"Put the {colours[disk]} disk on the {PEGS[peg]} peg."

    move = SubtaskLabels(
        name="hanoi",
        object=lambda segment: f"disk_{int(segment['target.disk'])}",
        target=lambda segment: (*segment["target.disk_goal_pos"], segment["target.disk_goal_yaw"]),
        sentence=lambda segment, _: sentence(int(segment["target.disk"]), int(segment["target.peg"])),
        sentences=tuple(sentence(disk, peg) for disk in range(task.size) for peg in range(len(PEGS))),
    )
    disks = tuple(f"disk_{disk}" for disk in range(task.size))
    pegs = tuple(f"peg_{peg}" for peg in range(len(PEGS)))
    landmarks = [  # the disks differ in length, so each is a kind of its own
        Landmark(name=disk, kind=disk, role="loose", pose=observed_pose(disk), radius=RADIUS, destinations=pegs)
        for disk in disks
    ]
    landmarks += [
        Landmark(name=peg, kind="peg", role="fixture", pose=observed_pose(peg), radius=RADIUS) for peg in pegs
    ]
    return TaskLabels(objects=(*disks, *pegs), subtasks=(move,), landmarks=tuple(landmarks))
