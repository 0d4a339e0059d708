"""The labels of the hanoi family. Its one subtask, `hanoi`, moves a disk to a peg."""

from ocbench_data.tasks.labels import SubtaskLabels, TaskLabels
from ocbench_data.tasks.registry import Task

PEGS = ("left", "middle", "right")
"""Where each peg stands, as the front camera sees it."""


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
    disks, pegs = (f"disk_{disk}" for disk in range(task.size)), (f"peg_{peg}" for peg in range(len(PEGS)))
    return TaskLabels(objects=(*disks, *pegs), subtasks=(move,))
